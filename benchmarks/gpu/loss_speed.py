"""Structured losses on a GPU, forward and backward, beside the fastest peer.

python -m benchmarks.gpu.loss_speed [DEVICE]

A time is the median wall time of one step, from an idle GPU to an idle GPU. Ours includes building
the graph, with a mask. The batches have no padding, which spares the peers their handling of it.
"""

import sys
import time
import warnings
from math import inf
from statistics import geometric_mean, median

import torch
from torch.nn.functional import pad

import structpred as sp
from benchmarks.gpu.loss_peers import PEERS
from benchmarks.harness.report import (
    format_number,
    print_header,
    print_headline,
    print_row,
    require,
)

#: Batch × length, then the states of a chain, or the longest segment and the labels.
SHAPES = {
    "chain": [(32, 64, 9), (64, 128, 17), (256, 128, 45)],
    "span tree": [(256, 20), (64, 50), (32, 128)],
    "projective tree": [(256, 20), (64, 40), (32, 100)],
    "tree": [(256, 20), (64, 40), (32, 100)],
    "segmentation": [(32, 64, 8, 9), (64, 128, 16, 17), (16, 512, 32, 8)],
}
_MIN_REPEATS, _MIN_SECONDS = 5, 0.3
_MAX_SLOWDOWN = 2  # a peer that is this much slower than another is not the fastest


class Batch:
    """Random scores, with a sample from other scores as gold."""

    def __init__(self, kind, shape, device):
        self.kind, (row_count, length, *sizes) = kind, shape
        if sizes:
            # flash-semicrf and torch-struct sum over a label before the first segment. Columns
            # that are normalised make that sum 1.
            transitions = torch.randn(sizes[-1], sizes[-1]).log_softmax(0)
            leaves = [torch.randn(row_count, length, sizes[-1]), transitions]
            leaves += [torch.randn(sizes)] * (kind == "segmentation")
        else:
            size = length + (kind != "span tree")
            leaves = [torch.randn(row_count, size, size)]
        self.leaves = [torch.nn.Parameter(leaf.to(device)) for leaf in leaves]
        self.mask = torch.ones(leaves[0].shape[:2], dtype=torch.bool, device=device)
        graph, x = self.build_graph(0.1 * self.compute_scores())
        self.gold = sp.nn.StructuredDistribution(graph).sample()[x]
        graph, x = self.build_graph(self.compute_scores())
        distribution = sp.nn.StructuredDistribution(graph)
        gold_score = distribution.log_prob({x: self.gold}) + distribution.log_partition
        self.gold_counts = torch.autograd.grad(gold_score, self.leaves)

    def compute_scores(self):
        """A segment scores the sum of its tokens and a bias for its length, as in flash-semicrf."""
        if self.kind != "segmentation":
            return self.leaves[0]
        emissions, _, durations = self.leaves
        windows = pad(emissions, (0, 0, 0, len(durations) - 1)).unfold(1, len(durations), 1)
        return windows.mT.cumsum(2) + durations

    def build_graph(self, scores):
        graph = sp.FactorGraph()
        if self.kind == "chain":
            x = graph.categorical(scores, self.mask)
            graph.add(sp.Sequence(x, self.leaves[1]))
        elif self.kind == "segmentation":
            x = graph.binary(scores, self.mask[..., None, None])
            graph.add(sp.Segmentation(x, self.leaves[1]))
        else:
            x = graph.binary(scores, self.mask[:, None])
            is_span_tree, projective = self.kind == "span tree", self.kind == "projective tree"
            graph.add(sp.SpanTree(x) if is_span_tree else sp.Arborescence(x, projective=projective))
        return graph, x

    def compute_loss(self, loss_function=sp.nn.compute_nll_loss):
        graph, x = self.build_graph(self.compute_scores())
        return loss_function(graph, {x: self.gold}, batched=True)


def run_step(batch, compute_loss):
    for leaf in batch.leaves:
        leaf.grad = None
    loss = compute_loss()
    loss.backward()
    if loss.is_cuda:
        torch.cuda.synchronize()
    return loss.detach().double(), batch.leaves[0].grad


def time_step(batch, compute_loss, max_milliseconds=inf):
    """The median milliseconds, with the loss and its gradient for the first leaf.

    Times are wall times on a GPU, and CPU times otherwise. `max_milliseconds` ends the repeats.
    """
    read_clock = time.process_time if batch.mask.is_cpu else time.perf_counter
    result, seconds = run_step(batch, compute_loss), []
    while len(seconds) < _MIN_REPEATS or sum(seconds) < _MIN_SECONDS:
        started = read_clock()
        run_step(batch, compute_loss)
        seconds.append(read_clock() - started)
        if 1000 * min(seconds) > max_milliseconds:
            break
    return 1000 * median(seconds), *result


def time_likelihoods(batch, peers):
    """Our milliseconds and those of each of `peers`, after checking that the results agree."""
    milliseconds, loss, gradient = time_step(batch, batch.compute_loss)
    peer_times = {}
    for name, prepare_step in peers.items():
        if compute_loss := prepare_step(batch):
            limit = _MAX_SLOWDOWN * min(peer_times.values(), default=inf)
            peer_times[name], peer_loss, peer_gradient = time_step(batch, compute_loss, limit)
            errors = (
                (peer_loss / loss - 1).abs().item(),
                (peer_gradient - gradient).abs().max().item(),
            )
            message = (
                f"{batch.kind} {gradient.shape}: {name}'s loss and gradient differ by {errors}"
            )
            require(errors[0] < 1e-4 and errors[1] < 1e-2, message)
    return milliseconds, peer_times


def compare_with_peers(kind, shape, device):
    batch = Batch(kind, shape, device)
    milliseconds, peer_times = time_likelihoods(batch, PEERS[kind])
    hinge_milliseconds, _, _ = time_step(batch, lambda: batch.compute_loss(sp.nn.hinge_loss))
    fastest = min(peer_times, key=peer_times.get)
    ratio, times = peer_times[fastest] / milliseconds, (peer_times[fastest], milliseconds)
    cells = (
        kind,
        " × ".join(map(str, shape)),
        fastest,
        *map(format_number, times),
        f"{format_number(ratio)}×",
    )
    print_row(*cells, format_number(hinge_milliseconds))
    return ratio


def main(device="cuda"):
    torch.manual_seed(0)
    warnings.simplefilter("ignore")  # the peers use deprecated calls
    print_header("Structure", "Shape", "Fastest peer", "Peer ms", "Our ms", "Ratio", "Hinge ms")
    by_kind = {k: [compare_with_peers(k, shape, device) for shape in SHAPES[k]] for k in SHAPES}
    # The peers' non-projective trees are one determinant, not a dynamic program.
    ratios = [ratio for kind in by_kind.keys() - {"tree"} for ratio in by_kind[kind]]
    mean = geometric_mean(ratios)
    print(f"\nWithout the `tree` rows, the geometric mean is {format_number(mean)}×.")
    print_headline("Likelihood on a GPU, geometric mean", "the fastest peer", mean)
    print_headline("Likelihood on a GPU, the worst", "the fastest peer", min(ratios))


if __name__ == "__main__":
    main(*sys.argv[1:])
