"""A run's folder: its weights, and the checkpoint that it resumes from."""

import pickle
import shutil
from pathlib import Path

import torch
from pydantic import ValidationError

from uniflow_core.common.errors import UniflowError
from uniflow_train.recordings.damage import raise_unless_damage
from uniflow_train.training.config import TrainConfig

WEIGHTS, BEST, CHECKPOINT, DRAFT = "model.safetensors", "best.safetensors", "last.ckpt", ".last.ckpt.draft"
LOGS, REPLACEMENT = "tensorboard", "replacement"
CHECKPOINT_VERSION = 1

VALIDATION_SETTINGS = {"validation_stores", "validation_sweeps", "best_by", "convention"}

_FREE_ON_RESUME = {
    "output", "steps", "epochs", "learning_rate", "checkpoint_steps", "accelerator", "loader_workers",
    *VALIDATION_SETTINGS,
}  # fmt: skip
_REMEDY = "choose another output, or pass --force to start again"


def working_folder(output: Path, force: bool) -> Path:
    """Return where a run writes. One that replaces another has a folder inside the output until it has finished."""
    replaces = force and any((output / name).exists() for name in (WEIGHTS, BEST, CHECKPOINT))
    return output / REPLACEMENT if replaces or (output / REPLACEMENT / CHECKPOINT).exists() else output


def replace_run(output: Path) -> None:
    """Put the finished replacement in the old run's place."""
    new = output / REPLACEMENT
    shutil.rmtree(output / LOGS, ignore_errors=True)
    for name in (WEIGHTS, BEST, LOGS, CHECKPOINT):
        if (new / name).exists():
            (new / name).replace(output / name)
        else:
            (output / name).unlink(missing_ok=True)  # It would pass for the new run's.
    shutil.rmtree(new, ignore_errors=True)


def steps_done(config: TrainConfig, steps: int) -> int:
    """Return how far the run in the output folder has come, if this configuration can continue it to `steps`."""
    path: Path = config.output / CHECKPOINT
    if not path.exists():
        if (config.output / WEIGHTS).exists() and not (config.output / DRAFT).exists():
            raise UniflowError(f"{config.output} holds weights but no checkpoint: {_REMEDY}")
        return 0
    try:
        saved = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:  # It may be whole, and hold objects that ours never do.
        raise UniflowError(f"{path} is damaged, or is another program's checkpoint: {_REMEDY}") from None
    except Exception as error:
        raise_unless_damage(error, path)
        raise UniflowError(f"the checkpoint {path} is damaged: {_REMEDY}") from None
    if not isinstance(saved, dict) or not {"format_version", "config", "global_step"} <= saved.keys():
        raise UniflowError(f"{path} is another program's checkpoint: {_REMEDY}")
    version = saved["format_version"]
    before = saved["config"]
    done = int(saved["global_step"])
    if version > CHECKPOINT_VERSION:
        raise UniflowError(f"{path} has checkpoint format {version}: upgrade uniflow_ros to resume it")
    try:
        earlier = TrainConfig.model_validate(before)
    except (ValidationError, UniflowError):
        raise UniflowError(f"{path} has settings that this version lacks: upgrade uniflow_ros to resume it") from None
    for name in TrainConfig.model_fields:
        if name not in _FREE_ON_RESUME and getattr(earlier, name) != getattr(config, name):
            raise UniflowError(f"{config.output} holds a run with another `{name}`: {_REMEDY}")
    if done >= steps:
        length = "steps" if config.epochs is None else "epochs"
        raise UniflowError(f"the run in {config.output} finished at step {done}: raise `{length}`, {_REMEDY}")
    return done
