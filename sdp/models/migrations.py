"""Conversion of what earlier releases stored, so that their models behave as they did."""

from collections.abc import Mapping
from typing import Any

#: For each setting whose default changes behaviour: the value that models without it had.
_IMPLICIT_SETTINGS: dict[str, Any] = {
    "tag_dropout": 0.0,
    "determinism_tolerance": 0.0,
    "candidate_constraints": [],
    "encoder_ensemble": False,
}


def migrate_settings(stored_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `stored_settings` with the settings that were introduced after they were written."""
    return _IMPLICIT_SETTINGS | dict(stored_settings)
