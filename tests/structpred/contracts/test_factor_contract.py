"""The contract of every factor family, against brute force.

`testing/random_factors.py` defines how to draw a factor of each family, and its score.
"""

import itertools
import pickle

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import structpred as sp
from structpred.factors.base import FREE, Factor
from structpred.solvers.exact.branch_and_bound import run_branch_and_bound
from testing.anytime import create_incumbent, run_method
from testing.local_solvers import LocalSolver, solve_projection_qp
from testing.random_factors import FACTOR_SAMPLERS, compute_second_order_score, is_tree
from testing.random_graphs import add_logic_factor, check_guarantees, draw_random_case


class Contract:
    """The tests that each family inherits. `family` is its key in `FACTOR_SAMPLERS`."""

    has_exact_polytope = True
    writes_fg = True

    def iter_examples(self, count):
        """Yield single-factor graphs, each with its feasible configurations and their scores."""
        for seed in range(count):
            rng = np.random.default_rng(seed)
            size, build_factor, score_configuration = FACTOR_SAMPLERS[self.family](
                rng, lambda shape, rng=rng: draw_factor_scores(rng, shape)
            )
            rows = np.array(list(itertools.product([0, 1], repeat=size)))
            factor_scores = np.array([score_configuration(row) for row in rows], float)
            graph = sp.FactorGraph()
            x = graph.binary(rng.normal(size=size))
            graph.add(build_factor(x))
            yield rng, graph, rows[factor_scores > -np.inf], factor_scores[factor_scores > -np.inf]

    def build_cases(self, count, scale=1.0):
        """Graphs with a few of these factors, over literals that may repeat, and some logic."""

        def add_factor(case, rng, draw):
            if len(case.graph.factor_records) >= 3 or rng.random() < 0.3:
                return add_logic_factor(case, rng, draw) if rng.random() < 0.4 else None
            drawn = []
            size, build_factor, score_configuration = FACTOR_SAMPLERS[self.family](
                rng, lambda shape: drawn.append(draw(shape)) or drawn[-1]
            )
            x, bits = case.draw_literals(rng, size)
            distinct, inverse = np.unique(bits, axis=0, return_inverse=True)
            factor_scores = np.array([score_configuration(row) for row in distinct], float)[
                inverse.ravel()
            ]
            case.add_factor(
                build_factor(x),
                factor_scores,
                np.concatenate([[], *map(np.ravel, drawn)]).repeat(8),
            )

        return [draw_random_case(seed, scale, add_factor, sizes=(8, 11)) for seed in range(count)]

    def test_single_factor_matches_brute_force(self):
        for _, graph, rows, factor_scores in self.iter_examples(40):
            solution = sp.solve(graph, "exact")
            assert solution.score == pytest.approx(
                (rows @ graph.scores + factor_scores).max(initial=-np.inf)
            )
            assert solution.status == ("optimal" if len(rows) else "infeasible")

    def test_fixed_literals_are_respected(self):
        for rng, graph, rows, factor_scores in self.iter_examples(40):
            solver = LocalSolver(graph)
            for _ in range(6):
                state = np.where(rng.random(graph.size) < 0.3, rng.random(graph.size) < 0.3, FREE)
                is_consistent = ((rows == state) | (state == FREE)).all(1)
                unary_scores = rng.normal(size=graph.size)
                optimum = (rows @ unary_scores + factor_scores)[is_consistent].max(initial=-np.inf)
                if solver.is_whole and self.has_exact_polytope:
                    assert solver.compute_max_score(state, unary_scores) == pytest.approx(optimum)
                elif solver.is_whole:
                    assert solver.compute_max_score(state, unary_scores) >= optimum - 1e-9
                implied = solver.propagate_state(state)
                kept = [] if implied is None else ((rows == implied) | (implied == FREE)).all(1)
                assert np.sum(kept) == is_consistent.sum()

    def test_projection_matches_a_generic_qp_solver(self):
        for rng, graph, rows, factor_scores in self.iter_examples(10):
            solver = LocalSolver(graph)
            for _ in range(3 * (len(rows) > 0) * solver.is_whole):
                point, step = rng.normal(0.4, 0.8, graph.size), 10 ** rng.uniform(-1, 1)
                expected = self.compute_projection(graph, rows, factor_scores, point, step)
                assert solver.project_point(point, step) == pytest.approx(expected, abs=2e-4)

    def compute_projection(self, graph, rows, factor_scores, point, step):
        return solve_projection_qp(rows, factor_scores, point, step)

    def test_score_indices_sum_to_factor_score(self):
        for _, graph, rows, factor_scores in self.iter_examples(10):
            solver = LocalSolver(graph)
            assert [solver.sum_indexed_scores(row) for row in rows] == pytest.approx(factor_scores)

    @pytest.mark.parametrize(
        ("solver", "count"), [("lp", 60), ("ad3", 60), ("exact", 60), ("cpsat", 30)]
    )
    def test_solvers_keep_their_guarantees(self, solver, count):
        for scale in (1e-6, 1e6) if solver == "exact" else (1.0,):
            cases = self.build_cases(count, scale)
            for case, solution in zip(
                cases, sp.solve([c.graph for c in cases], solver), strict=True
            ):
                check_guarantees(case, solution, solver)

    def pad_factor(self, rng, x, padding, build_factor):
        """The factor with padding of either sign added to its variables, as in a batch."""
        return build_factor(sp.concatenate([x[:-1], padding[: rng.integers(3)], x[-1:]]))

    def test_a_padded_batch_equals_its_items(self):
        graph, expected = sp.FactorGraph(), 0.0
        padding = graph.binary(np.ones(3), mask=False)
        for seed in range(25):
            rng = np.random.default_rng(seed)
            size, build_factor, score_configuration = FACTOR_SAMPLERS[self.family](
                rng, rng.standard_normal
            )
            rows = np.array(list(itertools.product([0, 1], repeat=size)))
            scores = rng.normal(size=size)
            optimum = (rows @ scores + [score_configuration(row) for row in rows]).max()
            if optimum > -np.inf:
                signed = ~padding if seed % 2 else padding
                graph.add(self.pad_factor(rng, graph.binary(scores), signed, build_factor))
                expected += optimum
        assert sp.solve(graph, "exact").score == pytest.approx(expected)

    def test_pickle_and_file_round_trip(self, tmp_path):
        for case in self.build_cases(12):
            copies = [pickle.loads(pickle.dumps(case.graph))]
            for name in ("graph.uai", "graph.fg")[: 1 + self.writes_fg]:
                sp.write(tmp_path / name, case.graph)
                copies += sp.read(tmp_path / name)
            if self.writes_fg:
                assert copies[-1].variables("x").shape == (case.graph.size,)
                lines = (tmp_path / "graph.fg").read_text().splitlines()
                for keyword, size, *rest in map(str.split, lines[2 + int(lines[0]) :]):
                    # The C++ AD³ ignores signs in any other factor.
                    if (
                        not keyword.endswith(("OR", "OUT", "ATMOSTONE", "BUDGET"))
                        or "SEQ" in keyword
                    ):
                        assert all(int(index) > 0 for index in rest[: int(size)])
            for solution in sp.solve(copies, "exact"):
                assert solution.score == pytest.approx(case.totals.max())


def draw_factor_scores(rng, shape):
    return np.where(rng.random(shape) < 0.1, -np.inf, rng.normal(size=shape))


def add_partly_padded_factor(x, padding, build_factor, valid_count):
    """The factor, and another whose variables are padding after the first few."""
    padded_factor = build_factor(
        sp.concatenate([x[:valid_count], padding[[0] * (len(x) - valid_count)]])
    )
    return Factor(
        x.graph_identity, (), *build_factor(x).factor_groups, *padded_factor.factor_groups
    )


class FixedArity(Contract):
    """A factor that is left out if any of its variables is padding."""

    def pad_factor(self, rng, x, padding, build_factor):
        return add_partly_padded_factor(x, padding, build_factor, len(x) - 1)


class Shaped(Contract):
    """A factor whose constructor takes padding to append along the axes that may have it."""

    def pad_factor(self, rng, x, padding, build_factor):
        return build_factor(x, padding)


class TestExactlyOne(Contract):
    family = "ExactlyOne"


class TestAtMostOne(Contract):
    family = "AtMostOne"


class TestOr(Contract):
    family = "Or"


class TestAnd(Contract):
    family = "And"


class TestImplies(FixedArity):
    family = "Implies"


class TestPair(FixedArity):
    family = "Pair"


class TestBinaryTable(FixedArity):
    family = "BinaryTable"


class TestTable(Contract):
    family = "Table"

    def pad_factor(self, rng, x, padding, build_factor):
        return add_partly_padded_factor(x, padding, build_factor, {6: 3, 5: 1, 7: 5}[len(x)])


class TestSequence(Shaped):
    family = "Sequence"


class TestArborescence(Shaped):
    family = "Arborescence"
    projective = False

    @pytest.mark.parametrize("single_root", [False, True])
    def test_larger_trees_with_forbidden_and_forced_arcs(self, single_root):
        nodes, options = 6, {"single_root": single_root, "projective": self.projective}
        heads = np.array(list(itertools.product(range(nodes), repeat=nodes - 1)))
        arcs = np.zeros((len(heads), nodes, nodes), int)
        arcs[np.arange(len(heads))[:, None], heads, np.arange(1, nodes)] = 1
        trees = np.array([tree for tree in arcs if is_tree(tree, **options)], bool)
        for seed in range(60):
            rng = np.random.default_rng(seed)
            scores = np.where(
                rng.random((nodes, nodes)) < 0.3, -np.inf, rng.normal(size=(nodes, nodes))
            )
            graph, forced = sp.FactorGraph(), rng.random((nodes, nodes)) < 0.02
            x = graph.binary(scores)
            graph.add(sp.Arborescence(x, **options))
            graph.clamp(x, 1, where=forced)
            totals = np.where(trees, scores, 0).sum((1, 2))[(trees >= forced).all((1, 2))]
            for solver in ("lp", "cpsat")[: 1 + (seed < 20)]:
                assert sp.solve(graph, solver).score == pytest.approx(totals.max(initial=-np.inf))

    @pytest.mark.parametrize("solver", ["ad3", "cpsat"])
    def test_padded_node_has_no_outgoing_arcs(self, solver):
        for seed in range(10):
            scores, graph = np.random.default_rng(seed).normal(1, 1, (4, 4)), sp.FactorGraph()
            kept = np.arange(4) != 1 + seed % 3
            x = graph.binary(scores, mask=kept)
            graph.add(sp.Arborescence(x, projective=self.projective))
            arcs = np.array(list(itertools.product([0, 1], repeat=9))).reshape(-1, 3, 3)
            trees = [tree for tree in arcs if is_tree(tree, projective=self.projective)]
            solution = sp.solve(graph, solver)
            assert solution.score == pytest.approx(
                (trees * scores[kept][:, kept]).sum((1, 2)).max()
            )
            assert not solution[x][~kept].any()


class TestProjectiveArborescence(TestArborescence):
    family, projective, writes_fg = "ProjectiveArborescence", True, False


class TestSpanTree(Shaped):
    family = "SpanTree"
    writes_fg = False


class TestAlignment(Shaped):
    family = "Alignment"
    writes_fg = False


class TestSegmentation(Shaped):
    family = "Segmentation"
    writes_fg = False


class TestPath(Shaped):
    family = "Path"
    writes_fg = False


class TestMatching(Shaped):
    family = "Matching"


class TestHeadAutomaton(Shaped):
    family = "HeadAutomaton"

    def test_branch_and_bound_on_a_loose_relaxation(self):
        rng, graph = np.random.default_rng(0), sp.FactorGraph()
        x = graph.binary(rng.normal(size=(8, 8)))
        graph.add(sp.Arborescence(x))
        graph.add(sp.HeadAutomaton(x, *rng.normal(size=(2, 8, 8, 8))))
        result = create_incumbent(graph)
        run_method(run_branch_and_bound, result, np.inf)
        assert result.is_solved
        assert [result.score, result.bound] == pytest.approx([sp.solve(graph, "cpsat").score] * 2)

    @pytest.mark.parametrize("solver", ["exact", "cpsat"])
    def test_second_order_parsing_of_a_padded_batch(self, solver):
        rng, lengths = np.random.default_rng(0), np.array([5, 2, 4, 5])
        scores, siblings, grandparents = (rng.normal(size=(4,) + (5,) * k) for k in (2, 3, 3))
        is_valid = np.arange(5) < lengths[:, None]
        graph = sp.FactorGraph()
        x = graph.binary(scores, mask=is_valid[:, :, None] & is_valid[:, None, :])
        graph.add(sp.Arborescence(x))
        graph.add(sp.HeadAutomaton(x, siblings, grandparents))
        expected = 0.0
        for i, n in enumerate(lengths):
            choices = itertools.product(range(n), repeat=n - 1)
            trees = filter(is_tree, ((np.arange(n)[:, None] == [-1, *h]) * 1 for h in choices))
            expected += max(
                (t * scores[i, :n, :n]).sum()
                + compute_second_order_score(t, siblings[i], grandparents[i])
                for t in trees
            )
        assert sp.solve(graph, solver).score == pytest.approx(expected)


class TestBudget(Contract):
    family = "Budget"


class TestLinear(Shaped):
    family = "Linear"
    has_exact_polytope, writes_fg = False, False

    def compute_projection(self, graph, rows, factor_scores, point, step):
        """The polytope is the box between the two bounds."""
        lower, upper, *weights = graph.factor_records[0].factor.factor_groups[0].scores.values
        return minimize(
            lambda z: ((z - point) ** 2).sum(),
            rows[0] * 1.0,
            bounds=[(0, 1)] * len(point),
            constraints=LinearConstraint([weights], lower, upper),
            tol=1e-13,
        ).x


class TestKnapsack(TestLinear):
    family = "Knapsack"


class TestCustomFactor(Contract):
    family = "CustomFactor"
    writes_fg = False

    test_score_indices_sum_to_factor_score = None  # its scores are hidden in Python

    @pytest.mark.parametrize("solver", ["lp", "ad3", "exact"])
    def test_solvers_keep_their_guarantees(self, solver):
        super().test_solvers_keep_their_guarantees(solver, 30)
