"""Which way is up: from the mount, else from the odometry, else from the cloud alone."""

import math
from collections.abc import Iterator

import numpy as np

from uniflow_core.common.arrays import Float32, Float64
from uniflow_core.common.settings import EstimatorSettings
from uniflow_core.ops.se3 import rotation_to_z, transform
from uniflow_core.ops.voxel_hash import first_in_voxels
from uniflow_core.preprocess.ceiling import TEST_PERIOD_S, find_furniture, is_indoors
from uniflow_core.preprocess.deskew import deskew
from uniflow_core.preprocess.prepared import PreparedSweep
from uniflow_core.preprocess.sweep_group import SweepGroup

_LEVEL_ENOUGH = math.cos(math.radians(3))
"""A road's own camber and slope are about this much, so a smaller tilt says nothing about the mount."""

_Z = np.array([0.0, 0.0, 1.0])
_REACH_M = 40.0  # Further off, the ground is no longer one plane.
_VOXEL_M = 0.2  # A pole's width: the points above each other in one such column show which way is up.
_TRIALS = 1500  # So many planes are tried, on as many points. It bounds the time.
_PLANES = 6  # The best so many are compared.
_ON_PLANE_M = 0.1  # A road's roughness.
_BEHIND_M = 0.5  # A point this far under a plane speaks against its being the ground.
_MIN_SUPPORT = 30  # Points. Any slice through a scene may hold as many by chance.
_USUAL_ODDS = 4.0  # Of a level mount against a tilted one, and of an upright mount against one that is upside down.


class Gravity:
    """Gives each step its level frame."""

    def __init__(self, is_planar: bool = False) -> None:
        self._is_planar = is_planar
        self.found_up: Float64 | None = None
        """In the primary LiDAR's axes, if it had to be found from the first cloud."""
        self.is_refuted = False
        """Whether later clouds have shown that to be down."""
        self._up: Float64 | None = None
        self._tested_ns: int | None = None

    def level_from_lidar(self, group: SweepGroup, settings: EstimatorSettings) -> Float64:
        """Turn the primary LiDAR's axes into the base's, whose x is forward as networks expect, or else level them.

        A cloud in the world's frame is also moved to the base, around which its points lie.
        """
        primary = group.primary
        if primary.base_from_lidar is not None:
            pose = primary.base_from_lidar.copy()
            pose[:3, 3] = -pose[:3, :3] @ group.lidars[0].viewpoint_m
            return pose
        if primary.odom_from_lidar is not None:
            return rotation_to_z(primary.odom_from_lidar[2, :3])
        if self._is_planar:  # Upside down, its world is mirrored, and its results are as good.
            return np.eye(4)
        if self._up is None:
            self._up = self.found_up = find_up(deskew(group, None, np.eye(4), settings).xyz)
        return rotation_to_z(self._up)

    def test(self, sweep: PreparedSweep) -> None:
        """Now and then, see whether a ceiling has been taken for the floor. The first room may have been empty."""
        if self._tested_ns is None:
            self._tested_ns = sweep.stamp_ns
        if self._up is not None and sweep.stamp_ns - self._tested_ns >= 1e9 * TEST_PERIOD_S:
            self._tested_ns = sweep.stamp_ns
            self.is_refuted = is_indoors(sweep.cloud.xyz) and find_furniture(sweep.cloud.xyz).hangs()

    def follow(self, sweep: PreparedSweep) -> None:
        """Lean an up that was found from the cloud towards this sweep's ground, as a hand-held sensor tilts."""
        if self._up is None:
            return
        normal = sweep.ground.normal()
        if normal[2] < _LEVEL_ENOUGH:
            self._up = self._up + normal @ sweep.level_from_lidar[:3, :3]
            self._up /= np.linalg.norm(self._up)


def find_up(xyz: Float32) -> Float64:
    """Return the unit vector that points up among (N, 3) points, NaN where missing. Without a plane it is z.

    The sensor must be within 45 degrees of upright or of upside down. The ground is a wide plane with next to nothing
    behind it. So are a bank and a ceiling, so of such planes' normals the one is preferred along which walls and poles
    stack up, and level and upright mounts are preferred. Indoors, the furniture tells the floor from the ceiling, and
    without any the sensor is taken to be upright.
    """
    points = xyz[first_in_voxels(xyz, _VOXEL_M)]
    points = points[np.linalg.norm(points, axis=1) < _REACH_M]
    best = _Z
    best_score = 0.0
    for normal, score in _planes(points[first_in_voxels(points, 3 * _VOXEL_M)]):
        axis = _Z * math.copysign(1, normal[2])
        options = [(axis, _USUAL_ODDS)] if abs(normal[2]) > _LEVEL_ENOUGH else [(normal, 1.0), (axis, 0.8)]
        for up, odds in options:
            footprint = len(first_in_voxels(transform(rotation_to_z(up) * [[1], [1], [0], [1]], points), _VOXEL_M))
            total = score * odds * ((len(points) - footprint + 1) / footprint) ** 4
            best, best_score = (up, total) if total > best_score else (best, best_score)
    if not is_indoors(xyz):
        return best
    furniture = find_furniture(transform(rotation_to_z(best), xyz))
    is_ceiling = furniture.hangs() if best[2] > 0 else not furniture.stands()
    return -best if is_ceiling else best


def _planes(points: Float32) -> Iterator[tuple[Float64, float]]:
    """Yield the upward normals of the planes most like ground, and how much like it they are."""
    if len(points) < _MIN_SUPPORT:
        return
    rng = np.random.default_rng(0)
    points = points[rng.permutation(len(points))[:_TRIALS]]
    a, b, c = points[rng.integers(len(points), size=(3, _TRIALS))]
    normals = np.cross(b - a, c - a)
    normals[: _TRIALS // 8] = _Z  # A floor that is barely in view would rarely be drawn.
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    normals, heights_m = np.vstack([normals, -normals]), np.outer([-1, 1], (normals * a).sum(1)).ravel()
    kept = (heights_m > -_BEHIND_M) & (abs(normals[:, 2]) > 0.7)  # A merged cloud's origin may be on the road.
    normals = normals[kept]
    heights_m = heights_m[kept].astype(np.float32)
    above_m = np.einsum("ik,kj", points, normals.T.copy()) + heights_m  # `@` would leave BLAS's threads spinning.
    support = (abs(above_m) < _ON_PLANE_M).sum(0)
    behind = (above_m < -_BEHIND_M).sum(0)
    walls = (abs(above_m - _BEHIND_M) < _ON_PLANE_M).sum(0)  # Any slice through a room holds as many.
    scores = (support - walls - _MIN_SUPPORT) * np.exp(-2 * behind / (support + 1))
    scores = np.where(normals[:, 2] > 0, scores, (scores - _MIN_SUPPORT) / _USUAL_ODDS)
    for _ in range(_PLANES):
        if scores.max(initial=0) <= 0:
            return
        best = scores.argmax()
        normal = np.linalg.eigh(np.cov(points[abs(above_m[:, best]) < 2 * _ON_PLANE_M].T))[1][:, 0]
        if abs(lean := normal @ normals[best]) > 0.9:
            yield normal * math.copysign(1, lean), float(scores[best])
        scores[normals @ normals[best] > _LEVEL_ENOUGH] = 0
