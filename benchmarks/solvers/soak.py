"""Random graphs over all kinds of factor, on every solver, against the score of every assignment.

python -m benchmarks.solvers.soak [COUNT]

An answer is wrong if its status, its score or its bound is. CP-SAT is slow to start, so it gets one
graph in twenty, and none with a custom factor.
"""

import sys
from collections import Counter, defaultdict

import structpred as sp
from benchmarks.harness.report import print_header, print_row, require
from testing.mixed_graphs import MixedGraphSampler
from testing.random_factors import FACTOR_SAMPLERS
from testing.random_graphs import check_guarantees

BATCH_SIZE, FACTORS_PER_KIND = 2500, 5
COLUMNS = "optimal", "feasible", "infeasible", "unknown", "wrong"


def classify_solution(check_solution, case, solution, solver):
    try:
        check_solution(case, solution, solver)
    except AssertionError:
        print(f"wrong: {solver} gave {solution} on {case.graph}", file=sys.stderr)
        return "wrong"
    return solution.status


def print_outcomes(counts):
    """Print each solver's `Counter` of outcomes, and fail if any is wrong."""
    print_header("Solver", "Graphs", *map(str.capitalize, COLUMNS))
    for solver, outcomes in counts.items():
        print_row(
            f'`"{solver}"`', f"{outcomes.total():,}", *(f"{outcomes[name]:,}" for name in COLUMNS)
        )
    require(not any(outcomes["wrong"] for outcomes in counts.values()), "some answers are wrong")


def main(count="100000"):
    counts, kinds = defaultdict(Counter), Counter()
    for seed, offset in enumerate(range(0, int(count), BATCH_SIZE)):
        sampler = MixedGraphSampler(seed, FACTORS_PER_KIND)
        cases = [sampler.draw_case() for _ in range(min(BATCH_SIZE, int(count) - offset))]
        kinds.update(kind for case in cases for kind in case.families)
        encodable = [case for case in cases if "CustomFactor" not in case.families][
            : len(cases) // 20
        ]
        for solver in "lp", "ad3", "auto", "exact", "cpsat":
            selected = encodable if solver == "cpsat" else cases
            solutions = sp.solve([case.graph for case in selected], solver)
            counts[solver].update(
                classify_solution(check_guarantees, case, solution, solver)
                for case, solution in zip(selected, solutions, strict=True)
            )
    print_outcomes(counts)
    least = min(kinds[kind] for kind in FACTOR_SAMPLERS)
    print(f"\nEach of the {len(FACTOR_SAMPLERS)} factor families is in at least {least:,} graphs.")


if __name__ == "__main__":
    main(*sys.argv[1:])
