"""One batch of graphs: flattened, rescaled if necessary, solved, and split into solutions."""

from functools import partial

import numpy as np

from structpred.arrays import Array
from structpred.batched_solution import BatchedSolution
from structpred.graph import FactorGraph
from structpred.jit.timer import read_clock
from structpred.problem.examples import ExampleSplit, split_by_example
from structpred.problem.flat import Problem
from structpred.problem.flattening import flatten_graphs
from structpred.problem.limits import Limits
from structpred.problem.scale import TOLERANCE, measure_scale
from structpred.result import SUBPROBLEM_FIELDS, SolveResult
from structpred.solution import BatchInfo, Solution
from structpred.solvers.admm.state import WarmStart
from structpred.solvers.admm.warm_start import build_warm_start
from structpred.solvers.base import Solver
from structpred.solvers.groups import generate_groups, restrict_warm_start, solve_groups
from structpred.solvers.presolve.big_m import BigMSolver, widen_bounds
from structpred.solvers.presolve.reformulation import has_custom_scores


def solve_batch(
    graphs: list[FactorGraph], previous: list[Solution], solver: Solver, limits: Limits
) -> list[Solution]:
    """Solve `graphs` as one problem. `previous` is empty, or has a warm start for each graph."""
    started = read_clock()
    problem = flatten_graphs(graphs)
    warm_start = build_warm_start(graphs, previous) if previous else None

    def build_solutions(result: SolveResult) -> list[Solution]:
        info = _describe_batch(problem, solver, limits, started)
        return [
            Solution(result, info, index, graph.graph_identity, graph.factor_keys[:])
            for index, graph in enumerate(graphs)
        ]

    inner_limits = limits.map_observed_results(build_solutions)
    return build_solutions(_solve_scaled(solver, graphs, problem, inner_limits, warm_start))


def solve_examples(
    graphs: list[FactorGraph],
    previous: list[Solution],
    solver: Solver,
    limits: Limits,
    is_selected: Array | None = None,
) -> list[BatchedSolution]:
    """Like `solve_batch`, with a subproblem for each example. `is_selected` may skip some."""
    started = read_clock()
    split = split_by_example(graphs)
    warm_start = (
        restrict_warm_start(build_warm_start(graphs, previous), split) if previous else None
    )

    def build_solutions(result: SolveResult) -> list[BatchedSolution]:
        info = _describe_batch(split.original, solver, limits, started)
        return _split_by_graph(_restore_order(result, split), info, graphs, split)

    solve_problem = partial(_solve_scaled, solver, graphs)
    if is_selected is None:
        is_selected = np.ones(split.problem.subproblem_count, bool)
    if not (is_selected.any() and is_selected.all()):
        groups = [np.flatnonzero(is_selected)] if is_selected.any() else []
        solve_problem = partial(solve_groups, solve_problem, groups)
    inner_limits = limits.map_observed_results(build_solutions)
    return build_solutions(solve_problem(split.problem, inner_limits, warm_start))


def _split_by_graph(
    result: SolveResult, info: BatchInfo, graphs: list[FactorGraph], split: ExampleSplit
) -> list[BatchedSolution]:
    solutions = []
    for i, (graph, axis) in enumerate(zip(graphs, split.batch_axes, strict=True)):
        examples = slice(*split.example_offsets[i : i + 2])
        graph_result, graph_info = info.select_graph(result, i)
        graph_result = graph_result._replace(
            **{name: getattr(result, name)[examples] for name in SUBPROBLEM_FIELDS}
        )
        identifiers = graph.graph_identity, graph.factor_keys[:]
        solutions.append(BatchedSolution(graph_result, graph_info, axis, *identifiers))
    return solutions


def _describe_batch(problem: Problem, solver: Solver, limits: Limits, started: float) -> BatchInfo:
    return BatchInfo(
        solver.name,
        limits.interrupted.is_set(),
        (read_clock() - started) / (len(problem.scores) + problem.subproblem_count),
        problem.subproblems.variables,
        problem.factors.start[problem.subproblems.factors],
    )


def _restore_order(result: SolveResult, split: ExampleSplit) -> SolveResult:
    """Index the values of `result` as the graphs do. They stay grouped by graph."""
    assignment = np.zeros(len(split.original.scores), bool)
    if len(result.assignment):
        assignment[split.variable_origin] = result.assignment & (split.problem.scores > -np.inf)
    return result._replace(
        assignment=assignment,
        relaxed_indices=split.variable_origin[result.relaxed_indices],
        dual_edges=split.edge_origin[result.dual_edges],
    )


def _solve_scaled(
    solver: Solver,
    graphs: list[FactorGraph],
    problem: Problem,
    limits: Limits,
    warm_start: WarmStart | None,
) -> SolveResult:
    """Give `solver` what it can take: well-scaled subproblems, and perhaps only one at a time."""
    count, solve_group = problem.subproblem_count, partial(_solve_scaled, solver, graphs)
    if count > 1 and not solver.supports_batching:
        return solve_groups(solve_group, np.arange(count)[:, None], problem, limits, warm_start)
    if not solver.needs_rescaling:
        return solver.solve_problem(problem, limits, warm_start)
    scale = measure_scale(problem)
    needs_rescaling = scale.needs_rescaling.any()
    if needs_rescaling and count > 1 and limits.get_remaining_seconds() > 0:
        groups = generate_groups(scale.needs_rescaling, limits)
        return solve_groups(solve_group, groups, problem, limits, warm_start)
    if needs_rescaling and count == 1:
        is_callback = problem.get_family_mask("is_python_callback")[problem.factors.family_index]
        is_opaque = bool(is_callback.any()) and has_custom_scores(graphs)
        return BigMSolver(solver, limits, warm_start, is_opaque).solve_problem(problem)

    def add_tolerance(result: SolveResult) -> SolveResult:
        result = result._replace(tolerance=TOLERANCE * scale.magnitude)
        return widen_bounds(result, scale) if needs_rescaling else result

    inner_limits = limits.map_observed_results(add_tolerance)
    return add_tolerance(solver.solve_problem(problem, inner_limits, warm_start))
