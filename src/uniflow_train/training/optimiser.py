"""Muon for the weight matrices and Adam for the rest, as one optimiser."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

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

    def _update_matrices(self, parameters: list[Any], rate: float, decay: float) -> None:
        matrices = []
        for parameter in parameters:
            mean = self._next_state(parameter, "mean")["mean"].lerp_(parameter.grad, 1 - _MOMENTUM)
            matrices.append(parameter.grad.lerp(mean, _MOMENTUM).flatten(0, -2))
        for parameter, direction in zip(parameters, _orthogonalise(matrices), strict=True):
            length = rate * 0.2 * math.sqrt(max(direction.shape))
            parameter.mul_(1 - rate * decay).add_(direction.reshape(parameter.shape), alpha=-length)

    def _update_others(self, parameters: list[Any], rate: float) -> None:
        states = [self._next_state(parameter, "mean", "square") for parameter in parameters]
        adam(
            parameters,
            grads=[parameter.grad for parameter in parameters],
            exp_avgs=[state["mean"] for state in states],
            exp_avg_sqs=[state["square"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[torch.tensor(state["step"] - 1.0) for state in states],  # It counts this step itself.
            amsgrad=False,
            beta1=_MOMENTUM,
            beta2=_SQUARE_MOMENTUM,
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def _next_state(self, parameter: Tensor, *averages: str) -> dict[str, Any]:
        state = self.state[parameter]
        if not state:
            state.update({name: torch.zeros_like(parameter) for name in averages}, step=0)
        state["step"] += 1
        return state


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.shape[-2:]) >= 16


def _orthogonalise(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Push the singular values towards 1 by Newton-Schulz steps, taken on the small Gram matrices, a size at a time."""
    tall = [matrix.T if matrix.shape[0] < matrix.shape[1] else matrix for matrix in matrices]
    tall = [matrix / (matrix.norm() + 1e-12) for matrix in tall]
    by_size = defaultdict(list)
    for number, matrix in enumerate(tall):
        by_size[matrix.shape[1]].append(number)
    for size, numbers in by_size.items():
        gram = torch.stack([tall[number].T @ tall[number] for number in numbers])
        product = identity = torch.eye(size, device=gram.device)
        for _ in range(5):
            factor = torch.baddbmm(3.4445 * identity - 4.775 * gram, gram, gram, alpha=2.0315)
            product = product @ factor
            gram = factor @ gram @ factor
        for number, own in zip(numbers, product, strict=True):
            tall[number] = tall[number] @ own
    return [own if own.shape == matrix.shape else own.T for own, matrix in zip(tall, matrices, strict=True)]
