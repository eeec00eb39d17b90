"""The sparse convolution layer."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from uniflow_core.ops.sparse.backends import Features, load_backend, resolve_backend
from uniflow_core.ops.sparse.tables import Table


class Norm(nn.BatchNorm1d):
    """Batch normalisation that also trains on one row or none, by using its running statistics for them."""

    def __init__(self, channels: int, eps: float = 1e-5) -> None:
        self.settled_momentum = 0.01 if eps > 1e-4 else 0.1  # The pairs that the paper uses.
        super().__init__(channels, eps, self.settled_momentum)

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        scale, shift = self.affine_map()
        return input * scale + shift

    def affine_map(self) -> tuple[Tensor, Tensor]:
        """Return the scale and shift that the layer applies in evaluation."""
        assert self.running_mean is not None
        assert self.running_var is not None
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return scale, self.bias - self.running_mean * scale


class SparseConv(nn.Module):
    """Convolution, a bias or a norm, an optional skip connection, and a leaky ReLU whose slope may be 0 or 1.

    The table decides whether it is submanifold, strided or inverse, and in how many dimensions.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        offsets: int,
        gain: float = 1.0,
        *,
        slope: float = 0.0,
        bias: bool = True,
        norm_eps: float | None = None,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(offsets, inputs, outputs) * gain * math.sqrt(2 / (offsets * inputs)))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.norm = Norm(outputs, norm_eps) if norm_eps else None
        self.slope = slope
        self.backend = "auto"

    def forward(self, features: Features, table: Table, skip: Tensor | None = None) -> Tensor:
        """Map (source rows, inputs) to (target rows, outputs)."""
        convolve = load_backend(resolve_backend(self.backend, self.weight.device)).convolve
        bias = self.weight.new_zeros(self.weight.shape[2]) if self.bias is None else self.bias
        if self.norm is None:
            return convolve(features, self.weight, bias, table, skip, self.slope)
        total = self.norm(convolve(features, self.weight, bias, table, None, 1.0))
        return leaky_relu(total if skip is None else total + skip, self.slope)

    @torch.no_grad()
    def freeze(self, backend: str, dtype: torch.dtype) -> None:
        """Fold the norm into the weight, and pack that for a back end."""
        weight: Tensor = self.weight
        bias = weight.new_zeros(weight.shape[2]) if self.bias is None else self.bias
        if self.norm is not None:
            scale, shift = self.norm.affine_map()
            weight, bias = weight * scale, bias * scale + shift
        self.weight = nn.Parameter(load_backend(backend).pack(weight.to(dtype)), requires_grad=False)
        self.bias = nn.Parameter(bias.to(dtype), requires_grad=False)
        self.norm = None
        self.backend = backend


def freeze(network: nn.Module, backend: str, dtype: torch.dtype = torch.float32) -> None:
    """Make a network fast for inference on its present device. It can then be neither trained nor saved."""
    network.eval().requires_grad_(False)
    for layer in list(network.modules()):
        if isinstance(layer, SparseConv):
            layer.freeze(backend, dtype)
