"""The verbs that make weights."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def train(
    config: Annotated[Path, Argument(help="A YAML file such as config/train_default.yaml.")],
    overrides: Annotated[
        list[str] | None, Argument(help="More YAML files, or settings such as steps=100 or augmentation.flip=0.2.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Start again, instead of resuming the output's run.")] = False,
) -> None:
    """Train a model, or resume its training."""
    from uniflow_train.training.config import read_config

    checked = read_config(config, overrides or ())
    from uniflow_train.training.trainer import train as run

    if weights := run(checked, force):
        print(f"Wrote {weights}")
