"""Jobs that time structured likelihoods and decoding, ours too, in the peers' environment.

Each returns our CPU milliseconds, and those of each peer.
"""

import warnings

import torch
import torch_struct
import torchcrf

import structpred as sp
from benchmarks.gpu.loss_peers import PEERS, move_root_to_diagonal
from benchmarks.gpu.loss_speed import Batch, time_likelihoods
from benchmarks.harness.report import measure_cpu_seconds, require

_RANK_COUNT = 10


def time_rows(rows):
    """Time each pair of a name in `_JOBS` or `PEERS`, and a shape."""
    torch.manual_seed(0)
    warnings.simplefilter("ignore")  # the peers use deprecated calls
    return [
        _JOBS[name](*shape) if name in _JOBS else _time_likelihood(name, shape)
        for name, shape in rows
    ]


def _time_likelihood(kind, shape):
    return time_likelihoods(Batch(kind, shape, "cpu"), PEERS[kind])


def _compare_calls(call, peer_name, call_peer, summarize=lambda result: result):
    (seconds, result), (peer_seconds, expected) = map(measure_cpu_seconds, (call, call_peer))
    is_same = torch.allclose(summarize(result), summarize(expected), atol=1e-2)
    require(is_same, f"{peer_name} gives another result")
    return 1000 * seconds, {peer_name: 1000 * peer_seconds}


def _compare_decoders(decode_batch, peer, emissions):
    """The peer's float32 may break near ties differently, so the likelihoods are compared."""
    return _compare_calls(
        decode_batch,
        "pytorch-crf",
        lambda: peer.decode(emissions),
        lambda tags: peer(emissions, torch.tensor(tags), reduction="none"),
    )


def _create_crfs(row_count, length, tag_count):
    """Our module and the peer's with the same parameters, and emissions."""
    crf, peer = sp.nn.CRF(tag_count, batch_first=True), torchcrf.CRF(tag_count, batch_first=True)
    crf.load_state_dict(peer.state_dict())
    return crf, peer, torch.randn(row_count, length, tag_count)


def _time_crf_step(*shape):
    crf, peer, emissions = _create_crfs(*shape)
    tags = torch.randint(shape[2], shape[:2])

    def run_step(module):
        leaves = [emissions.requires_grad_(), *module.parameters()]
        return torch.autograd.grad(module(emissions, tags), leaves)[0]

    return _compare_calls(lambda: run_step(crf), "pytorch-crf", lambda: run_step(peer))


@torch.no_grad()
def _time_crf_decoding(*shape):
    crf, peer, emissions = _create_crfs(*shape)
    return _compare_decoders(lambda: crf.decode(emissions), peer, emissions)


@torch.no_grad()
def _time_viterbi(*shape):
    _, peer, emissions = _create_crfs(*shape)
    peer.start_transitions.zero_(), peer.end_transitions.zero_()

    def decode_batch():
        graph = sp.FactorGraph()
        y = graph.categorical(emissions)
        graph.add(sp.Sequence(y, peer.transitions))
        return sp.solve(graph)[y]

    return _compare_decoders(decode_batch, peer, emissions)


def _time_k_best_trees(row_count, length):
    arcs = torch.randn(row_count, length + 1, length + 1)
    peer_arcs = move_root_to_diagonal(arcs)

    def rank_trees():
        graph = sp.FactorGraph()
        x = graph.binary(arcs)
        graph.add(sp.Arborescence(x, projective=True))
        return sp.top_k(graph, _RANK_COUNT, batched=True)[x]

    def rank_peer_trees():
        return torch_struct.DependencyCRF(peer_arcs, multiroot=True).topk(_RANK_COUNT)

    def score_trees(trees):
        return (torch.as_tensor(trees) * (peer_arcs if torch.is_tensor(trees) else arcs)).sum(
            (2, 3)
        )

    return _compare_calls(rank_trees, "torch-struct", rank_peer_trees, score_trees)


_JOBS = {
    "crf": _time_crf_step,
    "crf decoding": _time_crf_decoding,
    "viterbi": _time_viterbi,
    "k-best": _time_k_best_trees,
}
