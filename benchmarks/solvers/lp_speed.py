"""`solver="lp"` against the C++ AD³, on a parser's semantic dependency graphs with every label.

python -m benchmarks.solvers.lp_speed [MODEL…]

The default is the ready model, and one that is trained here with the paper's scorer and loss.
"""

import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import sdp
import structpred as sp
from benchmarks.harness.report import (
    HINGE_CONFIG,
    SHARED_DIRECTORY,
    format_number,
    measure_cpu_seconds,
    print_header,
    print_headline,
    print_row,
    require,
)
from benchmarks.peers.client import is_as_tight, time_ad3
from sdp.graph_parser.decoding.factor_graph import DecodingGraph

SAMPLE_SIZE = 400
LENGTHS = {"1 to 5": range(6), "6 to 15": range(6, 16), "16 to 30": range(16, 31)}
LENGTHS["Over 30"] = range(31, sys.maxsize)


def group_graphs_by_length(parser):
    """The graphs that `sdp check` gives CP-SAT: all arcs that the pruner kept, with all labels."""
    groups, source = {name: [] for name in LENGTHS}, SHARED_DIRECTORY / "data/ewt/test.eud.sdp.gz"
    for sentence in parser.validate_input(random.Random(0).sample(sdp.read(source), SAMPLE_SIZE)):
        scores = parser.score_sentences([sentence])
        graph = DecodingGraph.build_reference(scores, parser.deterministic).graph
        (name,) = (name for name, lengths in LENGTHS.items() if len(sentence) in lengths)
        groups[name] += [graph] * (graph.num_factors > 0)
    return groups


def time_graphs(name, graphs):
    """Return seconds: the peer by default and tuned, then `sp.solve` batched and per graph."""
    peer = time_ad3(graphs)
    batched, solutions = measure_cpu_seconds(lambda: sp.solve(graphs, "lp"))
    single, _ = measure_cpu_seconds(lambda: [sp.solve(graph, "lp") for graph in graphs])
    bounds = np.array([solution.bound for solution in solutions])
    require(is_as_tight(bounds, peer.values)[peer.converged].all(), f"{name}: a bound is looser")
    return peer.default_seconds.sum(), peer.seconds.sum(), batched, single


def print_times(name, graphs, default, tuned, batched, single):
    sizes = len(graphs), format_number(np.mean([graph.num_variables for graph in graphs]))
    times = (format_number(1000 * seconds / len(graphs)) for seconds in (default, tuned, batched))
    ratios = (
        f"{format_number(ratio)}×" for ratio in (default / batched, tuned / batched, tuned / single)
    )
    print_row(name, *sizes, *times, *ratios)


def compare_with_ad3(title, parser):
    groups = group_graphs_by_length(parser)
    print(f"\nGraphs of {title}:")
    times = "C++ ms, default", "C++ ms, tuned", "lp ms"
    ratios = "vs default", "vs tuned", "vs tuned, a call a graph"
    print_header("Words", "Graphs", "Variables", *times, *ratios)
    total = np.zeros(4)
    for name, graphs in groups.items():
        seconds = time_graphs(name, graphs)
        print_times(name, graphs, *seconds)
        total += seconds
    print_times("All", [graph for graphs in groups.values() for graph in graphs], *total)
    _, tuned, batched, _ = total
    print_headline(f'`"lp"` on a batch of graphs of {title}', "`ad3`", tuned / batched)


def train_hinge_model():
    train, dev = (
        {"eud": SHARED_DIRECTORY / f"data/ewt/{split}.eud.sdp.gz"} for split in ("train", "dev")
    )
    config = HINGE_CONFIG
    with tempfile.TemporaryDirectory() as directory:
        return sdp.train(
            train, dev, out=Path(directory, "model"), config=config, epochs=6, quiet=True
        )


def main(*models):
    for model in models:
        compare_with_ad3(model, sdp.load(model))
    if not models:
        compare_with_ad3("the ready model", sdp.load())
        compare_with_ad3("a hinge-loss model", train_hinge_model())


if __name__ == "__main__":
    main(*sys.argv[1:])
