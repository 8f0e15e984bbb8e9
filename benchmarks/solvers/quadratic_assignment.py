"""The default solver against SciPy's FAQ on quadratic assignment, within a time limit.

python -m benchmarks.solvers.quadratic_assignment
"""

import itertools
import time

import structpred as sp
from benchmarks.harness.report import format_number, print_header, print_row, require
from testing.quadratic_assignment import (
    ENCODINGS,
    KINDS,
    build_graph,
    compute_faq_cost,
    draw_instance,
)

SIZES = 20, 30, 40
SECONDS = 2.0  # for building and solving
_TIME_LIMIT_FRACTION = (
    0.8  # of the time that building leaves, since a limit may be overrun a little
)


def solve_instance(flows, distances, encoding):
    """Return the cost, computed without the library, and the CPU time with building."""
    started = time.process_time()
    graph = build_graph(flows, distances, encoding)
    time_limit = _TIME_LIMIT_FRACTION * (SECONDS - (time.process_time() - started))
    solution = sp.solve(graph, time_limit=time_limit)
    seconds = time.process_time() - started
    require(solution.has_assignment, f"no assignment for {len(flows)} nodes as {encoding}")
    values = solution[graph.variables("x")]
    locations = values.argmax(1) if encoding == "pairs" else values
    require(len(set(locations.tolist())) == len(flows), f"{locations} is not a permutation")
    return (flows * distances[locations][:, locations]).sum(), seconds


def main():
    for encoding in ENCODINGS:  # compiles
        solve_instance(*draw_instance("uniform", 12, seed=0), encoding)
    print_header("Instance", "FAQ's cost", "With `Pair`", "With `Table`", "Longest time, s")
    for size, kind in itertools.product(SIZES, KINDS):
        instance = draw_instance(kind, size, seed=size)
        faq_cost = compute_faq_cost(*instance)
        costs, times = zip(*(solve_instance(*instance, each) for each in ENCODINGS), strict=True)
        differences = [f"{cost / faq_cost - 1:+.2%}".replace("-", "−") for cost in costs]
        print_row(f"{kind}, {size}", format_number(faq_cost), *differences, f"{max(times):.1f}")


if __name__ == "__main__":
    main()
