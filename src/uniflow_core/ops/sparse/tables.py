"""Active sites of a batch of sparse grids, and the tables that say which rows a convolution reads."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from uniflow_core.common.arrays import Array, Int32
from uniflow_core.common.jit import prange, serial, threaded

Shape = tuple[int, ...]
Value = TypeVar("Value")

_MARGIN = 4  # Unused cells after each axis, so that a step over an edge finds nothing. Kernels may be 9 wide.
_CHUNK = 512


class Sites:
    """Distinct cells of a batch of D-dimensional grids, in lexicographic order.

    A cell's key is its place in the padded grids, so a kernel offset is one number to add.
    """

    def __init__(self, keys: Array, shape: Shape) -> None:
        self.keys, self.shape = keys, shape

    @classmethod
    def union(cls, parts: Sequence[Array], shape: Shape) -> tuple["Sites", list[Array]]:
        """Return the sites of some arrays of keys, and the row of each key."""
        keys, rows = np.unique(np.concatenate(parts), return_inverse=True)
        return cls(keys, shape), np.split(rows, np.cumsum([len(part) for part in parts])[:-1])

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def coordinates(self) -> Int32:
        """(N, 1 + D): the sample, then the cell."""
        return _coordinates(self.keys, key_strides(self.shape))

    def keys_on(self, device: torch.device) -> Tensor:
        """Return the keys as a tensor."""
        return torch.from_numpy(self.keys).to(device)

    def submanifold(self, kernel: Shape) -> "Table":
        """Return the table of a convolution from these sites onto themselves, with an odd kernel."""
        return Table("submanifold", self, self, kernel, (1,) * len(kernel), tuple(size // 2 for size in kernel))

    def strided(self, kernel: Shape, stride: Shape, padding: Shape | None = None) -> "Table":
        """Return the table of a convolution onto every coarse cell whose window holds a site."""
        padding = padding or (0,) * len(kernel)
        shape = strided_shape(self.shape, kernel, stride, padding)
        reach = math.prod(-(-k // s) for k, s in zip(kernel, stride, strict=True))
        keys = _windows(self.coordinates, np.array([kernel, stride, padding, shape]), key_strides(shape), reach)
        keys.sort()
        return Table("strided", self, Sites(keys[np.diff(keys, prepend=-1) > 0], shape), kernel, stride, padding)


def key_strides(shape: Shape) -> Array:
    """Return the (1 + D,) numbers that turn a sample and a cell into a key, by a dot product."""
    return np.cumprod([1, *(size + _MARGIN for size in reversed(shape))], dtype=np.int64)[::-1].copy()


def strided_shape(shape: Shape, kernel: Shape, stride: Shape, padding: Shape) -> Shape:
    """Return the shape of a strided convolution's output."""
    return tuple((n + 2 * p - k) // s + 1 for n, k, s, p in zip(shape, kernel, stride, padding, strict=True))


def kernel_offsets(shape: Shape, kernel: Shape, padding: Shape) -> Array:
    """Return what each of a kernel's K places adds to a key, in row-major order."""
    return (np.array(list(itertools.product(*map(range, kernel)))) - padding) @ key_strides(shape)[1:]


@dataclass(frozen=True, eq=False)
class Table:
    """One convolution's geometry. Layers that share a table share whatever is worked out from it, on first use."""

    kind: Literal["submanifold", "strided", "inverse"]
    source: Sites
    target: Sites
    kernel: Shape
    stride: Shape
    padding: Shape
    undone: "Table | None" = None
    """The strided table that an inverse one undoes."""
    _memos: dict[Hashable, Any] = field(default_factory=dict)

    def inverse(self) -> "Table":
        """Return the table that leads from a strided convolution's output back to its input."""
        return type(self)("inverse", self.target, self.source, self.kernel, self.stride, self.padding, self)

    @cached_property
    def reads(self) -> Int32:
        """(target rows, K): the source row under each kernel offset, in row-major order; -1 for none."""
        if self.undone:
            return self.undone.feeds
        strides = key_strides(self.source.shape)
        offsets = kernel_offsets(self.source.shape, self.kernel, self.padding)
        anchors = (
            self.source.keys if self.kind == "submanifold" else self.target.coordinates @ (strides * (1, *self.stride))
        )
        rows = np.empty((len(anchors), len(offsets)), np.int32)  # Unlike Numba, NumPy asks for huge pages.
        _find(self.source.keys, anchors, offsets, _run_length(offsets), rows)
        return rows

    @cached_property
    def feeds(self) -> Int32:
        """(source rows, K): the target row that reads this row under each offset; -1 for none."""
        return self.undone.reads if self.undone else _transpose(self.reads, len(self.source))

    def by_offset(self, backwards: bool, device: torch.device) -> Tensor:
        """Return `reads`, or `feeds` if backwards, as (K, rows) on a device: an offset's entries lie together."""
        rows = self.feeds if backwards else self.reads
        return self.memo(("by_offset", backwards, device), lambda: torch.from_numpy(rows).to(device).T.contiguous())

    def memo(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Keep a back end's own form of the table."""
        if key not in self._memos:
            self._memos[key] = make()
        return self._memos[key]


def _run_length(offsets: Array) -> int:
    """Return how many offsets in a row are consecutive keys, and so are found by one search."""
    return int(np.argmax(np.diff(offsets, append=offsets[-1]) != 1)) + 1


@threaded
def _coordinates(keys: Array, strides: Array) -> Int32:
    coordinates = np.empty((len(keys), len(strides)), np.int32)
    for i in prange(len(keys)):
        rest = keys[i]
        for axis in range(len(strides)):
            coordinates[i, axis], rest = divmod(rest, strides[axis])
    return coordinates


@serial
def _windows(coordinates: Int32, geometry: Array, strides: Array, reach: int) -> Array:
    """Return the key of every coarse cell that sees each site, with repeats."""
    keys = np.empty(len(coordinates) * reach, np.int64)
    count = 0
    for i in range(len(coordinates)):
        keys[count] = coordinates[i, 0] * strides[0]
        found = 1
        for axis in range(geometry.shape[1]):
            place, stride = coordinates[i, axis + 1] + geometry[2, axis], geometry[1, axis]
            first = max((place - geometry[0, axis]) // stride + 1, 0)
            choices = max(min(place // stride + 1, geometry[3, axis]) - first, 0)
            for choice in range(choices - 1, -1, -1):
                for j in range(found):
                    keys[count + choice * found + j] = keys[count + j] + (first + choice) * strides[axis + 1]
            found *= choices
        count += found
    return keys[:count]


@threaded
def _find(keys: Array, anchors: Array, offsets: Array, run: int, rows: Int32) -> None:
    """Write the row of each anchor plus each offset. Both ascend, so each search resumes the last."""
    for chunk in prange((len(anchors) + _CHUNK - 1) // _CHUNK):
        part = slice(chunk * _CHUNK, (chunk + 1) * _CHUNK)
        _find_chunk(keys, anchors[part], offsets, run, rows[part])


@serial
def _find_chunk(keys: Array, anchors: Array, offsets: Array, run: int, rows: Int32) -> None:
    last = len(keys) - 1
    for k in range(0, len(offsets), run):
        j = min(int(np.searchsorted(keys, anchors[0] + offsets[k])), last)
        for i in range(len(anchors)):
            wanted = anchors[i] + offsets[k]
            while j < last and keys[j] < wanted:
                j += 1
            at = j
            for step in range(run):
                is_there = keys[at] == wanted + step
                rows[i, k + step] = at if is_there else -1
                at = min(at + is_there, last)


@serial
def _transpose(reads: Int32, count: int) -> Int32:
    feeds = np.full((count + 1, reads.shape[1]), -1, np.int32)  # Row -1 takes the absent pairs.
    for i in range(len(reads)):
        for k in range(reads.shape[1]):
            feeds[reads[i, k], k] = i
    return feeds[:count]
