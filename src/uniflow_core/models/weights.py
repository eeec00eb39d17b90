"""Weights files: safetensors that describe themselves. See docs/formats.md."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from uniflow_core.errors import UniflowError
from uniflow_core.models.lite.network import Lite, LiteConfig

FORMAT_VERSION = 1
DEFAULT_WEIGHTS = Path(__file__).with_name("default.safetensors")
ARCHITECTURE = "lite"


@dataclass(frozen=True)
class Model:
    """A network in evaluation mode, with its file and the record of its training."""

    network: Lite
    path: Path
    training: dict[str, Any]


def serialise(network: Lite, training: dict[str, Any]) -> bytes:
    """Return the contents of a weights file."""
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "architecture": ARCHITECTURE,
        "config": network.config.model_dump_json(),
        "training": json.dumps(training),
    }
    return save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}, metadata)


def load_model(model: str | Path | None = None) -> Model:
    """Load a weights file onto the CPU; the shipped one if none is named."""
    path = Path(model).expanduser() if model else DEFAULT_WEIGHTS
    if not path.is_file():
        raise UniflowError(f"there is no weights file {path}: check the path, or leave `model` unset for the default")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_kind(path, metadata)
            network = Lite(LiteConfig.model_validate_json(metadata["config"]))
            network.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
            training = json.loads(metadata["training"])
        if not all(tensor.isfinite().all() for tensor in network.parameters()):
            raise ValueError("it holds values that are not finite")
    except (SafetensorError, OSError, KeyError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:160]
        raise UniflowError(f"the weights file {path} is damaged ({cause}): copy or train it again") from None
    return Model(network.eval(), path, training)


def _check_kind(path: Path, metadata: dict[str, str]) -> None:
    if "format_version" not in metadata:
        raise UniflowError(f"{path} does not describe a UniFlow model: give a file that `uniflow_train train` wrote")
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise UniflowError(f"{path} has weights format {metadata['format_version']}: upgrade uniflow_ros to read it")
    if metadata["architecture"] != ARCHITECTURE:
        raise UniflowError(f"{path} holds the unknown architecture {metadata['architecture']!r}: upgrade uniflow_ros")
