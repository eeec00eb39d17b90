"""The verbs that describe and prepare an installation."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument

from uniflow_core.common.errors import printable
from uniflow_core.common.settings import Settings
from uniflow_train.cli.printing import say, warn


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
    settings = Settings.checked(model=model, device=device, backend=backend, precision=precision)
    from uniflow_core.health.device_check import describe_check
    from uniflow_core.pipeline.compiling import compiling
    from uniflow_core.prediction.occupancy import OccupancyPredictor
    from uniflow_core.stream.flow_stream import FlowStream
    from uniflow_core.stream.outputs import Surroundings

    start_s = time.monotonic()
    with compiling(settings):
        runtime = FlowStream(settings).pipeline.runtime
        OccupancyPredictor().predict(*Surroundings.empty(settings), settings)
    for line in describe_check(runtime):
        say(line)
    name = settings.model or "the shipped model"
    say(f"Ready to run {name} on {runtime.device} ({runtime.backend}), after {time.monotonic() - start_s:.0f} s")
