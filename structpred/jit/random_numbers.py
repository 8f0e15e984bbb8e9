"""Random numbers for kernels, from a generator state that the caller owns."""

import numpy as np

from structpred.arrays import Array
from structpred.jit.decorators import jit_inline

_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)  # MMIX
_WORD_BITS, _MANTISSA_BITS = 32, 53


def create_random_state(generator: np.random.Generator) -> Array:
    return generator.integers(1 << 63, size=1, dtype=np.uint64)


@jit_inline
def _draw_bits(random_state: Array, bit_count: int) -> np.uint64:
    """Return the high bits of a linear congruential generator, since its low bits are poor."""
    random_state[0] = random_state[0] * _MULTIPLIER + _INCREMENT
    return random_state[0] >> np.uint64(64 - bit_count)


@jit_inline
def draw_integer(random_state: Array, count: int) -> int:
    """Draw from `range(count)`."""
    scaled = _draw_bits(random_state, _WORD_BITS) * np.uint64(count)
    return np.int64(scaled >> np.uint64(_WORD_BITS))  # type: ignore[return-value]


@jit_inline
def draw_uniform(random_state: Array) -> float:
    """Draw from `[0, 1)`."""
    return float(_draw_bits(random_state, _MANTISSA_BITS)) * 2.0**-_MANTISSA_BITS


@jit_inline
def draw_exponential(random_state: Array) -> float:
    return -np.log((draw_integer(random_state, 1 << 30) + 1) / (1 << 30))
