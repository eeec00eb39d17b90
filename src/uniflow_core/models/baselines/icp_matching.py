"""ICP-Flow's registration of one part of a cluster onto another, and its tests of the result."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.jit import serial, single, unsigned
from uniflow_core.models.baselines.kd_tree import NONE, KdTree, kd_order
from uniflow_core.ops.se3 import invert, transform

# Every value here is OpenSceneFlow's.
MIN_POINTS = 20
_MAX_POINTS = 10_000  # A larger part is sampled.
_MAX_SHIFT_M = 1.67  # Between two sweeps, whatever their interval.
_NEAR_M = 0.1  # The histogram's step, and the reach of a match.
_MIN_EXTENT_RATIO = 0.1  # Parts that differ more in size are not tried.
_MIN_OVERLAP = 0.2  # A match needs this share of its points in reach,
_MAX_TILT_RAD = math.radians(9)  # no more roll or pitch than this,
_MAX_ERROR_M = 0.2  # and a smaller mean distance than this.
_PEAKS = 5  # ICP starts from the best of so many maxima of the histogram of shifts,
_PEAK_WINDOW_BINS = 11  # each the highest in a window this wide.
_MAX_ITERATIONS = 100
_LEAST_GAIN = 1e-6  # ICP stops when its error changes by a smaller share.


class Part(NamedTuple):
    """A cluster's points in one cloud."""

    tree: KdTree
    """Over a sample of them, if they are many."""
    centroid_m: Float64
    extents_m: Float32
    """Their box's sides, sorted."""

    @classmethod
    def of(cls, xyz: Float32, rng: np.random.Generator) -> "Part":
        """Describe (N, 3) points."""
        sample = xyz if len(xyz) <= _MAX_POINTS else rng.choice(xyz, _MAX_POINTS, replace=False)
        return cls(KdTree.over(sample[kd_order(sample)]), xyz.mean(0, np.float64), np.sort(np.ptp(xyz, axis=0)))


class Match(NamedTuple):
    """A part's rigid motion."""

    target_from_source: Float64
    error_m: float


def match(source: Part, target: Part) -> Match | None:
    """Register two parts, unless they are unlike or the result is implausible."""
    if math.dist(source.centroid_m[:2], target.centroid_m[:2]) > _MAX_SHIFT_M:
        return None
    smaller_m, larger_m = np.sort([source.extents_m, target.extents_m], axis=0)
    if (smaller_m < _MIN_EXTENT_RATIO * larger_m).any():
        return None
    if len(source.tree.points) <= len(target.tree.points):
        pose = _register(source.tree, target.tree)
    else:
        pose = invert(_register(target.tree, source.tree))

    shift_m = math.dist(pose[:3, :3] @ source.centroid_m + pose[:3, 3], source.centroid_m)
    roll, pitch = math.atan2(pose[2, 1], pose[2, 2]), math.atan2(-pose[2, 0], math.hypot(*pose[2, 1:3]))
    there_m, back_m = _distances_m(pose, source.tree, target.tree), _distances_m(invert(pose), target.tree, source.tree)
    a = np.count_nonzero(there_m < _NEAR_M)
    b = np.count_nonzero(back_m < _NEAR_M)
    total = len(there_m) + len(back_m)
    overlap = min(a / (total - b), b / (total - a))
    error_m = float(min(there_m.mean(), back_m.mean()))
    is_plausible = shift_m <= _MAX_SHIFT_M and max(abs(roll), abs(pitch)) <= _MAX_TILT_RAD and overlap >= _MIN_OVERLAP
    return Match(pose, error_m) if is_plausible and error_m < _MAX_ERROR_M else None


def _distances_m(pose: Float64, moving: KdTree, fixed: KdTree) -> Float32:
    return np.sqrt(fixed.nearest(transform(pose, moving.points))[1])


def _register(moving: KdTree, fixed: KdTree) -> Float64:
    """Start from the best of the voted shifts, and keep ICP's result if that is nearer."""

    def error_m(pose: Float64) -> float:
        return float(min(_distances_m(pose, moving, fixed).mean(), _distances_m(invert(pose), fixed, moving).mean()))

    shifts_m = voted_shifts_m(moving.points, fixed.points)
    starts = np.tile(np.eye(4), (1 + len(shifts_m), 1, 1))
    starts[1:, :3, 3] = shifts_m
    start = min(starts, key=error_m)
    return min(start, _icp(moving.points, fixed, start), key=lambda pose: _distances_m(pose, moving, fixed).mean())


def voted_shifts_m(moving: Float32, fixed: Float32) -> Float64:
    """Return the fullest peaks of the histogram of all the differences between two sets of points."""
    by_height = np.ascontiguousarray(fixed[np.argsort(fixed[:, 2])].T)
    firsts, ends = (np.searchsorted(by_height[2], moving[:, 2] + rise_m) for rise_m in (-_NEAR_M, _NEAR_M))
    reach_m = np.array([_MAX_SHIFT_M, _MAX_SHIFT_M, _NEAR_M])
    steps = np.ceil(2 * reach_m / _NEAR_M).astype(int)
    counts = np.zeros(steps + 1, np.int64)  # As published, one bin more than steps, so that the bins are narrower.
    _vote(moving, by_height, firsts, ends, (counts.shape / (steps * _NEAR_M)).astype(np.float32), counts)
    peaks = np.argwhere((counts == maximum_filter(counts, _PEAK_WINDOW_BINS, mode="constant")) & (counts > 0))
    fullest = peaks[np.argsort(-counts[tuple(peaks.T)], kind="stable")[:_PEAKS]]
    return np.asarray(fullest * _NEAR_M - reach_m)


@serial
def _vote(moving: Float32, fixed: Float32, firsts: Array, ends: Array, bins_per_m: Float32, counts: Array) -> None:
    """Take (3, M) fixed points, and for each moving point the run of them that is within reach in height."""
    side_per_m, _, height_per_m = bins_per_m
    for i in range(len(moving)):
        x, y, z = moving[i, 0], moving[i, 1], moving[i, 2]
        for j in range(unsigned(firsts[i]), unsigned(ends[i])):
            u = (fixed[0, j] - x + single(_MAX_SHIFT_M)) * side_per_m
            v = (fixed[1, j] - y + single(_MAX_SHIFT_M)) * side_per_m
            if (min(u, v) >= 0) & (max(u, v) < len(counts)):
                w = (fixed[2, j] - z + single(_NEAR_M)) * height_per_m
                counts[int(u), int(v), min(int(w), counts.shape[2] - 1)] += 1


def _icp(moving: Float32, fixed: KdTree, pose: Float64) -> Float64:
    """Point to point, with six degrees of freedom."""
    before_m = math.inf
    for _ in range(_MAX_ITERATIONS):
        rows, squared_m2 = fixed.nearest(transform(pose, moving), _NEAR_M**2)
        squared_m2 = squared_m2[rows != NONE]
        if len(squared_m2) < 3:
            break
        rmse_m = math.sqrt(squared_m2.mean())
        if abs(before_m - rmse_m) <= _LEAST_GAIN * rmse_m:
            break
        own, others = moving[rows != NONE], fixed.points[rows[rows != NONE]]
        own_m, others_m = own.mean(0, np.float64), others.mean(0, np.float64)
        left, _, right = np.linalg.svd((others - others_m).T @ (own - own_m))
        left[:, 2] *= np.sign(np.linalg.det(left @ right))
        pose = np.eye(4)
        before_m = rmse_m
        pose[:3, :3] = left @ right
        pose[:3, 3] = others_m - pose[:3, :3] @ own_m
    return pose
