"""The settings that only the transition parser reads, and its presets."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from sdp.settings.field_types import NonNegative, OptionalSize, Rate, Size


class TransitionSettings(BaseModel):
    """`docs/transition-parser.md` explains each field."""

    oracle: Literal["bottom-up", "eager"] = "bottom-up"
    implicit_units: bool = False
    features: Literal["spans", "paper"] = "spans"

    syntax: Literal["none", "conllu", "spacy"] = "none"
    companions: list[Path] = []
    spacy_pipeline: str = "en_core_web_sm"

    syntax_sizes: tuple[Size, Size, Size] = (32, 32, 8)
    spelling_sizes: tuple[Size, Size, Size] = (4, 4, 8)
    label_size: Size = 20
    input_layer_size: OptionalSize = 0
    private_lstm_size: OptionalSize = 160
    mlp_layers: Annotated[int, Field(ge=1, le=16)] = 1
    mlp_dropout: Rate = 0.25
    node_dropout: Rate = 0.1
    masked_softmax: bool = True

    remote_size: Size = 128
    remote_threshold: Rate = 0.5

    labelled_auxiliaries: bool = False
    auxiliary_share: NonNegative = 1.0

    @property
    def is_bottom_up(self) -> bool:
        return self.oracle == "bottom-up"


#: Each preset's overrides of the field defaults.
PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "vector_size": 100,
        "word_size": 25,
        "tag_size": 0,
        "character_size": 100,
        "lstm_size": 200,
        "lstm_layers": 2,
        "mlp_size": 256,
        "word_dropout": 1.0,
        "input_dropout": 0.15,
        "dropout": 0.33,
        "epochs": 16,
        "batch_tokens": 800,
        "learning_rate": 5e-3,
    },
    "paper": {  # Hershcovich et al. (2018), Table 2
        "oracle": "eager",
        "features": "paper",
        "vector_size": 300,
        "word_size": 200,
        "tag_size": 0,
        "character_size": 0,
        "embedding_scale": 0.0,
        "syntax_sizes": (20, 10, 3),
        "spelling_sizes": (3, 2, 3),
        "input_layer_size": 500,
        "lstm_size": 250,
        "lstm_layers": 2,
        "private_lstm_size": 150,
        "mlp_size": 50,
        "mlp_layers": 2,
        "masked_softmax": False,
        "word_dropout": 0.2,
        "tag_dropout": 0.0,
        "input_dropout": 0.0,
        "dropout": 0.4,
        "mlp_dropout": 0.4,
        "epochs": 100,
        "batch_tokens": 1,
        "schedule": "constant",
        "sgd_share": 0.5,
        "sgd_learning_rate": 0.1,
        "amsgrad": True,
        "learning_rate": 1e-3,
        "betas": (0.9, 0.999),
        "l2": 1e-5,
        "mixed_precision": False,
    },
}

#: Replaces the default preset when a pretrained encoder is set.
ENCODER_PRESET = PRESETS["default"] | {
    **{"vector_size": 25, "character_size": 0, "lstm_layers": 1, "input_dropout": 0.0},
    **{"private_lstm_size": 0, "dropout": 0.1, "mlp_dropout": 0.1},
    **{"epochs": 4, "batch_tokens": 500, "learning_rate": 2e-3},
}
