"""One sweep's moving objects: the model's own, or for a model that has none, clusters of its moving points."""

import math
from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Float64
from uniflow_core.common.jit import serial, unsigned
from uniflow_core.models.flow_model import NO_OBJECT, Motion
from uniflow_core.ops.labels import renumber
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
    place_m = sweep.ground.flatten(sweep.xyz.take(rows, 0))
    return Movers(rows, place_m, motion.velocity.take(rows, 0), confidence, renumber(objects[rows].astype(np.int64))[1])


def at_stamp(sweep: PreparedSweep, movers: Movers, point_time_s: Float32 | None) -> Movers:
    """Move each point from where it was measured to where it is at the stamp, given the times of the sweep's cloud."""
    if point_time_s is None or not len(movers.rows):
        return movers
    time_s = np.zeros(len(sweep.xyz) + 2, np.float32)  # The rows UNUSED and GROUND count from the end.
    time_s[sweep.rows] = point_time_s
    place_m = movers.place_m.copy()
    time_s = time_s[movers.rows, None]
    place_m[:, :2] -= movers.velocity[:, :2] * np.where(np.isfinite(time_s), time_s, 0)
    return movers._replace(place_m=place_m)


def by_detection(movers: Movers) -> Detections:
    """Summarise the movers' own detections."""
    return summarise(movers, movers.detection, movers.detection.max(initial=-1) + 1)


def cluster(xyz: Float32, velocities: Float32) -> Array:
    """Join nearby points of similar velocity, and return each one's group, or NO_OBJECT if that is tiny."""
    # The shipped models find their own objects, and start sooner without these.
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import cKDTree

    first, voxel = number_voxels(xyz, _VOXEL_M)
    a, b = cKDTree(xyz[first]).query_pairs(_LINK_M, output_type="ndarray").T
    own = velocities[first]
    alike = np.linalg.norm(own[a] - own[b], axis=1) < 0.3 + 0.15 * np.linalg.norm(own[a], axis=1)
    links = coo_matrix((np.ones(alike.sum()), (a[alike], b[alike])), (len(first), len(first)))
    group = connected_components(links, directed=False)[1][voxel]
    return np.where(np.bincount(group)[group] >= _MIN_CLUSTER_POINTS, group, NO_OBJECT)


@serial
def summarise(movers: Movers, group: Array, groups: int) -> Detections:
    """Fit a shift and a turn to each group of the movers. An empty group has zeros."""
    _, place_m, velocity, confidence, _ = movers
    points = np.zeros(groups, np.int64)
    centroid_m, flat = np.zeros((groups, 2)), np.zeros((groups, 2))
    radius_m, yaw_rate, climb, trust = np.zeros(groups), np.zeros(groups), np.zeros(groups), np.zeros(groups)
    for k in group:
        points[k] += 1
    for i in range(len(group)):
        k = unsigned(group[i])
        share = 1 / points[k]
        for axis in range(2):
            centroid_m[k, axis] += share * place_m[i, axis]
            flat[k, axis] += share * velocity[i, axis]
        climb[k] += share * velocity[i, 2]
        trust[k] += share * confidence[i]
    for i in range(len(group)):  # Sums of the arm squared, and of the arm across the velocity.
        k = unsigned(group[i])
        arm_x, arm_y = place_m[i, 0] - centroid_m[k, 0], place_m[i, 1] - centroid_m[k, 1]
        radius_m[k] += arm_x * arm_x + arm_y * arm_y
        yaw_rate[k] += arm_x * velocity[i, 1] - arm_y * velocity[i, 0]
    for k in range(groups):
        spread_m2 = radius_m[k] / max(points[k], 1)
        radius_m[k] = math.sqrt(spread_m2)
        yaw_rate[k] /= max(points[k], 1) * max(spread_m2, _MIN_ARM_M2)
        climb[k] /= max(math.hypot(flat[k, 0], flat[k, 1]), 0.1)
    return Detections(points, centroid_m, radius_m, flat, yaw_rate, climb, trust)
