"""The ways in which the tests run AD³ on a device, with or without a GPU."""

from importlib import import_module

import numpy as np
import pytest
import torch

import structpred as sp
from structpred.backends.torch_backend.admm import devices

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
needs_interpreter = pytest.mark.skipif(
    torch.cuda.is_available(), reason="Triton's interpreter is used only without a CUDA device"
)

# The interpreter takes milliseconds for each kernel, so only short tests use all back ends.
FAST_BACKENDS = [
    "cpu-torch",
    pytest.param("cuda-torch", marks=needs_cuda),
    pytest.param("cuda-triton", marks=needs_cuda),
]
ALL_BACKENDS = [*FAST_BACKENDS, pytest.param("cpu-triton", marks=needs_interpreter)]


def select_backend(backend, monkeypatch):
    """Return the `device` argument that selects `backend`, once the library is patched for it."""
    device, operations = backend.split("-")
    if operations == "triton":
        pytest.importorskip("triton")
    kernel_module = "structpred.backends.triton_kernels.admm"
    if backend != "cuda-triton":
        kernels = import_module(kernel_module) if operations == "triton" else None
        monkeypatch.setattr(devices, "load_kernels", lambda _: kernels)
    if device == "cpu":  # which otherwise selects the compiled solver
        monkeypatch.setattr(devices, "resolve_device", str)
    return torch.device(device)


def build_family_graph(seed, factor_count, widths=(3, 7), state_counts=(3, 4)):
    """Build a graph with every family that has a device routine, and negated literals."""
    rng = np.random.default_rng(seed)
    graph = sp.FactorGraph()
    x = graph.binary(rng.normal(size=(factor_count + 2) * max(widths) * 4))
    literals = sp.concatenate([x, ~x])

    def draw_scopes(width):
        variables = np.array([rng.choice(len(x), width, False) for _ in range(factor_count)])
        return literals[variables + len(x) * (rng.random(variables.shape) < 0.3)]

    def draw_scores(*shape):
        scores = rng.normal(size=(factor_count, *shape))
        scores.reshape(factor_count, -1)[rng.random(factor_count) < 0.3, -1] = -np.inf
        return scores

    for width in widths:
        where = rng.random((factor_count, width)) < 0.8
        where[:, :2] = True
        graph.add(sp.ExactlyOne(draw_scopes(width), where=where))
        graph.add(sp.AtMostOne(draw_scopes(width), where=where))
        graph.add(sp.Or(draw_scopes(width), where=where))
        graph.add(sp.Or(draw_scopes(width), out=draw_scopes(1)[:, 0], where=where))
        weights = rng.normal(size=(factor_count, width))
        graph.add(sp.Linear(draw_scopes(width), weights, -0.5, 0.5, where=where))
        graph.add(sp.Budget(draw_scopes(width), 2))
    graph.add(sp.Pair(*draw_scopes(2).T, draw_scores()))
    graph.add(sp.Table(draw_scopes(2), draw_scores(2, 2)))
    graph.add(sp.Table(draw_scopes(3), draw_scores(2, 2, 2)))
    graph.add(sp.Table(draw_scopes(3), draw_scores(3), states=[[0, 0, 1], [1, 0, 1], [1, 1, 0]]))
    for state_count in state_counts:
        y = graph.categorical(rng.normal(size=(factor_count, state_count)))
        graph.add(sp.Table([y, y[np.roll(np.arange(factor_count), 1)]], np.eye(state_count)))
    return graph
