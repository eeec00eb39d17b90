"""A small matrix product with gathered operands, kept in vector registers, written in LLVM IR."""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
ROWS = 6
"""Per block. With more, the rows' pointers no longer fit in the integer registers."""

_WIDE = llvmlite.binding.get_host_cpu_features().get("avx512f", False)


def block_vectors(channels: int) -> int:
    """Return the widest block that divides the channels. AVX2 and NEON have room for one vector."""
    return next(count for count in (4, 3, 2, 1) if channels % (count * LANES) == 0) if _WIDE else 1


@intrinsic  # type: ignore[untyped-decorator]
def add_products(
    _: Any, vectors: Any, a: Any, a_rows: Any, a_steps: Any, b: Any, b_steps: Any, out: Any, out_rows: Any,
    first_row: Any, steps: Any, column: Any,
) -> Any:  # fmt: skip
    """For one block of rows r and columns c, with float32 operands indexed flat by int64 arrays:

    out[out_rows[r] + c] += sum over s < steps of a[a_rows[r] + a_steps[s]] * b[b_steps[s] + c]
    """
    signature = types.void(vectors, a, a_rows, a_steps, b, b_steps, out, out_rows, first_row, steps, column)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        arrays = [context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in range(1, 8)]
        for count in range(1, 5):
            with builder.if_then(builder.icmp_signed("==", arguments[0], arguments[0].type(count))):
                _emit_block(builder, count, arrays, *arguments[8:])

    return signature, generate


def _emit_block(builder: Any, vectors: int, arrays: list[Any], first_row: Any, steps: Any, column: Any) -> None:
    a, a_rows, a_steps, b, b_steps, out, out_rows = arrays
    vector, index = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)
    fma_type = ir.FunctionType(vector, [vector] * 3)
    fma = cgutils.get_or_insert_function(builder.module, fma_type, f"llvm.fmuladd.v{LANES}f32")

    def shifted(base: Any, offsets: Any, position: Any) -> Any:
        return builder.gep(base, [builder.load(builder.gep(offsets, [position]))])

    def vector_at(row: Any, v: int) -> Any:
        return builder.bitcast(builder.gep(row, [builder.add(column, index(v * LANES))]), vector.as_pointer())

    rows = [builder.add(first_row, index(r)) for r in range(ROWS)]
    starts = [shifted(a, a_rows, row) for row in rows]
    sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in range(vectors)] for _ in rows]
    with cgutils.for_range(builder, steps) as loop:
        a_step = builder.load(builder.gep(a_steps, [loop.index]))
        b_row = shifted(b, b_steps, loop.index)
        right = [builder.load(vector_at(b_row, v), align=4) for v in range(vectors)]
        for start, totals in zip(starts, sums, strict=True):
            scalar = builder.insert_element(vector(None), builder.load(builder.gep(start, [a_step])), index(0))
            left = builder.shuffle_vector(scalar, scalar, ir.VectorType(ir.IntType(32), LANES)(None))
            for total, factor in zip(totals, right, strict=True):
                builder.store(builder.call(fma, [left, factor, builder.load(total)]), total)
    for row, totals in zip(rows, sums, strict=True):
        out_row = shifted(out, out_rows, row)
        for v, total in enumerate(totals):
            place = vector_at(out_row, v)
            builder.store(builder.fadd(builder.load(place, align=4), builder.load(total)), place, align=4)
