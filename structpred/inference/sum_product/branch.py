"""Exact inference where each connected component of the tables has at most one region slot.

A component is then a unary score for its region. The regions are therefore independent, and
their marginals in turn weight the components.
"""

import numpy as np

from structpred.arrays import Array
from structpred.inference.sum_product.regions import Beliefs, RegionModel
from structpred.problem.limits import Limits
from structpred.solvers.elimination.bucket_tree import NO_PARENT, BucketTree
from structpred.solvers.elimination.checkpointing import CheckpointSchedule
from structpred.solvers.elimination.eliminator import Eliminator
from structpred.solvers.elimination.restriction import (
    expand_marginals,
    expand_states,
    restrict_model,
)
from structpred.solvers.elimination.slices import run_slices


class Branch:
    """The assignments within a mask of states.

    Args:
        model: The model.
        is_kept: The mask.
        tree: A bucket tree of the model's tables when restricted to the mask.
        schedule: A schedule of `tree`.
        limits: Methods raise `TimeLimitError` once these expire.
    """

    def __init__(
        self,
        model: RegionModel,
        is_kept: Array,
        tree: BucketTree,
        schedule: CheckpointSchedule,
        limits: Limits,
    ) -> None:
        self._model, self._tree, self._schedule, self._limits = model, tree, schedule, limits
        self._restriction = restrict_model(model.tables, is_kept, should_share=True)
        if model.regions:
            self._locate_slots(is_kept)
            self._sum_components()

    def compute_beliefs(self) -> Beliefs:
        model, unary_scores = self._model, self._restriction.model.unary_scores
        values = np.zeros(len(model.values))
        if model.regions:
            regions = model.run_regions(self._slot_scores, self._region_offsets)
            if regions.log_partition + self._other_score == -np.inf:
                return model.create_empty_beliefs()
            # With these scores, each component's partition function is 1.
            weights, scores = regions.states[self._is_free], self._slot_scores[self._is_free]
            unary_scores, values, is_possible = unary_scores.copy(), regions.values, weights > 0
            unary_scores[self._indices[~is_possible]] = -np.inf
            unary_scores[self._indices[is_possible]] += (
                np.log(weights[is_possible]) - scores[is_possible]
            )
        eliminator = self._create_eliminator(unary_scores)
        log_partition, gradient = run_slices(eliminator.compute_gradient(), self._limits)
        if log_partition == -np.inf:
            return model.create_empty_beliefs()
        if model.regions:
            log_partition = regions.log_partition + self._other_score
        marginals = expand_marginals(
            model.tables, self._restriction, gradient.unary, gradient.tables
        )
        return Beliefs(log_partition, *marginals, values)

    def compute_log_partition(self) -> float:
        if self._model.regions:
            regions = self._model.run_regions(self._slot_scores, self._region_offsets)
            return regions.log_partition + self._other_score
        eliminator = self._create_eliminator(self._restriction.model.unary_scores)
        return run_slices(eliminator.compute_value(), self._limits)

    def draw_states(self, sample_count: int, generator: np.random.Generator) -> Array:
        """Return exact samples as `[sample, variable]`. The branch must be feasible."""
        submodel = self._restriction.model

        def trace_states(unary_scores: Array) -> Array:
            computation = self._create_eliminator(unary_scores).draw_states(sample_count, generator)
            return run_slices(computation, self._limits)

        if not self._model.regions:
            return expand_states(self._restriction, trace_states(submodel.unary_scores))
        # Each component takes its sample from the pass in which its slot has the sampled state.
        component_states = self._draw_component_states(sample_count, generator)
        passes = component_states[:, self._components]
        states = passes.copy()  # a slot has that state already
        is_possible = self._slot_scores[self._is_free] > -np.inf
        for state in np.unique(np.delete(passes, self._variables, 1)):
            is_forced = np.zeros(submodel.variable_count, bool)
            is_forced[self._variables[(self._states == state) & is_possible]] = True
            is_excluded = is_forced[self._variables] & (self._states != state)
            np.copyto(
                states, trace_states(self._exclude_states(is_excluded)), where=passes == state
            )
        return expand_states(self._restriction, states)

    def _create_eliminator(self, unary_scores: Array) -> Eliminator:
        submodel = self._restriction.model._replace(unary_scores=unary_scores)
        return Eliminator(submodel, self._tree, 1.0, self._schedule)

    def _locate_slots(self, is_kept: Array) -> None:
        """Find each free slot state's unary index, variable and state in the restricted tables."""
        slots = self._model.locate_slots(self._restriction, is_kept)
        self._indices, self._is_free, self._slot_scores, self._region_offsets = slots
        offsets = self._restriction.model.state_offsets
        self._variables = offsets.searchsorted(self._indices, "right") - 1
        self._states = self._indices - offsets[self._variables]
        parents = self._tree.parents
        roots = np.where(parents == NO_PARENT, np.arange(len(parents)), parents)
        while (roots[roots] != roots).any():
            roots = roots[roots]
        self._components = np.empty_like(roots)
        self._components[self._tree.variables] = ((parents == NO_PARENT).cumsum() - 1)[roots]

    def _exclude_states(self, is_excluded: Array) -> Array:
        unary_scores = self._restriction.model.unary_scores.copy()
        unary_scores[self._indices[is_excluded]] = -np.inf
        return unary_scores

    def _sum_components(self) -> None:
        """Find each component's log-partition given each state of its slot, with a pass a state."""
        components, scores = self._components[self._variables], np.empty(len(self._states))
        for state in range(self._states.max(initial=0) + 1):
            eliminator = self._create_eliminator(self._exclude_states(self._states != state))
            run_slices(eliminator.compute_value(), self._limits)
            root_values = eliminator.get_root_values()
            scores[self._states == state] = root_values[components[self._states == state]]
        self._slot_scores[self._is_free] = scores
        self._other_score = np.delete(root_values, components).sum() + eliminator.constant

    def _draw_component_states(self, sample_count: int, generator: np.random.Generator) -> Array:
        """Return `[sample, component]`: the state of the component's slot, or 0 without one."""
        model, offsets = self._model, self._region_offsets
        masks = [
            region.draw_masks(
                self._slot_scores[start:stop],
                model.values[region.value_slice],
                sample_count,
                generator,
            )
            for region, start, stop in zip(model.regions, offsets, offsets[1:], strict=False)
        ]
        is_allowed = np.hstack(masks)[:, self._is_free]
        starts = np.flatnonzero(np.diff(self._variables, prepend=-1))
        sizes = np.diff(starts, append=len(self._variables))
        # The Gumbel-max trick, with noise only where a sample of the region leaves a choice
        has_choice = np.add.reduceat(is_allowed, starts, 1, np.int32) > 1
        is_drawn = is_allowed & has_choice.repeat(sizes, 1)
        keys = np.where(is_allowed, self._slot_scores[self._is_free], -np.inf)
        keys[is_drawn] += generator.gumbel(size=np.count_nonzero(is_drawn))
        rows, columns = (keys == np.maximum.reduceat(keys, starts, 1).repeat(sizes, 1)).nonzero()
        states = np.zeros((sample_count, self._components.max(initial=0) + 1), np.int64)
        states[rows, self._components[self._variables[columns]]] = self._states[columns]
        return states
