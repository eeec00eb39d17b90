"""Active sites of a sparse grid, and the tables that say which rows a convolution reads."""

import itertools
from dataclasses import dataclass

import numpy as np

from uniflow_core.arrays import Array, Int32
from uniflow_core.jit import serial

_BITS = 15  # Per axis. The highest coordinate stays empty, so a step over an edge finds nothing.


@dataclass(frozen=True)
class Table:
    """Which input row each output row reads under each of K kernel offsets; -1 for none."""

    sources: Int32
    """(outputs, K)."""
    targets: Int32
    """(inputs, K): the output row that reads this input under each offset."""

    def transposed(self) -> "Table":
        """Return the table of the inverse convolution."""
        return Table(self.targets, self.sources)


class Sites:
    """(N, D) distinct coordinates from 0 to 32,766, in lexicographic order, with D at most 4."""

    def __init__(self, coordinates: Int32) -> None:
        self.coordinates = coordinates
        self._axes = coordinates.shape[1]
        self._strides = 1 << _BITS * np.arange(self._axes, dtype=np.int64)[::-1]

    def __len__(self) -> int:
        return len(self.coordinates)

    def neighbours(self) -> Table:
        """Return the table of a submanifold convolution three sites wide."""
        offsets = np.array(list(itertools.product((-1, 0, 1), repeat=self._axes))) @ self._strides
        sources = _find(self.coordinates @ self._strides, offsets)
        return Table(sources, np.ascontiguousarray(sources[:, ::-1]))

    def halved(self) -> tuple["Sites", Table]:
        """Return the sites of a grid half as fine, and the table of the stride-2 convolution onto them."""
        halves = self.coordinates >> 1
        _, first, parents = np.unique(halves @ self._strides, return_index=True, return_inverse=True)
        corners = (self.coordinates & 1) @ (1 << np.arange(self._axes)[::-1])
        children = np.arange(len(self))
        sources = np.full((len(first), 2**self._axes), -1, np.int32)
        targets = np.full((len(self), 2**self._axes), -1, np.int32)
        sources[parents, corners] = children
        targets[children, corners] = parents
        return Sites(halves[first]), Table(sources, targets)


@serial
def _find(keys: Array, offsets: Array) -> Int32:
    """Return the row of each key plus each offset. The keys ascend, so each search resumes the last."""
    rows = np.full((len(keys), len(offsets)), -1, np.int32)
    for k in range(len(offsets)):
        j = 0
        for i in range(len(keys)):
            wanted = keys[i] + offsets[k]
            while j < len(keys) - 1 and keys[j] < wanted:
                j += 1
            if keys[j] == wanted:
                rows[i, k] = j
    return rows
