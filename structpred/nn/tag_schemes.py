"""The tag sequences that the span encodings BIO and BIOES forbid."""

from collections.abc import Sequence

import numpy as np

from structpred.arrays import Array

_PREFIXES = {"BIO": "BI", "BIOES": "BIES"}


def find_scheme_violations(tag_names: Sequence[str], scheme: str) -> Array:
    """Return Booleans `[previous, next]`. One more index, the last, is the sequence's boundary.

    Raises:
        ValueError: If `scheme` is unknown, or a name is not `O` or like `B-PER` or `B`.
    """
    if scheme not in _PREFIXES:
        raise ValueError(f"scheme must be 'BIO' or 'BIOES', not {scheme!r}")
    prefixes, _, labels = np.array([name.partition("-") for name in [*tag_names, "O"]]).T
    for name, prefix in zip(tag_names, prefixes, strict=False):
        if name != "O" and prefix not in list(_PREFIXES[scheme]):
            expected = ", ".join(f"{letter}-LABEL" for letter in _PREFIXES[scheme])
            raise ValueError(f"a {scheme} tag must be {expected} or O, not {name!r}")
    is_open, is_continuation = np.isin(prefixes, ["B", "I"]), np.isin(prefixes, ["I", "E"])
    can_continue = is_open[:, None] & (labels[:, None] == labels)
    must_continue = is_open[:, None] & (scheme == "BIOES")
    return np.where(is_continuation, ~can_continue, must_continue)
