"""Reading an OpenSceneFlow or UniFlow checkpoint without running code from it, and without OmegaConf."""

import pickle
import re
import typing
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uniflow_core.common.errors import UniflowError

_OMEGACONF = (
    "base.ContainerMetadata", "base.Metadata", "dictconfig.DictConfig", "listconfig.ListConfig",
    "tupleconfig.TupleConfig",
    *(f"nodes.{kind}Node" for kind in ("Any", "Boolean", "Float", "Integer", "Path", "String")),
)  # fmt: skip
_IGNORED = (  # Paths, and the parts of a tuple's type.
    *(f"pathlib{module}.{kind}Path" for module in ("", "._local") for kind in ("Posix", "Windows")),
    "_operator.getitem", "builtins.Ellipsis", "typing.Tuple",
)  # fmt: skip
_REFUSED_GLOBAL = re.compile(r"GLOBAL ([\w.]+\.\w+)")
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


class _StandIn:
    """Takes an OmegaConf object's state, and does nothing with it."""


_ALLOWED: list[Any] = [
    *((type("StandIn", (_StandIn,), {}), f"omegaconf.{name}") for name in _OMEGACONF),
    (lambda *_: {}, "collections.defaultdict"),  # PyTorch fills only plain dictionaries.
    *((lambda *_: None, name) for name in _IGNORED),
    (typing.Any, "typing.Any"), dict, list, tuple, int,
]  # fmt: skip


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the training configuration as plain values, and the network's tensors without their prefix."""
    saved = _load(path)
    if not isinstance(saved, dict) or not {"state_dict", "hyper_parameters"} <= saved.keys():
        raise UniflowError(
            f"{path} lacks a state_dict with hyper_parameters: give an OpenSceneFlow checkpoint, or a .safetensors file"
        )
    parameters = _plain(saved["hyper_parameters"])
    if not isinstance(parameters, dict) or not isinstance(saved["state_dict"], dict):
        raise UniflowError(
            f"{path} has hyper_parameters or a state_dict of another kind: give an OpenSceneFlow checkpoint"
        )
    config = parameters.get("cfg", parameters)
    tensors = {
        key.removeprefix("model."): value for key, value in saved["state_dict"].items() if key.startswith("model.")
    }
    return _resolved(config, config), tensors


def _load(path: Path) -> Any:
    """PyTorch wrote a bare pickle before 1.6, and a zip file since."""
    is_zip = _check_format(path)
    with torch.serialization.safe_globals(_ALLOWED):
        others = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        try:
            if not others:
                return torch.load(path, "cpu", weights_only=True, mmap=is_zip)
        except pickle.UnpicklingError as error:
            if not (others := _REFUSED_GLOBAL.findall(str(error))[:1]):
                raise ValueError("it is no PyTorch checkpoint") from None
    raise UniflowError(
        f"{path} names {', '.join(sorted(others)[:3])}, which loading would have to run: "
        "save it again with only its state_dict, and its hyper_parameters as numbers, text, lists and dicts"
    )


def _check_format(path: Path) -> bool:
    """Say whether it is a zip file. Refuse what may well be whole, but cannot be loaded safely or is something else."""
    with path.open("rb") as file:
        start = file.read(2)
    if is_zip := start == b"PK":
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if "data.pkl" not in members or "constants.pkl" in members:
                kind = "TorchScript" if "constants.pkl" in members else "another kind of zip file"
                raise UniflowError(f"{path} is {kind}: give the checkpoint that training saved")
            with archive.open(members["data.pkl"]) as member:
                start = member.read(2)
    if len(start) == 2 and start[:1] != pickle.PROTO:
        raise UniflowError(f"{path} is no PyTorch checkpoint: give one, or a weights file that ends in .safetensors")
    if start[1:] in (b"\4", b"\5"):
        raise UniflowError(
            f"{path} has pickle protocol {start[1]}, which PyTorch cannot load safely: "
            "save it again with `torch.save`, and leave its pickle_protocol alone"
        )
    return is_zip


def _plain(value: Any) -> Any:
    if isinstance(value, _StandIn):
        state = vars(value)
        return _plain(state["_content"] if "_content" in state else state.get("_val"))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _resolved(value: Any, root: dict[str, Any], depth: int = 0) -> Any:
    """Replace references such as ${voxel_size}, which Hydra leaves in a configuration. Others stay text."""
    if isinstance(value, dict):
        return {key: _resolved(item, root, depth) for key, item in value.items()}
    if isinstance(value, str) and depth < 4 and (match := _REFERENCE.fullmatch(value)):
        target: Any = root
        for key in match[1].split("."):
            target = target.get(key, value) if isinstance(target, dict) else value
        return value if isinstance(target, dict) else _resolved(target, root, depth + 1)
    return value
