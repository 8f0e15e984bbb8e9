"""All four solvers on the public instances, against their known relaxations and optima.

python -m benchmarks.solvers.all_solvers [DIRECTORY]

DIRECTORY holds `optima.tsv` and the files that it lists.
"""

import sys
import time
from statistics import geometric_mean

import structpred as sp
from benchmarks.harness.report import (
    SHARED_DIRECTORY,
    format_number,
    print_header,
    print_row,
    require,
)
from benchmarks.peers.client import BOUND_TOLERANCE, list_public_instances, read_instance

CPSAT_TIME_LIMIT = 5  # a timeout counts as this many seconds, which understates the ratio


def time_solve(graph, solver, **options):
    started = time.process_time()
    solution = sp.solve(graph, solver, **options)
    return time.process_time() - started, solution


def measure_instance(path, lp_value, optimum):
    """Return the checks' results on one instance, and the speed-up of "exact" over "cpsat"."""
    graph, tolerance = read_instance(path), 1e-8 * max(1, abs(optimum))  # the optima are rounded
    lp, ad3, _ = (sp.solve(graph, solver) for solver in ("lp", "ad3", "exact"))
    seconds, exact = time_solve(graph, "exact")
    cpsat_seconds, cpsat = time_solve(graph, "cpsat", time_limit=CPSAT_TIME_LIMIT)
    for solution in lp, ad3, exact, cpsat:
        require(
            solution.score - tolerance <= optimum <= solution.bound + tolerance,
            f"{path}: {solution}",
        )
    is_proved = cpsat.status == "optimal"
    checks = {
        '`"exact"` proves the optimum': exact.status == "optimal",
        f'`"cpsat"` proves it within {CPSAT_TIME_LIMIT} s': is_proved,
        '`"lp"` has a bound as tight as the relaxation': (
            lp.bound <= lp_value + BOUND_TOLERANCE * max(1, abs(lp_value))
        ),
        '`"ad3"` returns an assignment': ad3.has_assignment,
        "That assignment is optimal": ad3.score >= optimum - tolerance,
    }
    return checks, (cpsat_seconds if is_proved else CPSAT_TIME_LIMIT) / seconds


def main(directory=SHARED_DIRECTORY / "graphs"):
    sp.solve(sp.FactorGraph(), "cpsat")  # imports OR-Tools
    checks, ratios = zip(
        *(measure_instance(*each) for each in list_public_instances(directory)), strict=True
    )
    print_header("Measure", "Result")
    for check in checks[0]:
        print_row(
            check, f"{sum(instance_checks[check] for instance_checks in checks)} of {len(checks)}"
        )
    spread = f"from {format_number(min(ratios))}× to {format_number(max(ratios))}×"
    mean = f"{format_number(geometric_mean(ratios))}× as fast; {spread}"
    print_row('`"exact"` against `"cpsat"`, geometric mean', mean)


if __name__ == "__main__":
    main(*sys.argv[1:])
