"""Sparse convolution on CUDA, forward and backward, on the tensor cores.

Each program owns a block of output rows and gathers their inputs offset by offset, so nothing is scattered.
Half precision takes one product for each pair of blocks. Float32 takes three in TF32, which keeps its accuracy.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from uniflow_core.ops.sparse.backends import Features, joined
from uniflow_core.ops.sparse.fused import FusedConvolution, Kernels
from uniflow_core.ops.sparse.tables import Table

_ROWS = 64
_ROWS_PER_PART = 2048  # Of the weight's gradient, whose parts are summed afterwards to keep it reproducible.
_MAX_PARTS = 64


class Tiling(NamedTuple):
    """How `convolve_kernel` cuts up its work. It is compiled once for each tiling, whatever the layer."""

    rows: int
    inputs: int
    outputs: int
    warps: int
    stages: int


def tiling(inputs: int, outputs: int, dtype: torch.dtype) -> Tiling:
    """Fit a small GPU's shared memory. A gather is two loads, so five stages put it two steps ahead."""
    return Tiling(_ROWS, _block(inputs, 32), _block(outputs, 64), 4, 5)


def pack(weight: Tensor) -> Tensor:
    """Keep the weight as it is."""
    return weight


def convolve(
    features: Features, weight: Tensor, bias: Tensor, table: Table, skip: Tensor | None, slope: float
) -> Tensor:
    """See `backends.Backend`."""
    kind = weight.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
    skip = None if skip is None else skip.to(dtype)
    features, weight = joined(features).to(dtype), weight.to(dtype)
    if not torch.is_grad_enabled():
        return _apply(features, weight, bias, table, False, skip, slope)
    return FusedConvolution.apply(_KERNELS, features, weight, bias, table, skip, slope)  # type: ignore[no-untyped-call]


def _block(channels: int, most: int) -> int:
    return min(max(1 << (channels - 1).bit_length(), 16), most)


def _apply(
    features: Tensor, weight: Tensor, bias: Tensor, table: Table, backwards: bool, skip: Tensor | None, slope: float
) -> Tensor:
    reads = table.by_offset(backwards, features.device)
    offsets, inputs, outputs = weight.shape
    rows = reads.shape[1]
    out = features.new_empty(rows, outputs)
    tile = tiling(inputs, outputs, features.dtype)
    if rows:
        with torch.cuda.device(features.get_device()):
            convolve_kernel[-(-rows // tile.rows), -(-outputs // tile.outputs)](
                features.contiguous(),
                weight.contiguous(),
                bias.contiguous(),
                reads,
                out if skip is None else skip.contiguous(),
                out,
                rows,
                float(slope),
                int(skip is not None),
                offsets,
                inputs,
                outputs,
                tile.rows,
                tile.inputs,
                tile.outputs,
                num_warps=tile.warps,
                num_stages=tile.stages,
                enable_fp_fusion=True,
            )
    return out


def _weight_gradient(features: Tensor, gradient: Tensor, table: Table) -> Tensor:
    reads = table.by_offset(False, features.device)
    offsets, rows = reads.shape
    inputs = features.shape[1]
    outputs = gradient.shape[1]
    parts = min(triton.cdiv(rows, _ROWS_PER_PART), _MAX_PARTS)
    sums = features.new_empty(parts, offsets, inputs, outputs, dtype=torch.float32)
    block_in, block_out = _block(inputs, 64), _block(outputs, 64)
    if rows:
        with torch.cuda.device(features.get_device()):
            correlate_kernel[parts * offsets, triton.cdiv(inputs, block_in), triton.cdiv(outputs, block_out)](
                features.contiguous(),
                gradient,
                reads,
                sums,
                rows,
                parts,
                offsets,
                inputs,
                outputs,
                _ROWS,
                block_in,
                block_out,
                enable_fp_fusion=True,
            )
    return sums.sum(0).to(features.dtype)


_KERNELS = Kernels(_apply, _weight_gradient)


# Row counts change with every sweep, and must not cause a new compilation.
@triton.jit(do_not_specialize=["rows", "has_skip", "offsets"])  # type: ignore[untyped-decorator]
def convolve_kernel(
    features: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    reads: tl.tensor,
    skip: tl.tensor,
    out: tl.tensor,
    rows: int,
    slope: float,
    has_skip: int,
    offsets: int,
    inputs: int,
    outputs: int,
    block_rows: tl.constexpr,
    block_in: tl.constexpr,
    block_out: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * block_rows + tl.arange(0, block_rows)
    column = tl.program_id(1) * block_out + tl.arange(0, block_out)
    total = tl.zeros((block_rows, block_out), tl.float32)
    blocks = (inputs + block_in - 1) // block_in
    for step in range(offsets * blocks):  # One loop without a branch, so that loads run ahead of the products.
        k, channel = step // blocks, step % blocks * block_in + tl.arange(0, block_in)
        source = tl.load(reads + row + k * rows, row < rows, -1).to(tl.int64)
        present = (source >= 0)[:, None] & (channel < inputs)[None, :]
        left = tl.load(features + source[:, None] * inputs + channel[None, :], present, 0.0)
        inside = (channel < inputs)[:, None] & (column < outputs)[None, :]
        right = tl.load(weight + (k * inputs + channel[:, None]) * outputs + column[None, :], inside, 0.0)
        total = tl.dot(left, right, total, input_precision="tf32x3")
    place, wanted = row[:, None] * outputs + column[None, :], (row < rows)[:, None] & (column < outputs)[None, :]
    total += tl.load(bias + column, column < outputs, 0.0).to(tl.float32)[None, :]
    if has_skip != 0:
        total += tl.load(skip + place, wanted, 0.0).to(tl.float32)
    tl.store(out + place, tl.where(total < 0, slope * total, total).to(out.dtype.element_ty), wanted)


@triton.jit(do_not_specialize=["rows", "parts", "offsets"])  # type: ignore[untyped-decorator]
def correlate_kernel(
    features: tl.tensor,
    gradient: tl.tensor,
    reads: tl.tensor,
    sums: tl.tensor,
    rows: int,
    parts: int,
    offsets: int,
    inputs: int,
    outputs: int,
    block_rows: tl.constexpr,
    block_in: tl.constexpr,
    block_out: tl.constexpr,
) -> None:
    job = tl.program_id(0)
    channel = tl.program_id(1) * block_in + tl.arange(0, block_in)
    column = tl.program_id(2) * block_out + tl.arange(0, block_out)
    total = tl.zeros((block_in, block_out), tl.float32)
    for first in range(job // offsets * block_rows, rows, parts * block_rows):
        row = first + tl.arange(0, block_rows).to(tl.int64)
        source = tl.load(reads + row + job % offsets * rows, row < rows, -1).to(tl.int64)
        present = (channel < inputs)[:, None] & (source >= 0)[None, :]
        left = tl.load(features + source[None, :] * inputs + channel[:, None], present, 0.0)
        paired = (source >= 0)[:, None] & (column < outputs)[None, :]
        right = tl.load(gradient + row[:, None] * outputs + column[None, :], paired, 0.0)
        total = tl.dot(left, right, total, input_precision="tf32x3")
    place = (job.to(tl.int64) * inputs + channel[:, None]) * outputs + column[None, :]
    tl.store(sums + place, total, (channel < inputs)[:, None] & (column < outputs)[None, :])
