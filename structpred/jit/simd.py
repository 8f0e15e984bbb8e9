"""Vectors of four float64 lanes, for kernels whose loops are too short for LLVM's vectoriser.

Loads and stores check no bounds, so an array needs `LANE_COUNT` spare entries at its end.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from structpred.jit.elementary import emit_exp

LANE_COUNT = 4

Vector = Any

_DOUBLES, _INTEGERS = (
    ir.VectorType(element, LANE_COUNT) for element in (ir.DoubleType(), ir.IntType(64))
)
_FLAGS = ("contract",)  # permits fused multiply-add


class _VectorType(types.Type):
    """Numba's type of a vector."""


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


_VECTOR = _VectorType("float64x4")


def _get_pointer(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, operands[0]).data
    return builder.bitcast(builder.gep(data, [operands[1]]), _DOUBLES.as_pointer())


def _shuffle_lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), LANE_COUNT), lanes)
    return builder.shuffle_vector(vector, vector, indices)


def _repeat_scalar(builder: Any, scalar: Any) -> Any:
    vector = ir.Constant(ir.VectorType(scalar.type, LANE_COUNT), None)
    vector = builder.insert_element(vector, scalar, ir.IntType(32)(0))
    return _shuffle_lanes(builder, vector, [0] * LANE_COUNT)


def _make_constant(value: float) -> Any:
    return ir.Constant(_DOUBLES, [value] * LANE_COUNT)


def _emit_add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right, flags=_FLAGS)


def _emit_multiply(builder: Any, left: Any, right: Any) -> Any:
    return builder.fmul(left, right, flags=_FLAGS)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _define_lanewise(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def apply_lanewise(_: Any, left: Any, right: Any) -> Any:
        return _VECTOR(_VECTOR, _VECTOR), lambda _, builder, __, operands: emit(builder, *operands)

    return apply_lanewise


def _define_reduction(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce_lanes(_: Any, vector: Any) -> Any:
        def generate_code(_: Any, builder: Any, __: Any, operands: Any) -> Any:
            halves = emit(builder, operands[0], _shuffle_lanes(builder, operands[0], [2, 3, 2, 3]))
            total = emit(builder, halves, _shuffle_lanes(builder, halves, [1, 1, 1, 1]))
            return builder.extract_element(total, ir.IntType(32)(0))

        return types.float64(_VECTOR), generate_code

    return reduce_lanes


def _overload_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(
        lambda _: lambda left, right: _VECTOR if left == right == _VECTOR else None
    )
    lower_builtin(function, _VectorType, _VectorType)(
        lambda _, builder, __, operands: emit(builder, *operands)
    )


_overload_operator(operator.add, _emit_add)
_overload_operator(operator.mul, _emit_multiply)
compute_maximum, compute_minimum = map(_define_lanewise, (_emit_maximum, _emit_minimum))
sum_lanes, maximize_lanes = map(_define_reduction, (_emit_add, _emit_maximum))


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Load the lanes that start at flat `index` of a contiguous float64 array."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, operands), align=8)

    return _VECTOR(array, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` at flat `index` of a contiguous float64 array."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        builder.store(operands[2], _get_pointer(context, builder, signature, operands), align=8)

    return types.void(array, types.intp, _VECTOR), generate_code


@intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    return _VECTOR(types.float64), lambda _, builder, __, args: _repeat_scalar(builder, args[0])


@intrinsic
def keep_lanes(_: Any, vector: Any, count: Any, fill_value: Any) -> Any:
    """Replace all but the first `count` lanes by `fill_value`."""

    def generate_code(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        lanes = ir.Constant(_INTEGERS, list(range(LANE_COUNT)))
        is_kept = builder.icmp_signed("<", lanes, _repeat_scalar(builder, operands[1]))
        return builder.select(is_kept, operands[0], _repeat_scalar(builder, operands[2]))

    return _VECTOR(_VECTOR, types.int64, types.float64), generate_code


@intrinsic
def select_above(_: Any, tested: Any, threshold: Any, vector: Any) -> Any:
    """The lanes of `vector` where `tested > threshold`, and 0 elsewhere."""

    def generate_code(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        is_above = builder.fcmp_ordered(">", operands[0], _repeat_scalar(builder, operands[1]))
        return builder.select(is_above, operands[2], _make_constant(0.0))

    return _VECTOR(_VECTOR, types.float64, _VECTOR), generate_code


@intrinsic
def exponentiate_lanes(_: Any, vector: Any) -> Any:
    """`compute_exp` of each lane."""
    return _VECTOR(_VECTOR), lambda _, builder, __, operands: emit_exp(builder, operands[0])
