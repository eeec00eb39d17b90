"""Flow labels from tracked boxes: the one labeller behind every dataset."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.jit import serial
from uniflow_core.ops.se3 import invert, transform
from uniflow_train.stores.records import Boxes, FlowLabels, SourceSweep

_OWN_LABELS_S = 0.15  # A source's own velocities describe one 10 Hz step; over longer ones, boxes follow the turns.


@dataclass(frozen=True)
class BoxRule:
    """Which points move with a box."""

    grow: Callable[[Float64, float], Float64]
    """From a box's length, width and height, and its travel in metres, to the size that collects its points."""
    min_points: int = 0
    """A box with fewer is too poorly seen to trust, so its points are invalid."""
    faster_wins: bool = False
    """Where boxes overlap. Otherwise the later one wins."""
    pools_travel: bool = False
    """OpenSceneFlow's quirk: `grow` is given the norm over all the box's points, averaged over the three axes."""


def _pad(size_m: Float64, _: float) -> Float64:
    return size_m + (0.2, 0.2, 0)


PADDED = BoxRule(_pad)
"""Argoverse 2's official rule, which also serves the datasets that have none."""


def label(sweep: SourceSweep, following: SourceSweep, rule: BoxRule) -> FlowLabels | None:
    """Return a sweep's flow until the following one, or None if its source did not annotate it."""
    interval_s = (following.stamp_ns - sweep.stamp_ns) / 1e9
    has_own = sweep.velocity is not None and interval_s < _OWN_LABELS_S
    if sweep.boxes is None and not has_own:
        return None
    count = len(sweep.xyz)
    this_from_next = invert(sweep.world_from_frame) @ following.world_from_frame
    flow_m = np.zeros((count, 3), np.float32)
    is_valid = np.ones(count, bool)
    category, track_id = np.zeros(count, np.uint8), np.zeros(count, np.int64)
    if boxes := sweep.boxes:
        for index, change in enumerate(_changes(boxes, following.boxes, this_from_next, interval_s)):
            rows = _members(sweep.xyz, boxes, index, change, rule)
            moved_m = transform(change, sweep.xyz[rows])
            if np.isnan(change).any() or len(rows) < rule.min_points:
                is_valid[rows] = False
                moved_m[:] = 0
            if rule.faster_wins:
                wins = np.square(moved_m).sum(1) >= np.square(flow_m[rows]).sum(1)
                rows = rows[wins]
                moved_m = moved_m[wins]
            flow_m[rows] = moved_m
            category[rows] = boxes.category[index]
            track_id[rows] = boxes.track_id[index]
    if has_own:
        assert sweep.velocity is not None
        assert sweep.category is not None
        flow_m = sweep.velocity * np.float32(interval_s)
        category = sweep.category
        is_valid = np.ones(count, bool)
    if sweep.is_unknown is not None:
        is_valid &= ~sweep.is_unknown
    total_flow_m = transform(invert(this_from_next) - np.eye(4), sweep.xyz + flow_m) + flow_m
    return FlowLabels(total_flow_m, is_valid, category, track_id)


def _changes(boxes: Boxes, following: Boxes | None, this_from_next: Float64, interval_s: float) -> Float64:
    """Return (B, 4, 4) maps from a point to its flow, were it to move with each box; NaN where that is unknown."""
    changes = np.zeros((len(boxes.track_id), 4, 4))
    if boxes.velocity is not None:
        changes[:, :3, 3] = boxes.velocity * interval_s
        return changes
    later = dict(zip(following.track_id.tolist(), following.frame_from_box, strict=True)) if following else {}
    for change, track, pose in zip(changes, boxes.track_id.tolist(), boxes.frame_from_box, strict=True):
        change[:] = this_from_next @ later[track] @ invert(pose) - np.eye(4) if track in later else np.nan
    return changes


def _members(xyz: Float32, boxes: Boxes, index: int, change: Float64, rule: BoxRule) -> Array:
    """Return the rows of the points that belong to one box."""
    pose = boxes.frame_from_box[index]
    size_m = boxes.size_m[index].astype(np.float64)
    if rule.pools_travel:
        travel_m = np.linalg.norm(transform(change, xyz[_inside(xyz, pose, size_m)]), axis=0).mean()
    else:
        travel_m = np.linalg.norm(change[:3] @ pose[:, 3])
    return _inside(xyz, pose, rule.grow(size_m, float(np.nan_to_num(travel_m))))


@serial
def _inside(xyz: Float32, frame_from_box: Float64, size_m: Float64) -> Array:
    """Return the rows of the points in a box, its faces included."""
    rows = np.empty(len(xyz), np.int64)
    count = 0
    pose = frame_from_box
    reach_m = 0.5 * np.sqrt((size_m * size_m).sum())
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0] - pose[0, 3], xyz[i, 1] - pose[1, 3], xyz[i, 2] - pose[2, 3]
        if max(abs(x), abs(y)) <= reach_m:
            is_inside = True
            for axis in range(3):
                is_inside &= abs(pose[0, axis] * x + pose[1, axis] * y + pose[2, axis] * z) <= 0.5 * size_m[axis]
            rows[count] = i
            count += is_inside
    return rows[:count].copy()
