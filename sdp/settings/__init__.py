"""Model and training settings, their presets and their validation."""

from sdp.settings.base import DEFAULT_SETTINGS, Settings
from sdp.settings.graph import Constraint
from sdp.settings.sources import parse_assignment, resolve_settings
from sdp.settings.validation import reject_unused_settings, validate_settings

__all__ = [
    "DEFAULT_SETTINGS",
    "Constraint",
    "Settings",
    "parse_assignment",
    "reject_unused_settings",
    "resolve_settings",
    "validate_settings",
]
