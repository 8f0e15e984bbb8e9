"""The default solver against toulbar2 on `.uai` files: proofs, scores and memory.

python -m benchmarks.solvers.anytime_speed [DIRECTORY ...]

Times include reading. Our time limit is by the wall clock, so the machine must be idle.
"""

import lzma
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

import structpred as sp
from benchmarks.harness.report import (
    SHARED_DIRECTORY,
    format_number,
    measure_peak_megabytes,
    print_header,
    print_headline,
    print_row,
    require,
)
from benchmarks.peers.client import call_peer, read_instance
from testing.hard_graphs import build_spin_glass

TIME_LIMIT = 5
DIRECTORIES = [SHARED_DIRECTORY / "graphs" / name for name in ("hard", "uai")]
SCORE_TOLERANCE = 1e-6  # relative; toulbar2 rounds costs to seven decimals
MIN_PEER_SECONDS = 0.01  # below this, both times are mostly fixed costs


class Run(NamedTuple):
    seconds: float
    is_proved: bool
    score: float
    megabytes: float
    seconds_to_target: float = np.inf


def copy_instance(source, directory):
    """Decompress, and relabel BAYES as MARKOV, because toulbar2 would normalise those tables."""
    path = Path(directory, source.name.removesuffix(".xz"))
    content = source.read_bytes()
    content = lzma.decompress(content) if source.suffix == ".xz" else content
    path.write_bytes(content.replace(b"BAYES", b"MARKOV"))
    for evidence in source.parent.glob(f"{path.name}.evid"):
        Path(directory, evidence.name).write_bytes(evidence.read_bytes())
    return path


def call_in_child(function, *arguments):
    """A child process has the loaded kernels, and a memory peak of its own."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def compute_score(path, states):
    graph = read_instance(path)
    graph.clamp(graph.variables("x"), states)
    return sp.solve(graph).score


def run_toulbar2(path):
    """The fastest proof and the best score of its settings, and the memory of its default."""
    runs = []
    for setting in "default", "vac", "vns":
        if setting != "vns" or not any(run.is_proved for run in runs):
            job = "toulbar2_jobs.solve_file", str(path), setting, TIME_LIMIT
            seconds, is_proved, states, megabytes = call_peer(*job)
            score = call_in_child(compute_score, path, states) if states else -np.inf
            runs.append(Run(seconds, is_proved, score, megabytes))
    fastest = min(runs, key=lambda run: run.seconds)
    return fastest._replace(score=max(run.score for run in runs), megabytes=runs[0].megabytes)


def run_structpred(path, target):
    def solve(**options):
        started = time.process_time()
        solution = sp.solve(read_instance(path), time_limit=TIME_LIMIT, **options)
        return time.process_time() - started, solution

    def record_time(solution):
        if solution.has_assignment and solution.score >= target:
            times.append(time.process_time() - started)

    times, initial_megabytes, started = [np.inf], measure_peak_megabytes(), time.process_time()
    seconds, solution = solve(callback=record_time)
    megabytes = measure_peak_megabytes() - initial_megabytes
    if seconds < 1:
        seconds = min(solve()[0] for _ in range(3))
    return Run(seconds, solution.status == "optimal", solution.score, megabytes, min(times))


def measure_instance(path):
    peer = run_toulbar2(path)
    target = peer.score - SCORE_TOLERANCE * max(abs(peer.score), 1.0)
    run = call_in_child(run_structpred, path, target)
    require(not run.is_proved or run.score >= target, f"{path.name}: toulbar2 beats our optimum")
    if run.is_proved and peer.is_proved:
        proof = f"{format_number(peer.seconds / run.seconds)}×"
    else:
        proof = "only we" if run.is_proved else "only toulbar2" if peer.is_proved else "neither"
    gain = round(run.score - peer.score, 3) + 0.0
    fraction = run.seconds_to_target / TIME_LIMIT
    print_row(
        f"`{path.name}`",
        proof,
        "it has no assignment" if gain == np.inf else f"{gain:+g}" if gain else "equal",
        "" if peer.is_proved else f"{fraction:.0%}" if fraction < np.inf else "never",
        f"{run.megabytes:.0f} / {peer.megabytes:.0f}",
    )
    return run, peer


def main(*directories):
    sp.solve(build_spin_glass(0, 90), time_limit=4)  # loads every method
    files = (path for each in directories or DIRECTORIES for path in Path(each).iterdir())
    sources = [path for path in files if path.name.endswith((".uai", ".uai.xz"))]
    print_header("Instance", "Proof", "Our score, against its", "Time to its score", "Peak MB")
    with tempfile.TemporaryDirectory() as directory:
        paths = [copy_instance(path, directory) for path in sources]
        for path in paths:
            call_in_child(run_briefly, path)
        pairs = [measure_instance(path) for path in sorted(paths, key=lambda p: p.name.lower())]
    print_summary(pairs)


def run_briefly(path):
    """Compile whatever this instance needs, outside the timed runs."""
    sp.solve(read_instance(path), time_limit=0.3)


def print_summary(pairs):
    proved = [(run, peer) for run, peer in pairs if peer.is_proved]
    ratios = [peer.seconds / run.seconds for run, peer in proved]
    worst = min(
        peer.seconds / run.seconds for run, peer in proved if peer.seconds > MIN_PEER_SECONDS
    )
    counts = (
        sum(run.seconds_to_target < np.inf for run, _ in pairs),
        sum(run.seconds_to_target <= TIME_LIMIT / 2 for run, _ in pairs),
        sum(run.is_proved for run, _ in pairs),
        sum(run.is_proved for run, _ in proved),
        sum(run.megabytes <= 2 * peer.megabytes + 100 for run, peer in pairs),
    )
    print(
        f"\nOf {len(pairs)} instances, we reach toulbar2's score on {counts[0]}, and in half the "
        f"time on {counts[1]}. We prove {counts[2]}, among them {counts[3]} of the {len(proved)} "
        f"that it proves.\nOur memory is within twice its, plus 100 MB, on {counts[4]}."
    )
    print_headline("Proofs on `.uai` files, geometric mean", "toulbar2", geometric_mean(ratios))
    print_headline("Proofs on `.uai` files, the worst over 10 ms", "toulbar2", worst)


if __name__ == "__main__":
    main(*sys.argv[1:])
