"""The training configuration, and its YAML file."""

from pathlib import Path

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from uniflow_core.errors import UniflowError
from uniflow_core.models.lite.network import LiteConfig
from uniflow_core.settings import explain


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Augmentation(_Section):
    """How training samples are varied."""

    turn: bool = Field(True, description="Turn each sample about z, and mirror half of them.")
    beam_dropout: float = Field(0.2, ge=0, le=1, description="Share of samples that keep only every n-th beam.")
    short_history: float = Field(0.15, ge=0, le=1, description="Share of samples whose history is cut short.")
    pose_noise_m: float = Field(0.02, ge=0, description="Largest standard deviation of a pose's position error.")
    pose_noise_deg: float = Field(0.08, ge=0, description="Largest standard deviation of its angle error.")


class TrainConfig(_Section):
    """Everything that decides a training run. Paths are relative to the working directory."""

    stores: list[Path] = Field(min_length=1, description="Stores to train on.")
    validation_stores: list[Path] = Field([], description="Stores to validate on.")
    output: Path = Field(description="Folder for the weights, the checkpoint and TensorBoard's log.")
    model: LiteConfig = Field(LiteConfig(), description="The network's shape.")
    initial_weights: Path | None = Field(None, description="A weights file to start from; it decides the shape.")
    augmentation: Augmentation = Field(Augmentation(), description="How samples are varied.")
    steps: int = Field(20_000, ge=1, description="Optimiser steps.")
    batch_size: int = Field(2, ge=1, description="Samples per step and process.")
    learning_rate: float = Field(2e-3, gt=0, description="The peak rate.")
    weight_decay: float = Field(0.03, ge=0, description="Decoupled decay of the weight matrices.")
    checkpoint_steps: int = Field(1000, ge=1, description="Steps between validations and checkpoints.")
    accelerator: str = Field("cpu", pattern="^(cpu|cuda)$", description="`cpu` or `cuda`.")
    processes: int = Field(1, ge=1, description="Training processes: one per GPU, or sharing the CPU's cores.")
    loader_workers: int = Field(0, ge=0, description="Processes that prepare samples, per training process.")
    seed: int = Field(0, ge=0, description="Decides the initial weights and every sample.")


def read_config(path: Path) -> TrainConfig:
    """Read and check a YAML configuration."""
    try:
        values = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise UniflowError(f"cannot read the configuration {path} ({error.strerror}): check the path") from None
    except yaml.YAMLError as error:
        raise UniflowError(f"{path} is not valid YAML: mend it ({' '.join(str(error).split())})") from None
    if not isinstance(values, dict):
        raise UniflowError(f"{path} holds no `key: value` settings: see config/train_default.yaml for an example")
    try:
        return TrainConfig.model_validate(values)
    except ValidationError as error:
        raise UniflowError(f"{path}: {explain(error, TrainConfig)}") from None
