"""Muon for the weight matrices and Adam for the rest, as one optimiser."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.99


class Muon(torch.optim.Optimizer):
    """Steps along orthogonalised momentum (Jordan et al., 2024), scaled to suit Adam's learning rates.

    PyTorch's own takes only matrices, and works in bfloat16, which most CPUs emulate slowly.
    Parameters are updated together, since a GPU spends longer starting a small operation than running it.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run the closure that computes the gradients, then update every parameter."""
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                given = [parameter for parameter in group["params"] if parameter.grad is not None]
                if matrices := [each for each in given if _is_matrix(each)]:
                    self._update_matrices(matrices, group["lr"], group["weight_decay"])
                if others := [each for each in given if not _is_matrix(each)]:
                    self._update_others(others, group["lr"])
        return loss

    def _advance(self, parameters: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
        """Count a step, and return the gradients and their running means."""
        for parameter in parameters:
            state = self.state[parameter]
            if not state:
                state.update(step=0, mean=torch.zeros_like(parameter))
                if not _is_matrix(parameter):
                    state["square"] = torch.zeros_like(parameter)
            state["step"] += 1
        gradients: list[Any] = [each.grad for each in parameters]
        means = [self.state[each]["mean"] for each in parameters]
        torch._foreach_lerp_(means, gradients, 1 - _MOMENTUM)
        return gradients, means

    def _update_matrices(self, parameters: list[Tensor], rate: float, decay: float) -> None:
        matrices = [each.flatten(0, -2) for each in torch._foreach_lerp(*self._advance(parameters), _MOMENTUM)]
        torch._foreach_mul_(parameters, 1 - rate * decay)
        for parameter, direction in zip(parameters, _orthogonalise(matrices), strict=True):
            parameter.add_(direction.reshape(parameter.shape), alpha=-rate * 0.2 * math.sqrt(max(direction.shape)))

    def _update_others(self, parameters: list[Tensor], rate: float) -> None:
        gradients, means = self._advance(parameters)
        squares, steps = ([self.state[each][name] for each in parameters] for name in ("square", "step"))
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - _SQUARE_MOMENTUM)
        spreads = torch._foreach_div(squares, [1 - _SQUARE_MOMENTUM**step for step in steps])
        torch._foreach_sqrt_(spreads)
        torch._foreach_add_(spreads, 1e-8)
        torch._foreach_addcdiv_(parameters, means, spreads, [-rate / (1 - _MOMENTUM**step) for step in steps])


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.shape[-2:]) >= 16


def _orthogonalise(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Push the singular values towards 1 by Newton-Schulz steps, taken on the small Gram matrices, a size at a time."""
    tall = [matrix.T if matrix.shape[0] < matrix.shape[1] else matrix for matrix in matrices]
    tall, by_size = [*torch._foreach_div(tall, torch._foreach_add(torch._foreach_norm(tall), 1e-12))], defaultdict(list)
    for number, matrix in enumerate(tall):
        by_size[matrix.shape[1]].append(number)
    for size, numbers in by_size.items():
        gram = torch.stack([tall[number].T @ tall[number] for number in numbers])
        product = identity = torch.eye(size, device=gram.device)
        for _ in range(5):
            factor = torch.baddbmm(3.4445 * identity - 4.775 * gram, gram, gram, alpha=2.0315)
            product, gram = product @ factor, factor @ gram @ factor
        for number, own in zip(numbers, product, strict=True):
            tall[number] = tall[number] @ own
    return [own if own.shape == matrix.shape else own.T for own, matrix in zip(tall, matrices, strict=True)]
