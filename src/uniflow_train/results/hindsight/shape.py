"""An object's accumulated shape, and the registration of each of its sweeps against the others.

One interval's shift is off by a centimetre or two, which is much of a walker's step. So is the shift over a second,
which is far less of it.
"""

import numpy as np
from scipy.spatial import cKDTree

from uniflow_core.common.arrays import Array, Bool, Float64
from uniflow_core.ops.voxel_hash import number_voxels
from uniflow_train.results.hindsight.chunk import as_complex, as_pairs
from uniflow_train.results.hindsight.smoothing import Displacements
from uniflow_train.results.hindsight.track import Track

BASELINES_S = (0.1, 0.2, 0.4, 0.8)
_VOXEL_M, _EPOCH_S = 0.1, 1.5  # The shape is that of nearby times, as a long path drifts and a walker turns.
_APART_M = 100.0  # Between the sweeps or epochs that share one search tree.
_NEIGHBOURS, _UPRIGHT_M = 12, 0.05  # One ring lies in many planes, of which the upright one is the likeliest.
_PROBES = 64
_REACH_M = 0.45
_FIT_M = 0.05
_POINT_M = 0.06
_FLOOR_M = 0.02
_LIMBS_M = 0.02
_CENTROID_M = 0.04


class Shape:
    """A track's points, moved onto its body by its present motion."""

    def __init__(self, track: Track) -> None:
        self._track = track
        points = track.points
        self._epochs = np.round((track.times_s - track.times_s[0]) / _EPOCH_S)
        self._xyz = self._placed(points.sweep, points.place_m, points.height_m, self._epochs)
        self._surface = cKDTree(
            self._xyz[number_voxels(self._xyz.astype(np.float32), _VOXEL_M)[0]], balanced_tree=False
        )

    def holds(self, sweep: Array, place_m: Array, height_m: Array, within_m: float) -> Bool:
        """Say which of some points lie on the shape."""
        xyz = self._placed(sweep, place_m, height_m, self._epochs)
        return np.asarray(np.isfinite(self._surface.query(xyz, distance_upper_bound=within_m)[0]))

    def register(self, steps: list[int]) -> Displacements:
        """Measure the shift between all sweeps that are some steps apart, point to plane."""
        track = self._track
        sweeps = len(self._track.life)
        sweep, place_m, height_m = track.points.sweep, track.points.place_m, track.points.height_m
        probes = _probes(sweep, track.counts)
        normals, flatness = self._normals(self._xyz[probes])
        xyz = self._placed(sweep, place_m, height_m, np.arange(sweeps))

        offsets = np.array([*steps, *(-step for step in steps)])
        probe, offset = np.nonzero(np.isin(sweep[probes, None] + offsets, np.flatnonzero(track.counts)))
        own = sweep[probes[probe]]
        offset = offsets[offset]
        asked = xyz[probes[probe]] + offset[:, None] * (0, 0, _APART_M)
        distance_m, match = cKDTree(xyz, balanced_tree=False).query(asked, distance_upper_bound=_REACH_M)
        probe, own, offset, asked, match = (
            each[np.isfinite(distance_m)] for each in (probe, own, offset, asked, match)
        )

        error_m = np.einsum("ki,ki->k", xyz[match] - asked, normals[probe]) * np.sign(offset)
        weight = flatness[probe] / (1 + (error_m / _FIT_M) ** 2)
        across = as_pairs(as_complex(normals[probe]) * track.turn[own + offset])
        pairs, pair = np.unique(
            np.minimum(own, own + offset) * sweeps + np.maximum(own, own + offset), return_inverse=True
        )
        hessian, gradient = np.zeros((len(pairs), 2, 2)), np.zeros((len(pairs), 2))
        np.add.at(hessian, pair, weight[:, None, None] * across[:, :, None] * across[:, None, :])
        np.add.at(gradient, pair, (weight * error_m)[:, None] * across)

        start, end = np.divmod(pairs, sweeps)
        correction_m = np.linalg.solve(hessian + 0.1 * np.eye(2), gradient[..., None])[..., 0]
        floor_m = _FLOOR_M + _LIMBS_M * (1 - track.vehicle_share)  # However many points there are.
        information: Array = np.linalg.solve(_POINT_M**2 * np.eye(2) + floor_m**2 * hessian, hessian)
        return Displacements(start, end, as_pairs(track.path_m[end] - track.path_m[start]) + correction_m, information)

    def _placed(self, sweep: Array, place_m: Array, height_m: Array, storeys: Array) -> Float64:
        body_m = self._track.on_body(sweep, place_m) - self._track.on_body(0, self._track.centre_m[0])
        return np.column_stack([as_pairs(body_m), height_m + _APART_M * storeys[sweep]])

    def _normals(self, xyz: Float64) -> tuple[Float64, Float64]:
        """Return the shape's normals at some of its points, and how flat it is there, from 0 to 1."""
        distance_m, rows = self._surface.query(xyz, _NEIGHBOURS, distance_upper_bound=2 * _REACH_M)
        is_near = np.isfinite(distance_m)
        count = is_near.sum(1)[:, None, None]
        near = (self._surface.data[rows * is_near] - xyz[:, None]) * is_near[..., None]
        mean = near.sum(1, keepdims=True) / count
        spread = near.swapaxes(1, 2) @ near / count - mean.swapaxes(1, 2) @ mean
        variances, axes = np.linalg.eigh(spread + np.diag([1e-4, 1e-4, _UPRIGHT_M**2]))
        return axes[:, :, 0], 1 - variances[:, 0] / variances[:, 1]


def centroid_shifts(track: Track, steps: list[int]) -> Displacements:
    """Measure how the centroid moved. That is the best guide to something small, whose shape keeps changing."""
    seen = np.flatnonzero(track.counts)
    start, step = np.nonzero(np.isin(seen[:, None] + steps, seen))
    start = seen[start]
    end = start + np.array(steps)[step]
    fewer = np.minimum(track.counts[start], track.counts[end])
    radius_m = np.maximum(track.radius_m[start], track.radius_m[end])
    change = abs(np.log(track.counts[start] / track.counts[end]))
    sigma_m = (
        _CENTROID_M
        + radius_m * (change + 1 / np.sqrt(fewer))
        + radius_m**2
        + 2 * abs(track.radius_m[end] - track.radius_m[start])
    )
    shift_m = as_pairs(track.centroid_m[end] - track.centroid_m[start])
    return Displacements(start, end, shift_m, np.eye(2) / sigma_m[:, None, None] ** 2)


def _probes(sweep: Array, counts: Array) -> Array:
    """Return about _PROBES of each sweep's points, in steps of the golden ratio, which fall in with no scan."""
    return np.flatnonzero(np.arange(len(sweep)) * 0.6180339887 % 1 * counts[sweep] < _PROBES)
