"""Small matrix products with gathered operands, kept in vector registers, written in LLVM IR.

Operands are float32 arrays, indexed flat. A block is ROWS rows by 1 to 4 vectors of LANES columns.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from uniflow_core.common.arrays import Float32

LANES = 16
ROWS = 6
"""With more, the rows' pointers no longer fit in the integer registers."""
MAX_SPARSE_VECTORS, MAX_SPARSE_STEPS = 6, 64

_WIDE = llvmlite.binding.get_host_cpu_features().get("avx512f", False)
_INDEX, _VECTOR = ir.IntType(64), ir.VectorType(ir.FloatType(), LANES)


def padded(channels: int) -> int:
    """Return how many columns hold that many channels. The rest are zero."""
    return -(-channels // LANES) * LANES


def aligned(values: Float32) -> Float32:
    """Return a copy in which no vector straddles two cache lines."""
    memory = np.empty(values.size + LANES, np.float32)
    skew = -(memory.ctypes.data // memory.itemsize) % LANES
    copy = memory[skew : skew + values.size].reshape(values.shape)
    copy[:] = values
    return copy


def block_vectors(channels: int) -> int:
    """Return the widest block that divides the channels. AVX2 and NEON have room for one vector."""
    return next(count for count in (4, 3, 2, 1) if channels % (count * LANES) == 0) if _WIDE else 1


@intrinsic  # type: ignore[untyped-decorator]
def add_products(
    _: Any,
    vectors: Any,
    first: Any,
    steps: Any,
    a: Any,
    a_rows: Any,
    out: Any,
    out_rows: Any,
    column: Any,
    b: Any,
    b_start: Any,
) -> Any:
    """For rows r from `first` on and columns c, where `b` is packed a block's width at a time:

    out[out_rows[r] + column + c] += sum over s < steps of a[a_rows[r] + s] * b[b_start + s * width + c]
    """

    def step(builder: Any, s: Any, width: int, b: Any, b_start: Any) -> tuple[Any, Any]:
        return s, builder.gep(b, [builder.add(b_start, builder.mul(s, _INDEX(width)))])

    return types.void(vectors, first, steps, a, a_rows, out, out_rows, column, b, b_start), _generator(
        partial(_emit_block, step)
    )


@intrinsic  # type: ignore[untyped-decorator]
def add_gathered_products(
    _: Any,
    vectors: Any,
    first: Any,
    steps: Any,
    a: Any,
    a_rows: Any,
    out: Any,
    out_rows: Any,
    column: Any,
    b: Any,
    b_start: Any,
    a_steps: Any,
    b_steps: Any,
) -> Any:
    """As `add_products`, but summing a[a_rows[r] + a_steps[s]] * b[b_start + b_steps[s] + c]."""

    def step(builder: Any, s: Any, _: int, b: Any, b_start: Any, a_steps: Any, b_steps: Any) -> tuple[Any, Any]:
        return _item(builder, a_steps, s), builder.gep(b, [builder.add(b_start, _item(builder, b_steps, s))])

    arguments = (vectors, first, steps, a, a_rows, out, out_rows, column, b, b_start, a_steps, b_steps)
    return types.void(*arguments), _generator(partial(_emit_block, step))


@intrinsic  # type: ignore[untyped-decorator]
def add_sparse_products(
    _: Any,
    vectors: Any,
    rows: Any,
    steps: Any,
    a: Any,
    a_rows: Any,
    a_column: Any,
    out: Any,
    out_rows: Any,
    column: Any,
    b: Any,
    b_start: Any,
    b_stride: Any,
) -> Any:
    """A row at a time, passing over the zeros of `a`. `steps` is a multiple of LANES.

    out[out_rows[r] + column + c] += sum over s < steps of a[a_rows[r] + a_column + s] * b[b_start + s * b_stride + c]
    """
    arguments = (vectors, rows, steps, a, a_rows, a_column, out, out_rows, column, b, b_start, b_stride)
    return types.void(*arguments), _generator(_emit_sparse_rows, MAX_SPARSE_VECTORS)


def _item(builder: Any, array: Any, position: Any) -> Any:
    return builder.load(builder.gep(array, [position]))


def _vector_at(builder: Any, row: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(row, [offset]), _VECTOR.as_pointer())


def _spread(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> None:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    fma = cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.v16f32")
    builder.store(builder.call(fma, [left, right, builder.load(total)]), total)


def _add_sums(builder: Any, out_row: Any, totals: list[Any]) -> None:
    for v, total in enumerate(totals):
        place = _vector_at(builder, out_row, _INDEX(v * LANES))
        builder.store(builder.fadd(builder.load(place, align=4), builder.load(total)), place, align=4)


def _generator(emit: Callable[..., None], widest: int = 4) -> Callable[..., None]:
    """Return a code generator with one branch per block width."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors, *operands = (
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        for count in range(1, widest + 1):
            with builder.if_then(builder.icmp_signed("==", vectors, _INDEX(count))):
                emit(builder, count, operands)

    return generate


def _emit_block(step: Callable[..., tuple[Any, Any]], builder: Any, vectors: int, operands: list[Any]) -> None:
    first, steps, a, a_rows, out, out_rows, column, *right_operands = operands
    rows = [builder.add(first, _INDEX(r)) for r in range(ROWS)]
    starts = [builder.gep(a, [_item(builder, a_rows, row)]) for row in rows]
    sums = [[cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(vectors)] for _ in rows]
    with cgutils.for_range(builder, steps) as loop:
        a_step, b_row = step(builder, loop.index, vectors * LANES, *right_operands)
        right = [builder.load(_vector_at(builder, b_row, _INDEX(v * LANES)), align=4) for v in range(vectors)]
        for start, totals in zip(starts, sums, strict=True):
            left = _spread(builder, _item(builder, start, a_step))
            for total, factor in zip(totals, right, strict=True):
                _add_product(builder, total, left, factor)
    for row, totals in zip(rows, sums, strict=True):
        _add_sums(builder, builder.gep(out, [builder.add(column, _item(builder, out_rows, row))]), totals)


def _emit_sparse_rows(builder: Any, vectors: int, operands: list[Any]) -> None:
    rows, steps, a, a_rows, a_column, out, out_rows, column, b, b_start, b_stride = operands
    with cgutils.for_range(builder, rows) as row:
        start = builder.gep(a, [builder.add(a_column, _item(builder, a_rows, row.index))])
        mask = cgutils.alloca_once_value(builder, _INDEX(0))  # A bit for each step that is still to do.
        with cgutils.for_range_slice(builder, _INDEX(0), steps, _INDEX(LANES)) as (at, _):
            used = builder.fcmp_unordered("!=", builder.load(_vector_at(builder, start, at), align=4), _VECTOR(None))
            bits = builder.shl(builder.zext(builder.bitcast(used, ir.IntType(LANES)), _INDEX), at)
            builder.store(builder.or_(builder.load(mask), bits), mask)
        totals = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(vectors)]
        with cgutils.for_range(builder, builder.ctpop(builder.load(mask))):
            bits = builder.load(mask)
            builder.store(builder.and_(bits, builder.sub(bits, _INDEX(1))), mask)
            s = builder.cttz(bits, cgutils.true_bit)
            left = _spread(builder, _item(builder, start, s))
            b_row = builder.gep(b, [builder.add(b_start, builder.mul(s, b_stride))])
            for v, total in enumerate(totals):
                _add_product(builder, total, left, builder.load(_vector_at(builder, b_row, _INDEX(v * LANES)), align=4))
        _add_sums(builder, builder.gep(out, [builder.add(column, _item(builder, out_rows, row.index))]), totals)
