"""The sources of settings: a preset, then a TOML file, then the command line or keywords."""

import json
import tomllib
from collections.abc import Mapping
from typing import Any

from sdp.settings import fine_tuning, graph, transition
from sdp.settings.base import DEFAULT_SETTINGS, Settings
from sdp.settings.validation import reject_unused_settings, validate_settings
from structpred.files import InputError, StrPath, read_text


def resolve_settings(
    preset: str,
    config: StrPath | None,
    overrides: Mapping[str, Any],
    initial: Settings | None = None,
) -> Settings:
    """Merge `preset`, the TOML file `config` and `overrides`, in increasing precedence.

    In fine-tuning, the settings `initial` of the initial model replace the preset.
    """
    if preset not in graph.PRESETS:
        raise InputError(f"unknown preset {preset!r}; expected {' or '.join(graph.PRESETS)}")
    explicit_values: dict[str, Any] = {}
    if config is not None:
        explicit_values = _parse_toml(read_text(config), config)
        validate_settings(explicit_values, config)
    _merge_settings(explicit_values, overrides)
    if initial is None:
        values = dict(_select_preset(preset, explicit_values))
    elif preset == "default":
        values = fine_tuning.build_fine_tuning_defaults(initial)
    else:
        raise InputError(f"the preset {preset} cannot replace the settings of an initial model")
    _merge_settings(values, explicit_values)
    settings = validate_settings(values, "settings")
    if initial is not None:
        fine_tuning.require_same_architecture(settings, initial)
    elif settings.epochs == 0:
        raise InputError("settings: epochs = 0: expected at least 1, or an initial model (--init)")
    reject_unused_settings(settings, explicit_values)
    return settings


def _select_preset(preset: str, explicit_values: Mapping[str, Any]) -> dict[str, Any]:
    parser_module = transition if explicit_values.get("variant") == "transition" else graph
    use_encoder_preset = preset == "default" and explicit_values.get("encoder")
    return parser_module.ENCODER_PRESET if use_encoder_preset else parser_module.PRESETS[preset]


def parse_assignment(assignment: str, values: dict[str, Any]) -> None:
    """Add a `NAME=VALUE` from the command line to `values`. A list may be written `a,b`."""
    source = f"--set {assignment}"
    name, equals, text = map(str.strip, assignment.partition("="))
    if not name or not equals:
        raise InputError(f"{source}: expected NAME=VALUE, as in dropout=0.3")
    parsed = _parse_toml(f"{_format_toml_key(name)} = {_format_toml_value(name, text)}", source)
    validate_settings(parsed, source)
    _merge_settings(values, parsed)


def _merge_settings(values: dict[str, Any], updates: Mapping[str, Any]) -> None:
    """Update `values` in place. Per-task settings are merged task by task."""
    for name, value in updates.items():
        is_per_task = isinstance(value, Mapping) and isinstance(values.get(name), dict)
        values[name] = {**values[name], **value} if is_per_task else value


def _format_toml_key(name: str) -> str:
    """Quote the task in `constraints.en.ud`, as bare TOML keys allow no dots or accents."""
    setting, _, task = name.partition(".")
    return f'{setting}."{task}"' if task and task[0] not in "\"'" else name


def _format_toml_value(name: str, text: str) -> str:
    """Restore the quotes that a shell strips. Validation converts text to numbers and booleans."""
    if text.startswith("{") or '"' in text or "'" in text[:2]:
        return text
    if isinstance(getattr(DEFAULT_SETTINGS, name.partition(".")[0], None), list | tuple | dict):
        items = map(str.strip, text.removeprefix("[").removesuffix("]").split(","))
        return json.dumps(list(filter(None, items)), ensure_ascii=False)
    return json.dumps(text, ensure_ascii=False)


def _parse_toml(text: str, source: StrPath) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{source}: not valid TOML: {error}") from None
