"""Sparse convolution on the CPU, forward and backward, with threads and vector instructions."""

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from uniflow_core.common.arrays import Float32, Int32
from uniflow_core.common.jit import prange, serial, threaded
from uniflow_core.ops.sparse import recycling
from uniflow_core.ops.sparse.backends import Features, joined
from uniflow_core.ops.sparse.fused import FusedConvolution, Kernels
from uniflow_core.ops.sparse.microkernel import LANES, ROWS, add_gathered_products, add_products, block_vectors
from uniflow_core.ops.sparse.tables import Table

_MAX_TILE = 384  # Output rows that one thread owns at a time, so that no two threads add to the same row.
_PARTS, _NO_PART = 4, np.empty((0, 0), np.float32)  # Always as many, so that the kernel is compiled once.


def pack(weight: Tensor) -> Tensor:
    """Lay a (K, in, out) weight out as (K, blocks, in, block's width), in the order that it is read."""
    if weight.ndim == 4:
        return weight
    offsets, inputs, outputs = weight.shape
    weight = pad(weight, (0, -outputs % LANES)) if outputs % LANES else weight
    return weight.reshape(offsets, inputs, -1, LANES * block_vectors(weight.shape[2])).transpose(1, 2).contiguous()


def convolve(
    features: Features, weight: Tensor, bias: Tensor, table: Table, skip: Tensor | None, slope: float
) -> Tensor:
    """See `backends.Backend`."""
    if not torch.is_grad_enabled():
        return _apply(features, weight, bias, table, False, skip, slope)
    operands = (joined(features), weight, bias, table, skip, slope)
    return FusedConvolution.apply(_KERNELS, *operands)  # type: ignore[no-untyped-call]


def _view(tensor: Tensor) -> Float32:
    return tensor.detach().float().contiguous().numpy()


def _apply(
    features: Features, weight: Tensor, bias: Tensor, table: Table, backwards: bool, skip: Tensor | None, slope: float
) -> Tensor:
    reads = table.feeds if backwards else table.reads
    shape = len(reads), len(bias)  # Allocated by NumPy, which unlike PyTorch asks for huge pages.
    # Training holds every layer's output at once, which is too much to keep for reuse.
    out = recycling.empty(*shape) if torch.is_inference_mode_enabled() else np.empty(shape, np.float32)
    parts = tuple(map(_view, (features,) if isinstance(features, Tensor) else features))
    parts += (_NO_PART,) * (_PARTS - len(parts))
    operands = (parts, _view(pack(weight.detach())), _view(bias), reads, out[:0] if skip is None else _view(skip))
    _convolve(*operands, np.float32(slope), numba.get_num_threads(), out)
    return torch.from_numpy(out)


def _weight_gradient(features: Tensor, gradient: Tensor, table: Table) -> Tensor:
    outputs = gradient.shape[1]
    gradient = pad(gradient, (0, -outputs % LANES)) if outputs % LANES else gradient
    # Rows are shared out too when there are fewer offsets than would keep the threads busy.
    parts = -(-2 * numba.get_num_threads() // table.reads.shape[1])
    sums = _correlate(_view(features), _view(gradient), table.reads, block_vectors(gradient.shape[1]), parts)
    return torch.from_numpy(sums[:, :, :-1, :outputs].sum(0))


_KERNELS = Kernels(_apply, _weight_gradient)


@threaded
def _convolve(
    parts: tuple[Float32, ...],
    weight: Float32,
    bias: Float32,
    reads: Int32,
    skip: Float32,
    slope: np.float32,
    threads: int,
    out: Float32,
) -> None:
    # Each thread takes every n-th tile, since a scene's dense and sparse parts lie far apart in the rows.
    rounds = max(-(-len(out) // (_MAX_TILE * threads)), 1)
    size = -(-len(out) // (rounds * threads))
    a, b, c, d = parts  # A threaded loop cannot take a tuple of arrays.
    for thread in prange(threads):
        for turn in range(rounds):
            first = (turn * threads + np.int64(thread)) * size
            rows = slice(first, first + size)
            _finish(_tile_sums((a, b, c, d), weight, reads[rows]), bias, skip[rows], slope, out[rows])


@serial
def _tile_sums(parts: tuple[Float32, ...], weight: Float32, reads: Int32) -> Float32:
    offsets, blocks, inputs, width = weight.shape
    size, outputs, vectors = len(reads), blocks * width, width // LANES
    memory = np.zeros((size + 1) * outputs + LANES, np.float32)
    skew = -(np.int64(memory.ctypes.data) // 4) % LANES  # So that no vector straddles two cache lines.
    sums = memory[skew : skew + (size + 1) * outputs]
    sources, targets = np.empty(size + ROWS, np.int64), np.empty(size + ROWS, np.int64)
    channel = 0
    for part in parts:
        steps = part.shape[1]
        for k in range(offsets if steps else 0):
            pairs = np.uint64(0)
            for i in range(size):
                sources[pairs], targets[pairs] = reads[i, k] * steps, i * outputs
                pairs += np.uint64(reads[i, k] >= 0)
            count = int(np.int64(pairs))
            for i in range(count, count + ROWS):  # A last block is filled up with rows that write to scratch space.
                sources[i], targets[i] = 0, size * outputs
            for block in range(blocks):
                start = ((k * blocks + block) * inputs + channel) * width
                for row in range(0, count, ROWS):
                    add_products(vectors, row, steps, part, sources, sums, targets, block * width, weight, start)
        channel += steps
    return sums.reshape(size + 1, outputs)


@serial
def _finish(sums: Float32, bias: Float32, skip: Float32, slope: np.float32, out: Float32) -> None:
    for i in range(len(skip)):
        for c in range(len(bias)):
            sums[i, c] += skip[i, c]
    for i in range(len(out)):
        for c in range(len(bias)):
            total = sums[i, c] + bias[c]
            out[i, c] = slope * total if total < 0 else total


@threaded
def _correlate(features: Float32, gradient: Float32, reads: Int32, vectors: int, parts: int) -> Float32:
    """Return the weight's gradient from each part of the rows, (parts, K, in + 1, out); the last input is scratch."""
    offsets = reads.shape[1]
    size = -(-len(reads) // parts)
    sums = np.zeros((parts, offsets, features.shape[1] + 1, gradient.shape[1]), np.float32)
    for job in prange(parts * offsets):
        part, k = divmod(np.int64(job), offsets)
        rows = slice(part * size, (part + 1) * size)
        _correlate_offset(features, gradient[rows], reads[rows, k], vectors, sums[part, k])
    return sums


@serial
def _correlate_offset(features: Float32, gradient: Float32, reads: Int32, vectors: int, sums: Float32) -> None:
    inputs = features.shape[1]
    outputs = gradient.shape[1]
    tile = 128
    channels = np.minimum(np.arange(inputs + ROWS), inputs - 1)
    targets = np.minimum(np.arange(inputs + ROWS), inputs) * outputs
    left, right = np.empty(tile, np.int64), np.empty(tile, np.int64)
    for first in range(0, len(reads), tile):
        pairs = 0
        for i in range(first, min(first + tile, len(reads))):
            left[pairs], right[pairs] = reads[i] * inputs, i * outputs
            pairs += reads[i] >= 0
        for at in range(0, outputs, vectors * LANES):
            for row in range(0, inputs, ROWS):
                add_gathered_products(
                    vectors, row, pairs, features, channels, sums, targets, at, gradient, at, left, right
                )
