"""`Linear` with SciPy sparse weights, against the same weights as a dense array."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import structpred as sp


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.coo_matrix, sparse.lil_array])
@pytest.mark.parametrize("seed", range(4))
def test_sparse_weights_act_as_dense_ones(convert, seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-2, 4, (4, 7)) * (rng.random((4, 7)) < 0.5)
    scores, mask = rng.normal(size=(3, 7)), np.arange(7) < np.array([[7], [4], [0]])
    options = {"lower": rng.integers(-2, 2, 4), "upper": 3, "where": np.arange(7) != seed}
    results = []
    for matrix in weights, convert(weights):
        graph = sp.FactorGraph()
        x = graph.binary(scores, mask)
        assert graph.add(sp.Linear(x[:, None], matrix, **options)).shape == (3, 4)
        results.append(sp.solve(graph, "exact", batched=True).scores)
    assert results[1] == pytest.approx(results[0])


def test_repeated_entries_are_summed_without_changing_the_matrix():
    graph, matrix = sp.FactorGraph(), sparse.csr_array(([2, 2, 1], [0, 0, 1], [0, 3]), (1, 2))
    graph.add(sp.Knapsack(graph.binary([5.0, 1.0]), matrix, 3))
    assert sp.solve(graph, "exact").score == 1
    assert matrix.nnz == 3


def test_memory_follows_the_stored_entries():
    size, graph = 100_000, sp.FactorGraph()
    x, matrix = graph.binary(np.ones(size)), sparse.eye_array(size) + sparse.eye_array(size, k=1)
    tracemalloc.start()
    factor = sp.Linear(x, matrix, upper=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(factor) == size and peak < 500 * size


def test_invalid_sparse_weights_are_refused():
    x = sp.FactorGraph().binary(np.ones(2))
    with pytest.raises(ValueError, match=r"weights\[1, 0\] is nan"):
        sp.Linear(x, sparse.csr_array([[0, 1], [np.nan, 0]]))
    with pytest.raises(ValueError, match=r"last axis of x \(2,\), not \(3, 3\)"):
        sp.Linear(x, sparse.eye_array(3))
    with pytest.raises(TypeError, match="groups="):
        sp.Linear(x, sparse.eye_array(2), groups=[0, 1])
