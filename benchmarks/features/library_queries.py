"""Each query on each kind of graph, as a multiple of the time of `solve`, at two sizes.

python -m benchmarks.features.library_queries

Each time includes building the graph and, for a loss or a layer, the backward pass.
"""

import warnings
from functools import partial

import numpy as np

import structpred as sp
from benchmarks.features import workloads
from benchmarks.harness.report import measure_cpu_seconds, print_header, print_row

SIZES = (2, 8), (32, 40)  # the batch size and the length
WORKLOADS = {
    "`Sequence`": workloads.build_chains,
    "`Arborescence`": workloads.build_trees,
    "`SpanTree`": workloads.build_span_trees,
    "`Segmentation`": workloads.build_segmentations,
    "`Alignment`": workloads.build_alignments,
    "`Path`": workloads.build_paths,
    "`Sequence`, `AtMostOne`": workloads.build_constrained_chains,
    "Labelled trees": workloads.build_labelled_trees,
    "`Pair` ladders": workloads.build_ladders,
    "Sparse `Linear`": workloads.build_sparse_programs,
}


def run_layer(layer_type, graph, x, _):
    layer_type()(graph, batched=True)[x].square().sum().backward()


def run_loss(loss, graph, x, gold):
    loss(graph, {x: gold}, batched=True).backward()


def run_entropy(graph, *_):
    sp.nn.StructuredDistribution(graph, batched=True).entropy().sum().backward()


def run_spo_plus(graph, x, _):
    run_loss(sp.nn.compute_spo_plus_loss, graph, x, np.random.default_rng(0).normal(size=x.shape))


QUERIES = {
    "`initial=`": lambda graph, x, gold: sp.solve(graph, batched=True, initial={x: gold}),
    "`callback=`": lambda graph, *_: sp.solve(graph, batched=True, callback=lambda _: None),
    "`progress=`": lambda graph, *_: sp.solve(graph, batched=True, progress=True),
    '`compare` with `"exact"`': lambda graph, *_: sp.compare(
        graph, reference="exact", batched=True
    ),
    "5 best": lambda graph, *_: sp.top_k(graph, 5, batched=True),
    "Marginals": lambda graph, *_: sp.infer_marginals(graph, batched=True),
    "100 samples": lambda graph, *_: sp.draw_samples(graph, 100, seed=0, batched=True),
    "Likelihood": partial(run_loss, sp.nn.compute_nll_loss),
    "Entropy": run_entropy,
    "SPO+": run_spo_plus,
    "Perturbed, 10 solves": partial(run_layer, sp.nn.PerturbedSolver),
    "I-MLE": partial(run_layer, sp.nn.ImplicitMLE),
    "Blackbox": partial(run_layer, sp.nn.BlackboxSolver),
}


def measure_ratios(build_graph):
    solve_seconds, _ = measure_cpu_seconds(lambda: sp.solve(build_graph()[0], batched=True))
    graph, x = build_graph()
    gold = np.array(sp.solve(graph, batched=True)[x])
    for query in QUERIES.values():
        seconds, _ = measure_cpu_seconds(lambda query=query: query(*build_graph(), gold), repeats=1)
        yield seconds / solve_seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header("Graph", *QUERIES)
    for title, build_graph in WORKLOADS.items():
        small, large = (measure_ratios(partial(build_graph, *size)) for size in SIZES)
        pairs = zip(list(small), large, strict=True)
        print_row(title, *(" / ".join(f"{r:.{int(r < 10)}f}" for r in pair) for pair in pairs))
