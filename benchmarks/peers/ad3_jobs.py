"""Jobs for the C++ AD³, which `worker.py` runs in the peers' environment."""

import math
import os
import re
import statistics
import tempfile
import time
from functools import partial
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from ad3 import PFactorGraph, extensions

_LOG_ZERO = -1000.0  # the score of a zero potential in its command-line tool


def _create_variables(graph, scores):
    variables = [graph.create_binary_variable() for _ in scores]
    for variable, score in zip(variables, scores, strict=True):
        variable.set_log_potential(score)
    return variables


def _read_fg(path):
    """The scores and factor lines of each graph."""
    text = Path(path).read_text()
    lines = filter(None, (line.partition("#")[0].split() for line in text.splitlines()))
    for (size,) in lines:
        if size.isdecimal():
            count = int(next(lines)[0])
            yield [float(score) for (score,) in islice(lines, int(size))], [*islice(lines, count)]


def _build_graph(scores, factors):
    graph = PFactorGraph()
    variables = _create_variables(graph, scores)
    for keyword, size, *rest in factors:
        indices, extras = list(map(int, rest[: int(size)])), rest[int(size) :]
        scope, negated = [variables[abs(i) - 1] for i in indices], [i < 0 for i in indices]
        if keyword in ("XOR", "OR", "ATMOSTONE", "XOROUT", "OROUT", "ANDOUT"):
            graph.create_factor_logic(keyword, scope, negated)
        elif keyword == "BUDGET":
            graph.create_factor_budget(scope, int(extras[0]), negated)
        elif any(negated):
            raise ValueError(f"the C++ AD³ has no {keyword} over negated variables")
        elif keyword == "PAIR":
            graph.create_factor_pair(scope, float(extras[0]))
        else:
            _add_structure(graph, keyword, scope, iter(extras))
    return graph


def _add_structure(graph, keyword, scope, extras):
    def read_values(count):
        return list(map(int, islice(extras, count)))

    def list_siblings(modifiers):
        return [(0, m, s) for m, s in combinations(range(modifiers + 2), 2)]

    if keyword == "HEAD_AUTOMATON":
        kind, shape = "HeadAutomaton", (len(scope) + 1, list_siblings(len(scope)))
    else:
        (count,) = read_values(1)
    if keyword == "GRANDPARENT_HEAD_AUTOMATON":
        modifiers = len(scope) - count
        kind, shape = "GrandparentHeadAutomaton", (modifiers + 1, count, list_siblings(modifiers))
    elif keyword == "ARBORESCENCE":
        kind, shape = "Tree", (count, [tuple(read_values(2)) for _ in scope])
    elif keyword == "SEQUENCE":
        kind, shape = "Sequence", (read_values(count),)
    elif keyword == "SEQUENCE_BUDGET":
        (budget,) = read_values(1)
        kind, shape = "SequenceBudget", (read_values(count), budget)
    elif keyword == "GENERAL_TREE":
        kind, shape = "GeneralTree", (read_values(count), read_values(count))[::-1]
    factor = getattr(extensions, f"PFactor{kind}")()
    graph.declare_factor(factor, scope, True)
    factor.initialize(*shape)
    factor.set_additional_log_potentials(list(map(float, extras)))


def _read_uai(path):
    """Each variable's scores, with its one-variable tables and evidence; and the other tables."""
    tokens = iter(Path(path).read_text().split()[1:])

    def read_values(kind=int):
        return [kind(word) for word in islice(tokens, int(next(tokens)))]

    unary, tables = [np.zeros(count) for count in read_values()], []
    for scope in [read_values() for _ in range(int(next(tokens)))]:
        scores = [
            math.log(potential) if potential else _LOG_ZERO for potential in read_values(float)
        ]
        if len(scope) == 1:
            unary[scope[0]] += scores
        else:
            tables.append((scope, scores))
    evidence = Path(f"{path}.evid")
    observed = list(map(int, evidence.read_text().split())) if evidence.exists() else []
    observed = observed[2 - len(observed) % 2 :]  # some files count their samples first
    for v, state in zip(observed[::2], observed[1::2], strict=True):
        unary[v][np.arange(len(unary[v])) != state] = _LOG_ZERO
    return unary, tables


def _build_dense(unary, tables):
    """Build dense factors, as its command-line tool does."""
    graph = PFactorGraph()
    variables = [graph.create_multi_variable(len(scores)) for scores in unary]
    for scope, scores in tables:
        graph.create_factor_dense([variables[v] for v in scope], scores)
    for variable, scores in zip(variables, unary, strict=True):
        variable.set_log_potentials(scores)
    graph.fix_multi_variables_without_factors()
    return graph


def _convert_to_pairs(unary, tables):
    """Convert a binary pairwise model to the faster pair factors and a constant offset."""
    scores, factors = [on - off for off, on in unary], []
    for (a, b), (neither, only_b, only_a, both) in tables:
        scores[a] += only_a - neither
        scores[b] += only_b - neither
        factors.append(["PAIR", 2, a + 1, b + 1, both + neither - only_a - only_b])
    return scores, factors, sum(off for off, _ in unary) + sum(cells[0] for _, cells in tables)


def _create_builder(path):
    """Return a function that builds a file's graph, and the constant offset of its values."""
    if not path.endswith(".uai"):
        return partial(_build_graph, *next(_read_fg(path))), 0.0
    unary, tables = _read_uai(path)
    if all(len(each) == 2 for each in [*unary, *(scope for scope, _ in tables)]):
        scores, factors, constant = _convert_to_pairs(unary, tables)
        return partial(_build_graph, scores, factors), constant
    return partial(_build_dense, unary, tables), 0.0


def _time_solve(graph, eta, threshold, iterations):
    """The CPU seconds of the solve call alone, its value and its status."""
    graph.set_eta_ad3(eta)
    graph.adapt_eta_ad3(True)
    graph.set_residual_threshold_ad3(threshold)
    graph.set_max_iterations_ad3(iterations)
    started = time.process_time()
    value, _, _, status = graph.solve_lp_map_ad3()
    return time.process_time() - started, value, status


def _select_median_run(solve, min_seconds):
    runs = [solve()]
    while len(runs) < 9 and sum(run[0] for run in runs) < min_seconds:
        runs.append(solve())
    return statistics.median_low(runs)


def time_relaxations(path, settings):
    """Return the result of `_time_solve` for each setting and each graph of a file."""
    results = [[] for _ in settings]
    for scores, factors in _read_fg(path):
        graph = _build_graph(scores, factors)
        for rows, setting in zip(results, settings, strict=True):
            rows.append(_select_median_run(partial(_time_solve, graph, *setting), 0.002))
    return results


def _trace_bounds(graph, setting):
    """Return `(iteration, dual bound)` pairs, parsed from the log because the API has none."""
    graph.set_verbosity(2)
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 1)
        _time_solve(graph, *setting)
        log.seek(0)
        matches = re.findall(r"Iteration = (\d+).*Best dual obj = (\S+)", log.read())
    return [(int(iteration) + 1, float(bound)) for iteration, bound in matches]


def time_to_bound(path, target_bound, settings):
    """Return the default setting's time, the minimum time to reach a bound, and that bound.

    The bound is `target_bound`, or the default setting's final bound if that is looser.
    """
    build_graph, constant = _create_builder(path)  # a reused graph would keep its active sets

    def time_setting(setting):
        return _select_median_run(lambda: _time_solve(build_graph(), *setting), 0.02)[0]

    default, *others = settings
    trace = _trace_bounds(build_graph(), default)
    target_bound = max(target_bound - constant, trace[-1][1])
    stops = [(next(count for count, bound in trace if bound <= target_bound), default)]
    for eta, threshold, iteration_limit in others:
        setting = eta, threshold, min(iteration_limit, 2 * min(stops)[0])
        stops += [
            (n, [*setting])
            for n, bound in _trace_bounds(build_graph(), setting)
            if bound <= target_bound
        ][:1]
    tuned = min(time_setting((eta, threshold, n)) for n, (eta, threshold, _) in sorted(stops)[:2])
    return time_setting(default), tuned, target_bound + constant


def time_small_graphs(scores, cliques, pairs, pair_scores, setting):
    """Build and solve the graphs of `draw_small_graphs`; return CPU seconds and results."""

    def solve(graph_scores, graph_pair_scores):
        graph = PFactorGraph()
        x = _create_variables(graph, graph_scores)
        for clique in cliques:
            graph.create_factor_logic("ATMOSTONE", [x[i] for i in clique])
        for (a, b), pair_score in zip(pairs, graph_pair_scores, strict=True):
            graph.create_factor_pair([x[a], x[b]], pair_score)
        return _time_solve(graph, *setting)[1:]

    def solve_all():
        started = time.process_time()
        values = list(map(solve, scores, pair_scores))
        return time.process_time() - started, values

    return _select_median_run(solve_all, 0.3)


def time_ring_building(size):
    """The CPU seconds to build a ring of `size` variables, each with a factor over three."""
    scores = np.random.default_rng(0).normal(size=size).tolist()

    def build():
        started = time.process_time()
        graph = PFactorGraph()
        x = _create_variables(graph, scores)
        for i in range(size):
            graph.create_factor_logic("ATMOSTONE", [x[i], x[i - 1], x[i - 2]])
        return (time.process_time() - started,)

    return _select_median_run(build, 2.5)[0]
