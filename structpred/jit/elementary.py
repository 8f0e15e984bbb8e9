"""`exp` and `log` without branches or library calls, so that loops over them are vectorised.

Both have a relative error of a few units in the last place.
"""

from math import factorial, log, sqrt
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from structpred.jit.decorators import jit_inline

_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_EXP_ARGUMENT_RANGE = -708.3, 709.0
_LOG_2 = log(2)
_LOG_2_PARTS = 0.6931471803691238, 1.9082149292705877e-10  # the first has 32 bits
# Adding this float rounds to an integer, which then fills the low bits of the sum.
_ROUNDING_SHIFT = 1.5 * 2.0**_MANTISSA_BITS
_ROUNDING_SHIFT_BITS = int(np.float64(_ROUNDING_SHIFT).view(np.int64))
_SQRT_HALF_BITS = int(np.float64(sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(1 / k for k in range(19, 0, -2))


def _emit_multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])


@intrinsic
def _multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, in one instruction where the processor has one."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda _, builder, __, operands: _emit_multiply_add(builder, *operands)


@intrinsic
def _reinterpret_bits(_: Any, value: Any) -> Any:
    """Return the int64 with the bits of a float64, or the reverse."""
    result_type = types.int64 if value == types.float64 else types.float64

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.bitcast(operands[0], context.get_value_type(result_type))

    return result_type(value), generate_code


@jit_inline
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[0]
    for index in range(1, len(coefficients)):
        total = _multiply_add(total, x, coefficients[index])
    return total


def emit_exp(builder: Any, x: Any) -> Any:
    """Emit the instructions of `compute_exp` for an LLVM double, or for a vector of them."""

    def make_constant(value: float) -> Any:
        return ir.Constant(x.type, value)

    integer_type = ir.IntType(64)
    if isinstance(x.type, ir.VectorType):
        integer_type = ir.VectorType(integer_type, x.type.count)
    lowest, highest = map(make_constant, _EXP_ARGUMENT_RANGE)
    is_normal = builder.fcmp_ordered(">", x, lowest)
    clipped = builder.select(is_normal, x, lowest)
    remainder = builder.select(builder.fcmp_ordered("<", clipped, highest), clipped, highest)
    # Cody and Waite's reduction: exp(x) = 2^n × exp(x − n log 2)
    offset = make_constant(_ROUNDING_SHIFT + _EXPONENT_BIAS)
    biased = _emit_multiply_add(builder, remainder, make_constant(1 / _LOG_2), offset)
    exponent = builder.fsub(biased, offset)
    for part in _LOG_2_PARTS:
        remainder = _emit_multiply_add(builder, exponent, make_constant(-part), remainder)
    series = make_constant(_EXP_SERIES[0])
    for coefficient in _EXP_SERIES[1:]:
        series = _emit_multiply_add(builder, series, remainder, make_constant(coefficient))
    bits = builder.shl(builder.bitcast(biased, integer_type), integer_type(_MANTISSA_BITS))
    result = builder.fmul(series, builder.bitcast(bits, x.type))
    return builder.select(is_normal, result, make_constant(0.0))


@intrinsic
def compute_exp(_: Any, x: Any) -> Any:
    """Return `exp(x)`: 0 below −708.3 and for NaN, and `exp(709)` above 709."""
    return types.float64(types.float64), lambda _, builder, __, args: emit_exp(builder, args[0])


@jit_inline
def compute_log(x: float) -> float:
    """Return `log(x)` for a finite `x` that is 0 or normal and positive."""
    bits = _reinterpret_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = _reinterpret_bits(bits - (exponent << _MANTISSA_BITS))  # from √½ to √2
    ratio = (mantissa - 1) / (mantissa + 1)
    log_mantissa = 2 * ratio * _evaluate_polynomial(_ATANH_SERIES, ratio * ratio)
    float_exponent = _reinterpret_bits(exponent + _ROUNDING_SHIFT_BITS) - _ROUNDING_SHIFT
    result = _multiply_add(float_exponent, _LOG_2, log_mantissa)
    return result if x > 0 else -np.inf
