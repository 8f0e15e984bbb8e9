"""Atomic operations on integer array elements, and a sleep, for kernels that share memory."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from structpred.jit.decorators import jit_inline

# CPython's locks work on every platform, and without the GIL.
_allocate_lock = types.ExternalFunction("PyThread_allocate_lock", types.voidptr())
_free_lock = types.ExternalFunction("PyThread_free_lock", types.void(types.voidptr))
_acquire_lock = types.ExternalFunction(
    "PyThread_acquire_lock_timed", types.intc(types.voidptr, types.longlong, types.intc)
)
_release_lock = types.ExternalFunction("PyThread_release_lock", types.void(types.voidptr))


def _get_pointer(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    """Return the address of `array[index]`, given the operands `array, index, ...`."""
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, operands[0])
    return cgutils.get_item_pointer(context, builder, array_type, array, [operands[1]])


@intrinsic
def load_acquire(_: Any, array: Any, index: Any) -> Any:
    """Load `array[index]` atomically, with acquire memory ordering."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        pointer = _get_pointer(context, builder, signature, operands)
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        element = builder.load_atomic(pointer, "acquire", size)
        return context.get_data_as_value(builder, array.dtype, element)

    return array.dtype(array, types.intp), generate_code


def _define_atomic_update(operation: str) -> Any:
    @intrinsic
    def update_element(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            pointer = _get_pointer(context, builder, signature, operands)
            operand = context.get_value_as_data(builder, array.dtype, operands[2])
            element = builder.atomic_rmw(operation, pointer, operand, "acq_rel")
            return context.get_data_as_value(builder, array.dtype, element)

        return array.dtype(array, types.intp, array.dtype), generate_code

    return update_element


# Each updates `array[index]` with `value`, and returns the previous element.
fetch_add, fetch_max, fetch_or = map(_define_atomic_update, ("add", "max", "or"))


@jit_inline
def wait_microseconds(microseconds: int) -> None:
    """Block the calling thread, by a timed wait for a lock that it holds."""
    lock = _allocate_lock()
    _acquire_lock(lock, 0, 0)
    _acquire_lock(lock, microseconds, 0)
    _release_lock(lock)
    _free_lock(lock)
