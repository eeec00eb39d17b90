"""Small matrix products with gathered operands, kept in vector registers, written in LLVM IR.

Operands are float32 arrays, indexed flat. A block is ROWS rows by 1 to 4 vectors of LANES columns.
"""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
ROWS = 6
"""With more, the rows' pointers no longer fit in the integer registers."""

_WIDE = llvmlite.binding.get_host_cpu_features().get("avx512f", False)
_INDEX = ir.IntType(64)


def block_vectors(channels: int) -> int:
    """Return the widest block that divides the channels. AVX2 and NEON have room for one vector."""
    return next(count for count in (4, 3, 2, 1) if channels % (count * LANES) == 0) if _WIDE else 1


@intrinsic  # type: ignore[untyped-decorator]
def add_products(
    _: Any, vectors: Any, first: Any, steps: Any, a: Any, a_rows: Any, out: Any, out_rows: Any, column: Any,
    b: Any, b_start: Any,
) -> Any:  # fmt: skip
    """For rows r from `first` on and columns c, where `b` is packed a block's width at a time:

    out[out_rows[r] + column + c] += sum over s < steps of a[a_rows[r] + s] * b[b_start + s * width + c]
    """

    def step(builder: Any, s: Any, width: int, b: Any, b_start: Any) -> tuple[Any, Any]:
        return s, builder.gep(b, [builder.add(b_start, builder.mul(s, _INDEX(width)))])

    return types.void(vectors, first, steps, a, a_rows, out, out_rows, column, b, b_start), _generator(step)


@intrinsic  # type: ignore[untyped-decorator]
def add_gathered_products(
    _: Any, vectors: Any, first: Any, steps: Any, a: Any, a_rows: Any, out: Any, out_rows: Any, column: Any,
    b: Any, b_start: Any, a_steps: Any, b_steps: Any,
) -> Any:  # fmt: skip
    """As `add_products`, but summing a[a_rows[r] + a_steps[s]] * b[b_start + b_steps[s] + c]."""

    def step(builder: Any, s: Any, _: int, b: Any, b_start: Any, a_steps: Any, b_steps: Any) -> tuple[Any, Any]:
        return _item(builder, a_steps, s), builder.gep(b, [builder.add(b_start, _item(builder, b_steps, s))])

    arguments = (vectors, first, steps, a, a_rows, out, out_rows, column, b, b_start, a_steps, b_steps)
    return types.void(*arguments), _generator(step)


def _item(builder: Any, array: Any, position: Any) -> Any:
    return builder.load(builder.gep(array, [position]))


def _generator(step: Callable[..., tuple[Any, Any]]) -> Callable[..., None]:
    """Return a code generator with one branch per block width."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors, *operands = (
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        for count in range(1, 5):
            with builder.if_then(builder.icmp_signed("==", vectors, _INDEX(count))):
                _emit_block(builder, count, step, operands)

    return generate


def _emit_block(builder: Any, vectors: int, step: Callable[..., tuple[Any, Any]], operands: list[Any]) -> None:
    first, steps, a, a_rows, out, out_rows, column, *right_operands = operands
    vector = ir.VectorType(ir.FloatType(), LANES)
    fma = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector] * 3), "llvm.fmuladd.v16f32")

    def vector_at(row: Any, v: int) -> Any:
        return builder.bitcast(builder.gep(row, [_INDEX(v * LANES)]), vector.as_pointer())

    rows = [builder.add(first, _INDEX(r)) for r in range(ROWS)]
    starts = [builder.gep(a, [_item(builder, a_rows, row)]) for row in rows]
    sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in range(vectors)] for _ in rows]
    with cgutils.for_range(builder, steps) as loop:
        a_step, b_row = step(builder, loop.index, vectors * LANES, *right_operands)
        right = [builder.load(vector_at(b_row, v), align=4) for v in range(vectors)]
        for start, totals in zip(starts, sums, strict=True):
            scalar = builder.insert_element(vector(None), _item(builder, start, a_step), _INDEX(0))
            left = builder.shuffle_vector(scalar, scalar, ir.VectorType(ir.IntType(32), LANES)(None))
            for total, factor in zip(totals, right, strict=True):
                builder.store(builder.call(fma, [left, factor, builder.load(total)]), total)
    for row, totals in zip(rows, sums, strict=True):
        out_row = builder.gep(out, [builder.add(column, _item(builder, out_rows, row))])
        for v, total in enumerate(totals):
            place = vector_at(out_row, v)
            builder.store(builder.fadd(builder.load(place, align=4), builder.load(total)), place, align=4)
