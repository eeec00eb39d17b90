"""The losses of the paper's networks: DeFlow's, DeltaFlow's, and the semantic head's."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from uniflow_core.common.arrays import Array, Bool, Float32, UInt8
from uniflow_core.models.paper.common import Clouds, PointFlow
from uniflow_core.ops.transfer import constant, upload
from uniflow_train.stores.categories import NO_GROUP
from uniflow_train.training.objectives.objective import LossSettings, Sample

_SLOW_M, _FAST_M = 0.04, 0.1  # Per frame, whatever its length: 0.4 and 1 m/s at 10 Hz.
_BAND_WEIGHTS = (0.1, 0.4, 0.5)
_GROUP_WEIGHTS = (0.1, 1.0, 1.5, 2.0, 2.5)  # By PointClass.


@dataclass
class PaperSample(Sample):
    """Clouds, and the truth about the N points of the second."""

    clouds: Clouds
    flow_m: Float32
    """(N, 3), in the clouds' axes."""
    is_valid: Bool
    group: UInt8
    track_id: Array


class PaperLosses(NamedTuple):
    """One sample's terms, already weighted. Those that the configuration leaves out are zero."""

    speed_bands: Tensor
    classes: Tensor
    instances: Tensor
    semantic: Tensor


def paper_losses(result: PointFlow, sample: PaperSample, settings: LossSettings) -> PaperLosses:
    """Compare the flow of the points in the grid with their labels, on the result's device."""
    device = result.flow_m.device
    labels = (sample.flow_m, sample.is_valid, sample.group, sample.track_id.astype(int))
    truth_m, is_valid, group, track_id = upload([[each] for each in labels], device)
    is_used = truth_m.sum(1).isfinite() & (is_valid | (not settings.mask_invalid))
    used = is_used[result.rows].nonzero()[:, 0]
    rows = result.rows[used]
    truth_m = truth_m[rows]
    group = group[rows].long()

    error_m = (result.flow_m.float().index_select(0, used) - truth_m).norm(dim=1)
    length_m = truth_m.norm(dim=1)
    band = (length_m >= _SLOW_M).long() + (length_m > _FAST_M)
    speed_bands = (error_m * _shares(band, 3)).sum()
    classes = instances = semantic = error_m.new_zeros(())
    if settings.loss == "deltaflow":
        weighed = torch.where(group == NO_GROUP, 0, group)
        weights = _look_up(_GROUP_WEIGHTS, weighed) * _look_up(_BAND_WEIGHTS, band)
        classes = (error_m * weights * _shares(3 * weighed + band, 3 * NO_GROUP)).sum()
        instances = _instance_loss(error_m, track_id[rows], weighed, length_m)
    if result.class_logits is not None:
        is_named = group != NO_GROUP
        present = _counts(group, NO_GROUP + 1)[:NO_GROUP].count_nonzero()
        balance = is_named * _shares(group, NO_GROUP + 1) / present.clamp(min=1)
        logits = result.class_logits.float().index_select(0, used)
        entropies = cross_entropy(logits, group * is_named, reduction="none")
        semantic = settings.semantic_weight * (entropies * balance).sum()
    return PaperLosses(speed_bands, classes, instances, semantic)


def _look_up(weights: tuple[float, ...], index: Tensor) -> Tensor:
    return constant(weights, index.device, torch.float32)[index]


def _counts(sets: Tensor, count: int) -> Tensor:
    """As `bincount`, which would wait for the device to learn how many sets there are."""
    return sets.new_zeros(count).index_add_(0, sets, torch.ones_like(sets))


def _shares(sets: Tensor, count: int) -> Tensor:
    """Return each point's share of its set, so that a weighted sum adds up the sets' means."""
    return (1 / _counts(sets, count))[sets]


def _instance_loss(error_m: Tensor, track_id: Tensor, group: Tensor, length_m: Tensor) -> Tensor:
    """Average over the instances that move, each weighted by its commonest group."""
    tracks, track = torch.unique(track_id, return_inverse=True)
    count = len(tracks)
    shares = _shares(track, len(tracks))
    means_m, lengths_m = (error_m.new_zeros(count).index_add(0, track, each * shares) for each in (error_m, length_m))
    votes = _counts(track * NO_GROUP + group, count * NO_GROUP).view(count, NO_GROUP)
    is_moving = lengths_m > _SLOW_M
    weights = is_moving * _look_up(_GROUP_WEIGHTS, votes.argmax(1)) / is_moving.sum().clamp(min=1)
    return (weights * means_m * means_m.exp()).sum()
