"""The default network's loss."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from uniflow_core.common.arrays import Array, Bool, Float32
from uniflow_core.models.flow_model import Forecast
from uniflow_core.models.lite.features import SHIFT, SIGMA, TO_CENTRE
from uniflow_core.models.lite.network import Prediction
from uniflow_core.ops.pillars import CELL_M
from uniflow_core.ops.transfer import constant, upload
from uniflow_core.preprocess.prepared import FlatWindow
from uniflow_train.training.objectives.objective import Sample

_WEIGHTS = {
    **{"candidate": 1.0, "guess": 0.5, "sigma": 0.1, "centre": 0.4},
    **{"start": 1.0, "registration": 0.5, "gate": 0.5, "trust": 0.3},
}
TERMS = tuple(_WEIGHTS)

_REPORTED_M_S = 0.5
_MOVING_M_S = 0.3  # Below that, so that the threshold does not sit on the decision's edge.
_POINTS_PER_UNIT = 1000  # A constant, so that a point counts the same in a full scene and an empty one.


class Targets(NamedTuple):
    """What the loss wants to know of a sample's N points, and of the K among them that move."""

    length_m: Float32
    is_moving: Bool
    is_still: Bool
    """Too slow to be reported."""
    balance: Float32
    """Small objects weigh more per point."""
    to_centre_m: Float32
    """(K, 2), from the point's cell to its object's centre."""


@dataclass
class LiteSample(Sample):
    """A window, and the truth about the N points of its newest sweep."""

    window: FlatWindow
    shift_m: Float32
    """(N, 2)."""
    is_valid: Bool
    track_id: Array
    forecast: Forecast
    targets: Targets = field(init=False)
    """Worked out as the sample is made, which is in the loader's processes."""

    def __post_init__(self) -> None:
        length_m = np.linalg.norm(self.shift_m, axis=1)
        interval_s = self.window.ages_s[1]
        is_moving = self.is_valid & (length_m >= _MOVING_M_S * interval_s)
        _, track, sizes = np.unique(self.track_id[is_moving], return_inverse=True, return_counts=True)
        balance = self.is_valid.astype(np.float32)
        balance[is_moving] = np.clip(30 / np.sqrt(sizes), 1, 6)[track]
        xy = self.window.points[0][is_moving, :2]
        centres = np.stack([np.bincount(track, xy[:, axis]) / sizes for axis in range(2)], 1)[track]
        to_centre_m = (centres - (np.floor(xy / CELL_M) + 0.5) * CELL_M).astype(np.float32)
        self.targets = Targets(length_m, is_moving, length_m < _REPORTED_M_S * interval_s, balance, to_centre_m)


def lite_losses(prediction: Prediction, batch: Sequence[LiteSample]) -> Tensor:
    """Compare every stage with the truth, and return each sample's TERMS, already weighted.

    Slow objects weigh more per metre of error.
    """
    device = prediction.logit.device
    firsts = np.cumsum([0, *(len(sample.shift_m) for sample in batch)])
    rows = [np.flatnonzero(sample.targets.is_moving) + first for sample, first in zip(batch, firsts, strict=False)]
    columns = [[firsts], rows, [each.shift_m for each in batch], *zip(*(each.targets for each in batch), strict=True)]
    bounds, movers, truth_m, length_m, moving, is_still, weight, to_centre_m = upload(columns, device)
    scale_m = 0.02 + 0.25 * length_m.sqrt()
    members = prediction.members

    def by_sample(points: Tensor, *terms: Tensor) -> Tensor:
        """Sum terms that belong to some of the batch's points."""
        sample = torch.searchsorted(bounds[1:], points, right=True)
        return weight.new_zeros(len(batch), len(terms)).index_add(0, sample, torch.stack(terms, 1))

    candidate = binary_cross_entropy_with_logits(prediction.logit, moving.float(), weight, reduction="none")
    candidate = torch.stack([own.sum() for own in torch.split(candidate, np.diff(firsts).tolist())])
    guesses = prediction.guesses.index_select(0, prediction.cell[movers])
    share = weight[movers]
    error_m = _length(guesses[:, SHIFT] - truth_m[movers])
    guess = share * error_m / scale_m[movers]
    sigma = share * (error_m.detach() / guesses[:, SIGMA] + guesses[:, SIGMA].log())
    centre = share * torch.log1p(_length(guesses[:, TO_CENTRE] - to_centre_m))

    truth_m, length_m, moving, share = (each[members] for each in (truth_m, length_m, moving, weight))
    errors_m = _length(prediction.shifts_m - truth_m)
    start = _start_loss(prediction, truth_m, share)
    a_member = members.new_zeros(len(start)).scatter_(0, prediction.member_object, members)  # Of each object.
    relative = torch.where(moving, errors_m / scale_m[members], errors_m)
    registration = (share * torch.log1p(relative / 2) * 2).mean(0)
    helps = moving & (errors_m[-1].detach() < length_m)
    gate = binary_cross_entropy_with_logits(prediction.gate, helps.float(), share.sqrt(), reduction="none")
    trust = torch.zeros_like(gate)
    if prediction.trust is not None:  # One less the error's share of the true speed, which is all of it if still.
        right = (1 - errors_m[-1].detach() / length_m).clamp(min=0) * moving
        wanted = torch.stack([right, is_still[members]], 1)
        counted = share.sqrt()[:, None]
        trust = binary_cross_entropy_with_logits(prediction.trust, wanted, counted, reduction="none").sum(1)
    proposing = candidate[:, None], by_sample(movers, guess, sigma, centre)
    measuring = by_sample(a_member, start), by_sample(members, registration, gate, trust)
    weights = constant(tuple(_WEIGHTS.values()), device, torch.float32)
    return torch.cat([*proposing, *measuring], 1) * weights / _POINTS_PER_UNIT


def _start_loss(prediction: Prediction, truth_m: Tensor, share: Tensor) -> Tensor:
    """For each object, make likely the starts that lie within registration's reach of the truth, if any does."""
    owner, starts_m = prediction.member_object, prediction.starts_m
    sums = truth_m.new_zeros(len(starts_m), 3).index_add(
        0, owner, torch.cat([truth_m * share[:, None], share[:, None]], 1)
    )
    apart_m = _length(starts_m - (sums[:, :2] / sums[:, 2:].clamp(min=1e-6))[:, None])
    nearest_m = apart_m.amin(1, keepdim=True)
    wrong = apart_m > nearest_m + 0.2
    log_chance = prediction.start_logits.log_softmax(1).masked_fill(wrong, -1e4).logsumexp(1)
    return -log_chance * sums[:, 2].clamp(max=600) * (nearest_m[:, 0] < 0.8)


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(-1) + 1e-6).sqrt()
