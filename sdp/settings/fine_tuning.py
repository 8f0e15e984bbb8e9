"""The settings of a run that starts from a trained model."""

from typing import Any

from sdp.settings.base import Settings
from structpred.files import InputError

_MAX_LEARNING_RATE = 2e-3
#: These replace the initial model's values, which describe its own run.
_SCHEDULE_DEFAULTS = {
    **{"epochs": 10, "max_minutes": None, "patience": None},
    **{"schedule": "linear", "local_share": 0.0, "sgd_share": 0.0},
}
#: With all sizes, these determine the shapes or the meaning of the weights.
_ARCHITECTURE_SETTINGS = {
    *("variant", "vectors", "encoder", "encoder_layers", "lstm_layers", "mix_directions"),
    *("scorer", "encoder_ensemble", "rank", "opposite_arcs", "loss"),
    *("oracle", "features", "syntax", "mlp_layers", "labelled_auxiliaries"),
}


def build_fine_tuning_defaults(initial: Settings) -> dict[str, Any]:
    """Return the values that take the place of a preset."""
    learning_rate = min(initial.learning_rate, _MAX_LEARNING_RATE)
    return initial.model_dump() | _SCHEDULE_DEFAULTS | {"learning_rate": learning_rate}


def require_same_architecture(settings: Settings, initial: Settings) -> None:
    """Raise `InputError` if the weights of `initial` do not fit a network with `settings`."""
    for name, value in settings:
        is_fixed = name in _ARCHITECTURE_SETTINGS or name.endswith(("_size", "_sizes"))
        if is_fixed and value != (expected := getattr(initial, name)):
            raise InputError(
                f"{name} = {value}: fine-tuning cannot change it from the initial model's "
                f"{'unset value' if expected is None else expected}"
            )
