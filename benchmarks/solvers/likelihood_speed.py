"""Likelihood and decoding of structures on one CPU thread, beside the fastest peer.

python -m benchmarks.solvers.likelihood_speed

A likelihood is timed forward and backward. Our times include building the graph.
"""

from statistics import geometric_mean

from benchmarks.harness.report import format_number, print_header, print_headline, print_row
from benchmarks.peers.client import call_peer

_CHAINS = [(8, 20, 5), (32, 64, 9), (64, 128, 17), (256, 128, 45)]
_TREES = [(8, 20), (256, 20), (64, 40), (16, 100)]
#: For each job: its title, and batch × length, then states, or the longest segment and labels.
WORKLOADS = {
    "chain": ("`Sequence` likelihood", _CHAINS),
    "crf": ("`CRF` likelihood", _CHAINS),
    "viterbi": ("`Sequence` in `solve`", _CHAINS),
    "crf decoding": ("`CRF.decode`", _CHAINS),
    "span tree": ("`SpanTree` likelihood", _TREES),
    "projective tree": ("Projective `Arborescence` likelihood", _TREES),
    "tree": ("`Arborescence` likelihood", _TREES),
    "segmentation": (
        "`Segmentation` likelihood",
        [(8, 20, 4, 5), (32, 64, 8, 9), (16, 128, 16, 17)],
    ),
    "k-best": ("10 best projective trees", [(1, 20), (1, 40), (16, 20)]),
}


def main():
    rows = [(name, shape) for name, (_, shapes) in WORKLOADS.items() for shape in shapes]
    ratios = {name: [] for name in WORKLOADS}
    print_header("Work", "Shape", "Fastest peer", "Peer ms", "Our ms", "Ratio")
    for (name, shape), (milliseconds, peer_times) in zip(
        rows, call_peer("likelihood_jobs.time_rows", rows), strict=True
    ):
        peer = min(peer_times, key=peer_times.get)
        ratios[name].append(peer_times[peer] / milliseconds)
        figures = map(format_number, (peer_times[peer], milliseconds))
        ratio = f"{format_number(ratios[name][-1])}×"
        print_row(WORKLOADS[name][0], " × ".join(map(str, shape)), peer, *figures, ratio)
    for name, (title, _) in WORKLOADS.items():
        print_headline(f"{title}, geometric mean", "the fastest peer", geometric_mean(ratios[name]))
    print_headline(
        "`Sequence` likelihood, the worst batch", "the fastest peer", min(ratios["chain"])
    )


if __name__ == "__main__":
    main()
