"""The training configuration, and the YAML files and overrides that it is merged from."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BaseModel,
    Field,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from uniflow_core.common.errors import UniflowError, brief
from uniflow_core.common.settings import explain
from uniflow_core.models.registry import ARCHITECTURES, DEFAULT_ARCHITECTURE
from uniflow_train.stores.augmentation import Augmentation, Section, Store
from uniflow_train.training.mixture import Mixture
from uniflow_train.training.objectives.objective import LossSettings


class TrainConfig(Section):
    """Everything that decides a training run. Paths are relative to the working directory."""

    stores: list[Store] = Field(
        min_length=1, description="Stores to train on: each a path, or `{path: P, beam_dropout: false}`."
    )
    weights: Literal["proportional", "uniform"] | list[Annotated[float, Field(ge=0)]] = Field(
        "proportional", description="How often each store is drawn: `proportional` to size, `uniform`, or a list."
    )
    scene_fraction: float = Field(1.0, gt=0, le=1, description="The share of each store's scenes to keep.")
    validation_stores: list[Path] = Field([], description="Stores to validate on, each by itself.")
    validation_sweeps: int | None = Field(None, ge=1, description="At most this many of each, evenly spaced.")
    best_by: Literal["dynamic", "three_way"] = Field(
        "dynamic", description="The best weights have the lowest `dynamic` or `three_way` error, over the stores."
    )
    convention: Literal["av2", "bucketed", "opensceneflow", "uniflow"] = Field(
        "av2", description="The convention for validation, as in `evaluate --convention`."
    )
    output: Path = Field(description="Folder for the weights, the checkpoint and TensorBoard's log.")
    architecture: str = Field(DEFAULT_ARCHITECTURE, description=f"One of `{'`, `'.join(ARCHITECTURES)}`.")
    model: SerializeAsAny[BaseModel] = Field(
        ARCHITECTURES[DEFAULT_ARCHITECTURE].config(), description="The network's shape."
    )
    initial_weights: Path | None = Field(
        None, description="Any `model` to start from, or `default`. It decides the architecture and the shape."
    )
    augmentation: Augmentation = Field(Augmentation(), description="How samples are varied.")
    loss: Literal["deflow", "deltaflow"] = Field(
        "deflow", description="`deflow` or `deltaflow`, for the paper's networks. `lite` has its own."
    )
    mask_invalid: bool = Field(True, description="Leave invalid labels out of that loss.")
    semantic_weight: float = Field(1.0, ge=0, description="The weight of the semantic head's loss.")
    steps: int = Field(20_000, ge=1, description="Optimiser steps.")
    epochs: int | None = Field(None, ge=1, description="Epochs, in place of `steps`.")
    samples_per_epoch: int | None = Field(None, ge=1, description="By default, as many as the stores hold.")
    batch_size: int = Field(2, ge=1, description="Samples per step and process.")
    accumulation: int = Field(1, ge=1, description="Batches whose gradients are averaged for each step.")
    optimiser: Literal["muon", "adam"] = Field("muon", description="`muon`, with Adam for vectors, or `adam`.")
    learning_rate: float = Field(2e-3, gt=0, description="The peak rate.")
    schedule: Literal["linear", "constant", "cosine"] = Field("linear", description="`linear`, `constant` or `cosine`.")
    warm_up: float | None = Field(
        None, ge=0, lt=1, description="The share of the run that warms up. By default a tenth, or 200 steps if fewer."
    )
    weight_decay: float = Field(0.03, ge=0, description="Decoupled decay of the weight matrices.")
    clip_norm: float = Field(5.0, ge=0, description="The gradient's largest norm. 0: no limit.")
    precision: Literal["float32", "bfloat16", "float16"] = Field(
        "float32", description="`float32`, or mixed with `bfloat16` or, on a GPU, `float16`."
    )
    checkpoint_steps: int = Field(1000, ge=1, description="Steps between validations and checkpoints.")
    accelerator: Literal["cpu", "cuda"] = Field("cpu", description="`cpu` or `cuda`.")
    processes: int = Field(1, ge=1, description="Training processes on each machine: one per GPU, or sharing the CPU.")
    machines: int = Field(1, ge=1, description="Machines. Under torchrun or srun, both counts are the launcher's.")
    loader_workers: int = Field(0, ge=0, description="Processes that prepare samples, per training process.")
    seed: int = Field(0, ge=0, description="Decides the initial weights and every sample.")

    @property
    def mixture(self) -> Mixture:
        """What samples are drawn from."""
        return Mixture(self.stores, self.weights, self.scene_fraction, self.seed)

    @property
    def loss_settings(self) -> LossSettings:
        """What an objective may be asked for."""
        return LossSettings(self.loss, self.mask_invalid, self.semantic_weight)

    @model_validator(mode="before")
    @classmethod
    def _default_model(cls, values: Any) -> Any:
        return {"model": {}} | values

    @field_validator(
        "weights",
        "best_by",
        "convention",
        "architecture",
        "loss",
        "optimiser",
        "schedule",
        "precision",
        "accelerator",
        mode="before",
    )
    @classmethod
    def _ignore_case(cls, value: object) -> object:
        return value.strip().lower().replace("-", "_") if isinstance(value, str) else value

    @field_validator("architecture")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        if name not in ARCHITECTURES:
            raise ValueError(f"give one of {', '.join(ARCHITECTURES)}")
        return name

    @field_validator("stores", "validation_stores", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value or []

    @field_validator("weights", mode="wrap")
    @classmethod
    def _one_per_store(cls, value: object, check: Any, info: ValidationInfo) -> object:
        try:
            weights = check(value)
        except ValidationError:
            raise ValueError("give proportional, uniform, or a list of numbers that are not negative") from None
        count = len(info.data.get("stores", weights))
        if isinstance(weights, list) and (len(weights) != count or not any(weights)):
            raise ValueError(f"give one for each of the {count} stores, and not all zero")
        return weights

    @field_validator("model", mode="plain")
    @classmethod
    def _of_the_architecture(cls, value: object, info: ValidationInfo) -> BaseModel:
        schema = ARCHITECTURES[info.data.get("architecture", DEFAULT_ARCHITECTURE)].config
        if "architecture" not in info.data:
            return schema()
        return schema.model_validate(_merged(schema().model_dump(), value) if isinstance(value, dict) else value)


def read_config(path: Path, overrides: Sequence[str] = ()) -> TrainConfig:
    """Read and check a YAML configuration. Each override is another such file, or `key.inner=value`."""
    values = _read(path, ())
    for override in overrides:
        values = _merged(values, _assignment(override) if "=" in override else _read(Path(override), ()))
    try:
        return TrainConfig.model_validate(values)
    except ValidationError as error:
        if misspelt := [key for key in values if difflib.get_close_matches(str(key).lower(), ["extends"], 1, 0.8)]:
            raise UniflowError(f"{path}: {misspelt[0]} is not a setting: did you mean extends, in a file?") from None
        where = f"{path}, with its overrides" if overrides else path
        raise UniflowError(f"{where}: {_explain(error, str(values.get('architecture')).strip().lower())}") from None


def _explain(error: ValidationError, architecture: str) -> str:
    """A key under `model` that another network has is more likely meant for that network than misspelt."""
    if architecture not in ARCHITECTURES:
        architecture = DEFAULT_ARCHITECTURE
    shape = ARCHITECTURES[architecture].config
    for problem in error.errors():
        match problem["type"], problem["loc"]:
            case "extra_forbidden", ("model", key):
                if owners := [name for name, other in ARCHITECTURES.items() if key in other.config.model_fields]:
                    return (
                        f"model.{key} is a setting of {', '.join(owners)}, but not of {architecture}: "
                        f"set `architecture` to one of those, or use only {', '.join(shape.model_fields)}"
                    )
    return explain(error, TrainConfig, model=shape)


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    """Return a file's settings, on top of those of the files that it `extends`."""
    if path.resolve() in children:
        raise UniflowError(f"{path} extends itself, through {children[-1]}: remove one `extends`")
    try:
        values = _parse(path.read_bytes(), path)
    except OSError as error:
        raise UniflowError(f"cannot read the configuration {path} ({error.strerror}): check the path") from None
    if not isinstance(values, dict):
        raise UniflowError(f"{path} holds no `key: value` settings: see config/train_default.yaml for an example")
    parents = values.pop("extends", [])
    merged = dict[str, Any]()
    for parent in parents if isinstance(parents, list) else [parents]:
        merged = _merged(merged, _read(path.parent / str(parent), (*children, path.resolve())))
    return _merged(merged, values)


def _assignment(text: str) -> dict[str, Any]:
    name, _, value = text.partition("=")
    nested = _parse(value, text)
    for key in reversed(name.strip().split(".")):
        nested = {key: nested}
    return nested


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, of which YAML libraries silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{twice[0]} is given twice")
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise UniflowError(f"{source} is not valid YAML: fix it ({brief(error)})") from None


def _merged(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """Sections are merged key by key; anything else is replaced, but a store named again keeps its options."""
    merged = dict(base)
    if "steps" in top:  # Or `steps=1` would do nothing to a recipe that counts epochs.
        merged.pop("epochs", None)
    for key, value in top.items():
        is_section = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if is_section else value
    if isinstance(top.get("stores"), list) and isinstance(base.get("stores"), list):
        known = {Path(str(each.get("path"))).resolve(): each for each in base["stores"] if isinstance(each, dict)}
        merged["stores"] = [
            known.get(Path(str(each)).resolve(), each) if isinstance(each, str) else each for each in top["stores"]
        ]
    return merged
