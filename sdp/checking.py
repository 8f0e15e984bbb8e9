"""`sdp.check`: compares the parser's decoder with CP-SAT, sentence by sentence."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch

import structpred as sp
from sdp.graph_parser.decoding.constrained import DecodingResult, decode_with_constraints
from sdp.graph_parser.decoding.factor_graph import DecodingGraph
from sdp.graph_parser.inventory import iterate_rooted_arcs
from sdp.graph_parser.parser import GraphParser
from sdp.graph_parser.parts import OFF, CandidateArcs, PartScores
from sdp.graph_parser.targets import TAGS, Prediction
from sdp.graphs import Sentence
from sdp.graphs.columnar import SentenceBatch
from sdp.models.storage import load
from sdp.parser.base import Parser
from sdp.parser.inputs import ParserInput
from sdp.runtime.hardware import use_thread_count
from sdp.runtime.progress import track_progress
from sdp.settings import Constraint
from structpred.files import InputError, StrPath

#: A task, a head, a dependent and a label.
TaskArc = tuple[str, int, int, str]
#: The tolerance between two float64 sums of the same scores.
_SCORE_TOLERANCE = 1e-9


class SentenceCheck(NamedTuple):
    """The comparison of both solvers on one sentence."""

    id: str
    #: The score of the parser's arcs, recomputed from the network's output.
    score: float
    bound: float
    cpsat_score: float
    #: "agree", "tie", or why the scores differ.
    verdict: str
    agrees: bool
    #: Whether the solver proved its assignment optimal.
    certified: bool
    violations: int
    #: Arcs that only the parser has (+) or only CP-SAT has (-).
    differing: list[str]


@dataclass(frozen=True)
class CheckReport:
    """The result of `sdp.check`, with one row for each sentence."""

    rows: list[SentenceCheck]

    def summarize_rows(self) -> dict[str, Any]:
        """Return the counts of sentences and violations, and the largest gap to CP-SAT's score."""
        return {
            "sentences": len(self.rows),
            "agree": sum(row.agrees for row in self.rows),
            "certified": sum(row.certified for row in self.rows),
            "violations": sum(row.violations for row in self.rows),
            "max_gap": max([0.0, *(row.cpsat_score - row.score for row in self.rows)]),
            "verdicts": dict(Counter(row.verdict for row in self.rows)),
        }

    def format_text(self, per_sentence: bool = False) -> str:
        """Return the differing sentences, or all if `per_sentence`, followed by the summary."""
        lines = [
            f"{row.id}: {row.verdict}; score {row.score:.6f}, CP-SAT {row.cpsat_score:.6f}, "
            f"bound {row.bound:.6f}" + "".join(f"\n    {arc}" for arc in row.differing)
            for row in self.rows
            if per_sentence or row.verdict != "agree" or row.violations
        ]
        summary = (
            "{agree} of {sentences} sentences score what CP-SAT scores; {certified} certified "
            "optimal; {violations} constraint violations; largest gap {max_gap:.2g}"
        )
        if timeout_count := sum(row.verdict == sp.Verdict.CPSAT_TIME_OUT for row in self.rows):
            summary += f"; CP-SAT ran out of time on {timeout_count}"
        return "\n".join([*lines, summary.format_map(self.summarize_rows())])

    @property
    def is_sound(self) -> bool:
        """Whether no constraint is violated, no bound exceeded and no score misreported."""
        return not any(
            row.violations or row.verdict == sp.Verdict.CONTRADICTION for row in self.rows
        )

    def __str__(self) -> str:
        return self.format_text()


def check(
    sentences: ParserInput,
    model: StrPath | Parser | None = None,
    *,
    sample: int | None = None,
    solver: str = "ad3",
    dump: StrPath | None = None,
    time_limit: float | None = 120,
    threads: int | None = None,
) -> CheckReport:
    """Decode each sentence with the parser's decoder and with CP-SAT, and compare the results.

    CP-SAT solves the paper's encoding, without dead-end elimination.

    Args:
        sentences: A file name or `Path`, or an iterable of sentences, graphs or token lists.
        model: A model directory or a loaded graph parser; by default, the ready model.
        sample: The number of sentences to sample with a fixed seed; by default, all are checked.
        solver: The solver to check: "ad3" or "exact".
        dump: A directory for both factor graphs of the n-th sentence, `n.cut.fg` and `n.uncut.fg`.
        time_limit: CP-SAT's time limit in seconds for each sentence, or `None` for no limit.
        threads: The number of CPU threads; by default, torch's current number.

    Returns:
        A report with one row for each sentence. Its `str` is a summary.

    Raises:
        InputError: `solver` is unknown, `model` cannot be loaded or is a transition parser, or the
            model cannot read a sentence.
    """
    if solver not in ("ad3", "exact"):
        raise InputError(f"solver must be ad3 or exact, not {solver!r}")
    parser = model if isinstance(model, Parser) else load(model)
    if not isinstance(parser, GraphParser):
        raise InputError("a transition parser uses no solver, so there is nothing to check")
    source = Path(sentences) if isinstance(sentences, str) else sentences
    numbered_sentences = list(enumerate(parser.validate_input(source), 1))
    if sample is not None and sample < len(numbered_sentences):
        numbered_sentences = sorted(random.Random(0).sample(numbered_sentences, sample))
    with use_thread_count(threads):
        tracked = track_progress(numbered_sentences, "checking")
        return CheckReport(
            [_check_sentence(parser, *item, solver, dump, time_limit) for item in tracked]
        )


def _check_sentence(
    parser: GraphParser,
    sentence_number: int,
    sentence: Sentence,
    solver: str,
    dump: StrPath | None,
    time_limit: float | None,
) -> SentenceCheck:
    scores = parser.score_sentences([sentence])
    decoder_candidates = parser.select_decoder_candidates([sentence])
    # Both solvers get the scores of one forward pass, so rounding cannot cause a disagreement.
    is_decoded = np.isin(
        _compute_arc_keys(scores.candidates), _compute_arc_keys(decoder_candidates)
    )
    decoded_scores = scores.select_arcs(np.flatnonzero(is_decoded))
    predicted = parser.decode_scores(decoded_scores, solver)
    if len(predicted.searched_graphs):
        predicted = _solve_with_searched_arcs(parser, decoded_scores, predicted, solver)
    solve_with_cpsat = partial(
        sp.solve, solver="cpsat", time_limit=time_limit, threads=torch.get_num_threads()
    )
    reference = decode_with_constraints(
        scores,
        parser.deterministic,
        parser.constraint_flags,
        solve_with_cpsat,
        DecodingGraph.build_reference,
    )
    if dump is not None:
        sp.write(Path(dump, f"{sentence_number}.cut.fg"), [predicted.decoding_graph.graph])
        sp.write(Path(dump, f"{sentence_number}.uncut.fg"), [reference.decoding_graph.graph])
    solution, reference_solution = predicted.solution, reference.solution
    assignment = np.full(len(scores.candidates), OFF)
    assignment[is_decoded] = predicted.assignment
    arcs = _collect_arcs(parser, scores.candidates, assignment)
    score = compute_score(scores, assignment)
    is_misreported = not len(predicted.repaired_sentences) and not _has_score(solution, score)
    differing = []
    if reference_solution.has_assignment:
        reference_arcs = _collect_arcs(parser, scores.candidates, reference.assignment)
        if not len(reference.repaired_sentences):
            is_misreported |= not _has_score(
                reference_solution, compute_score(scores, reference.assignment)
            )
        differing = [
            "{} {} {} -> {} {}".format("+" if arc in arcs else "-", *arc)
            for arc in sorted(arcs ^ reference_arcs)
        ]
    verdict = (
        sp.Verdict.CONTRADICTION
        if is_misreported
        else sp.verdict(solution, reference_solution, same=not differing)
    )
    # Without an assignment, CP-SAT ran out of time, which `verdict` already reports.
    is_reference_repaired = reference_solution.has_assignment and len(reference.repaired_sentences)
    is_repaired = bool(len(predicted.repaired_sentences) or is_reference_repaired)
    violations = _count_determinism_violations(parser, arcs)
    violations += _count_constraint_violations(parser, arcs, len(sentence))
    violations += len(arcs ^ _convert_to_output(parser, sentence, scores.candidates, assignment))
    return SentenceCheck(
        id=sentence.id or str(sentence_number),
        score=score,
        bound=solution.bound,
        cpsat_score=reference_solution.score,
        verdict="repaired" if is_repaired and not is_misreported else str(verdict),
        agrees=verdict.agrees and not is_repaired,
        certified=solution.status == "optimal"
        and not (len(predicted.repaired_sentences) or is_misreported),
        violations=violations
        + (0 if is_repaired else _count_inconsistencies(predicted.decoding_graph, solution)),
        differing=differing,
    )


def _solve_with_searched_arcs(
    parser: GraphParser, scores: PartScores[np.ndarray], result: DecodingResult, solver: str
) -> DecodingResult:
    """Give `result` a solution in which the arcs of its searched graphs are fixed.

    If the search claims that they are optimal, CP-SAT must not exceed that solution's bound.
    """
    is_searched = np.isin(scores.candidates.graph, result.searched_graphs)
    is_assigned = np.arange(scores.label.shape[1]) == result.assignment[:, None]
    label_scores = np.where(is_searched[:, None] & ~is_assigned, -np.inf, scores.label)
    decoding_graph = DecodingGraph.build_reference(
        replace(scores, label=label_scores), parser.deterministic
    )
    fixed_arcs = decoding_graph.arcs[is_searched[decoding_graph.active_arcs]]
    decoding_graph.graph.add(sp.Or(fixed_arcs[:, None]))
    solution = sp.solve(decoding_graph.graph, solver, max_iterations=parser.settings.max_iterations)
    if not result.is_search_complete:
        solution = solution.replace_bound(result.solution.bound)
    return result._replace(decoding_graph=decoding_graph, solution=solution)


def compute_score(scores: PartScores[np.ndarray], assignment: np.ndarray) -> float:
    """Return the objective value of `assignment`, summed part by part without a factor graph."""
    selected_arcs = np.flatnonzero(assignment != OFF)
    terms = [
        scores.predicate[np.unique(scores.candidates.predicate[selected_arcs])],
        scores.arc[selected_arcs],
        scores.label[selected_arcs, assignment[selected_arcs]],
    ]
    for part in scores.higher_order:
        rows = np.flatnonzero((assignment[part.arcs] != OFF).all(axis=1))
        terms.append(part.score_rows(rows, assignment[part.arcs[rows]]))
    return math.fsum(np.concatenate(terms))


def _has_score(solution: sp.Solution, score: float) -> bool:
    return math.isclose(solution.score, score, rel_tol=_SCORE_TOLERANCE, abs_tol=_SCORE_TOLERANCE)


def _compute_arc_keys(candidates: CandidateArcs) -> np.ndarray:
    return candidates.predicate * candidates.shape[2] + candidates.dependent


def _collect_arcs(
    parser: GraphParser, candidates: CandidateArcs, assignment: np.ndarray
) -> set[TaskArc]:
    tasks = parser.inventory.tasks
    columns = candidates.task, candidates.head, candidates.dependent, assignment
    return {
        (tasks[task].name, head, dependent, tasks[task].labels[label])
        for task, head, dependent, label in np.column_stack(columns).tolist()
        if label != OFF
    }


def _convert_to_output(
    parser: GraphParser, sentence: Sentence, candidates: CandidateArcs, assignment: np.ndarray
) -> set[TaskArc]:
    """Return the arcs of the output graphs that the parser builds from `assignment`."""
    selected = np.flatnonzero(assignment != OFF)
    arcs = candidates.select_arcs(selected)
    classes = dict.fromkeys([TAGS, *range(len(parser.tasks))], np.zeros(len(sentence), np.int64))
    columns = arcs.task, arcs.sentence, arcs.head, arcs.dependent, assignment[selected]
    prediction = Prediction(*columns, np.ones(len(selected)), classes)
    batch = SentenceBatch.wrap_sentences([sentence])
    graphs = parser.merge_batches(batch, [np.arange(1)], [prediction])
    return {(task, *arc) for task, (graph,) in graphs.items() for arc in iterate_rooted_arcs(graph)}


def _count_inconsistencies(decoding_graph: DecodingGraph, solution: sp.Solution) -> int:
    """Count arcs without exactly one label, labels without an arc, and inconsistent predicates."""
    arcs = decoding_graph.active_arcs[solution[decoding_graph.arcs]]
    labelled_arcs = decoding_graph.choices.arc[solution[decoding_graph.labels]]
    arc_count = len(decoding_graph.choices.label_mask)
    has_mismatch = np.bincount(arcs, minlength=arc_count) != np.bincount(
        labelled_arcs, minlength=arc_count
    )
    predicates = decoding_graph.active_heads[solution[decoding_graph.predicates]]
    return int(has_mismatch.sum()) + len(
        np.setxor1d(predicates, decoding_graph.candidates.predicate[arcs])
    )


def _count_determinism_violations(parser: GraphParser, arcs: set[TaskArc]) -> int:
    """Count the pairs of a head and a deterministic label that occur more than once."""
    deterministic = {task.name: task.deterministic for task in parser.inventory.tasks}
    label_counts = Counter((task, head, label) for task, head, _, label in arcs)
    return sum(
        count > 1 and label in deterministic[task]
        for (task, _, label), count in label_counts.items()
    )


def _count_constraint_violations(parser: GraphParser, arcs: set[TaskArc], word_count: int) -> int:
    return sum(
        not is_constraint_satisfied(
            constraint, [arc[1:3] for arc in arcs if arc[0] == task], word_count
        )
        for task, constraints in parser.constraints.items()
        for constraint in constraints
    )


def is_constraint_satisfied(
    constraint: Constraint, arcs: Iterable[Sequence[int]], word_count: int
) -> bool:
    """Test `constraint` independently of the decoder. In `arcs`, tops have head 0."""
    graph = nx.DiGraph(list(arcs))
    if constraint == "acyclic":
        return nx.is_directed_acyclic_graph(graph)
    if constraint == "connected":
        return nx.number_weakly_connected_components(graph.subgraph(set(graph) - {0})) <= 1
    graph.add_nodes_from(range(word_count + 1))
    has_one_top = graph.out_degree(0) == 1
    is_reachable = len(nx.descendants(graph, 0)) == word_count
    is_tree = has_one_top and is_reachable and graph.number_of_edges() == word_count
    return {"one_top": has_one_top, "reachable": is_reachable, "tree": is_tree}[constraint]
