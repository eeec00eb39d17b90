"""How far moved points are from a fixed cloud: each loss returns its value, and its (N, 3) gradient."""

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Int32
from uniflow_core.common.jit import plain, serial, single
from uniflow_core.models.baselines.kd_tree import NONE, KdTree, kd_order, search

_TRUNCATION_M2 = 2.0
_NODES_PER_M = 10


def chamfer(moved: Float32, fixed: KdTree) -> tuple[float, Float32]:
    """NSFP's loss: both directions' mean squared distance to the nearest point, of which large ones count as zero."""
    to_fixed, to_moved = fixed.nearest(moved, _TRUNCATION_M2), KdTree.over(moved).nearest(fixed.points, _TRUNCATION_M2)
    return _chamfer(moved, fixed.points, to_fixed[0], to_moved[0])


@serial
def _chamfer(moved: Float32, fixed: Float32, to_fixed: Int32, to_moved: Int32) -> tuple[float, Float32]:
    loss = 0.0
    gradient = np.zeros(moved.shape, np.float32)
    for pair in range(len(moved) + len(fixed)):
        if pair < len(moved):
            i, j, share = pair, plain(to_fixed[pair]), 1 / len(moved)
        else:
            i, j, share = plain(to_moved[pair - len(moved)]), pair - len(moved), 1 / len(fixed)
        if NONE not in (i, j):
            for axis in range(3):
                apart_m = moved[i, axis] - fixed[j, axis]
                loss += share * apart_m * apart_m
                gradient[i, axis] += 2 * share * apart_m
    return loss, gradient


class DistanceField:
    """FastNSF's loss: the mean distance to a cloud, interpolated on a grid.

    Points reach few of its tens of millions of nodes, so each node is worked out, exactly, when it is first read.
    """

    def __init__(self, source: Float32, target: Float32) -> None:
        both = np.vstack([source, target]) * _NODES_PER_M
        self._first = np.floor(both.min(axis=0)) - 1
        marked = np.round(target * _NODES_PER_M - self._first)
        self._marked = KdTree.over(marked[kd_order(marked)])
        self._known = np.zeros((np.ceil(both.max(axis=0)) + 3 - self._first).astype(int), np.uint16)
        """One more than each node's squared distance in nodes. 0 if that is not known yet, or too large to hold."""

    def __call__(self, moved: Float32) -> tuple[float, Float32]:
        """Points outside the grid are clamped to it."""
        return _interpolate(moved * _NODES_PER_M - self._first, self._known, *self._marked)


@serial
def _interpolate(places: Float32, known: Array, marked: Float32, boxes: Float32) -> tuple[float, Float32]:
    total = 0.0
    gradient = np.empty(places.shape, np.float32)
    leaf = plain(NONE)
    cell, within = np.empty(3, np.int64), np.empty(3)
    for i in range(len(places)):
        for axis in range(3):
            place = min(max(places[i, axis], 0), known.shape[axis] - 1)
            cell[axis] = min(int(place), known.shape[axis] - 2)
            within[axis] = place - cell[axis]
            gradient[i, axis] = (place == places[i, axis]) / len(places)
        slope_x = slope_y = slope_z = 0.0
        for corner in range(8):
            a, b, c = corner >> 2, corner >> 1 & 1, corner & 1
            x, y, z = cell[0] + a, cell[1] + b, cell[2] + c
            squared = single(known[x, y, z]) - single(1)
            if squared < 0:
                _, squared, leaf = search(marked, boxes, single(x), single(y), single(z), single(np.inf), leaf)
                known[x, y, z] = int(squared) + 1 if squared < np.iinfo(np.uint16).max else 0
            distance = np.sqrt(squared)
            wx, wy, wz = abs(1 - a - within[0]), abs(1 - b - within[1]), abs(1 - c - within[2])
            total += distance * wx * wy * wz
            slope_x += distance * (2 * a - 1) * wy * wz
            slope_y += distance * wx * (2 * b - 1) * wz
            slope_z += distance * wx * wy * (2 * c - 1)
        gradient[i, 0] *= slope_x
        gradient[i, 1] *= slope_y
        gradient[i, 2] *= slope_z
    return total / len(places) / _NODES_PER_M, gradient
