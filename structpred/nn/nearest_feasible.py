"""Replacing infeasible gold: it violates a constraint, is masked, or selects a score of `-inf`."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from structpred.arrays import Array
from structpred.factors.base import FREE
from structpred.factors.linear import Budget
from structpred.graph import FactorGraph
from structpred.nn.configurations import FactorConfigurations, compute_edge_factors
from structpred.nn.decoder import Decoder, get_assignment
from structpred.nn.margins import ExampleIndex, flatten_relaxations
from structpred.nn.rescoring import add_unary_scores, combine_scores
from structpred.nn.targets import LossTarget, join_targets
from structpred.problem.evaluation import evaluate_assignment
from structpred.problem.expansion import get_lazy_constraints
from structpred.problem.flat import Problem
from structpred.problem.limits import MAX_ITERATIONS, Limits
from structpred.problem.scale import measure_scale
from structpred.problem.separation import add_violated_factors
from structpred.solvers.ad3_pipeline import decide_feasibility
from structpred.solvers.component_solver import ComponentSolver
from structpred.solvers.presolve.reformulation import has_custom_scores
from structpred.variables import Variables
from structpred.warn import warn_at_caller

_CUSTOM_SCORE_RANGE = 1e4  # of a custom factor's scores, relative to the highest ones


def replace_infeasible_targets(
    graphs: list[FactorGraph],
    problem: Problem,
    targets: list[LossTarget],
    examples: ExampleIndex,
    decoder: Decoder,
) -> list[LossTarget]:
    """Replace each infeasible example by the best assignment at minimum Hamming distance.

    `problem` has the feasible assignments of `graphs` without their lazy constraints.
    """
    if not graphs:
        return []
    if any(map(get_lazy_constraints, graphs)):
        problem = flatten_relaxations(
            [
                add_violated_factors(graph, target.values) if target.is_observed.all() else graph
                for graph, target in zip(graphs, targets, strict=True)
            ]
        )
    joined_target = join_targets(targets)
    is_infeasible = (
        examples.sum_by_example(
            joined_target.has_masked_gold | _find_violations(problem, joined_target)
        )
        > 0
    )
    if not is_infeasible.any():
        return targets
    warn_at_caller(
        "a part of gold is masked, forbidden by -inf or against a constraint, so the nearest "
        "feasible assignment replaces it; to train that part, allow it in the graph",
        RuntimeWarning,
    )
    # Padding has the example index -1, which selects the appended False.
    is_replaced = np.append(is_infeasible, False)[examples.variable_example]
    replaced = targets[:]
    for index, (start, stop) in enumerate(pairwise(problem.subproblems.variables)):
        if (where := is_replaced[start:stop]).any():
            rows = examples.variable_example[start:stop]
            replaced[index] = _find_nearest_feasible(
                graphs[index], targets[index], where, rows, decoder, index
            )
    return replaced


def _find_violations(problem: Problem, gold: LossTarget) -> Array:
    """Return a variable mask that has a True entry in each example whose gold is infeasible."""
    if not gold.is_observed.all():
        return _has_no_completion(problem, gold).repeat(np.diff(problem.subproblems.variables))
    is_violated = gold.values & (problem.scores == -np.inf)
    if (evaluate_assignment(problem, gold.values) == -np.inf).any():
        factors = np.arange(len(problem.factors.family_index))
        scores = FactorConfigurations.build_from_assignment(
            problem, factors, gold.values, 1.0
        ).compute_factor_scores(problem)
        literals = problem.factors.literals[(scores == -np.inf)[compute_edge_factors(problem)]]
        is_violated[literals >> 1] = True
    return is_violated


def _has_no_completion(problem: Problem, gold: LossTarget) -> Array:
    """For each graph, whether no values of the latent variables make its gold feasible."""
    fixed = np.where(gold.is_observed, gold.values, FREE).astype(np.int8)
    scores = np.where(gold.is_observed & ~gold.values, 0.0, _clear_finite_scores(problem.scores))
    clamped = problem.map_scores(_clear_finite_scores)._replace(scores=scores, fixed=fixed)
    solver = ComponentSolver(clamped, Limits(MAX_ITERATIONS))
    if len(solver.get_open_components()):
        decide_feasibility(solver)
    if solver.limits.interrupted.is_set():
        raise KeyboardInterrupt
    return solver.collect_result().bound == -np.inf


def _clear_finite_scores(scores: Array) -> Array:
    return np.where(scores > -np.inf, 0.0, scores)


def _find_nearest_feasible(
    graph: FactorGraph,
    gold: LossTarget,
    where: Array,
    variable_example: Array,
    decoder: Decoder,
    graph_index: int,
) -> LossTarget:
    """Minimise the Hamming distance to `gold`, and then maximise the score at that distance."""
    unscored = combine_scores(graph, graph, lambda scores, _: _clear_finite_scores(scores))
    is_counted = where & gold.is_observed
    problem = flatten_relaxations([unscored])
    reward = (
        _CUSTOM_SCORE_RANGE * (measure_scale(problem).magnitude[0] + 1)
        if has_custom_scores([graph])
        else 1
    )
    rewarded = add_unary_scores(unscored, np.where(gold.values, reward, -reward) * is_counted)
    closest = get_assignment(decoder.solve_graphs([rewarded])[0], graph_index)

    variable_indices, budgeted_graph = np.flatnonzero(is_counted), graph.copy()
    differences = Variables(
        graph.graph_identity,
        (2 * variable_indices + gold.values[variable_indices]).astype(np.int32),
    )
    # One budget for each connected component, since a single budget would join them all.
    # A lazy constraint may connect any variables of an example.
    groups = (
        variable_example + 1
        if get_lazy_constraints(graph)
        else _find_connected_components(problem, graph.graph_identity.padding_index)
    )[variable_indices]
    budgets = np.bincount(groups, (closest != gold.values)[variable_indices]).astype(int)
    budgeted_graph.add(Budget(differences, budgets, groups=groups))
    (solution,) = decoder.solve_graphs([budgeted_graph])
    best = solution.assignment.array  # None if a limit stopped the solver
    return gold._replace(values=np.where(where, closest if best is None else best, gold.values))


def _find_connected_components(problem: Problem, padding_index: int) -> Array:
    """Return each variable's connected component, ignoring edges to the padding variable."""
    variables, variable_count = problem.factors.literals >> 1, len(problem.scores)
    is_valid = variables != padding_index
    node_count = variable_count + len(problem.factors.family_index)
    endpoints = variables[is_valid], variable_count + compute_edge_factors(problem)[is_valid]
    adjacency = sparse.coo_array((np.ones(is_valid.sum()), endpoints), (node_count, node_count))
    return connected_components(adjacency, directed=False)[1][:variable_count]
