"""Sparse convolution for inference that also skips the channels that are zero: after a ReLU, two in three."""

import numba
import numpy as np

from uniflow_core.common.arrays import Float32, Int32
from uniflow_core.common.jit import inline, plain, prange, serial, single, threaded, unsigned
from uniflow_core.ops.sparse.microkernel import (
    LANES,
    MAX_SPARSE_STEPS,
    MAX_SPARSE_VECTORS,
    add_sparse_products,
    aligned,
    padded,
)

_TILE = 384
_NO_SKIP = np.empty((0, 0), np.float32)


class RectifiedConvolution:
    """A copy of a layer with a bias and a ReLU, for `padded` arrays and a table's `reads`."""

    def __init__(self, weight: Float32, bias: Float32) -> None:
        inputs, outputs = (padded(size) - size for size in weight.shape[1:])
        self.weight = aligned(np.pad(weight, ((0, 0), (0, inputs), (0, outputs))))
        self.bias = aligned(np.pad(bias, (0, outputs)))

    def __call__(self, features: Float32, reads: Int32, skip: Float32 = _NO_SKIP) -> Float32:
        return _convolve(features, self.weight, self.bias, reads, skip, numba.get_num_threads())


@inline
def rectify(value: float) -> float:
    """Clip at zero, exactly. A comparison would compile to a masked store, which is slow on AMD's processors."""
    return single(0.5) * (value + abs(value))


@threaded
def _convolve(features: Float32, weight: Float32, bias: Float32, reads: Int32, skip: Float32, threads: int) -> Float32:
    memory = np.empty(len(reads) * len(bias) + LANES, np.float32)
    skew = -(np.int64(memory.ctypes.data) // 4) % LANES  # So that no vector straddles two cache lines.
    out = memory[skew : skew + len(reads) * len(bias)].reshape(len(reads), len(bias))
    rounds = max(-(-len(out) // (_TILE * threads)), 1)
    size = -(-len(out) // (rounds * threads))
    for thread in prange(threads):
        for turn in range(rounds):
            first = (turn * threads + plain(thread)) * size
            rows = slice(first, first + size)
            convolve_tile(features, weight, bias, reads[rows], skip[rows], out[rows])
    return out


@serial
def convolve_tile(features: Float32, weight: Float32, bias: Float32, reads: Int32, skip: Float32, out: Float32) -> None:
    """Fill some rows of the output, on one thread. `skip` may be empty."""
    offsets, inputs, outputs = weight.shape
    for i in range(len(out)):
        for c in range(outputs):
            out[i, c] = bias[c] + skip[i, c] if len(skip) else bias[c]
    sources, targets = np.empty(len(out) + 1, np.int64), np.empty(len(out) + 1, np.int64)
    chunk = -(-inputs // (-(-inputs // MAX_SPARSE_STEPS) * LANES)) * LANES  # Even shares, whose weights fit the cache.
    for k in range(offsets):
        pairs = 0
        for i in range(len(out)):
            sources[unsigned(pairs)], targets[unsigned(pairs)] = reads[i, k] * inputs, i * outputs
            pairs += reads[i, k] >= 0
        for step in range(0, inputs, chunk):
            for column in range(0, outputs, MAX_SPARSE_VECTORS * LANES):
                vectors, start = min((outputs - column) // LANES, MAX_SPARSE_VECTORS), (k * inputs + step) * outputs
                add_sparse_products(
                    vectors,
                    pairs,
                    min(chunk, inputs - step),
                    features,
                    sources,
                    step,
                    out,
                    targets,
                    column,
                    weight,
                    start + column,
                    outputs,
                )
    for i in range(len(out)):
        for c in range(outputs):
            out[i, c] = rectify(out[i, c])
