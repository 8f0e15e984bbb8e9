import pytest

import structpred as sp
from testing.milp_graphs import MilpGraphSampler


@pytest.mark.parametrize("seed", range(5))
def test_the_solvers_agree_with_an_integer_program(seed):
    sampler = MilpGraphSampler(seed, factors_per_family=1)
    for case in (sampler.draw_case(sizes=(30, 120)) for _ in range(3)):
        for solver in "lp", "ad3", "auto", "exact":
            case.check_solution(sp.solve(case.graph, solver), solver)
