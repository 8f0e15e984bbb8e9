"""Jobs for PyEPO, in the peers' environment."""

import numpy as np
from pyepo.data import knapsack, shortestpath
from pyepo.func import SPOPlus
from pyepo.model import ort

from benchmarks.harness.training import EXAMPLE_COUNT, FEATURE_COUNT, time_training_step

_DEGREE, _NOISE = 4, 0.5
_MIP_SOLVERS = "scip", "cbc", "highs", "sat"
_LP_SOLVERS = "glop", "clp", "highs_lp", "pdlp"


def time_shortest_path(path, side):
    """Write a data set on a grid to `path`, and return the result of `_time_fastest_model`."""
    features, costs = shortestpath.genData(
        EXAMPLE_COUNT, FEATURE_COUNT, (side, side), _DEGREE, _NOISE
    )
    models = {name: ort.shortestPathModel((side, side), name) for name in _LP_SOLVERS}
    return _time_fastest_model(path, models, features, costs, edges=models["glop"].arcs)


def time_knapsack(path, item_count, dimension_count):
    """The same for knapsacks that hold about a quarter of the items."""
    weights, features, values = knapsack.genData(
        EXAMPLE_COUNT, FEATURE_COUNT, item_count, dimension_count, _DEGREE, _NOISE
    )
    weights = np.rint(100 * weights)
    capacities = weights.sum(1) // 4
    models = {name: ort.knapsackModel(weights, capacities, name) for name in _MIP_SOLVERS}
    return _time_fastest_model(
        path, models, features, values, weights=weights, capacities=capacities
    )


def _time_fastest_model(path, models, features, true_values, **constraints):
    """Return the solver that is fastest in a short trial, its seconds a step and its first loss."""
    model = next(iter(models.values()))
    optima, objectives = zip(*(_solve_model(model, row) for row in true_values), strict=True)
    data = features, true_values, np.array(optima), np.array(objectives)[:, None]
    np.savez(path, *data[:3], **constraints)
    fastest = min(models, key=lambda name: time_training_step(SPOPlus(models[name]), data, 3)[0])
    return fastest, *time_training_step(SPOPlus(models[fastest]), data)


def _solve_model(model, objective):
    model.setObj(objective)
    return model.solve()
