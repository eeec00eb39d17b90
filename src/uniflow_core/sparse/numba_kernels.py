"""Sparse convolution on the CPU, forward and backward, with threads and vector instructions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from uniflow_core.arrays import Float32, Int32
from uniflow_core.jit import prange, serial, threaded
from uniflow_core.sparse.microkernel import LANES, ROWS, add_products, block_vectors
from uniflow_core.sparse.tables import Table

_TILE = 128  # Output rows that one thread owns at a time, so no two threads add to the same row.


def convolve(features: Tensor, weight: Tensor, bias: Tensor, table: Table, skip: Tensor | None) -> Tensor:
    """Return relu(convolution + bias + skip) for (N, in) features and a (K, in, out) weight."""
    extra_in, extra_out = -weight.shape[1] % LANES, -weight.shape[2] % LANES
    if extra_in or extra_out:
        skip = None if skip is None else pad(skip, (0, extra_out))
        padded = pad(features, (0, extra_in)), pad(weight, (0, extra_out, 0, extra_in)), pad(bias, (0, extra_out))
        return convolve(*padded, table, skip)[:, : weight.shape[2]]
    result: Tensor = _Convolution.apply(features, weight, bias, table, skip)  # type: ignore[no-untyped-call]
    return result


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, table: Table, skip: Tensor | None) -> Tensor:
        out = _apply(features, weight, bias, table.sources, skip, floor=0.0)
        ctx.table = table
        ctx.save_for_backward(features, weight, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, Tensor | None]:
        features, weight, out = ctx.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradient, out, 0)
        no_bias = torch.zeros(weight.shape[1])
        by_features = _apply(gradient, weight.transpose(1, 2), no_bias, ctx.table.targets, None, floor=-np.inf)
        by_weight = _correlate(_view(features), _view(gradient), ctx.table.sources, block_vectors(weight.shape[2]))
        skipped = gradient if ctx.needs_input_grad[4] else None
        return by_features, torch.from_numpy(by_weight[:, :-1].copy()), gradient.sum(0), None, skipped


def _view(tensor: Tensor) -> Float32:
    return tensor.detach().contiguous().numpy()


def _apply(features: Tensor, weight: Tensor, bias: Tensor, sources: Int32, skip: Tensor | None, floor: float) -> Tensor:
    out = torch.empty(len(sources), weight.shape[2])
    addend = _view(out[:0] if skip is None else skip)
    vectors = block_vectors(weight.shape[2])
    _convolve(_view(features), _view(weight), _view(bias), sources, addend, np.float32(floor), vectors, out.numpy())
    return out


@threaded
def _convolve(
    features: Float32, weight: Float32, bias: Float32, sources: Int32, skip: Float32, floor: np.float32, vectors: int,
    out: Float32,
) -> None:  # fmt: skip
    for tile in prange((len(out) + _TILE - 1) // _TILE):
        rows = slice(tile * _TILE, (tile + 1) * _TILE)
        _finish(_tile_sums(features, weight, sources[rows], vectors), bias, skip[rows], floor, out[rows])


@serial
def _tile_sums(features: Float32, weight: Float32, sources: Int32, vectors: int) -> Float32:
    offsets, inputs, outputs = weight.shape
    sums = np.zeros((_TILE + 1, outputs), np.float32)
    reads, writes = np.empty(_TILE + ROWS, np.int64), np.empty(_TILE + ROWS, np.int64)
    channels, weight_rows = np.arange(inputs), np.empty(inputs, np.int64)
    for k in range(offsets):
        pairs = 0
        for i in range(len(sources)):
            reads[pairs], writes[pairs] = sources[i, k] * inputs, i * outputs
            pairs += sources[i, k] >= 0
        for i in range(pairs, pairs + ROWS):  # A last block is filled up with rows that write to scratch space.
            reads[i], writes[i] = 0, _TILE * outputs
        for c in range(inputs):
            weight_rows[c] = (k * inputs + c) * outputs
        for column in range(0, outputs, vectors * LANES):
            for row in range(0, pairs, ROWS):
                add_products(vectors, features, reads, channels, weight, weight_rows, sums, writes, row, inputs, column)
    return sums


@serial
def _finish(sums: Float32, bias: Float32, skip: Float32, floor: np.float32, out: Float32) -> None:
    for i in range(len(skip)):
        for c in range(len(bias)):
            sums[i, c] += skip[i, c]
    for i in range(len(out)):
        for c in range(len(bias)):
            total = sums[i, c] + bias[c]
            out[i, c] = floor if total < floor else total


@threaded
def _correlate(features: Float32, gradient: Float32, sources: Int32, vectors: int) -> Float32:
    """Return the weight's gradient, (K, in + 1, out); the last row of each offset is scratch."""
    result = np.zeros((sources.shape[1], features.shape[1] + 1, gradient.shape[1]), np.float32)
    for k in prange(sources.shape[1]):
        _correlate_offset(features, gradient, sources[:, k], vectors, result[k])
    return result


@serial
def _correlate_offset(features: Float32, gradient: Float32, sources: Int32, vectors: int, sums: Float32) -> None:
    inputs, outputs = features.shape[1], gradient.shape[1]
    channels = np.minimum(np.arange(inputs + ROWS), inputs - 1)
    writes = np.minimum(np.arange(inputs + ROWS), inputs) * outputs
    left, right = np.empty(_TILE, np.int64), np.empty(_TILE, np.int64)
    for first in range(0, len(sources), _TILE):
        pairs = 0
        for i in range(first, min(first + _TILE, len(sources))):
            left[pairs], right[pairs] = sources[i] * inputs, i * outputs
            pairs += sources[i] >= 0
        for column in range(0, outputs, vectors * LANES):
            for row in range(0, inputs, ROWS):
                add_products(vectors, features, channels, left, gradient, right, sums, writes, row, pairs, column)
