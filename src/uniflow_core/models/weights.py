"""Finding, reading and writing weights. See docs/reference/formats.md."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import safe_open

from uniflow_core.common.arrays import Arrays
from uniflow_core.common.damage import is_damage
from uniflow_core.common.errors import UniflowError, brief, needing_networks
from uniflow_core.common.settings import first_problem
from uniflow_core.models.registry import ARCHITECTURES, architecture_of

if TYPE_CHECKING:
    from uniflow_core.models.network import Network

FORMAT_VERSION = 1
DEFAULT_WEIGHTS = Path(__file__).with_name("default.safetensors")
DEFAULT_NAME = "default"
CHECKPOINT_SUFFIXES = (".ckpt", ".pt", ".pth")
HUB_PREFIX = "hf:/"  # With one slash, so that hf://owner/... is recognised after passing through a Path too.


@dataclass
class Weights:
    """What a weights file holds, with the record of its training."""

    config: BaseModel
    arrays: Arrays = field(repr=False)
    path: Path
    training: dict[str, Any]

    @cached_property
    def network(self) -> "Network":
        """The PyTorch module, in evaluation mode."""
        network = ARCHITECTURES[architecture_of(self.config)].network(self.config)
        import torch

        network.load_state_dict({name: torch.tensor(array) for name, array in self.arrays.items()})
        return network.eval()


def serialise(network: "Network", training: dict[str, Any]) -> bytes:
    """Return the contents of a weights file."""
    from safetensors.torch import save

    metadata = {
        "format_version": str(FORMAT_VERSION),
        "architecture": architecture_of(network.config),
        "config": network.config.model_dump_json(),
        "training": json.dumps(training),
    }
    return save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}, metadata)


def load_weights(model: str | Path | None = None) -> Weights:
    """Load our weights, a published checkpoint, or either from the hub, onto the CPU; by default the shipped model."""
    path = _locate(str(model)) if model and str(model) != DEFAULT_NAME else DEFAULT_WEIGHTS
    try:
        loaded = _read_checkpoint(path) if path.suffix.lower() in CHECKPOINT_SUFFIXES else _read_safetensors(path)
        if broken := [name for name, array in loaded.arrays.items() if not np.isfinite(array).all()]:
            raise UniflowError(f"{broken[0]} in {path} is not finite: give earlier weights, or copy or train it again")
    except ValidationError as error:
        cause = first_problem(error)
        if error.errors()[0]["type"] != "json_invalid":
            raise UniflowError(
                f"{path} holds a network that this version cannot build ({cause}): upgrade uniflow_ros, or give another"
            ) from None
        raise UniflowError(f"the weights file {path} has a damaged configuration ({cause}): copy it again") from None
    except Exception as error:
        if not is_damage(error):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else brief(error)
        raise UniflowError(f"the weights file {path} is cut off or damaged ({cause}): copy or train it again") from None
    return loaded


def _locate(model: str) -> Path:
    if not model.startswith(HUB_PREFIX):
        path = Path(model).expanduser()
        if not path.is_file():
            raise UniflowError(f"there is no weights file {path}: check the path, or give hf://OWNER/REPOSITORY/FILE")
        return path
    with needing_networks("a model from the hub"):
        from huggingface_hub import hf_hub_download

    parts = model.removeprefix(HUB_PREFIX).strip("/").split("/", 2)
    if len(parts) < 3:
        raise UniflowError(f"{model} names no file: give hf://OWNER/REPOSITORY/FILE")
    try:
        return Path(hf_hub_download("/".join(parts[:2]), parts[2]))
    except Exception as error:  # The hub's, its HTTP client's and the disk's.
        raise UniflowError(f"cannot download {model} ({brief(error)}): check the name and the network") from None


def _read_checkpoint(path: Path) -> Weights:
    with needing_networks("a published checkpoint"):
        from uniflow_core.models.paper.importer import import_checkpoint

    network = import_checkpoint(path)
    weights = Weights(network.config, network.arrays(), path, {})
    weights.network = network.eval()
    return weights


def _read_safetensors(path: Path) -> Weights:
    with path.open("rb") as start:
        if start.read(9)[8:] not in (b"{", b""):  # The header's JSON follows its length.
            raise UniflowError(f"{path} is no weights file: give a .safetensors file, or a .ckpt, .pt or .pth")
    with safe_open(path, "np") as file:
        metadata = file.metadata() or {}
        if "format_version" not in metadata:
            raise UniflowError(
                f"{path} does not describe a UniFlow model: give a file that `uniflow_train train` wrote"
            )
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise UniflowError(
                f"{path} has weights format {metadata['format_version']}: upgrade uniflow_ros to read it"
            )
        if metadata["architecture"] not in ARCHITECTURES:
            raise UniflowError(
                f"{path} holds the unknown architecture {metadata['architecture']!r}: upgrade uniflow_ros"
            )
        architecture = ARCHITECTURES[metadata["architecture"]]
        config = architecture.config.model_validate_json(metadata["config"])
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    weights = Weights(config, arrays, path, json.loads(metadata["training"]))
    if architecture.compiled:
        _check_shapes(arrays, architecture.compiled.shapes(config))
    else:
        weights.network.eval()  # Building it checks the shapes.
    return weights


def _check_shapes(arrays: Arrays, shapes: dict[str, tuple[int, ...]]) -> None:
    for name, array in arrays.items():
        if array.shape != shapes.get(name):
            raise ValueError(f"{name}, of shape {array.shape}, does not fit its configuration")
    if missing := sorted(shapes.keys() - arrays.keys()):
        raise KeyError(missing[0])
