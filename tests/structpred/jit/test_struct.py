"""Structs that Python and kernels share."""

import numba
import numpy as np
import pytest

from structpred.jit.struct import (
    FloatArray,
    IntArray,
    Struct,
    define_fields,
    get_element_address,
    view_floats,
)


@define_fields
class Sample(Struct):
    count: int
    indices: IntArray
    total: float
    values: FloatArray


@numba.njit
def move_values_to_total(sample):
    for i in range(sample.count):
        value = view_floats(get_element_address(sample.values, sample.indices[i]))
        sample.total += value[0]
        value[0] = 0.0


def test_kernels_read_and_write_the_fields():
    sample = Sample(count=2, total=0.5)
    sample.set_arrays(indices=np.array([2, 0, 1]), values=np.array([1.0, 2.0, 4.0]))
    move_values_to_total(sample)
    assert (sample.total, sample.values.tolist()) == (5.5, [0, 2, 0])


@pytest.mark.parametrize("values", [np.zeros(2, np.float32), np.zeros(4)[::2]])
def test_arrays_of_another_layout_are_rejected(values):
    with pytest.raises(TypeError, match="values must be a contiguous array of float64, not of"):
        Sample().set_arrays(values=values)
