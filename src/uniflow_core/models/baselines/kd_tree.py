"""Exact nearest neighbours among points that move a little at every step of an optimisation.

The points are sorted once. After that a tree is only their bounding boxes, which one pass fits again, and a search
starts from the answer for the previous query, which is near if the queries are sorted too.
"""

from typing import NamedTuple

import numpy as np

from uniflow_core.common.arrays import Array, Float32, Int32
from uniflow_core.common.jit import inline, plain, prange, serial, single, threaded, unsigned

NONE = -1

_LEAF_POINTS = 16  # At most.
_RUN_QUERIES = 512  # That one thread answers in order.


class KdTree(NamedTuple):
    """Node k has the children 2k and 2k + 1. The leaves share the points out evenly, in their order."""

    points: Float32
    boxes: Float32
    """(2 * leaves, 6): each node's least x, y and z, then its greatest. Row 0 is unused."""

    @classmethod
    def over(cls, points: Float32) -> "KdTree":
        """Take (N, 3) points, at least one. Any order is right, and near `kd_order` is fast."""
        return cls(points, _fit_boxes(points, halvings(len(points), _LEAF_POINTS)))

    def nearest(self, queries: Float32, below_m2: float = np.inf) -> tuple[Int32, Float32]:
        """Return each query's nearest point and their squared distance; NONE and the bound if none is below that."""
        rows, squared_m2 = np.empty(len(queries), np.int32), np.empty(len(queries), np.float32)
        _search_all(self.points, self.boxes, queries, single(below_m2), rows, squared_m2)
        return rows, squared_m2


def halvings(count: int, most: int) -> int:
    """Return into how many parts halving cuts `count` points, so that none has more than `most`."""
    return 1 << ((count - 1) // most).bit_length()


def kd_order(points: Float32) -> Array:
    """Return the rows in an order in which each half, quarter and so on lies together."""
    return _order(points.copy(), halvings(len(points), _LEAF_POINTS))


@serial
def _order(points: Float32, leaves: int) -> Array:
    count = len(points)
    order = np.arange(len(points))
    parts = 1
    while parts < leaves:
        for part in range(parts):
            start, end = part * count // parts, (part + 1) * count // parts
            widest, widest_m = 0, 0.0
            for axis in range(3):
                low = high = points[start, axis]
                for i in range(start, end):
                    low, high = min(low, points[i, axis]), max(high, points[i, axis])
                if high - low > widest_m:
                    widest, widest_m = axis, high - low
            _select(points, order, widest, start, end - 1, (2 * part + 1) * count // (2 * parts))
        parts *= 2
    return order


@serial
def _select(points: Float32, order: Array, axis: int, first: int, last: int, middle: int) -> None:
    """Hoare's selection: put lesser points before the middle row, and greater ones after it."""
    while first < last:
        pivot = points[middle, axis]
        i = first
        j = last
        while i <= j:
            while points[i, axis] < pivot:
                i += 1
            while points[j, axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for each in range(3):
                    points[i, each], points[j, each] = points[j, each], points[i, each]
                i, j = i + 1, j - 1
        first, last = i if j < middle else first, j if middle < i else last


@serial
def _fit_boxes(points: Float32, leaves: int) -> Float32:
    boxes = np.empty((2 * leaves, 6), np.float32)
    for leaf in range(leaves):
        start, end = leaf * len(points) // leaves, (leaf + 1) * len(points) // leaves
        for axis in range(3):
            low = high = points[start, axis]
            for i in range(unsigned(start), unsigned(end)):
                low, high = min(low, points[i, axis]), max(high, points[i, axis])
            boxes[leaves + leaf, axis], boxes[leaves + leaf, 3 + axis] = low, high
    for node in range(leaves - 1, 0, -1):
        for axis in range(3):
            boxes[node, axis] = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
            boxes[node, 3 + axis] = max(boxes[2 * node, 3 + axis], boxes[2 * node + 1, 3 + axis])
    return boxes


@threaded
def _search_all(
    points: Float32, boxes: Float32, queries: Float32, below_m2: float, rows: Int32, squared_m2: Float32
) -> None:
    for run in prange((len(queries) + _RUN_QUERIES - 1) // _RUN_QUERIES):
        leaf = plain(NONE)
        for i in range(run * _RUN_QUERIES, min((run + 1) * _RUN_QUERIES, len(queries))):
            x, y, z = queries[i, 0], queries[i, 1], queries[i, 2]
            rows[i], squared_m2[i], leaf = search(points, boxes, x, y, z, below_m2, leaf)


@inline
def search(
    points: Float32, boxes: Float32, x: float, y: float, z: float, best_m2: float, leaf: int
) -> tuple[int, float, int]:
    """Return the nearest point below a bound, its squared distance and its leaf, given a likely leaf or NONE."""
    leaves = len(boxes) // 2
    best = NONE
    if leaf == NONE:
        leaf = 1
        while leaf < leaves:
            leaf = 2 * leaf + (_gap_m2(boxes, 2 * leaf + 1, x, y, z) < _gap_m2(boxes, 2 * leaf, x, y, z))
    # Search that leaf, then the subtree beside each node on the way from it to the root.
    ancestor = top = node = leaf
    while True:
        if _gap_m2(boxes, node, x, y, z) < best_m2:
            if node < leaves:
                node *= 2
                continue
            start = (node - leaves) * len(points)
            end = (node - leaves + 1) * len(points)
            before = best
            for i in range(unsigned(start) // unsigned(leaves), unsigned(end) // unsigned(leaves)):
                dx, dy, dz = points[i, 0] - x, points[i, 1] - y, points[i, 2] - z
                squared_m2 = dx * dx + dy * dy + dz * dz
                best, best_m2 = plain(i) if squared_m2 < best_m2 else best, min(best_m2, squared_m2)
            leaf = leaf if best == before else node
        while node != top and node & 1:
            node >>= 1
        if node != top:
            node += 1
        elif ancestor > 1:
            top = node = ancestor ^ 1
            ancestor >>= 1
        else:
            return best, best_m2, leaf


@inline
def _gap_m2(boxes: Float32, node: int, x: float, y: float, z: float) -> float:
    at = unsigned(node)
    dx = max(boxes[at, 0] - x, x - boxes[at, 3], single(0))
    dy = max(boxes[at, 1] - y, y - boxes[at, 4], single(0))
    dz = max(boxes[at, 2] - z, z - boxes[at, 5], single(0))
    return dx * dx + dy * dy + dz * dz
