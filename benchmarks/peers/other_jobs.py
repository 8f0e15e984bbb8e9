"""Jobs for torch-struct, NetworkX and SciPy, in the peers' environment."""

import numpy as np

from benchmarks.harness.report import measure_cpu_seconds


def time_structure(kind, path):
    """The CPU seconds to decode a batch of `structure_speed.py`, and the total score."""
    arrays = np.load(path).values()
    decode, compute_score = _PREPARATIONS[kind](*arrays)
    seconds, result = measure_cpu_seconds(decode, repeats=1)
    return seconds, float(compute_score(result))


def _prepare_chain(emissions, transitions):
    import torch
    from torch_struct import LinearChain, MaxSemiring

    emissions, transitions = torch.tensor(emissions).float(), torch.tensor(transitions).float()
    edges = emissions[:, 1:, :, None] + transitions.T
    edges[:, 0] += emissions[:, 0, None, :]
    return lambda: LinearChain(MaxSemiring).marginals(
        edges
    ), lambda indicators: (indicators * edges).sum().item()


def _prepare_projective(scores):
    import torch
    from torch_struct import DepTree, MaxSemiring

    scores = torch.tensor(scores).float()
    arcs = scores[:, 1:, 1:].clone()
    arcs.diagonal(0, 1, 2)[:] = scores[:, 0, 1:]  # it keeps the root's arcs on the diagonal
    arcs = arcs.requires_grad_().clone()  # it edits them in place, which a leaf does not allow
    return lambda: DepTree(MaxSemiring).marginals(
        arcs
    ), lambda indicators: (indicators * arcs).sum().item()


def _prepare_tree(scores):
    import networkx

    graphs = [networkx.DiGraph(matrix) for matrix in scores]
    for graph in graphs:
        graph.remove_edges_from([*networkx.selfloop_edges(graph), *graph.in_edges(0)])
    return (
        lambda: list(map(networkx.maximum_spanning_arborescence, graphs)),
        lambda trees: sum(tree.size("weight") for tree in trees),
    )


def _prepare_matching(scores):
    from scipy.optimize import linear_sum_assignment

    return (
        lambda: [linear_sum_assignment(matrix, maximize=True) for matrix in scores],
        lambda solution: sum(m[cells].sum() for m, cells in zip(scores, solution, strict=True)),
    )


_PREPARATIONS = {
    "chain": _prepare_chain,
    "projective": _prepare_projective,
    "tree": _prepare_tree,
    "matching": _prepare_matching,
}
