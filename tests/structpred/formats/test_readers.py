"""Other tools' formats: optima worked out by hand or by enumeration, and errors."""

import gzip
import itertools
import math
import re

import numpy as np
import pytest

import structpred as sp
from testing.format_samples import SAMPLES


@pytest.fixture
def read_text(tmp_path):
    def read(name, text, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        (graph,) = sp.read(tmp_path / name, **options)
        return graph

    return read


def solve_graph(graph):
    best = sp.solve(graph, "cpsat")
    states = best[graph.variables("x")].astype(int).tolist() if best.has_assignment else None
    return graph.convert_to_objective(best.score), states


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_as_people_save_them(read_text, name):
    text, objective, assignment = SAMPLES[name]
    for variant_name, variant in (
        (name, text),
        (name.upper(), "\ufeff" + text.replace("\n", " \r\n") + "\r\n"),
        (name + ".gz", gzip.compress(text.rstrip().encode())),
    ):
        assert solve_graph(read_text(variant_name, variant)) == (
            pytest.approx(objective),
            assignment,
        )


def test_names_are_kept(read_text):
    assert read_text("a.lp", SAMPLES["gurobi.lp"][0]).variable_names[:2] == ["x[New-York]", "y"]
    assert read_text("a.mps", SAMPLES["fixed.mps"][0]).variable_names == ["COL_A", "2"]
    assert read_text("a.fg", SAMPLES["libdai.fg"][0]).variable_names == ["3", "7"]
    graph = read_text("a.cfn", SAMPLES["json.cfn"][0])
    assert graph.variable_names == ["a", "b", "c"]
    assert graph.state_names == {0: ["off", "switched on"], 2: ["u", "off"]}


def test_format_overrides_the_extension(read_text):
    assert solve_graph(read_text("a.txt", SAMPLES["pulp.lp"][0], format="LP"))[0] == 4
    with pytest.raises(sp.InputError, match=r"must be one of fg, .*, not 'cplex'"):
        read_text("a.lp", "", format="cplex")


def test_ergo_evidence(read_text, tmp_path):
    (tmp_path / "a.evid").write_text("/* Evidence */\n1\n0 1\n")
    graph = read_text("a.erg", SAMPLES["network.erg"][0], evidence=tmp_path / "a.evid")
    assert solve_graph(graph) == (pytest.approx(math.log(0.4 * 0.5)), [1, 0])


def test_cfn_warns_of_digits_that_toulbar2_drops(read_text):
    with pytest.warns(UserWarning, match="a.cfn:1: the cost 0.25 is read as written"):
        assert solve_graph(read_text("a.cfn", "{{p <9.0} [2] [{[0] [0.25 1]}]}")) == (0.25, [0])


def compute_log_partition(costs):
    return np.logaddexp.reduce(-np.array(costs, float))


@pytest.mark.parametrize("seed", range(12))
def test_random_rows_keep_every_feasible_assignment(read_text, seed):
    rng = np.random.default_rng(seed)
    points, objective = np.array(list(itertools.product([0, 1], repeat=5))), rng.normal(size=5)
    matrix = rng.integers(-1, 2, (3, 5)) * rng.choice([1, 1, 1, 2.5], (3, 1))
    sides, senses = matrix @ points[rng.integers(32)], rng.choice(["<=", ">=", "="], 3)
    terms = [" ".join(f"{w:+} x{i}" for i, w in enumerate(row)) for row in (objective, *matrix)]
    rows = "\n".join(map("{} {} {}".format, terms[1:], senses, sides))
    graph = read_text("a.lp", f"min\n{terms[0]}\nst\n{rows}\nbin\nx0 x1 x2 x3 x4\nend")
    excess = points @ matrix.T - sides
    is_feasible = (((excess <= 0) | (senses == ">=")) & ((excess >= 0) | (senses == "<="))).all(1)
    expected = compute_log_partition(points[is_feasible] @ objective)
    assert sp.infer_marginals(graph).log_partition == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(12))
def test_random_cost_functions_keep_the_cost_of_every_assignment(read_text, seed):
    rng, sizes = np.random.default_rng(seed), [2, 3, 2, 3, 2, 3, 2]
    points, totals, lines = np.argwhere(np.ones(sizes)), 0, []
    for arity in 0, 1, 2, 3, 7, 7:
        scope, default = rng.permutation(7)[:arity], rng.choice([0, 2, 99][: 2 + (arity == 7)])
        rows = points[np.append(0, rng.integers(len(points), size=4))][:, scope]
        table, costs = np.full(np.take(sizes, scope), default), [1, *rng.choice([0, 3, 5], 4)]
        lines.append(" ".join(map(str, [arity, *scope, default, len(rows)])))
        for row, cost in zip(rows, costs, strict=True):
            table[tuple(row)] = cost
            lines.append(" ".join(map(str, [*row, cost])))
        totals = totals + table[tuple(points[:, scope].T)]
    graph = read_text("a.wcsp", "\n".join(["p 7 3 6 99", " ".join(map(str, sizes)), *lines]))
    expected = compute_log_partition(totals[totals < 99])
    assert sp.infer_marginals(graph).log_partition == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("pulp.lp", "\nz\n", "\n", "3: only 0-1 programs .* column 'z' is continuous in .0, inf."),
        ("pulp.lp", "Binaries", "Generals", "3: .* is a general integer .*, like 2 more columns"),
        ("pulp.lp", "End", "", "11: cut off: expected End"),
        ("pulp.lp", "Maximize", "max:", "2: expected Minimize or Maximize, as in CPLEX LP"),
        ("pulp.lp", "+ z\n", "+ [ 2 z ^2 ] / 2\n", "3: quadratic terms are not supported"),
        ("pulp.lp", "c1:", "c1: z = 1 ->", "7: indicator constraints are not supported"),
        ("pulp.lp", "<= 1", "<= 1 + z >= 0", "7: a row must end at its right-hand side"),
        ("pulp.lp", "<= 1", "<> 1", "7: expected <=, >= or =, not '<>'"),
        ("pulp.lp", ">= -1", ">= -1,5", "5: a row must end|6: expected a row|5: expected a row"),
        ("pulp.lp", "End", "SOS\ns: S1:: z:1\nEnd", "12: the section 'SOS' is not supported"),
        ("free.mps", "b r1", "b r9", "13: expected a name from ROWS, not 'r9'"),
        ("free.mps", "b r1", "b r0", "13: a second value for the row 'r0'"),
        ("free.mps", "ENDATA", "", r"\d+: cut off: expected ENDATA"),
        ("free.mps", "UP B b 1", "UP B b 5", "12: .* 'b' is a general integer in .0, 5."),
        ("free.mps", "UP B b 1", "SC B b 1", r"\d+: a bound's type must be one of"),
        ("free.mps", "ENDATA", "QUADOBJ\n a b 1\nENDATA", r"\d+: the section QUADOBJ is not"),
        ("free.mps", "a r1 1", "a r1 1,5", "11: a value must be a number"),
        ("legacy.wcnf", "3 7 50", "3 8 50", "2: the p line declares 8 clauses, but the file has 7"),
        ("legacy.wcnf", "-3 0", "-4 0", r"\d: a literal must be an integer from -3 to 3"),
        ("2022.wcnf", "5 -2 0", "-5 -2 0", "4: expected h or a weight that is not negative"),
        ("2022.wcnf", "11 0\n", "11 1\n", r"\d: cut off: expected a clause that ends in 0"),
        ("shared.wcsp", "0 3 0", "2 0 1 -1 salldiff var 1", "7: the cost function 'salldiff' is"),
        ("shared.wcsp", "5 -1", "5 -2", "6: a tuple count must be an integer from -1"),
        ("shared.wcsp", "0 1 1", "0 2 1", "4: a state must be an integer from 0 to 1, not '2'"),
        ("json.cfn", '"defaultcost": 4', '"type": "sgcc"', "6: the cost function 'sgcc' is not"),
        ("json.cfn", '"u", 0.5', '"v", 0.5', "7: expected a state of the scope's variable"),
        ("json.cfn", '["a", "b"]', '["a", "d"]', "5: expected a declared variable, not 'd'"),
        ("json.cfn", '"costs": "g"', '"costs": "h"', "4: expected a function with a table"),
        ("json.cfn", "4, 3]", "4]", "5: expected 4 costs, but found 3"),
        ("json.cfn", "<100.0", "100", "1: expected mustbe with a bound"),
        ("libdai.fg", "\n3\n2\n", "\n3\n4\n", r"\d+: a variable must have the same state count"),
        ("network.erg", "1 0\n", "1 2\n", "4: parents must be from 0 to 1, not 2"),
    ],
)
def test_error_gives_line_and_cause(read_text, name, old, new, message):
    assert old in SAMPLES[name][0]
    with pytest.raises(sp.InputError, match=rf"{re.escape(name)}:({message})"):
        read_text(name, SAMPLES[name][0].replace(old, new))


@pytest.mark.parametrize(
    ("path", "objective", "assignment", "warning"),
    [
        ("factor_graph_formats_cfn/model.cfn", 1, [0, 1], None),
        ("factor_graph_formats_wcsp/model.wcsp", 1, [0, 1], None),
        ("factor_graph_formats_ergo/model.erg", math.log(0.56), [0, 1], None),
        ("factor_graph_formats_libdai/model.fg", math.log(6), [1, 0], None),
        ("factor_graph_formats_log_uai/model.LG", -2, [0, 1], None),
        ("uai_bayes_transposed_tables/network.uai", math.log(0.56), [0, 2], "as pgmpy writes"),
        ("uai_trailing_data/model.uai", math.log(6), [0, 1], "after the last table"),
        ("uai_trailing_data_evidence/model.uai", math.log(6), [0, 1], "nothing is observed"),
    ],
)
def test_reported_files(shared, recwarn, path, objective, assignment, warning):
    path = shared / "faults" / "files" / path
    (graph,) = sp.read(path, next(path.parent.glob("*.evid"), None))
    assert [warning in str(entry.message) for entry in recwarn] == [True] * bool(warning)
    assert solve_graph(graph) == (pytest.approx(objective), assignment)
