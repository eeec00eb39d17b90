"""From the settings to a model that is ready to run."""

from pathlib import Path
from typing import NamedTuple

from uniflow_core.common.devices import CPU, resolve_device
from uniflow_core.common.errors import UniflowError, needing_networks
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.flow_model import FlowModel
from uniflow_core.models.registry import ARCHITECTURES, architecture_of, find_method
from uniflow_core.models.weights import load_weights


class Comparison(NamedTuple):
    """A model on a GPU and on the CPU, given the same sweeps."""

    device: str
    agreement: float
    """The share of the points that got the same result."""
    points: int
    device_s: float
    cpu_s: float


class Runtime(NamedTuple):
    """What `auto` and the defaults came to."""

    device: str
    backend: str
    path: Path | None
    """The weights file, if the model has one."""
    comparison: Comparison | None = None
    """With a GPU that was tried, whether or not it was then taken."""


def open_model(settings: EstimatorSettings) -> tuple[FlowModel, Runtime]:
    """Build the method that `settings.model` names, or load the weights that it names onto the device."""
    device = resolve_device(settings.device, settings.backend)
    backend = find_backend(settings.backend, device)
    if settings.precision == "float16" and device == CPU:
        raise UniflowError("float16 needs a GPU: set precision to float32")
    if method := find_method(settings.model):
        return method(settings), Runtime(device, backend, None)
    weights = load_weights(settings.model)
    architecture = ARCHITECTURES[architecture_of(weights.config)]
    runtime = Runtime(device, backend, weights.path)
    if architecture.compiled and backend == "numba":
        return architecture.compiled.model(weights.config, weights.arrays, settings.range_m), runtime

    import torch

    from uniflow_core.ops.sparse.conv import freeze

    model = architecture.model(weights.network, settings.range_m)  # It may copy weights that freezing would pack.
    freeze(weights.network.to(device), backend, getattr(torch, settings.precision))
    return model, runtime


def find_backend(name: str, device: str) -> str:
    """As `resolve_backend`, but the CPU's own back end needs no PyTorch."""
    if device == CPU and name in ("auto", "numba"):
        return "numba"
    with needing_networks(f"the {name} back end"):
        import torch

    from uniflow_core.ops.sparse.backends import resolve_backend

    return resolve_backend(name, torch.device(device))
