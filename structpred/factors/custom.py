"""User-defined factors, written in plain Python."""

import itertools
import weakref
from typing import Any

import numba
import numpy as np

from structpred.arrays import Array, Scores, convert_to_numpy
from structpred.factors.base import FREE, ON, Factor, FactorGroup, FactorView, Family
from structpred.factors.scopes import ScopeVariables, build_scopes, stack_scope_variables
from structpred.jit.decorators import jit_callback_with_allocation
from structpred.warn import warn_at_caller

_MAX_BIG_M = 1e200  # exceeds any sum of scores
_BIG_M_GROWTH = 1024.0  # multiplier between successive big-M values
_PROBE_COUNT = 4  # random score vectors on which `prepare` tests `best`

# Compiled code cannot hold Python objects, so a factor's layout stores its key in this registry.
_FACTOR_REGISTRY: weakref.WeakValueDictionary[int, "CustomFactor"] = weakref.WeakValueDictionary()
_KEY_COUNTER = itertools.count()


class CustomFactor(Factor):
    """The base class of a factor written in Python. A subclass defines `best`.

    It works with the solvers "ad3", "lp" and "exact". For "cpsat", define `encode` as well.

    Args:
        x: Variables of shape `[..., member]`, with a scope in each row; or a list of arrays that
            broadcast, each of which gives every scope one member.
        where: Booleans that broadcast with `x`, and select the members of each scope.
        groups: Instead of rows: integers shaped like `x`, each the index of its variable's scope.

    Raises:
        TypeError: If an argument is not made of variables, Booleans or integers, as listed.
        ValueError: If shapes do not broadcast, or variables belong to different graphs.
    """

    def __init__(self, x: ScopeVariables, *, where: Any = None, groups: Any = None) -> None:
        name = type(self).__name__
        scopes = build_scopes(name, stack_scope_variables(name, x), None, where, groups)
        is_encodable = type(self).encode is not CustomFactor.encode
        factor_group = scopes.build_factor_group(ENCODED_CUSTOM if is_encodable else CUSTOM)
        # The only value is the maximum factor score, from which the solver estimates the scale.
        factor_group = factor_group._replace(
            scores=Scores(np.zeros(len(scopes.sizes))), value_counts=1
        )
        super().__init__(scopes.graph_identity, scopes.shape, factor_group)
        self._register_instance()

    def best(self, scores: Array) -> Any:
        """Maximise `scores @ configuration + self.score(configuration)`.

        Args:
            scores: A finite score for each variable of one scope.

        Returns:
            The best allowed configuration, as zeros and ones; or None if none is allowed.
        """
        raise NotImplementedError(f"{type(self).__name__} must define best(self, scores)")

    def score(self, configuration: Array) -> float:
        """Compute the factor's score.

        Args:
            configuration: Zeros and ones that `best` returned.

        Returns:
            The score that the factor adds; 0 unless a subclass overrides this.
        """
        return 0.0

    def encode(self, model: Any, literals: list[int]) -> None:
        """Add the factor to a CP-SAT model.

        Args:
            model: A `structpred.factors.encoding.Model`, to which it adds constraints.
            literals: The model's literal for each variable of one scope.
        """
        raise NotImplementedError

    def prepare(self) -> None:
        (factor_group,) = self.factor_groups
        if factor_group.sizes.any():
            self._check_best_is_optimal(factor_group.sizes.max())
        if self._is_scored():
            max_scores = {
                size: self._call_best(np.zeros(size))[1]
                for size in set(factor_group.sizes.tolist())
            }
            factor_group.scores.values[:] = [
                max_scores[size] for size in factor_group.sizes.tolist()
            ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._register_instance()

    def _register_instance(self) -> None:
        key = next(_KEY_COUNTER)
        _FACTOR_REGISTRY[key] = self
        self.factor_groups: tuple[FactorGroup, ...] = (
            self.factor_groups[0]._replace(layout=np.array([key], np.int32)),
        )

    def _check_best_is_optimal(self, size: int) -> None:
        """Warn if, on a probe's scores, another probe's result scores higher than its own."""
        probe_scores = np.random.default_rng(0).normal(size=(_PROBE_COUNT, size))
        choices, factor_score = zip(*map(self._call_best, probe_scores.copy()), strict=True)
        totals = probe_scores @ np.transpose(choices) + factor_score  # [probe, configuration]
        if not np.allclose(totals.max(1), totals.diagonal(), atol=1e-5):
            warn_at_caller(
                f"{type(self).__name__}.best does not return the highest-scoring configuration, "
                "so bounds and statuses may be wrong"
            )

    def _is_scored(self) -> bool:
        return type(self).score is not CustomFactor.score

    def _call_best(self, scores: Array) -> tuple[Array, float]:
        """Call `best` and `score`, validate their results, and return both."""
        result, name = self.best(scores), type(self).__name__
        if result is None:
            return np.zeros(len(scores)), -np.inf
        try:
            choice = convert_to_numpy(result).astype(float)
        except (TypeError, ValueError):
            choice = np.full(len(scores), np.nan)
        if choice.shape != scores.shape or ((choice != 0) & (choice != 1)).any():
            expected = f"{len(scores)} zeros and ones"
            raise ValueError(f"{name}.best must return {expected}, not {result!r}")
        factor_score = float(self.score(choice.astype(int)))
        if not factor_score < np.inf:
            raise ValueError(f"{name}.score returned {factor_score} for {choice.astype(int)}")
        return choice, factor_score


def _maximize_in_python(key: int, state: Array, unary_scores: Array, choice: Array) -> float:
    """Enforce the fixed literals with a big-M term, increased until `best` satisfies them."""
    factor, is_fixed = _FACTOR_REGISTRY[key], state != FREE
    is_on = state == ON
    free_scores = np.where(is_fixed, 0.0, unary_scores)
    direction = np.where(is_on, 1.0, -1.0) * is_fixed

    def maximize_with_big_m(big_m: float) -> float | None:
        choice[:], factor_score = factor._call_best(free_scores + big_m * direction)
        return (
            factor_score
            if factor_score == -np.inf or (choice[is_fixed] == is_on[is_fixed]).all()
            else None
        )

    big_m = 2 * np.abs(free_scores).sum() or 1.0
    factor_score = maximize_with_big_m(big_m)
    if factor_score is None and not (
        factor._is_scored() and maximize_with_big_m(_MAX_BIG_M) is not None
    ):
        return -np.inf
    while factor_score is None:
        big_m = min(big_m * _BIG_M_GROWTH, _MAX_BIG_M)
        factor_score = maximize_with_big_m(big_m)
    return factor_score


@jit_callback_with_allocation
def _maximize_custom(factor: FactorView, unary_scores: Array, choice: Array) -> float:
    key, state = factor.layout[0], factor.state
    with numba.objmode(factor_score="float64"):
        factor_score = _maximize_in_python(key, state, unary_scores, choice)
    return factor_score


def _encode_custom(model: Any, literals: list[int], layout: Array, values: Array) -> None:
    _FACTOR_REGISTRY[layout[0]].encode(model, literals)


def _get_score_indices(layout: Array, choice: Array) -> Array:
    return np.arange(0)


CUSTOM = Family(
    "custom", _maximize_custom, None, get_score_indices=_get_score_indices, is_python_callback=True
)
ENCODED_CUSTOM = Family(
    "encoded custom",
    _maximize_custom,
    _encode_custom,
    get_score_indices=_get_score_indices,
    is_python_callback=True,
)
