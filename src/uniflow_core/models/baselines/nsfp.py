"""NSFP (Li et al., 2021) and FastNSF (Li et al., 2023): a fresh network is fitted to each pair of clouds.

The network runs on the settings' device. The losses search trees, on the CPU.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from uniflow_core.common.arrays import Float32
from uniflow_core.common.devices import resolve_device
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.models.baselines.kd_tree import KdTree, kd_order
from uniflow_core.models.baselines.losses import DistanceField, chamfer
from uniflow_core.models.baselines.pairs import SEED, PairMethod
from uniflow_core.models.baselines.prior import Prior

# OpenSceneFlow's values.
_LEARNING_RATE = 8e-3
_MAX_STEPS = 5000
_LEAST_GAIN = 5e-5  # A step that lowers the loss by less counts towards stopping early.

Loss = Callable[[Float32], tuple[float, Float32]]


class Problem(NamedTuple):
    """What is optimised for one pair."""

    parameters: Iterable[Tensor]
    run: Callable[[], tuple[Tensor, ...]]
    """Returns the points that each loss takes. The first are the source's, moved by the flow."""
    losses: tuple[Loss, ...]


def optimise(problem: Problem, patience: int) -> Float32:
    """Run Adam until it stalls, and return the moved points that had the lowest loss."""
    optimiser = torch.optim.Adam(problem.parameters, _LEARNING_RATE, fused=True)
    best = None
    lowest = math.inf
    record = math.inf
    stalled = 0
    for _ in range(_MAX_STEPS):
        clouds = problem.run()
        arrays = [cloud.detach().cpu().numpy() for cloud in clouds]
        if not all(np.isfinite(array).all() for array in arrays):
            break
        values, gradients = zip(*(loss(array) for loss, array in zip(problem.losses, arrays, strict=True)), strict=True)
        total = sum(values)
        if total < lowest:
            best, lowest = arrays[0], total
        record, stalled = (total, 0) if total < record - _LEAST_GAIN else (record, stalled + 1)
        if stalled == patience:
            break
        optimiser.zero_grad()
        torch.autograd.backward(clouds, [torch.from_numpy(each).to(clouds[0].device) for each in gradients])
        optimiser.step()
    assert best is not None
    return best


class _PriorMethod(PairMethod):
    patience: ClassVar[int]

    def __init__(self, settings: EstimatorSettings) -> None:
        super().__init__(settings)
        self._device = resolve_device(settings.device, settings.backend)

    @abstractmethod
    def problem(self, source: Float32, target: Float32) -> Problem:
        """Take clouds in `kd_order`."""

    def flow_m(self, source: Float32, target: Float32) -> Float32:
        """Every pair starts from the same weights, so its flow does not depend on what ran before."""
        order = kd_order(source)
        moved = np.empty_like(source)
        with torch.inference_mode(False), torch.enable_grad():
            moved[order] = optimise(self.problem(source[order], target[kd_order(target)]), self.patience)
        return moved - source

    def _prior(self, has_xavier_output: bool = False) -> Prior:
        return Prior(torch.Generator().manual_seed(SEED), has_xavier_output).to(self._device)


class Nsfp(_PriorMethod):
    """Chamfer distance to the target, and back to the source through a second network."""

    summary = "NSFP: two networks fitted to each pair of sweeps, by Chamfer distance"
    why_not_live = "it fits two networks to each sweep, in hundreds of steps"
    patience = 30

    def problem(self, source: Float32, target: Float32) -> Problem:
        forwards = self._prior()
        xyz = torch.from_numpy(source).to(self._device)
        backwards = deepcopy(forwards)
        sources = KdTree.over(source)
        targets = KdTree.over(target)

        def run() -> tuple[Tensor, Tensor]:
            moved = xyz + forwards(xyz)
            return moved, moved - backwards(moved)

        losses = (lambda moved: chamfer(moved, targets), lambda returned: chamfer(returned, sources))
        return Problem([*forwards.parameters(), *backwards.parameters()], run, losses)


class FastNsf(_PriorMethod):
    """One network, and the target's distance transform in place of Chamfer distance."""

    summary = "FastNSF: a network fitted to each pair of sweeps, by a distance transform"
    why_not_live = "it fits a network to each sweep, in up to hundreds of steps"
    patience = 10

    def problem(self, source: Float32, target: Float32) -> Problem:
        prior = self._prior(has_xavier_output=True)
        xyz = torch.from_numpy(source).to(self._device)
        return Problem(prior.parameters(), lambda: (xyz + prior(xyz),), (DistanceField(source, target),))
