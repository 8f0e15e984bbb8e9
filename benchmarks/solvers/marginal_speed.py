"""Marginals of the UAI 2014 instances, against their reference answers, pyAgrum and pgmpy.

python -m benchmarks.solvers.marginal_speed

Our time is that of `infer_marginals` with a limit of 20 s. A peer's is that of building its model
and calibrating it. It is stopped at a multiple of our time, and the ratio is then a lower bound.
"""

import pickle
import tempfile
import time
import warnings
from math import log
from pathlib import Path

import numpy as np

import structpred as sp
from benchmarks.harness.report import (
    SHARED_DIRECTORY,
    format_number,
    print_header,
    print_headline,
    print_row,
    require,
)
from benchmarks.peers.client import call_peer
from structpred.problem.flattening import flatten_graphs
from structpred.problem.tabulation import tabulate_problem
from structpred.solvers.elimination.consistency import find_supported_states
from structpred.solvers.elimination.restriction import restrict_model

TIME_LIMIT = 20
PEER_TIME_FACTOR, MIN_PEER_SECONDS = 3, 1.0
MAX_ERROR = 1e-4  # the reference answers have six digits


def read_reference(stem, task):
    return np.array(Path(f"{stem}.{task}").read_text().split()[1:], float)


def compute_error(stem, marginals):
    """Return the largest difference from the reference marginals."""
    fields, position, errors = read_reference(stem, "MAR"), 1, []
    for row in marginals:
        count = int(fields[position])
        errors.append(np.abs(row[:count] - fields[position + 1 :][:count]).max())
        position += count + 1
    return max(errors)


def build_peer_tables(graph, binary_marginals):
    """Return potentials by scope, after evidence and arc consistency, and their marginals."""
    model, domains, _ = tabulate_problem(flatten_graphs([graph]))
    is_kept, tables = find_supported_states(model), {}
    restriction = restrict_model(model, is_kept)
    for scope, scores in restriction.model.iter_tables():
        key = tuple(sorted(scope))
        tables[key] = tables.get(key, 0) + scores.transpose(np.argsort(scope))
    expected, is_state = np.zeros(len(is_kept)), domains.categorical_index >= 0
    offsets = model.state_offsets[domains.categorical_index[is_state]]
    expected[offsets + domains.state[is_state]] = binary_marginals[is_state]
    potentials = {scope: np.exp(scores - scores.max()) for scope, scores in tables.items() if scope}
    return potentials, expected[restriction.list_state_indices(is_kept) >= 0]


def measure_instance(path):
    """Return the name, our result, time and error, and the peers' input and expected output."""
    stem = path.with_suffix("")
    with warnings.catch_warnings(action="ignore"):  # some evidence files are empty
        (graph,) = sp.read(path, f"{stem}.evid")
    started, x = time.process_time(), graph.variables("x")
    result = sp.infer_marginals(graph, time_limit=TIME_LIMIT)
    seconds, error = time.process_time() - started, compute_error(stem, result[x])
    if result.is_exact:
        is_close = np.isclose(result.log_partition / log(10), read_reference(stem, "PR")[0], 1e-5)
        require(is_close and error < MAX_ERROR, f"{stem.name} differs from its reference answers")
    binary_marginals = np.zeros(graph.size)
    binary_marginals[x.literals >> 1] = result[x]
    return stem.stem, result, seconds, error, *build_peer_tables(graph, binary_marginals)


def describe_peer(outcome, expected, max_seconds):
    """Return a peer's table cell, and a lower bound on its time."""
    if outcome == "failed":
        return outcome, np.inf
    if outcome == "timeout":
        return f"over {format_number(1000 * max_seconds)}", max_seconds
    seconds, marginals = outcome
    is_correct = np.abs(np.array(marginals, float) - expected).max() < MAX_ERROR
    return format_number(1000 * seconds) + ("" if is_correct else " (wrong)"), seconds


def main():
    paths = sorted((SHARED_DIRECTORY / "graphs" / "marginals").glob("*.uai.xz"))
    measure_instance(min(paths, key=lambda path: path.stat().st_size))  # loads the kernels
    rows = list(map(measure_instance, paths))
    jobs = [(row[4], max(PEER_TIME_FACTOR * row[2], MIN_PEER_SECONDS)) for row in rows]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "models.pickle").write_bytes(pickle.dumps(jobs))
        outcomes = call_peer("marginal_jobs.time_marginals", f"{directory}/models.pickle")
    print_header("Instance", "Exact", "Largest error", "ms", "pyAgrum ms", "pgmpy ms", "Ratio")
    ratios = []
    for row, (_, max_seconds), pair in zip(rows, jobs, outcomes, strict=True):
        name, result, seconds, error, _, expected = row
        cells, times = zip(
            *(describe_peer(each, expected, max_seconds) for each in pair), strict=True
        )
        ratio = min(times) / seconds
        ratios += [ratio] * result.is_exact
        ratio_cell = f"{'over ' if min(times) == max_seconds else ''}{format_number(ratio)}×"
        exact_cell = "yes" if result.is_exact else "no"
        print_row(
            f"`{name}`",
            exact_cell,
            f"{error:.0e}",
            format_number(1000 * seconds),
            *cells,
            ratio_cell,
        )
    print_headline("Exact marginals, the worst instance", "pyAgrum and pgmpy", min(ratios))


if __name__ == "__main__":
    main()
