"""Decoding as a `structpred` factor graph, in two encodings of the same objective."""

import numpy as np

import structpred as sp
from sdp.graph_parser.decoding.choices import LabelChoices
from sdp.graph_parser.decoding.dead_end_elimination import eliminate_dominated_labels
from sdp.graph_parser.decoding.tables import JointLabelTable, build_joint_tables
from sdp.graph_parser.parts import OFF, HigherOrderScores, PartScores


class DecodingGraph:
    """A batch's factor graph, with the three constraints of §3.2.1, and its index maps."""

    def __init__(
        self, scores: PartScores[np.ndarray], label_mask: np.ndarray, deterministic: np.ndarray
    ) -> None:
        self.candidates = scores.candidates
        self.choices = choices = LabelChoices.build_from_mask(
            label_mask, scores.candidates, deterministic
        )
        self.active_arcs, choice_arcs = np.unique(choices.arc, return_inverse=True)
        heads = scores.candidates.predicate[self.active_arcs]
        self.active_heads, arc_heads = np.unique(heads, return_inverse=True)

        self.graph = graph = sp.FactorGraph()
        self.predicates = graph.binary(scores.predicate[self.active_heads], name="predicate")
        self.arcs = graph.binary(scores.arc[self.active_arcs], name="arc")
        self.labels = graph.binary(scores.label[choices.arc, choices.label], name="label")
        graph.add(sp.Or(self.arcs, groups=arc_heads, out=self.predicates))
        graph.add(sp.ExactlyOne(self.labels, groups=choice_arcs, out=self.arcs))
        grouped_choices = np.flatnonzero(choices.at_most_one_group >= 0)
        graph.add(
            sp.AtMostOne(
                self.labels[grouped_choices], groups=choices.at_most_one_group[grouped_choices]
            )
        )

    @classmethod
    def build_tight(
        cls, scores: PartScores[np.ndarray], deterministic: np.ndarray
    ) -> "DecodingGraph":
        """Build the parser's encoding: dead-end elimination, then a table for each word pair."""
        decoding_graph = cls(
            scores, eliminate_dominated_labels(scores, deterministic), deterministic
        )
        for table in build_joint_tables(scores, decoding_graph.choices):
            decoding_graph._add_table(table)
        for part in scores.higher_order:
            if not part.is_parallel:
                decoding_graph._add_product_factors(part)
        return decoding_graph

    @classmethod
    def build_reference(
        cls, scores: PartScores[np.ndarray], deterministic: np.ndarray
    ) -> "DecodingGraph":
        """Build the paper's encoding: every candidate and label, with pair and AND factors."""
        decoding_graph = cls(scores, scores.label > -np.inf, deterministic)
        for part in scores.higher_order:
            decoding_graph._add_product_factors(part)
        return decoding_graph

    def extract_assignment(self, solution: sp.Solution) -> np.ndarray:
        """Return each candidate's label index in `solution`, or `OFF`."""
        selected = np.flatnonzero(solution[self.labels])
        assignment = np.full(len(self.choices.label_mask), OFF)
        assignment[self.choices.arc[selected]] = self.choices.label[selected]
        return assignment

    def _add_table(self, table: JointLabelTable) -> None:
        """Select exactly one cell per word pair, and a label if and only if its cell has it."""
        cells = self.graph.binary(table.score, name="combination")
        self.graph.add(sp.ExactlyOne(cells, groups=table.pair))
        cell, task = np.nonzero(table.choices != OFF)
        groups = np.searchsorted(table.covered, table.choices[cell, task])
        self.graph.add(sp.ExactlyOne(cells[cell], groups=groups, out=self.labels[table.covered]))

    def _add_product_factors(self, part: HigherOrderScores[np.ndarray]) -> None:
        """Add a factor for each unlabelled structure and for each labelled structure."""
        rows = self.choices.find_active_rows(part.arcs)
        arcs = part.arcs[rows]
        self._add_conjunction_scores(
            self.arcs[np.searchsorted(self.active_arcs, arcs)], part.unlabelled[rows]
        )
        is_allowed = np.ones((len(rows), len(part.structures)), bool)
        for member_arcs, member_labels in zip(arcs.T, part.structures.T, strict=True):
            is_allowed &= self.choices.label_mask[member_arcs][:, member_labels]
        row, structure = np.nonzero(is_allowed)
        members = self.choices.find_indices(arcs[row], part.structures[structure])
        self._add_conjunction_scores(self.labels[members], part.labelled[rows[row], structure])

    def _add_conjunction_scores(self, members: sp.Variables, scores: np.ndarray) -> None:
        """Score the conjunction of the two or three variables in each row of `members`."""
        if members.shape[1] == 2:
            self.graph.add(sp.Pair(members[:, 0], members[:, 1], scores))
        else:
            self.graph.add(sp.And(members, out=self.graph.binary(scores, name="triple")))
