"""`solver="lp"` against the C++ AD³ on the public instances, to an equally tight bound.

python -m benchmarks.solvers.lp_instances [DIRECTORY]

DIRECTORY holds `optima.tsv` and the files that it lists.
"""

import sys
from bisect import bisect_left
from statistics import geometric_mean

import structpred as sp
from benchmarks.harness.report import (
    SHARED_DIRECTORY,
    format_number,
    measure_cpu_seconds,
    print_header,
    print_headline,
    print_row,
    require,
)
from benchmarks.peers.client import (
    AD3_SETTINGS,
    BOUND_TOLERANCE,
    call_peer,
    list_public_instances,
    read_instance,
)
from structpred.problem.limits import MAX_ITERATIONS
from structpred.solvers.admm.iteration import is_checkpoint

MIN_PEER_SECONDS = 0.0005  # an instance counts if the peer's default takes longer
CHECKPOINTS = list(filter(is_checkpoint, range(MAX_ITERATIONS + 1)))  # iterations with a bound


def measure_instance(path, lp_value, optimum):
    """Return the speed-ups by default and to the peer's bound, or None for a trivial instance."""
    target_bound = lp_value + BOUND_TOLERANCE * max(1, abs(lp_value))
    peer_default, peer_tuned, target_bound = call_peer(
        "ad3_jobs.time_to_bound", str(path), target_bound, AD3_SETTINGS
    )
    if peer_default <= MIN_PEER_SECONDS:
        return None
    graph = read_instance(path)
    default, solution = measure_cpu_seconds(lambda: sp.solve(graph, "lp"), repeats=1)
    require(
        optimum - 1e-8 * max(1, abs(optimum)) <= solution.bound <= target_bound,
        f"{path}: {solution}",
    )

    def reaches_target(iterations):
        return sp.solve(graph, "lp", max_iterations=iterations).bound <= target_bound

    iteration_count = CHECKPOINTS[bisect_left(CHECKPOINTS, True, key=reaches_target)]
    to_bound, _ = measure_cpu_seconds(lambda: sp.solve(graph, "lp", max_iterations=iteration_count))
    ratios = peer_default / default, peer_tuned / to_bound
    times = (
        format_number(1000 * seconds) for seconds in (peer_default, default, peer_tuned, to_bound)
    )
    print_row(f"`{path.name}`", *times, *(f"{format_number(ratio)}×" for ratio in ratios))
    return ratios


def main(directory=SHARED_DIRECTORY / "graphs"):
    times = "C++ ms", "lp ms", "C++ ms to the bound", "lp ms to the bound"
    print_header("Instance", *times, "By default", "To the bound")
    rows = [measure_instance(*instance) for instance in list_public_instances(directory)]
    default, to_bound = zip(*filter(None, rows), strict=True)
    for name, summary in (f"Geometric mean of {len(to_bound)}", geometric_mean), ("Minimum", min):
        print_row(
            name,
            *[""] * 4,
            *(f"{format_number(summary(values))}×" for values in (default, to_bound)),
        )
    print_headline('`"lp"` on public instances, geometric mean', "`ad3`", geometric_mean(to_bound))
    print_headline('`"lp"` on public instances, the worst', "`ad3`", min(to_bound))


if __name__ == "__main__":
    main(*sys.argv[1:])
