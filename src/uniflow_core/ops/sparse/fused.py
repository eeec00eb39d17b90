"""The derivative of convolution, bias, skip and activation in one, for back ends with kernels of their own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uniflow_core.ops.sparse.tables import Table


class Kernels(NamedTuple):
    """The two kernels that a back end brings."""

    apply: Callable[[Tensor, Tensor, Tensor, Table, bool, Tensor | None, float], Tensor]
    """Takes features, weight, bias, the table, whether to run it from targets to sources, skip and slope."""
    correlate: Callable[[Tensor, Tensor, Table], Tensor]
    """Takes features, the output's gradient and the table, and returns the weight's gradient."""


class FusedConvolution(torch.autograd.Function):
    """Call `apply` with the kernels, then the arguments of a back end's `convolve`."""

    @staticmethod
    def forward(
        ctx: Any,
        kernels: Kernels,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        table: Table,
        skip: Tensor | None,
        slope: float,
    ) -> Tensor:
        out = kernels.apply(features, weight, bias, table, False, skip, slope)
        ctx.kernels, ctx.table, ctx.slope = kernels, table, slope
        ctx.save_for_backward(features, weight, out if slope != 1 else None)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, out = ctx.saved_tensors
        if out is not None:
            gradient = torch.ops.aten.leaky_relu_backward(gradient, out, ctx.slope, True)
        gradient = gradient.contiguous()
        needs = ctx.needs_input_grad
        by_features = by_weight = None
        if needs[1]:
            no_bias = weight.new_zeros(weight.shape[1])
            by_features = ctx.kernels.apply(gradient, weight.transpose(1, 2), no_bias, ctx.table, True, None, 1.0)
        if needs[2]:
            by_weight = ctx.kernels.correlate(features, gradient, ctx.table)
        by_bias, by_skip = gradient.sum(0) if needs[3] else None, gradient if needs[5] else None
        return None, by_features, by_weight, by_bias, None, by_skip, None
