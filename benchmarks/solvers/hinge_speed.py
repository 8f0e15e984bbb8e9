"""The hinge loss on a batch of entities and relations, against decoding the same batch.

python -m benchmarks.solvers.hinge_speed

Both are timed on a graph that is already built. Each result is proved optimal.
"""

import itertools
import warnings

import numpy as np
import torch

import structpred as sp
from benchmarks.harness.report import (
    format_number,
    measure_cpu_seconds,
    print_header,
    print_headline,
    print_row,
    require,
)
from testing.workloads import build_entity_graph

BATCH_SIZE, TYPE_COUNT, RELATION_COUNT = 32, 4, 5
MAX_MENTION_COUNTS = 8, 12
# The mean and the standard deviation of the relations' scores
DISTRIBUTIONS = (0.0, 1.0), (-0.8, 0.3), (-3.0, 1.0)


def draw_batch(rng, lengths, mean, deviation):
    shape = BATCH_SIZE, lengths.max()
    type_scores = rng.normal(0.0, deviation, (*shape, TYPE_COUNT))
    relation_scores = rng.normal(mean, deviation, (*shape, lengths.max(), RELATION_COUNT))
    leaves = [torch.tensor(scores, requires_grad=True) for scores in (type_scores, relation_scores)]
    return build_entity_graph(*leaves, lengths)


def measure_batch(max_mention_count, mean, deviation):
    rng = np.random.default_rng(0)
    lengths = rng.integers(3, max_mention_count + 1, BATCH_SIZE)
    gold_graph, *gold_arrays = draw_batch(rng, lengths, -2.0, 1.0)
    graph, *arrays = draw_batch(rng, lengths, mean, deviation)
    gold_solution = sp.solve(gold_graph)
    gold = {x: gold_solution[source] for x, source in zip(arrays, gold_arrays, strict=True)}
    decoding_seconds, solution = measure_cpu_seconds(lambda: sp.solve(graph))
    require(solution.status == "optimal", f"decoding gave {solution}")
    seconds, _ = measure_cpu_seconds(lambda: sp.nn.hinge_loss(graph, gold, batched=True).backward())
    cells = map(
        format_number, (1000 * decoding_seconds, 1000 * seconds, seconds / decoding_seconds)
    )
    print_row(f"3–{max_mention_count}", f"{mean:g} ± {deviation:g}", *cells)
    return decoding_seconds / seconds


if __name__ == "__main__":
    warnings.simplefilter("error", sp.nn.ConvergenceWarning)
    print_header("Mentions", "Scores of relations", "Decoding ms", "Loss ms", "Loss / decoding")
    ratios = [
        measure_batch(count, *distribution)
        for count, distribution in itertools.product(MAX_MENTION_COUNTS, DISTRIBUTIONS)
    ]
    print_headline(
        "`hinge_loss` on entities and relations, the worst batch", "decoding", min(ratios)
    )
