"""Muon for the weight matrices and Adam for the rest, as one optimiser."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.99


class Muon(torch.optim.Optimizer):
    """Steps along orthogonalised momentum (Jordan et al., 2024), scaled to suit Adam's learning rates.

    PyTorch's own takes only matrices, and works in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run the closure that computes the gradients, then update every parameter."""
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group["lr"], group["weight_decay"])
        return loss

    def _update(self, parameter: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        state = self.state[parameter]
        is_matrix = parameter.ndim > 1 and min(parameter.shape[-2:]) >= 16
        if not state:
            state.update(step=0, mean=torch.zeros_like(parameter))
            if not is_matrix:
                state["square"] = torch.zeros_like(parameter)
        state["step"] += 1
        state["mean"].lerp_(gradient, 1 - _MOMENTUM)
        if is_matrix:
            matrix = gradient.lerp(state["mean"], _MOMENTUM).flatten(0, -2)
            direction = _orthogonalise(matrix).reshape(parameter.shape)
            parameter.mul_(1 - rate * decay).add_(direction, alpha=-rate * 0.2 * math.sqrt(max(matrix.shape)))
        else:
            state["square"].lerp_(gradient.square(), 1 - _SQUARE_MOMENTUM)
            spread = (state["square"] / (1 - _SQUARE_MOMENTUM ** state["step"])).sqrt_().add_(1e-8)
            parameter.addcdiv_(state["mean"], spread, value=-rate / (1 - _MOMENTUM ** state["step"]))


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push the singular values towards 1 by Newton-Schulz steps, taken on the small Gram matrix."""
    if matrix.shape[0] < matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    gram = matrix.T @ matrix
    product = identity = torch.eye(len(gram), device=matrix.device)
    for _ in range(5):
        factor = torch.addmm(3.4445 * identity - 4.775 * gram, gram, gram, alpha=2.0315)
        product, gram = product @ factor, factor @ gram @ factor
    return matrix @ product
