"""The bound on the total cost in a `.wcsp` or `.cfn` file, in every query and writer."""

import math

import pytest

import structpred as sp
from testing.peer_solvers import solve_files

#: The bound, and the scores of the assignments that cost less.
CASES = [
    (5, [-2, -2, -3, -3, -3, -3, -4, -4]),
    (4, [-2, -2, -3, -3, -3, -3]),
    (3, [-2, -2]),
    (2, []),
]


def read_bounded_graph(directory, bound):
    """Two functions disagree on the first variable, and each other variable costs its state."""
    functions = "1 0 0 1 1 1\n1 0 0 1 0 1\n1 1 1 1 0 0\n1 2 1 1 0 0\n0 1 0\n"
    (path := directory / "source.wcsp").write_text(f"p 3 2 5 {bound}\n2 2 2\n{functions}")
    return sp.read(path)[0]


def list_scores(graph):
    return [solution.score for solution in sp.top_k(graph, 9)]


@pytest.mark.parametrize(("bound", "scores"), CASES)
def test_solvers_apply_the_bound(tmp_path, bound, scores):
    graph = read_bounded_graph(tmp_path, bound)
    for solver in "auto", "ad3", "cpsat":
        assert sp.solve(graph, solver).status == ("optimal" if scores else "infeasible")
    assert list_scores(graph) == scores


def test_callback_and_conflict_apply_the_bound(tmp_path):
    graph, reported = read_bounded_graph(tmp_path, 4), []
    assert sp.conflict(graph) == []
    graph.clamp(graph.variables("x")[1:], 1)
    assert sp.solve(graph, callback=reported.append).status == "infeasible"
    assert reported and not any(solution.has_assignment for solution in reported)
    assert str(sp.conflict(graph)) == "[score_cutoff]"


@pytest.mark.parametrize("suffix", [".wcsp", ".cfn", ".lp", ".mps"])
def test_written_files_keep_the_bound(tmp_path, suffix):
    paths = [tmp_path / f"{bound}{suffix}" for bound, _ in CASES]
    for path, (bound, scores) in zip(paths, CASES, strict=True):
        sp.write(path, read_bounded_graph(tmp_path, bound))
        assert list_scores(*sp.read(path)) == scores
    assert [result and result[0] for result in solve_files(paths)] == [2, 2, 2, None]


@pytest.mark.parametrize("suffix", [".cfn", ".lp"])
@pytest.mark.parametrize(("bound", "count"), [("<0.9", 4), ("<0.8", 3), (">0.1", 2), (">0.0", 3)])
def test_decimal_bound_is_strict(tmp_path, suffix, bound, count):
    functions = "f {scope [a] costs [0 0.7]} g {scope [b] costs [0 0.1]}"
    text = f"{{problem {{name p mustbe {bound}}} variables {{a 2 b 2}} functions {{{functions}}}}}"
    (source := tmp_path / "source.cfn").write_text(text)
    sp.write(target := tmp_path / f"target{suffix}", sp.read(source))
    assert [len(list_scores(*sp.read(path))) for path in (source, target)] == [count, count]


@pytest.mark.parametrize("suffix", [".uai", ".wcnf", ".fg"])
def test_other_formats_report_the_dropped_bound(tmp_path, suffix):
    with pytest.warns(UserWarning, match="cannot hold the bound on the total cost"):
        sp.write(tmp_path / f"a{suffix}", read_bounded_graph(tmp_path, 4))


def test_sums_over_assignments_reject_only_a_bound_that_excludes_some(tmp_path):
    graph = read_bounded_graph(tmp_path, 4)
    for query in sp.infer_marginals, lambda graph: sp.draw_samples(graph, 1):
        with pytest.raises(sp.InputError, match="bound on the total cost"):
            query(graph)
    with pytest.raises(ValueError, match="score_cutoff"):
        sp.solve(graph, batched=True)
    graph.score_cutoff = -math.inf
    expected = math.log(sum(map(math.exp, CASES[0][1])))
    for each in graph, read_bounded_graph(tmp_path, 6):
        assert sp.infer_marginals(each).log_partition == pytest.approx(expected)


def test_default_cost_that_no_cell_has_does_not_count_towards_the_bound(tmp_path):
    (path := tmp_path / "a.wcsp").write_text("p 2 2 2 10\n2 2\n1 0 6 2 0 0 1 1\n1 1 6 2 0 0 1 1\n")
    assert sp.read(path)[0].score_cutoff == -math.inf
