"""The verbs that describe and prepare an installation."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from uniflow_core.common.errors import printable
from uniflow_core.common.settings import Settings
from uniflow_train.cli.printing import warn


def info(
    path: Annotated[Path | None, Argument(help="A bag, folder of scans, map, store, scene or weights file.")] = None,
) -> None:
    """Say what a file holds; alone, what this installation runs on."""
    from uniflow_train.cli.info import describe

    rows = [(printable(label), printable(str(value))) for label, value in describe(path, warn)]
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        print(f"{label:{width}}  {value}")


def warm_up(model: str = "", device: str = "auto", backend: str = "auto", precision: str = "float32") -> None:
    """Compile every kernel that the node needs, and check the device. The options are as for predict."""
    from uniflow_train.cli.warm_up import warm_up as run

    print(run(Settings.checked(model=model, device=device, backend=backend, precision=precision)))
