"""Building graphs: shapes, ragged scopes, padding, and errors that give the index."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import structpred as sp

SOLVERS = ["ad3", "exact", "cpsat"]


def build_binary_graph(scores, **options):
    graph = sp.FactorGraph()
    return graph, graph.binary(scores, **options)


def test_import_loads_no_heavy_dependency():
    code = """if True:
        import sys, structpred as sp, structpred.files, structpred.cli
        assert not {"numpy", "numba"} & set(sys.modules)
        for name in sp.__all__:
            getattr(sp, name)
        assert not {"torch", "ortools"} & set(sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("solver", SOLVERS)
def test_rows_and_columns_make_an_assignment(solver):
    graph, x = build_binary_graph([[3, 2, 0], [4, 1, 0]])
    graph.add(sp.ExactlyOne(x))
    graph.add(sp.AtMostOne(x.T))
    best = sp.solve(graph, solver)
    assert (best.status, best.score, best.gap) == ("optimal", 6, pytest.approx(0))
    assert best[x].tolist() == [[0, 1, 0], [1, 0, 0]]
    assert best[~x[0]].tolist() == [1, 0, 1]
    assert best[x[1, 0]] == best.relaxed[x[1, 0]] == 1 - best.relaxed[~x[1, 0]] == 1


def test_any_kind_of_array_is_copied():
    scores = np.asfortranarray([[1, -2], [-3, 4], [5, 6]], np.float32)
    view = scores.T
    view.flags.writeable = False
    graph, x = build_binary_graph(view)
    scores[:] = 0
    assert sp.solve(graph)[x].tolist() == [[1, 0, 1], [0, 1, 1]]


def test_scores_reference_their_source_tensors():
    torch = pytest.importorskip("torch")
    scores = torch.tensor([[1.0, 2.0], [3.0, -1.0]], dtype=torch.bfloat16, requires_grad=True)
    graph, x = build_binary_graph(scores, mask=torch.tensor([[True, True], [True, False]]))
    pair = graph.add(sp.Pair(x[torch.tensor([0])], x[1], -4 * scores[0]))
    assert sp.solve(graph, "exact").score == 5
    for stored_scores in graph.variable_records[-1].scores, pair.factor_groups[0].scores:
        values, (source,), positions = stored_scores
        assert source.flatten()[... if positions is None else positions].tolist() == values.tolist()


@pytest.mark.parametrize("spread", [1, 1000])
def test_groups_need_not_be_sorted_or_dense(spread):
    graph, x = build_binary_graph([1, 2, 3, 4, 5])
    groups = np.array([7, 0, 7, 3, 0]) * spread
    factor = graph.add(sp.ExactlyOne(x, groups=groups, where=[1, 1, 1, 1, 0]))
    assert len(factor) == 3
    assert sp.solve(graph)[x].tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize(("factor_type", "expected"), [(sp.ExactlyOne, 0), (sp.Or, 0), (sp.And, 1)])
def test_out_gives_an_empty_group_its_factor(factor_type, expected):
    graph, x = build_binary_graph([1.0, 2.0])
    out = graph.binary([1.0, 10.0 - 20 * expected, 1.0])
    graph.add(factor_type(x, groups=[2, 0], out=out))
    assert sp.solve(graph)[out].tolist() == [1, expected, 1]


@pytest.mark.parametrize("solver", [*SOLVERS, "lp"])
def test_empty_graphs_and_scopes(solver):
    assert sp.solve([], solver) == []
    assert sp.solve(sp.FactorGraph(), solver).score == 0
    graph, x = build_binary_graph(np.zeros((0, 3)))
    graph.add(sp.ExactlyOne(x))
    graph.add(sp.Or(x.ravel(), groups=[], out=x[:, 0]))
    graph.add(sp.Pair(x, x, 1.0))
    graph.add(sp.Budget(x, 1))
    graph.add(sp.Table(x, np.zeros((2, 2, 2))))
    assert sp.solve(graph, solver)[x].shape == (0, 3)
    graph.add(sp.ExactlyOne(x.ravel()))
    best = sp.solve(graph, solver)
    assert (best.status, best.score, best.bound) == ("infeasible", -np.inf, -np.inf)
    with pytest.raises(sp.NoAssignmentError, match="infeasible"):
        best[x]


@pytest.mark.parametrize("solver", SOLVERS)
def test_padding_reads_as_off_and_carries_no_factor(solver):
    mask = np.array([[1, 1, 0], [0, 0, 0]], bool)
    graph, x = build_binary_graph(np.where(mask, -1.0 - np.arange(3), np.nan), mask=mask)
    for factor in sp.ExactlyOne(x), sp.Or(x, where=mask), sp.Linear(x, [1, 1, np.nan], lower=1):
        assert len(graph.add(factor)) == 1
    assert graph.num_variables == 2
    assert sp.solve(graph, solver)[x].tolist() == [[1, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    "make_factor",
    [
        lambda x, out: sp.And(x, out),
        lambda x, out: sp.Or(~x, out),
        lambda x, out: sp.ExactlyOne(~x, out),
        lambda x, out: sp.Or(x[..., None], out[:, None]),
        lambda x, out: sp.AtMostOne(~x, groups=np.indices(x.shape)[0]),
        lambda x, out: sp.Implies(x[:, :-1], x[:, 1:]),
        lambda x, out: sp.Pair(x[:, :-1], ~x[:, 1:], 3.0),
        lambda x, out: sp.Table([x[:, :-1], x[:, 1:]], 5 * np.eye(2)),
    ],
)
def test_padded_rows_match_individual_graphs(make_factor):
    rng, lengths = np.random.default_rng(0), np.arange(20) % 5
    scores, outputs = rng.normal(size=(20, 4)), rng.normal(size=20)

    def compute_optimum(scores, outputs, mask=None):
        graph, x = build_binary_graph(scores, mask=mask)
        graph.add(make_factor(x, graph.binary(outputs)))
        return sp.solve(graph, "exact").score

    individual_scores = [
        compute_optimum(scores[[i], :n], outputs[[i]]) for i, n in enumerate(lengths)
    ]
    padded = compute_optimum(scores, outputs, np.arange(4) < lengths[:, None])
    assert padded == pytest.approx(sum(individual_scores))


def test_integer_weights_tolerate_rounded_bounds():
    graph, x = build_binary_graph([[1.0] * 4, [-1.0] * 4])
    graph.add(sp.Linear(x, 1, [0, 0.1 * 3 / 0.1], [0.3 / 0.1, 4]))
    assert sp.solve(graph, "exact")[x].sum(1).tolist() == [3, 3]


def test_list_of_tensors_raises_with_hint():
    weights = pytest.importorskip("torch").ones(2, requires_grad=True)
    for declare in sp.FactorGraph().binary, sp.FactorGraph().categorical:
        with pytest.raises(TypeError, match=r"torch\.stack"):
            declare(list(weights))


def test_pickled_solution_accepts_variables_and_excludes_its_batch():
    (large, _), (graph, x) = (
        build_binary_graph(np.ones(10_000)),
        build_binary_graph([1.0, -2.0, 3.0]),
    )
    data = pickle.dumps(sp.solve([large, graph])[1])
    assert len(data) < 5000
    assert pickle.loads(data)[x].tolist() == [1, 0, 1]
    assert sp.solve(graph, warm_start=pickle.loads(data)).score == 4


def test_where_selects_pairs():
    graph, x = build_binary_graph([1.0, 1.0, 1.0])
    upper = np.triu(np.ones((3, 3), bool), 1)
    graph.add(sp.Pair(x[:, None], x, np.where(upper, -0.25, np.nan), where=upper))
    graph.add(sp.Implies(x, ~x[0], where=[False, False, True]))
    assert sp.solve(graph, "exact").score == 1.75


def test_linear_bounds_go_by_row_or_by_group():
    graph, x = build_binary_graph([[3.0, 2.0, 1.0]] * 2)
    graph.add(sp.Budget(x, [1, 2]))
    y = graph.binary([3.0, 2.0, 2.0, 1.0])
    graph.add(sp.Knapsack(y, [3, 2, 2, 1], [0, 9, 4], groups=[2, 2, 2, 0]))
    best = sp.solve(graph, "exact")
    assert (best[x].tolist(), best[y].tolist()) == ([[1, 0, 0], [1, 1, 0]], [0, 1, 1, 0])


@pytest.mark.parametrize("solver", SOLVERS)
def test_categorical_variables_index_and_join_logic(solver):
    graph = sp.FactorGraph()
    y = graph.categorical([[3, 2, 0], [4, 1, 0], [9, 9, 9]], mask=[True, True, False])
    single_state = graph.categorical([5.0])
    graph.add(sp.AtMostOne(y[..., 0]))
    best = sp.solve(graph, solver)
    assert best[y].tolist() == [1, 0, -1]
    assert (best[y[1]], best[single_state], best[y[0, 1]]) == (0, 0, True)
    assert best[sp.stack([y[:1], y[1:2]], axis=-1)].tolist() == [[1, 0]]
    assert best[sp.concatenate([y[1:], y[:1]])].tolist() == [0, -1, 1]
    assert best[y[np.array([True, False, False]), :]].tolist() == [1]
    assert best[y.reshape(1, 3, 3).swapaxes(0, 1)].tolist() == [[1], [0], [-1]]
    assert best[y.T].shape == (3, 3)
    assert best[y.states].sum() == best.relaxed[y].sum() == 2


def test_tables_broadcast_over_mixed_variables():
    graph = sp.FactorGraph()
    y, flag = graph.categorical(np.zeros((4, 3))), graph.binary(-0.5)
    graph.add(sp.Table(sp.stack([y[:-1], y[1:]], -1), states=[[2, 0], [0, 1], [1, 2]]))
    graph.add(sp.Table([y[0], flag], [[0, 0], [0, 0], [0, 1]]))
    best = sp.solve(graph, "exact")
    assert (best[y].tolist(), best[flag], best.score) == ([2, 0, 1, 2], True, 0.5)


@pytest.mark.parametrize("family", ["sequence", "tree", "matching"])
def test_padded_batch_matches_individual_examples(family):
    rng, lengths = np.random.default_rng(1), np.array([4, 1, 3, 4])
    scores, transitions = rng.normal(size=(4, 4, 4)), rng.normal(size=(4, 4))

    def solve_example(scores, is_valid):
        graph = sp.FactorGraph()
        if family == "sequence":
            graph.add(sp.Sequence(graph.categorical(scores, is_valid), transitions))
        else:
            x = graph.binary(scores, is_valid[..., None] & is_valid[..., None, :])
            graph.add(sp.Arborescence(x) if family == "tree" else sp.Matching(x))
        best = sp.solve(graph)
        assert best.step == "presolve"
        return best.score

    width = [4 if family == "sequence" else n for n in lengths]
    items = zip(scores, lengths, width, strict=True)
    individual_scores = [
        solve_example(item_scores[:n, :m], np.ones(n, bool)) for item_scores, n, m in items
    ]
    assert solve_example(scores, np.arange(4) < lengths[:, None]) == pytest.approx(
        sum(individual_scores)
    )


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda g, x: g.binary([[0, 1], [np.nan, 2]], name="arc"), r"arc: scores\[1, 0\] is nan"),
        (lambda g, x: g.binary([0, np.inf]), r"scores\[1\] is inf"),
        (lambda g, x: g.binary([1e200]), "within ±1e"),
        (lambda g, x: g.binary(["1"]), "real numbers"),
        (lambda g, x: g.binary([1, 2], mask=[1, 0, 1]), r"mask has shape \(3,\)"),
        (lambda g, x: g.categorical(1.0), "at least one state"),
        (lambda g, x: g.add(x), "takes a factor"),
        (lambda g, x: g.add(sp.Or(x), sp.AtMostOne(x)), "one factor and its name"),
        (lambda g, x: g.add(object.__new__(sp.CustomFactor)), r"must call super\(\).__init__"),
        (lambda g, x: g.rescore(sp.Pair(x, x, 1.0), 2.0), "not in this graph"),
        (lambda g, x: g.clamp(x, [0, 2, 1]), r"values\[1\] is 2"),
        (lambda g, x: g.rescore(x, [1.0]), r"keep their shape, \(3,\), but have \(1,\)"),
        (lambda g, x: g.rescore(g.add(sp.Or(x)), 1.0), "has no scores"),
        (lambda g, x: g.binary([[1.0, 2.0], [3.0]]), "scores has rows of different lengths"),
        (lambda g, x: g.binary([1.0, None]), "not NoneType"),
        (lambda g, x: g.binary(np.ma.array([1.0], mask=[True])), "masked array"),
        (lambda g, x: g.clamp(g.categorical([0, 0, 0]), True), "index of a state"),
        (lambda g, x: g.add(x[0] != x[1]), "do not make factors"),
        (lambda g, x: x[0] + x[1] <= 1, "state sums with sp.Linear"),
        (lambda g, x: sum(x), "no operator"),
        (lambda g, x: np.stack([x, x]), "join them with sp.stack"),
        (lambda g, x: sp.Or([x, x[0]]), "use sp.concatenate"),
        (lambda g, x: sp.AtMostOne([x[:2], x[2:]]), r"\(2,\) and \(1,\).*concatenate.*sp.stack"),
        (lambda g, x: sp.Linear([x, x[:2]], upper=1), "use sp.concatenate"),
        (lambda g, x: sp.Or([x[None], sp.stack([x, x])]), "use sp.concatenate"),
        (lambda g, x: sp.Or([[x[0]], [x[1], x[2]]]), "where= or groups="),
        (lambda g, x: sp.Or([]), "at least one array"),
        (lambda g, x: sp.Or([0, 1]), "variables of a graph, not int"),
        (lambda g, x: sp.Pair(x[0], x[1], np.eye(2)), r"scores has shape \(2, 2\)"),
        (lambda g, x: sp.Knapsack(x, [1, 2], 2), r"of x \(3,\) and weights \(2,\) do not"),
        (lambda g, x: sp.Table(x[:1], [1, 2, 3], states=[[0], [1]]), "one a row"),
        (lambda g, x: sp.top_k([g], 2), "top_k takes one FactorGraph, not list"),
        (lambda g, x: sp.conflict([g]), "conflict takes one FactorGraph"),
        (lambda g, x: sp.draw(g, "graph.png"), "path="),
        (lambda g, x: sp.write(g, "graph.fg"), "path first"),
        (lambda g, x: sp.write("graph.fg", []), "no graph to write"),
        (lambda g, x: sp.solve(g, time_limit="5"), "time_limit must be"),
        (lambda g, x: g.rescore(x[:2], [1.0, 2.0]), "just as this graph returned"),
        (lambda g, x: g.remove(sp.Or(x)), "not in this graph"),
        (
            lambda g, x: (g.categorical([0, 0]), g.remove(g.factor_records[-1].factor)),
            "is part of a categorical variable",
        ),
        (lambda g, x: sp.FactorGraph().add(sp.Or(x)), "another graph"),
        (lambda g, x: g.add(sp.Or(g.copy().binary([0]))), "another graph"),
        (lambda g, x: (g.copy().binary([0]), g.binary([0])), "only one of a graph and its copies"),
        (lambda g, x: sp.Or(x, out=sp.FactorGraph().binary(0)), "different graphs"),
        (lambda g, x: sp.Matching([x, x]), "not list; join them with sp.stack"),
        (lambda g, x: sp.Or(x, groups=[0, -1, 0]), r"groups\[1\] is -1"),
        (lambda g, x: sp.Or(x, groups=[0, 1, 3], out=x), r"groups\[2\] is 3; out has only 3"),
        (lambda g, x: sp.Or(x, groups=[0.5, 1, 1]), "integers"),
        (lambda g, x: sp.Or(x, where=[0, 1, 2]), "True and False"),
        (lambda g, x: sp.Pair(x, x[:2], 1), "do not broadcast"),
        (lambda g, x: sp.Pair(x, x, [0, 0, np.nan]), r"Pair: scores\[2\] is nan"),
        (lambda g, x: sp.Knapsack(x, [1, np.inf, 1], 2), r"weights\[1\] is inf"),
        (lambda g, x: sp.Budget(x, 1.5), "integers"),
        (lambda g, x: sp.Table(x, np.zeros((2, 2))), r"must end in \(2, 2, 2\)"),
        (lambda g, x: sp.Table(x[:2], states=[[0, 2]]), r"states\[0, 1\] is 2"),
        (lambda g, x: sp.Table(x[:1], states=[[0], [0]]), "twice"),
        (lambda g, x: sp.Table([x] * 40), "over the limit"),
        (lambda g, x: sp.Sequence(x, 0), "categorical"),
        (lambda g, x: sp.Arborescence(x), "square"),
        (lambda g, x: sp.Matching(x), "matrix"),
        (lambda g, x: x[3], "out of bounds"),
        (lambda g, x: not x[0], "negate with ~x"),
        (lambda g, x: sp.solve(g, "ilp"), "one of auto, ad3, lp, exact, cpsat"),
        (lambda g, x: sp.solve(g, threads=0), "threads must be"),
        (lambda g, x: sp.solve(g, time_limit=np.nan), "time_limit must be"),
        (lambda g, x: sp.solve([g, None]), "not NoneType"),
        (lambda g, x: sp.solve(g)[g.binary([1.0])], "after the graph was solved"),
        (lambda g, x: sp.solve(sp.FactorGraph())[x], "another graph"),
    ],
)
def test_invalid_input_raises_specific_error(invalid_call, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        invalid_call(*build_binary_graph([1.0, 2.0, 3.0]))


@pytest.mark.parametrize(
    ("suspicious_call", "message"),
    [
        (lambda x, y: sp.AtMostOne(sp.stack([y[0], y[1]], -1)), "count is always 1"),
        (lambda x, y: sp.Budget(y, 2), "count is always 1"),
        (lambda x, y: sp.AtMostOne([x]), "list of one array.*concatenate.*sp.stack"),
        (lambda x, y: sp.Knapsack([x], 1, 2), "list of one array"),
        (lambda x, y: sp.Or(x[0], x[1]), "second argument is the output"),
        (lambda x, y: sp.ExactlyOne(x, y[0].states), "second argument is the output"),
    ],
)
def test_suspicious_scope_warns_at_caller(suspicious_call, message):
    graph, x = build_binary_graph([1.0, 2.0, 3.0])
    with pytest.warns(UserWarning, match=message) as caught:
        suspicious_call(x, graph.categorical(np.zeros((2, 3))))
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_each_list_item_is_one_scope_member():
    graph = sp.FactorGraph()
    colour = graph.categorical([[3.0, 2.0, 0.0], [9.0, 0.0, 0.0], [5.0, 4.0, 0.0]])
    graph.add(sp.AtMostOne([colour[[0, 1]], colour[[1, 2]]]))
    assert sp.solve(graph, "exact")[colour].tolist() == [1, 0, 1]
    graph.add(sp.Linear([colour[0, 2], colour[2, 2]], lower=1))
    assert sp.solve(graph, "exact")[colour].tolist() == [2, 0, 1]
    graph.add(sp.And([colour[0, 2], colour[1, 0]], out=graph.binary(-np.inf)))
    assert sp.solve(graph, "exact")[colour].tolist() == [1, 0, 2]


@pytest.mark.filterwarnings("error")
def test_unambiguous_lists_are_accepted():
    graph, x = build_binary_graph([1.0, 2.0, 3.0])
    graph.add(sp.Or([~x[0]]))
    graph.add(sp.AtMostOne([x[:2, None], graph.binary([[2.0, 2.0]])]))
    assert sp.solve(graph, "exact").score == 3 + 2 + 2


def test_duplicate_name_lookup_raises():
    graph, _ = build_binary_graph([1.0], name="x")
    graph.binary([2.0], name="x")
    with pytest.raises(KeyError, match="2 arrays"):
        graph.variables("x")


def test_long_chain_stores_shared_matrix_once():
    def solve_example(length):
        graph = sp.FactorGraph()
        graph.add(sp.Sequence(graph.categorical(np.zeros((length, 100))), np.eye(100)))
        return sp.solve(graph)

    solve_example(2)
    tracemalloc.start()
    best = solve_example(1000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert best.score == 999
    assert peak < 999 * np.eye(100).nbytes / 4


def test_graphs_and_solutions_pickle_and_print():
    graph, x = build_binary_graph([[1.0, 2.0]], name="arc")
    graph.add(sp.ExactlyOne(x), name="one head")
    graph, best = pickle.loads(pickle.dumps((graph, sp.solve(graph))))
    assert best[graph.variables("arc")].tolist() == [[0, 1]]
    assert "2 variables, 1 factor\n" in repr(graph)
    assert "one head: ExactlyOne" in repr(graph)
    assert "status='optimal', score=2" in repr(best)


@pytest.mark.parametrize("family", ["Table", "Sequence"])
@pytest.mark.parametrize("solver", ["exact", "cpsat"])
def test_shared_table_is_stored_once_and_counts_for_each_factor(family, solver):
    def build_graph(table):
        graph = sp.FactorGraph()
        y = graph.categorical(scores, mask=np.arange(4) < np.array([[4], [2], [3], [1], [0]]))
        make_factor = {"Table": lambda: sp.Table([y[:, :-1], y[:, 1:]], table)}.get(family)
        return graph, graph.add(make_factor() if make_factor else sp.Sequence(y, table))

    rng = np.random.default_rng(0)
    scores, table = rng.normal(size=(5, 4, 3)), rng.normal(size=(3, 3))
    table[0, 1] = -1e12
    (shared, factor), (copied, _) = build_graph(table), build_graph(np.tile(table, (5, 3, 1, 1)))
    assert len(factor.factor_groups[0].scores.values) == 9
    shared_solution, copied_solution = sp.solve([shared, copied], solver)
    assert [shared_solution.score, shared_solution.tolerance] == pytest.approx(
        [copied_solution.score, copied_solution.tolerance]
    )


def test_variables_of_a_tensor_outlive_their_graph():
    torch = pytest.importorskip("torch")

    graph, x = build_binary_graph(torch.tensor([1.0, -1.0]))
    solution = sp.solve(graph)
    later = graph.categorical(torch.zeros(3, 2), mask=[True, True, False])
    del graph
    assert solution[~x[:1]].tolist() == [False]
    assert repr(pickle.loads(pickle.dumps(later[1:]))) == "Categorical(shape=(2, 2))"
    with pytest.raises(ValueError, match="made after the graph was solved"):
        solution[later]
