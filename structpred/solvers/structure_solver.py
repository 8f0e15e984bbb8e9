"""A fast path for a graph of independent structures, whose dynamic programs read its inputs.

It builds no factor groups, which would cost more than Viterbi's algorithm does.
"""

from math import prod

import numpy as np

from structpred.arrays import Array
from structpred.backends.base import InferenceResult, Semiring
from structpred.backends.numba_backend.structures import find_k_best, run_inference
from structpred.backends.terms import Term, decompose_graph, is_decomposable
from structpred.batched_solution import BatchedSolution
from structpred.factors.structure import Structure
from structpred.graph import FactorGraph
from structpred.jit.timer import read_clock
from structpred.problem.examples import find_batch_axis
from structpred.problem.limits import Limits
from structpred.problem.scale import TOLERANCE
from structpred.result import SolveResult, create_unknown_result
from structpred.solution import BatchInfo, Solution
from structpred.solvers.base import Solver

# An assignment whose magnitudes sum to more may have a big-M score, which needs exact arithmetic.
_MAX_MAGNITUDE = 1e7
_FIRST_RANK_COUNT, _RANK_COUNT_GROWTH = 16, 8  # a huge `k` may ask for all of a few assignments


def solve_structures(
    graph: FactorGraph, solver: Solver, limits: Limits, batched: bool
) -> Solution | BatchedSolution | None:
    """Solve `graph` exactly, or return None if the fast path does not apply."""
    # The losses rescore the records of a copy, and leave its inputs as they were.
    if not solver.uses_dynamic_programs or limits.device is not None or graph.flat_form.is_shared:
        return None
    started = read_clock()
    if not (terms := _list_structure_terms(graph, batched)):
        return None
    example_count = terms[0].variables.shape[0] if batched else 1
    result = _create_result(graph, example_count)
    for term in terms:
        inference = run_inference(term.batch, Semiring.MAX, thread_count=limits.threads)
        if not (inference.totals > -np.inf).all() or not _add_term(result, term, inference):
            return None
    return wrap_result(graph, result, solver.name, batched, read_clock() - started)


def rank_structures(graph: FactorGraph, k: int, batched: bool) -> list[SolveResult] | None:
    """The `k` best results, or None unless each example is a single structure."""
    terms = _list_structure_terms(graph, batched)
    if len(terms) != 1 or terms[0].batch.row_count != (len(terms[0].variables) if batched else 1):
        return None
    row_count, rank_count = terms[0].batch.row_count, min(k, _FIRST_RANK_COUNT)
    ranked = find_k_best(terms[0].batch, rank_count)
    while rank_count < k and (ranked.totals[-row_count:] > -np.inf).any():
        rank_count = min(k, _RANK_COUNT_GROWTH * rank_count)
        ranked = find_k_best(terms[0].batch, rank_count)
    results = []
    for start in range(0, len(ranked.totals), row_count):
        rows = slice(start, start + row_count)
        if not (ranked.totals[rows] > -np.inf).any():
            break
        results.append(_create_result(graph, row_count))
        inference = InferenceResult(*(None if array is None else array[rows] for array in ranked))
        if not _add_term(results[-1], terms[0], inference):
            return None
    return results


def _list_structure_terms(graph: FactorGraph, batched: bool) -> list[Term]:
    """The graph's terms if each is a structure, within one example if `batched`; else none."""
    structures = [entry.target for entry in graph.inputs if isinstance(entry.target, Structure)]
    if 2 * len(structures) != len(graph.inputs) or not is_decomposable(graph):
        return []
    first_axes = {structure.shape[:1] for structure in structures}
    if batched and (len(first_axes) > 1 or () in first_axes):
        return []
    return decompose_graph(graph, batched=False).terms


def wrap_result(
    graph: FactorGraph, result: SolveResult, solver_name: str, batched: bool, seconds: float
) -> Solution | BatchedSolution:
    """The solution has no duals, so it lists no edges and no factor keys."""
    offsets = np.array([0, graph.size]), np.zeros(2, np.int64)
    info = BatchInfo(solver_name, False, seconds / (graph.size + 1), *offsets)
    if batched:
        return BatchedSolution(result, info, find_batch_axis(graph), graph.graph_identity, [])
    return Solution(result, info, 0, graph.graph_identity, [])


def _create_result(graph: FactorGraph, example_count: int) -> SolveResult:
    result = create_unknown_result(graph.size, example_count)
    result.score[:], result.converged[:] = 0.0, True
    return result._replace(bound=result.score)


def _add_term(result: SolveResult, term: Term, inference: InferenceResult) -> bool:
    """Add a term's assignment and scores to `result`. Return False if they are too large."""
    _, variables, batch = term
    entries = np.flatnonzero(inference.marginals > 0)
    result.assignment[variables.literals.take(entries) >> 1] = True
    rows = entries // prod(batch.scores.shape[1:])
    magnitudes: Array = np.bincount(rows, np.abs(batch.scores.take(entries)), batch.row_count)
    if (counts := inference.transition_marginals) is not None:
        entries = np.flatnonzero(counts > 0)
        shared = entries % max(batch.transitions.size, 1)  # the rows may share their transitions
        products = counts.take(entries) * np.abs(batch.transitions.take(shared))
        rows = entries // max(counts[0].size, 1)
        magnitudes = magnitudes + np.bincount(rows, products, batch.row_count)
    result.score[:] += inference.totals.reshape(len(result.score), -1).sum(1)
    result.tolerance[:] += TOLERANCE * magnitudes.reshape(len(result.score), -1).sum(1)
    return bool(magnitudes.max() <= _MAX_MAGNITUDE)
