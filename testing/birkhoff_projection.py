"""SparseMAP on a matching, against a quadratic program that shares no code with it.

SparseMAP on a matching is the projection on the doubly stochastic matrices. The reference solves
that exactly, as a least-distance program through SciPy's non-negative least squares.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls

import structpred as sp

SIZE, STEP = 20, 1e-6

Encoding = Callable[[sp.Variables], list]
ENCODINGS: dict[str, Encoding] = {
    "Matching": lambda x: [sp.Matching(x)],
    "ExactlyOne": lambda x: [sp.ExactlyOne(x), sp.ExactlyOne(x.T)],
}


class Measurement(NamedTuple):
    value_error: float  # the largest absolute difference
    gradient_error: float  # the norm of the difference, over that of the reference
    forward_seconds: float
    backward_seconds: float


def project_on_birkhoff_polytope(scores: np.ndarray) -> np.ndarray:
    """Minimise `|step|` subject to `rows @ step ≥ bounds` (Lawson and Hanson, 1974)."""
    n = len(scores)
    sums = np.vstack([np.kron(np.eye(n), np.ones(n)), np.kron(np.ones(n), np.eye(n))])
    # If no row sums to less than 1 and no column to more, then all of them sum to 1.
    signs = np.repeat([1.0, -1.0], n)
    rows = np.vstack([np.eye(n * n), signs[:, None] * sums])
    bounds = np.append(np.zeros(n * n), signs) - rows @ scores.ravel()
    scale = np.abs(bounds).max()
    system, target = np.vstack([rows.T, bounds / scale]), np.append(np.zeros(n * n), 1.0)
    residual = system @ nnls(system, target)[0] - target
    return scores - scale * (residual[:-1] / residual[-1]).reshape(n, n)


def measure_errors(encoding: Encoding, scale: float, seed: int) -> Measurement:
    """Compare the values, and the gradient of a random linear function of them."""
    noise, weights = np.random.default_rng(seed).normal(size=(2, SIZE, SIZE))
    scores = scale * noise
    leaf, graph = torch.tensor(scores, requires_grad=True), sp.FactorGraph()
    x = graph.binary(leaf)
    for factor in encoding(x):
        graph.add(factor)
    started = time.process_time()
    values = sp.nn.sparsemap(graph)[x]
    solved = time.process_time()
    (gradient,) = torch.autograd.grad(values, leaf, torch.from_numpy(weights))
    seconds = solved - started, time.process_time() - solved
    # A projection's Jacobian is symmetric, so one central difference gives the whole gradient.
    upper, lower = (project_on_birkhoff_polytope(scores + step * weights) for step in (STEP, -STEP))
    expected_gradient = (upper - lower) / (2 * STEP)
    norm = max(np.linalg.norm(expected_gradient), 1.0)  # the gradient is zero at a vertex
    value_error = np.abs(values.detach().numpy() - project_on_birkhoff_polytope(scores)).max()
    return Measurement(
        value_error, float(np.linalg.norm(gradient.numpy() - expected_gradient) / norm), *seconds
    )
