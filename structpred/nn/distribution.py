"""A factor graph as a `torch.distributions.Distribution`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, register_kl

from structpred.graph import FactorGraph, check_one_graph
from structpred.inference.sum_product.masks import can_sum_terms
from structpred.nn.flat_distribution import FlatDistribution
from structpred.nn.tensor_values import TensorValues
from structpred.nn.term_distribution import TermDistribution
from structpred.nn.terms import is_decomposable
from structpred.variables import Variables


class StructuredDistribution(Distribution):
    """The distribution in which an assignment's probability is proportional to `exp(score)`.

    Results are on the device of the scores, in float32 or float64. All but `mode` and `sample`
    are differentiable in the scores of variables and factors.

    Args:
        graph: Any graph. Independent structures are computed on the device, as is belief
            propagation. Other exact inference runs on the CPU.
        batched: Whether the first axis of all variables indexes independent examples. The
            `batch_shape` is then that axis, and otherwise empty.
        approximate: Whether to use belief propagation where exact inference is costly.

    Raises:
        ValueError: If exact inference is intractable, and `approximate` is False.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self, graph: FactorGraph, batched: bool = False, approximate: bool = False
    ) -> None:
        check_one_graph("StructuredDistribution", graph)
        self._queries = (
            TermDistribution(graph, batched)
            if can_sum_terms(graph, batched)
            else FlatDistribution(graph, batched, approximate)
        )
        batch_shape = (self._queries.example_count,) if batched else ()
        super().__init__(torch.Size(batch_shape), validate_args=False)

    @property
    def is_exact(self) -> bool:
        """False if some example is approximated."""
        return self._queries.is_exact

    @property
    def log_partition(self) -> Tensor:
        """The natural logarithm of the normaliser; `-inf` for an infeasible example."""
        return self._shape_totals(self._queries.compute_log_partition())

    @property
    def marginals(self) -> TensorValues:
        """`marginals[x]` is shaped like the scores of `x`, and is 0 on padding."""
        return self._queries.compute_marginals()

    @property
    def mean(self) -> TensorValues:  # type: ignore[override]
        """The same as `marginals`."""
        return self.marginals

    @property
    def mode(self) -> TensorValues:  # type: ignore[override]
        """The best assignment. An infeasible structure has all its variables off."""
        return self._queries.find_mode()

    def sample(self, sample_shape: Any = ()) -> TensorValues:  # type: ignore[override]
        """Draw samples with torch's random generator. They are exact if `is_exact`.

        Args:
            sample_shape: The leading axes of each tensor of the result.

        Returns:
            `samples[x]`: Booleans for binary variables, and indices of states for categorical ones.

        Raises:
            ValueError: If `sample_shape` contains 0.
        """
        if 0 in (shape := tuple(sample_shape)):
            raise ValueError(f"sample_shape must have at least one sample, not {shape}")
        return self._queries.draw_samples(shape)

    def log_prob(self, value: Mapping[Variables, Any]) -> Tensor:  # type: ignore[override]
        """The log-probability of some values. Variables that `value` omits are summed out.

        Args:
            value: `{variables: values}`, or a result of `sample` or `mode`.

        Returns:
            A tensor of shape `[*sample_shape, *batch_shape]`; `-inf` for infeasible values.

        Raises:
            TypeError: If `value` is not a mapping from variables.
            ValueError: If values have the wrong shape or, on the CPU, are out of range.
        """
        return self._shape_totals(self._queries.compute_log_probability(value))

    def entropy(self) -> Tensor:
        """Compute the entropy in nats.

        Returns:
            A tensor of shape `batch_shape`; 0 for an infeasible example.
        """
        return self._shape_totals(self._queries.compute_entropy())

    def __repr__(self) -> str:
        return f"StructuredDistribution(batch_shape={tuple(self.batch_shape)})"

    def _shape_totals(self, totals: Tensor) -> Tensor:
        return totals if self.batch_shape else totals.squeeze(-1)


@register_kl(StructuredDistribution, StructuredDistribution)
def _compute_kl_divergence(p: StructuredDistribution, q: StructuredDistribution) -> Tensor:
    first, second = p._queries, q._queries
    is_same_kind = is_decomposable(first.graph) == is_decomposable(second.graph)
    if p.batch_shape != q.batch_shape or not is_same_kind:
        raise ValueError(
            f"kl_divergence needs graphs with the same arrays, factors and batched, not {p} of "
            f"{first.graph!r} and {q} of {second.graph!r}"
        )
    if type(first) is not type(second):  # only one of them has a mask that cannot be avoided
        first, second = (
            FlatDistribution(each.graph, bool(p.batch_shape), False) for each in (first, second)
        )
    return p._shape_totals(first.compute_divergence(second))  # type: ignore[arg-type]
