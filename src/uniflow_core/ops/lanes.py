"""Eight float32 values that compiled code adds and multiplies at once.

LLVM vectorises a sum only if it may reorder it, which `jit` forbids. Here the order is fixed.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _arithmetic(instruction: str, *operators: Any) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _LANES(left, right), lambda _, builder, __, both: getattr(builder, instruction)(
            *both, flags=["contract"]
        )

    for each in operators:
        overload(each)(
            lambda left, right: (lambda left, right: apply(left, right)) if left == right == _LANES else None
        )


_arithmetic("fadd", operator.add)
_arithmetic("fsub", operator.sub)
_arithmetic("fmul", operator.mul)


@intrinsic  # type: ignore[untyped-decorator]
def spread(_: Any, value: Any) -> Any:
    """Return a number in every lane."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _pick(builder, builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0)), [0] * WIDTH)

    return _LANES(types.float32), emit


@intrinsic  # type: ignore[untyped-decorator]
def numbers(_: Any) -> Any:
    """Return 0, 1, 2 and so on."""
    return _LANES(), lambda *_: _VECTOR([float(lane) for lane in range(WIDTH)])


@intrinsic  # type: ignore[untyped-decorator]
def columns(_: Any, points: Any, first: Any) -> Any:
    """Return x, y and z of WIDTH rows of a contiguous (N, 3) float32 array. All of those rows must exist."""
    assert (points.dtype, points.layout) == (types.float32, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, row = context.make_array(points)(context, builder, arguments[0]).data, arguments[1]
        start = builder.gep(data, [builder.mul(row, row.type(3))])
        rows = builder.load(builder.bitcast(start, ir.VectorType(ir.FloatType(), 3 * WIDTH).as_pointer()), align=4)
        axes = [_pick(builder, rows, list(range(axis, 3 * WIDTH, 3))) for axis in range(3)]
        return context.make_tuple(builder, signature.return_type, axes)

    return types.UniTuple(_LANES, 3)(points, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Choose lane by lane."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _LANES(left, right, then, otherwise), emit


def _fold(builder: Any, vector: Any, join: Any) -> Any:
    for step in (4, 2, 1):
        vector = join(vector, _pick(builder, vector, [lane ^ step for lane in range(WIDTH)]))
    return builder.extract_element(vector, ir.IntType(32)(0))


@intrinsic  # type: ignore[untyped-decorator]
def total(_: Any, lanes: Any) -> Any:
    """Return the lanes' sum."""
    return types.float32(lanes), lambda _, builder, __, arguments: _fold(builder, arguments[0], builder.fadd)


@intrinsic  # type: ignore[untyped-decorator]
def least(_: Any, lanes: Any) -> Any:
    """Return the lanes' minimum."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _fold(builder, arguments[0], lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))

    return types.float32(lanes), emit
