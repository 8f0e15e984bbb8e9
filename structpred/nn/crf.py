"""A linear-chain conditional random field with the interface of pytorch-crf."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from structpred.arrays import convert_to_mask
from structpred.backends import terms
from structpred.backends.base import Semiring, StructureBatch
from structpred.backends.dispatch import run_inference
from structpred.backends.numba_backend.structures import find_k_best
from structpred.factors.sequence import Sequence as Chain
from structpred.graph import FactorGraph
from structpred.inference.sum_product.masks import can_sum_terms, has_huge_entry
from structpred.inference.top_k import top_k
from structpred.nn.conditioning import Evidence
from structpred.nn.differentiable import compute_marginals
from structpred.nn.distribution import StructuredDistribution
from structpred.nn.reduction import reduce_losses
from structpred.nn.tag_schemes import find_scheme_violations
from structpred.nn.term_losses import compute_row_nll, compute_structure_nll, compute_term_losses
from structpred.nn.terms import decompose_graph, move_to_device
from structpred.snapshot import copy_mask, is_on_device
from structpred.solvers.api import solve
from structpred.variables import Categorical, check_states
from structpred.warn import warn_at_caller

UNKNOWN_TAG = -100  # the default `ignore_index` of torch's losses
_REDUCTIONS = ("none", "sum", "mean", "token_mean")


class CRF(torch.nn.Module):
    """A drop-in for `torchcrf.CRF`, with the same calls, signs and `state_dict`.

    `emissions` have shape `[position, example, tag]`, and `tags` and `mask` have its first two
    axes. Positions where `mask` is False are skipped, wherever they are.

    Args:
        num_tags: The number of tags.
        batch_first: Whether the axes of examples and positions are exchanged.
        tag_names: The name of each tag, such as `"B-PER"` or `"O"`, for `scheme`.
        scheme: `"BIO"` or `"BIOES"`, to forbid the sequences that are ill-formed in it.
        forbidden_transitions: Booleans `[previous, next]` that forbid more pairs of tags.

    Raises:
        ValueError: If `num_tags` is not positive, only one of `scheme` and `tag_names` is given,
            or they or `forbidden_transitions` do not fit the tags.
    """

    is_forbidden: Tensor | None  # `[previous, next]`; the last index is the sequence's boundary

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        tag_names: Sequence[str] | None = None,
        scheme: str | None = None,
        forbidden_transitions: Any = None,
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"num_tags must be positive, not {num_tags}")
        super().__init__()
        self.num_tags, self.batch_first = num_tags, batch_first
        self.start_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.end_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.transitions = torch.nn.Parameter(torch.empty(num_tags, num_tags))
        is_forbidden = _find_forbidden_pairs(num_tags, tag_names, scheme, forbidden_transitions)
        self.register_buffer("is_forbidden", is_forbidden, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw all transition scores uniformly from −0.1 to 0.1."""
        for parameter in self.start_transitions, self.end_transitions, self.transitions:
            torch.nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """Compute the log-likelihood of `tags`. Negate it to get a loss.

        Args:
            emissions: The score of each tag at each position.
            tags: Indices of tags, with -100 where the tag is unknown, or Booleans shaped like
                `emissions` that mark the possible tags. Alternatives are summed out.
            mask: False on padding.
            reduction: `"sum"`, `"mean"` over examples, `"token_mean"`, or `"none"`.

        Returns:
            A scalar or, with `"none"`, a value for each example. An example whose tags are
            forbidden has `-inf` and no gradient, and on the CPU gives a `RuntimeWarning`.

        Raises:
            ValueError: If `reduction` or a shape is wrong; on the CPU also if a tag is out of
                range, a score is NaN or `+inf`, or all sequences of an example are forbidden.
        """
        if reduction not in _REDUCTIONS:
            raise ValueError(f"reduction must be one of {_REDUCTIONS}, not {reduction!r}")
        graph, y = self.build_graph(emissions, mask)
        if tags.shape != emissions.shape[: 3 if tags.dtype == torch.bool and tags.ndim == 3 else 2]:
            raise ValueError(
                f"tags must have shape {tuple(emissions.shape[:2])}, or be Booleans of shape "
                f"{tuple(emissions.shape)}, not {tags.dtype} of shape {tuple(tags.shape)}"
            )
        loss_reduction = "sum" if reduction == "token_mean" else reduction
        loss = _compute_nll(graph, y, self._move_batch_first(tags), loss_reduction)
        if not is_on_device(loss) and not loss.isfinite().all():
            if loss.isnan().any():
                raise ValueError("some example has no sequence with a finite score")
            message = "tags are forbidden in some example, which has log-likelihood -inf"
            warn_at_caller(message, RuntimeWarning)
        if reduction == "token_mean":
            return -loss / (y.shape[0] * y.shape[1] if mask is None else mask.count_nonzero())
        return -loss

    @torch.no_grad()
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """Find the best tags, by Viterbi's algorithm.

        Args:
            emissions: The score of each tag at each position.
            mask: False on padding.

        Returns:
            For each example, the tags of its unmasked positions.

        Raises:
            ValueError: If a shape or a score is invalid, or all sequences of an example are
                forbidden.
        """
        totals, indicators, _ = run_inference(self._build_batch(emissions, mask), Semiring.MAX)
        scores = totals.numpy(force=True)
        if has_huge_entry(scores) or not (scores > -np.inf).all():
            # On the CPU, building names an invalid score. A sum of masks may have overflowed.
            graph, y = self.build_graph(emissions, mask)
            if not can_sum_terms(graph, batched=True):
                best = solve(graph, "exact", batched=True)
                if (scores := best.scores).min() > -np.inf:
                    return _list_tags(best[y.states])
        if not (is_feasible := scores > -np.inf).all():
            raise ValueError(f"example {is_feasible.argmin()} has no sequence with a finite score")
        return _list_tags(indicators.numpy(force=True))

    @torch.no_grad()
    def decode_top_k(
        self, emissions: Tensor, k: int, mask: Tensor | None = None
    ) -> list[list[tuple[list[int], float]]]:
        """Find the `k` best sequences of tags.

        Args:
            emissions: The score of each tag at each position.
            k: The number of sequences.
            mask: False on padding.

        Returns:
            For each example, pairs of tags and their unnormalised score, best first; fewer than
            `k` if there are no more.

        Raises:
            ValueError: If `k` is not positive, or a shape or a score is invalid.
        """
        if k <= 0:
            raise ValueError(f"k must be positive, not {k}")
        graph, y = self.build_graph(emissions, mask)
        if not can_sum_terms(graph, batched=True):
            return [
                [(best[y][best[y] >= 0].tolist(), best.score) for best in ranked]
                for ranked in top_k(graph, k, batched=True)
            ]
        batch = terms.decompose_graph(graph, batched=True).terms[0].batch
        totals, indicators, _ = find_k_best(batch, k)
        pairs = list(zip(_list_tags(indicators), totals.tolist(), strict=True))
        return [
            [pair for pair in pairs[example :: batch.row_count] if pair[1] > -np.inf]
            for example in range(batch.row_count)
        ]

    def compute_marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Compute the probability of each tag at each position, differentiably.

        Args:
            emissions: The score of each tag at each position.
            mask: False on padding.

        Returns:
            A tensor shaped like `emissions`, which is 0 on padding.

        Raises:
            ValueError: If a shape or a score is invalid.
        """
        graph, y = self.build_graph(emissions, mask)
        if not can_sum_terms(graph, batched=True):
            return self._move_batch_first(StructuredDistribution(graph, batched=True).marginals[y])
        (term,) = decompose_graph(graph, batched=True).terms
        return self._move_batch_first(compute_marginals(term.batch).marginals)

    def build_graph(
        self, emissions: Tensor, mask: Tensor | None = None
    ) -> tuple[FactorGraph, Categorical]:
        """State the model as a graph, for other queries or for more constraints.

        Args:
            emissions: The score of each tag at each position.
            mask: False on padding.

        Returns:
            The graph and its variables, whose first axis always indexes the examples.

        Raises:
            ValueError: If a shape or a score is invalid.
        """
        scores, mask, transitions = self._compute_scores(emissions, mask)
        graph = FactorGraph()
        y = graph.categorical(scores, mask, "emissions")
        graph.add(Chain(y, transitions))
        return graph, y

    def _compute_scores(
        self, emissions: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """Return the scores with the boundaries', the mask and the transitions, batch first."""
        if emissions.ndim != 3 or emissions.shape[2] != self.num_tags or 0 in emissions.shape:
            raise ValueError(
                f"emissions must have 3 non-empty axes, with num_tags = {self.num_tags} entries "
                f"on the last, not shape {tuple(emissions.shape)}"
            )
        if mask is not None and mask.shape != emissions.shape[:2]:
            raise ValueError(
                f"mask must have shape {tuple(emissions.shape[:2])}, not {tuple(mask.shape)}"
            )
        transitions: Tensor = self.transitions
        boundaries = torch.stack([self.start_transitions, self.end_transitions])
        if (is_forbidden := self.is_forbidden) is not None:
            transitions = transitions.masked_fill(is_forbidden[:-1, :-1], -torch.inf)
            is_forbidden = torch.stack([is_forbidden[-1, :-1], is_forbidden[:-1, -1]])
            boundaries = boundaries.masked_fill(is_forbidden, -torch.inf)
        mask = None if mask is None else self._move_batch_first(mask)
        scores = _add_boundary_scores(self._move_batch_first(emissions), mask, boundaries)
        return scores, mask, transitions

    def _build_batch(self, emissions: Tensor, mask: Tensor | None) -> StructureBatch:
        """Build no graph, which costs more than decoding a small batch. Scores are not checked."""
        scores, mask, transitions = self._compute_scores(emissions, mask)
        is_real = None if mask is None else copy_mask(mask, tuple(mask.shape))
        is_real = None if is_real is None else move_to_device(is_real, scores.device)
        dtype = torch.promote_types(scores.dtype, torch.float32)
        scores, transitions = scores.to(dtype), transitions.to(dtype)[None, None]
        return StructureBatch("chain", (), len(scores), scores, is_real, transitions)

    def _move_batch_first(self, tensor: Tensor) -> Tensor:
        return tensor if self.batch_first else tensor.transpose(0, 1)


def _find_forbidden_pairs(
    tag_count: int, tag_names: Sequence[str] | None, scheme: str | None, forbidden: Any
) -> Tensor | None:
    is_forbidden = np.zeros((tag_count + 1, tag_count + 1), bool)
    if (tag_names is None) != (scheme is None):
        raise ValueError("scheme and tag_names must be given together")
    if tag_names is not None and scheme is not None:
        if len(tag_names) != tag_count:
            raise ValueError(f"tag_names must have {tag_count} names, not {len(tag_names)}")
        is_forbidden = find_scheme_violations(tag_names, scheme)
    if forbidden is not None:
        shape = (tag_count, tag_count)
        is_forbidden[:-1, :-1] |= convert_to_mask(forbidden, shape, "forbidden_transitions")
    return torch.tensor(is_forbidden) if is_forbidden.any() else None


def _add_boundary_scores(emissions: Tensor, mask: Tensor | None, boundaries: Tensor) -> Tensor:
    """Add `boundaries[0]` at each example's first real position, and `[1]` at its last."""
    is_real = emissions.new_ones(emissions.shape[:2]) if mask is None else mask.to(torch.uint8)
    first, last = is_real.argmax(1), emissions.shape[1] - 1 - is_real.flip(1).argmax(1)
    shape = (len(emissions), *boundaries.shape)
    positions = torch.stack([first, last], 1)[..., None].expand(shape)
    dtype = torch.promote_types(emissions.dtype, boundaries.dtype)
    return emissions.to(dtype).scatter_add(1, positions, boundaries.to(dtype).expand(shape))


def _compute_nll(graph: FactorGraph, y: Categorical, tags: Tensor, reduction: str) -> Tensor:
    tag_count, has_terms = y.shape[2], can_sum_terms(graph, batched=True)
    if tags.ndim == 2 and not is_on_device(tags):
        mask = graph.inputs[0].mask
        values, is_real = tags.numpy(force=True), True if mask is None else mask[..., 0]
        if has_terms and not (is_real & ((values < 0) | (values >= tag_count))).any():
            return compute_structure_nll(graph, {y: tags}, True, "tags", reduction)
        is_known = is_real & (values != UNKNOWN_TAG)
        check_states(values, tag_count, is_known, "tags", f", or {UNKNOWN_TAG} if it is unknown")
    if tags.ndim == 2:
        tags = tags[..., None]
        tags = (tags == torch.arange(tag_count, device=tags.device)) | (tags == UNKNOWN_TAG)
    if not has_terms:
        excluded = y.states[~tags.numpy(force=True)]
        distribution = StructuredDistribution(graph, batched=True)
        losses = -distribution.log_prob({excluded: np.zeros(excluded.shape, bool)})
        return reduce_losses(losses, reduction, graph, batched=True)
    decomposition = decompose_graph(graph, batched=True)
    return compute_term_losses(
        decomposition, [Evidence(tags, None)], compute_row_nll, "tags", reduction, is_floored=False
    )


def _list_tags(indicators: np.ndarray) -> list[list[int]]:
    """The tags that are on in `[example, position, tag]`, which has none on padding."""
    entries = np.flatnonzero(indicators > 0)
    ends = np.searchsorted(entries, np.arange(len(indicators) + 1) * indicators[0].size).tolist()
    tags = (entries % indicators.shape[2]).tolist()
    return [tags[start:stop] for start, stop in pairwise(ends)]
