"""The neural prior: a perceptron from a point's position to its flow."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from uniflow_core.models.baselines import prior_kernels

_WIDTHS = (3, *(128,) * 8, 3)


class Prior(nn.Module):
    """Its layers are padded to one shape, so that an optimiser updates two tensors. The padding stays zero."""

    def __init__(self, generator: torch.Generator, has_xavier_output: bool = False) -> None:
        super().__init__()
        layers, width = len(_WIDTHS) - 1, max(_WIDTHS)
        weights, biases = torch.zeros(layers, width, width), torch.zeros(layers, width)
        for layer in range(layers):
            inputs, outputs = _WIDTHS[layer : layer + 2]
            weight_bound = bias_bound = inputs**-0.5
            if has_xavier_output and layer == layers - 1:
                weight_bound, bias_bound = math.sqrt(6 / (inputs + outputs)), 0
            weights[layer, :inputs, :outputs].uniform_(-weight_bound, weight_bound, generator=generator)
            biases[layer, :outputs].uniform_(-bias_bound, bias_bound, generator=generator)
        self.weights, self.biases = nn.Parameter(weights), nn.Parameter(biases)

    def forward(self, xyz: Tensor) -> Tensor:
        """Map (N, 3) to (N, 3). On a CPU it is fast for points in `kd_order`."""
        if xyz.is_cpu:
            return _ActiveUnits.apply(xyz, self.weights, self.biases)  # type: ignore[no-untyped-call]
        return self.dense(xyz)

    def dense(self, xyz: Tensor) -> Tensor:
        """Compute every unit, as suits a GPU."""
        values = xyz
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            inputs, outputs = _WIDTHS[layer : layer + 2]
            values = torch.addmm(bias[:outputs], values.relu_() if layer else values, weight[:inputs, :outputs])
        return values


class _ActiveUnits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return torch.from_numpy(prior_kernels.forward(*(each.detach().numpy() for each in inputs)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        arrays = (each.detach().contiguous().numpy() for each in (*ctx.saved_tensors, gradient))
        return tuple(map(torch.from_numpy, prior_kernels.backward(*arrays)))
