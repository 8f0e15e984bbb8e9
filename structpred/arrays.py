"""Validated conversion of arguments to arrays, and flat scores with references to their sources."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MAX_SCORE = 1e150  # squares and sums of scores must stay finite
SCORE_RANGE_MESSAGE = f"a score must be -inf or a number within ±{MAX_SCORE:g}"


class Scores(NamedTuple):
    """Flat float64 scores, with the objects that they were copied from.

    `values` is the concatenation of the flattened `sources`, indexed by `positions` unless that is
    None. A loss uses this to rebuild `values` differentiably from the source tensors.
    """

    values: Array
    sources: tuple[Any, ...] = ()
    positions: Array | None = None


NO_SCORES = Scores(np.empty(0))


def convert_to_numpy(data: Any, argument_name: str = "an argument") -> Array:
    """View a list, an array or a torch tensor on any device as an array."""
    if hasattr(data, "detach"):
        data = data.detach().cpu()
        data = data.double() if data.is_floating_point() else data  # NumPy has no bfloat16
    elif hasattr(data, "filled"):  # converting would silently drop its mask
        raise TypeError(
            f"{argument_name} cannot be a masked array; pass its data, with mask= or where="
        )
    try:
        return np.asarray(data)
    except ValueError as error:
        hint = "pad them, and mark what is real with mask= or where="
        raise ValueError(f"{argument_name} has rows of different lengths; {hint}") from error
    except RuntimeError as error:  # torch would advise `detach`, which loses the gradients
        raise TypeError("join a list of tensors with torch.stack, to keep gradients") from error


def convert_to_floats(data: Any, argument_name: str) -> Array:
    """Return a C-ordered float64 copy of `data`."""
    array = convert_to_numpy(data, argument_name)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{argument_name} must be real numbers, not {_describe_element_type(array)}"
        )
    return array.astype(np.float64, order="C")


def convert_to_integers(data: Any, argument_name: str) -> Array:
    array = convert_to_numpy(data, argument_name)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{argument_name} must be integers, not {_describe_element_type(array)}")
    return array.astype(np.int64, copy=False)


def _describe_element_type(array: Array) -> str:
    """Name the Python types of the elements, which say more than the dtypes `object` or `<U1`."""
    type_names = {type(entry).__name__ for entry in array.ravel()[:1000].tolist()}
    return " or ".join(sorted(type_names - {"int", "float"})) or str(array.dtype)


def convert_to_mask(data: Any, shape: tuple[int, ...], argument_name: str) -> Array:
    mask = convert_to_numpy(data, argument_name)
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise TypeError(f"{argument_name} must hold only True and False")
    return broadcast_argument(mask.astype(bool, copy=False), shape, argument_name)


def broadcast_argument(array: Array, shape: tuple[int, ...], argument_name: str) -> Array:
    if array.shape == shape:
        return array
    check_broadcast(array.shape, shape, argument_name)
    return np.broadcast_to(array, shape)


def can_broadcast(shape: tuple[int, ...], target_shape: tuple[int, ...]) -> bool:
    sizes = zip(shape[::-1], target_shape[::-1], strict=False)
    return len(shape) <= len(target_shape) and all(size in (1, target) for size, target in sizes)


def check_broadcast(
    shape: tuple[int, ...], target_shape: tuple[int, ...], argument_name: str
) -> None:
    if not can_broadcast(shape, target_shape):
        raise ValueError(f"{argument_name} has shape {shape}, which does not fit {target_shape}")


def broadcast_named_shapes(
    argument_name: str, shapes: dict[str, tuple[int, ...]]
) -> tuple[int, ...]:
    """Broadcast the values of `shapes`. The keys name them in the error message."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        shape_text = " and ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"{argument_name}: the shapes of {shape_text} do not broadcast") from None


def is_invalid_score(scores: Array) -> Array:
    """Return a mask of the scores that are NaN, `+inf` or finite beyond ±`MAX_SCORE`."""
    return ~(np.abs(scores) <= MAX_SCORE) & (scores != -np.inf)


def clip_masks(scores: Array) -> Array:
    """Raise finite scores below `-MAX_SCORE`, such as float64's minimum, to that limit."""
    return np.where(scores > -np.inf, np.maximum(scores, -MAX_SCORE), scores)


def validate_scores(scores: Array, argument_name: str, is_used: Array | bool = True) -> Array:
    """Return `clip_masks(scores)`. Raise `ValueError` if one that `is_used` is invalid."""
    if scores.size == 0 or (scores.max() <= MAX_SCORE and scores.min() >= -MAX_SCORE):
        return scores
    is_invalid = ~(scores <= MAX_SCORE) & is_used
    raise_if_invalid(is_invalid, scores, argument_name, SCORE_RANGE_MESSAGE)
    return clip_masks(scores)


def raise_if_invalid(is_invalid: Array, array: Array, argument_name: str, requirement: str) -> None:
    """Raise `ValueError` for the first entry of `array` where `is_invalid` is True, if any."""
    if is_invalid.any():
        flat_index = int(np.argmax(is_invalid))
        value = str(array.flat[flat_index]).removesuffix(".0")
        raise ValueError(
            f"{format_index(argument_name, flat_index, is_invalid.shape)} is {value}; {requirement}"
        )


def format_index(name: str, flat_index: int, shape: tuple[int, ...]) -> str:
    """Format `flat_index` into an array of `shape` as `name[i, j]`."""
    return f"{name}[{', '.join(map(str, np.unravel_index(flat_index, shape)))}]" if shape else name


def gather_scores(positions: Array | None, sources: dict[str, Any]) -> Scores:
    """Gather and validate the scores at `positions` of the flattened, concatenated `sources`.

    If `positions` is None, there is one source, and all its scores are used in order.
    """
    if positions is None:
        ((argument_name, source),) = sources.items()
        values = validate_scores(convert_to_floats(source, argument_name), argument_name)
        return Scores(values.ravel(), (source,))
    arrays = {
        argument_name: convert_to_floats(source, argument_name)
        for argument_name, source in sources.items()
    }
    is_used, validated = np.zeros(sum(array.size for array in arrays.values()), bool), []
    is_used[positions] = True
    for argument_name, array in arrays.items():
        is_entry_used = is_used[: array.size].reshape(array.shape)
        validated.append(validate_scores(array, argument_name, is_entry_used).ravel())
        is_used = is_used[array.size :]
    return Scores(np.concatenate(validated)[positions], tuple(sources.values()), positions)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def replace_score_sources(previous: Scores, sources: tuple[Any, ...]) -> Scores:
    """Gather `previous.positions` from new `sources`, which must have the previous shapes."""
    expected, actual = list(map(get_shape, previous.sources)), list(map(get_shape, sources))
    if not expected:
        raise ValueError("rescore: this factor has no scores; to change it, remove it and add anew")
    if actual != expected:
        expected_text, actual_text = (
            " and ".join(map(str, shapes)) or "none" for shapes in (expected, actual)
        )
        raise ValueError(
            f"rescore: the scores must keep their shape, {expected_text}, but have {actual_text}"
        )
    named_sources = {f"argument {i + 2} of rescore": source for i, source in enumerate(sources)}
    return gather_scores(previous.positions, named_sources)


def get_shape(data: Any, argument_name: str = "scores") -> tuple[int, ...]:
    return tuple(
        data.shape if hasattr(data, "shape") else convert_to_numpy(data, argument_name).shape
    )


def make_flat_indices(data: Any) -> Array:
    """Return the flat index of each entry, in the shape of `data`."""
    return np.arange(prod(get_shape(data))).reshape(get_shape(data))


def compute_offsets(sizes: Any) -> Array:
    """Return CSR offsets: the prefix sums of `sizes`, with a leading 0."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def concatenate_ranges(range_starts: Array, sizes: Array) -> Array:
    """Concatenate `range(start, start + size)` for each of `range_starts` and `sizes`."""
    offsets = compute_offsets(sizes)
    return np.arange(offsets[-1]) + np.repeat(range_starts - offsets[:-1], sizes)
