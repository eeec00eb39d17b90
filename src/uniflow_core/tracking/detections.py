"""One sweep's moving objects: the model's own, or for a model that has none, clusters of its moving points."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.jit import serial
from uniflow_core.models.flow_model import NO_OBJECT, Motion
from uniflow_core.ops.voxel_hash import number_voxels
from uniflow_core.preprocess.prepared import PreparedSweep

_VOXEL_M = 0.5  # One point of each voxel stands for it in clustering.
_LINK_M = 1.3  # Bridges the gap between two rings on a far car.
_MIN_CLUSTER_POINTS = 5  # Fewer are noise.
_UNSTATED_CONFIDENCE = 0.85  # Of a model that gives none: the shipped model's for a typical mover.
_MIN_ARM_M2 = 0.1  # A smaller object's turn cannot be told from its shift.


class Movers(NamedTuple):
    """The R points of a prepared sweep that move."""

    rows: Array
    place_m: Float32
    """(R, 3): x, y, and height above the ground."""
    velocity: Float32
    """(R, 3)."""
    confidence: Float32
    detection: Array
    """(R,): each one's object, numbered from 0 without a gap."""


class Detections(NamedTuple):
    """The rigid motion of each of D groups of points."""

    points: Array
    centroid_m: Float64
    """(D, 2)."""
    radius_m: Float64
    """The points' root mean square distance from it."""
    velocity: Float64
    """(D, 2)."""
    yaw_rate: Float64
    climb: Float64
    confidence: Float64


def find_movers(sweep: PreparedSweep, motion: Motion, moving_speed_m_s: float) -> Movers:
    """Pick out the points that have an object."""
    objects = motion.objects
    if objects is None:
        rows = np.flatnonzero(np.einsum("ij,ij->i", motion.velocity, motion.velocity) >= moving_speed_m_s**2)
        objects = np.full(len(sweep.xyz), NO_OBJECT)
        objects[rows] = cluster(sweep.xyz[rows], motion.velocity[rows])
    rows = np.flatnonzero(objects != NO_OBJECT)
    confidence = np.full(len(rows), _UNSTATED_CONFIDENCE, np.float32)
    if motion.confidence is not None:
        confidence = motion.confidence[rows]
    place_m = sweep.ground.flatten(np.eye(4), sweep.xyz.take(rows, 0))
    return Movers(rows, place_m, motion.velocity.take(rows, 0), confidence, renumber(objects[rows])[1])


def at_stamp(sweep: PreparedSweep, movers: Movers, point_time_s: Float32 | None) -> Movers:
    """Move each point from where it was measured to where it is at the stamp, given the times of the sweep's cloud."""
    if point_time_s is None or not len(movers.rows):
        return movers
    time_s = np.zeros(len(sweep.xyz) + 2, np.float32)  # The rows UNUSED and GROUND count from the end.
    time_s[sweep.rows] = point_time_s
    place_m = movers.place_m.copy()
    place_m[:, :2] -= movers.velocity[:, :2] * np.nan_to_num(time_s[movers.rows, None], posinf=0, neginf=0)
    return movers._replace(place_m=place_m)


def renumber(labels: Array) -> tuple[Array, Array]:
    """Return the distinct labels, which are small and not negative, and each one's index among those."""
    is_used = np.bincount(labels) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[labels]


def summarise(movers: Movers, group: Array, groups: int) -> Detections:
    """Fit a shift and a turn to each group of the movers. An empty group has zeros."""
    place_m, velocity, confidence = (
        np.ascontiguousarray(each, np.float32) for each in (movers.place_m, movers.velocity, movers.confidence)
    )
    points, means = _means(place_m, velocity, confidence, np.ascontiguousarray(group, np.int64), int(groups))
    centroid_m, flat, (rise, trust, spread_m2, swirl) = means[:, :2], means[:, 2:4], means[:, 4:].T
    yaw_rate, climb = swirl / np.maximum(spread_m2, _MIN_ARM_M2), rise / np.maximum(np.hypot(*flat.T), 0.1)
    return Detections(points, centroid_m, np.sqrt(spread_m2), flat, yaw_rate, climb, trust)


def cluster(xyz: Float32, velocities: Float32) -> Array:
    """Join nearby points of similar velocity, and return each one's group, or NO_OBJECT if that is tiny."""
    first, voxel = number_voxels(xyz, _VOXEL_M)
    a, b = cKDTree(xyz[first]).query_pairs(_LINK_M, output_type="ndarray").T
    own = velocities[first]
    alike = np.linalg.norm(own[a] - own[b], axis=1) < 0.3 + 0.15 * np.linalg.norm(own[a], axis=1)
    links = coo_matrix((np.ones(alike.sum()), (a[alike], b[alike])), (len(first), len(first)))
    group = connected_components(links, directed=False)[1][voxel]
    return np.where(np.bincount(group)[group] >= _MIN_CLUSTER_POINTS, group, NO_OBJECT)


@serial
def _means(
    place_m: Float32, velocity: Float32, confidence: Float32, group: Array, groups: int
) -> tuple[Array, Float64]:
    """Return each group's size, and its means of x, y, velocity, confidence, arm squared, and arm across velocity."""
    points, means = np.zeros(groups, np.int64), np.zeros((groups, 8))
    for k in group:
        points[k] += 1
    for i, k in enumerate(group):
        own = (place_m[i, 0], place_m[i, 1], velocity[i, 0], velocity[i, 1], velocity[i, 2], confidence[i])
        for column in range(6):
            means[k, column] += own[column] / points[k]
    for i, k in enumerate(group):
        arm_x, arm_y = place_m[i, 0] - means[k, 0], place_m[i, 1] - means[k, 1]
        means[k, 6] += (arm_x * arm_x + arm_y * arm_y) / points[k]
        means[k, 7] += (arm_x * velocity[i, 1] - arm_y * velocity[i, 0]) / points[k]
    return points, means
