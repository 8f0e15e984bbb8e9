"""Random categorical models, and their joint tables by brute force."""

import numpy as np

from structpred.arrays import compute_offsets
from structpred.problem.categorical import CategoricalModel


def build_model(state_counts, scopes, generator, forbidden_rate=0.0, scale=1.0):
    """Draw normal scores for the given scopes, and forbid a share of the cells."""
    state_counts = np.array(state_counts, np.int64)
    offsets = compute_offsets([state_counts[list(scope)].prod() for scope in scopes])
    unary, tables = (scale * generator.normal(size=n) for n in (state_counts.sum(), offsets[-1]))
    unary[generator.random(len(unary)) < forbidden_rate / 3] = -np.inf
    tables[generator.random(len(tables)) < forbidden_rate] = -np.inf
    return CategoricalModel(
        compute_offsets(state_counts),
        unary,
        compute_offsets(list(map(len, scopes))),
        np.array([v for scope in scopes for v in scope], np.int64),
        offsets[:-1],
        tables,
        generator.normal(),
    )


def draw_model(seed, variable_count=7, table_count=9):
    """Draw a model with one to four states a variable, and scopes of two to four variables."""
    generator = np.random.default_rng(seed)
    scopes = [
        generator.permutation(variable_count)[: generator.integers(2, 5)]
        for _ in range(generator.integers(table_count + 1))
    ]
    state_counts = generator.integers(1, 5, variable_count)
    return build_model(
        state_counts, scopes, generator, seed % 3 * 0.15, 1e4 if seed % 7 == 0 else 1
    )


def list_lattice_edges(row_count, column_count):
    cells = np.arange(row_count * column_count).reshape(row_count, column_count)
    pairs = (cells[:, :-1], cells[:, 1:]), (cells[:-1], cells[1:])
    return np.concatenate([np.stack([a.ravel(), b.ravel()], 1) for a, b in pairs])


def compute_joint_scores(model):
    """Return every assignment's score, with an axis for each variable."""
    joint = np.zeros(model.state_counts)
    for scope, scores in model.iter_tables():
        other_axes = [v for v in range(joint.ndim) if v not in scope]
        joint += np.expand_dims(scores.transpose(np.argsort(scope)), other_axes)
    return joint
