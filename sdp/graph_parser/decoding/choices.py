"""The labelled arcs that become variables of the factor graph."""

from typing import NamedTuple

import numpy as np

from sdp.graph_parser.parts import CandidateArcs


class LabelChoices(NamedTuple):
    """Each choice is one label for one candidate arc. They are sorted by arc."""

    label_mask: np.ndarray  # [arc, label]
    arc: np.ndarray
    label: np.ndarray
    #: The index of the determinism constraint that the choice shares with others, or -1.
    at_most_one_group: np.ndarray
    arc_offsets: np.ndarray  # [arc]: the index of its first choice
    choice_counts: np.ndarray  # [arc]

    @classmethod
    def build_from_mask(
        cls, label_mask: np.ndarray, candidates: CandidateArcs, deterministic: np.ndarray
    ) -> "LabelChoices":
        arc, label = np.divmod(np.flatnonzero(label_mask), label_mask.shape[1])
        deterministic_choices = np.flatnonzero(deterministic[candidates.task[arc], label])
        keys = (
            candidates.predicate[arc[deterministic_choices]] * label_mask.shape[1]
            + label[deterministic_choices]
        )
        _, groups, group_sizes = np.unique(keys, return_inverse=True, return_counts=True)
        at_most_one_group = np.full(len(arc), -1)
        at_most_one_group[deterministic_choices] = np.where(group_sizes[groups] > 1, groups, -1)
        counts = np.bincount(arc, minlength=len(label_mask))
        return cls(label_mask, arc, label, at_most_one_group, counts.cumsum() - counts, counts)

    def find_indices(self, arcs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the index of the choice for each pair of `arcs` and `labels`."""
        label_count = self.label_mask.shape[1]
        return np.searchsorted(self.arc * label_count + self.label, arcs * label_count + labels)

    def find_active_rows(self, arcs: np.ndarray) -> np.ndarray:
        """Return the rows of `arcs` [row, member] in which every arc has a choice."""
        return np.flatnonzero(self.choice_counts[arcs].all(axis=1))
