"""Sites and tables as tensor operations, so that they are made and stay on a GPU. They equal those of `tables`."""

import itertools
from functools import cache, cached_property

import torch
from torch import Tensor

from uniflow_core.common.arrays import Array, Int32
from uniflow_core.ops.sparse.tables import Shape, Sites, Table, kernel_offsets, key_strides, strided_shape
from uniflow_core.ops.transfer import constant, download

_NOWHERE = -1


class DeviceSites(Sites):
    """Their arrays are downloaded only for a back end that asks for them."""

    def __init__(self, keys: Tensor, shape: Shape) -> None:
        self._keys, self.shape = keys, shape

    def __len__(self) -> int:
        return self._keys.shape[0]

    @cached_property
    def keys(self) -> Array:  # type: ignore[override]
        return download(self._keys)

    def keys_on(self, device: torch.device) -> Tensor:
        return self._keys.to(device)

    def submanifold(self, kernel: Shape) -> Table:
        return DeviceTable("submanifold", self, self, kernel, (1,) * len(kernel), tuple(size // 2 for size in kernel))

    def strided(self, kernel: Shape, stride: Shape, padding: Shape | None = None) -> Table:
        padding = padding or (0,) * len(kernel)
        shape = strided_shape(self.shape, kernel, stride, padding)
        device = self._keys.device
        # A sample is one more axis, along which the kernel is one cell wide.
        sizes, steps, pads = (constant(each, device) for each in ((1, *kernel), (1, *stride), (0, *padding)))
        place = self._places + pads
        coarse = place // steps - constant(_window_choices(kernel, stride), device)[:, None]
        is_seen = (coarse >= 0) & (coarse < constant((2**62, *shape), device)) & (place - coarse * steps < sizes)
        keys = torch.where(is_seen.all(2), (coarse * constant(_strides(shape), device)).sum(2), _NOWHERE)
        # With a key that is nowhere for certain, so that the host need not look before it drops the first.
        keys = torch.unique(torch.cat([constant((_NOWHERE,), device), keys.flatten()]))[1:]
        return DeviceTable("strided", self, DeviceSites(keys, shape), kernel, stride, padding)

    def find(self, keys: Tensor) -> Tensor:
        """Return the int32 row of each key, or -1."""
        rows = torch.searchsorted(self._keys[:-1], keys, out_int32=True)
        return rows.masked_fill_(self._keys[rows] != keys, _NOWHERE)

    def anchors(self, shape: Shape, stride: Shape) -> Tensor:
        """Return the keys of these cells' places in a grid that is finer by a stride."""
        if shape == self.shape and max(stride) == 1:
            return self._keys
        steps = tuple(a * b for a, b in zip(_strides(shape), (1, *stride), strict=True))
        return (self._places * constant(steps, self._keys.device)).sum(1)

    @cached_property
    def _places(self) -> Tensor:
        """As `coordinates`."""
        strides = _strides(self.shape)
        device = self._keys.device
        return self._keys[:, None] % constant((2**62, *strides[:-1]), device) // constant(strides, device)


class DeviceTable(Table):
    """A table between `DeviceSites`."""

    source: DeviceSites
    target: DeviceSites

    def by_offset(self, backwards: bool, device: torch.device) -> Tensor:
        if self.undone:
            return self.undone.by_offset(not backwards, device)
        return (self._feeds if backwards else self._reads).to(device)

    @cached_property
    def reads(self) -> Int32:
        return download(self.by_offset(False, torch.device("cpu")).T)

    @cached_property
    def feeds(self) -> Int32:
        return download(self.by_offset(True, torch.device("cpu")).T)

    @cached_property
    def _reads(self) -> Tensor:
        anchors = self.target.anchors(self.source.shape, self.stride)
        offsets = _offsets(self.source.shape, self.kernel, self.padding)
        if self.kind == "submanifold" and len(offsets) == 1:
            return torch.arange(len(anchors), dtype=torch.int32, device=anchors.device)[None]
        return self.source.find(anchors + constant(offsets, anchors.device)[:, None])

    @cached_property
    def _feeds(self) -> Tensor:
        reads = self._reads
        if self.kind == "submanifold":  # Each site is its neighbour's neighbour, under the opposite offset.
            return reads.flip(0)
        targets = torch.arange(reads.shape[1], dtype=torch.int32, device=reads.device).expand_as(reads)
        feeds = reads.new_full((len(reads), 1 + len(self.source)), _NOWHERE)  # Column 0 takes the absent pairs.
        return feeds.scatter_(1, reads.long() + 1, targets)[:, 1:].contiguous()


@cache
def _strides(shape: Shape) -> Shape:
    return tuple(key_strides(shape).tolist())


@cache
def _offsets(shape: Shape, kernel: Shape, padding: Shape) -> Shape:
    return tuple(kernel_offsets(shape, kernel, padding).tolist())


@cache
def _window_choices(kernel: Shape, stride: Shape) -> tuple[Shape, ...]:
    """Return how far each window that may hold a cell lies before the last such, in coarse cells."""
    return tuple(itertools.product([0], *(range(-(-k // s)) for k, s in zip(kernel, stride, strict=True))))
