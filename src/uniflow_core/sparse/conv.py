"""The sparse convolution layer, and the choice of its back end."""

import math

import torch
from torch import Tensor, nn

from uniflow_core.errors import UniflowError
from uniflow_core.sparse import numba_kernels, torch_kernels
from uniflow_core.sparse.tables import Table

BACKENDS = {"numba": numba_kernels.convolve, "torch": torch_kernels.convolve}


def resolve_backend(name: str, device: torch.device) -> str:
    """Turn `auto` into the fastest back end for the device, and refuse one that cannot run there."""
    if name == "auto":
        return "numba" if device.type == "cpu" else "torch"
    if name == "numba" and device.type != "cpu":
        raise UniflowError(f"the numba back end does not run on {device}: set backend to auto, or device to cpu")
    return name


class SparseConv(nn.Module):
    """Convolution, bias, optional skip connection and ReLU. The table decides its kind and dimensions."""

    def __init__(self, inputs: int, outputs: int, offsets: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(offsets, inputs, outputs) * gain * math.sqrt(2 / (offsets * inputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.backend = "auto"

    def forward(self, features: Tensor, table: Table, skip: Tensor | None = None) -> Tensor:
        """Map (inputs' rows, inputs) to (outputs' rows, outputs)."""
        return BACKENDS[resolve_backend(self.backend, features.device)](features, self.weight, self.bias, table, skip)


def set_backend(network: nn.Module, name: str) -> None:
    """Make every sparse convolution in the network use a back end."""
    for layer in network.modules():
        if isinstance(layer, SparseConv):
            layer.backend = name
