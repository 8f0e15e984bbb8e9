"""The settings that only the graph parser reads, and its presets."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from sdp.settings.field_types import Count, NonNegative, Rate, Size

Constraint = Literal["one_top", "acyclic", "connected", "reachable", "tree"]
HigherOrder = Literal["siblings", "coparents"]


class GraphSettings(BaseModel):
    """`docs/settings.md` explains each field."""

    scorer: Literal["mlp", "biaffine"] = "biaffine"
    encoder_ensemble: bool = True
    frames: bool = True
    tagger: bool = False

    rank: Size = 100
    min_structure_count: Count = 30
    opposite_arcs: bool = True
    higher_order: dict[str, list[HigherOrder]] = Field(default_factory=dict)

    pruner_size: Size = 128
    pruner_threshold: Rate = 1e-4
    pruner_trains_encoder: bool = True
    training_arcs_per_word: Annotated[int, Field(ge=0)] = 4

    determinism_evidence: Count = 100
    determinism_tolerance: Rate = 0.005
    deterministic: dict[str, list[str]] = Field(default_factory=dict)
    candidate_constraints: list[Literal["one_top", "connected"]] = ["one_top", "connected"]
    constraints: dict[str, list[Constraint]] = Field(default_factory=dict)
    max_iterations: Count = 500

    loss: Literal["hinge", "cross-entropy"] = "cross-entropy"
    false_negative_cost: NonNegative = 0.6
    false_positive_cost: NonNegative = 0.4
    local_share: Rate = 0.5


#: Each preset's overrides of the field defaults.
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {  # Peng et al. (2017), §4.4 and Table 3
        "character_size": 0,
        "embedding_scale": 0.0,
        "scorer": "mlp",
        "encoder_ensemble": False,
        "frames": False,
        "loss": "hinge",
        "mix_directions": False,
        "word_dropout": 0.25,
        "tag_dropout": 0.0,
        "dropout": 0.0,
        "opposite_arcs": False,
        "training_arcs_per_word": 0,
        "determinism_evidence": 1,
        "determinism_tolerance": 0.0,
        "candidate_constraints": [],
        "local_share": 0.0,
        "epochs": 30,
        "batch_tokens": 1,
        "learning_rate": 1e-3,
        "schedule": "halving",
        "betas": (0.9, 0.9),
        "l2": 1e-6,
        "mixed_precision": False,
    },
}

#: Replaces the default preset when a pretrained encoder is set.
ENCODER_PRESET = {
    **{"vector_size": 25, "character_size": 0, "lstm_layers": 1, "mlp_size": 200},
    **{"pruner_size": 256, "dropout": 0.1, "batch_tokens": 450, "learning_rate": 2e-3},
}
