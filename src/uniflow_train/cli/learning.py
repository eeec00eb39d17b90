"""The verbs that make labels and weights."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from uniflow_core.common.errors import UniflowError
from uniflow_train.cli.options import Shard, Workers, parse_shard, with_reading
from uniflow_train.cli.printing import counted, say, warn

if TYPE_CHECKING:
    from uniflow_train.recordings.recording import Reading

Recordings = Annotated[list[Path], Argument(help="Anything that predict takes: bags, or folders of scans.")]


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
        say(f"Wrote {weights}")


@with_reading
def label(
    reading: "Reading",
    bags: Recordings,
    output: Annotated[Path, Option("--output", "-o", help="The store to write, or to complete.")],
    shard: Shard = "0/1",
    workers: Workers = None,
    force: Annotated[bool, Option("--force", help="Label finished scenes again.")] = False,
) -> None:
    """Turn recordings into a store that the model has labelled in hindsight. Run it again to resume."""
    own = parse_shard(shard)
    _check_poses(bags, reading.folder.poses)
    from uniflow_train.labelling import label as module

    options = module.Options(shard=own, workers=workers, force=force)
    done = module.label(module.survey_all(bags, reading, warn), output, reading, options, warn)
    already = f"; {done.finished} had been labelled before" if done.finished else ""
    if done.written or not done.failed:
        weights = module.label_attributes(reading)["labelled_by"]
        say(f"Wrote {counted(done.written, 'scene')} into {output}, model-labelled by {weights}{already}")
    if done.failed:
        raise UniflowError(f"skipped {counted(len(done.failed), 'scene')}, for the reasons above: fix, and run again")


@with_reading
def adapt(
    reading: "Reading",
    bags: Recordings,
    output: Annotated[Path, Option("--output", "-o", help="The .safetensors file to write.")],
    steps: Annotated[int, Option(min=1, help="Optimiser steps, of four samples each.")] = 300,
    seed: Annotated[int, Option(min=0, help="Decides the samples.")] = 0,
    workers: Workers = None,
    force: Annotated[bool, Option("--force", help="Replace the output, or a stopped run with other options.")] = False,
) -> None:
    """Fine-tune the model on your own recordings, and say whether that helped. Run it again to resume."""
    _check_poses(bags, reading.folder.poses)
    from uniflow_train.training.adapting import adapt as module

    comparison = module.adapt(bags, output, reading, module.Options(steps, seed, workers, force), warn)
    say(f"{'':30}{'moving error':>16}{'false moving':>20}")
    for name, (before, after) in zip(("kept aside (model-labelled)", "simulation"), comparison, strict=True):
        error = f"{before.moving_error:.3f} -> {after.moving_error:.3f}"
        false = f"{before.false_moving:.2%} -> {after.false_moving:.2%}"
        say(f"{name:30}{error:>16}{false:>20}")
    if comparison.objection:
        say(f"Wrote {output}, but the new weights are no better: {comparison.objection}. Keep the old ones.")
    else:
        say(f"Wrote {output}. The new weights are better: give them as the node's `model`, or as --model.")


def _check_poses(bags: list[Path], poses: Path | None) -> None:
    if poses and len(bags) > 1:
        raise UniflowError("--poses is one folder's odometry: give one folder, or leave it out")
