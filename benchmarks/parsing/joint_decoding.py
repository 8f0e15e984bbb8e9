"""Joint decoding of a model's scores, against the C++ AD³ on the paper's encoding of them.

python -m benchmarks.parsing.joint_decoding INPUT.sdp MODEL [SENTENCES]

`sdp` is timed from scores to assignment, dead-end elimination and graph building included. The
peer is timed on its solve call, at the best of its authors' settings and two larger step sizes.
To keep to the paper's graphs, there are no opposite-arc structures.
"""

import random
import sys

import numpy as np
import torch

import sdp
from benchmarks.harness.report import measure_cpu_seconds, print_header, print_row
from benchmarks.peers.client import time_ad3
from sdp.graph_parser.decoding.factor_graph import DecodingGraph

PEER_SETTINGS = [(step, 1e-3, 500) for step in (0.05, 0.2, 1.0)]


def main(source, model, sample=60):
    torch.set_num_threads(1)
    parser = sdp.load(model)
    del parser.network.cross_task[1:]  # the scorer of opposite arcs
    sentences = [graph.sentence for graph in random.Random(0).sample(sdp.read(source), int(sample))]
    single_scores = [parser.score_sentences([sentence]) for sentence in sentences]
    batch_scores = parser.score_sentences(sentences)
    batched, assignment = measure_cpu_seconds(lambda: parser.decode_scores(batch_scores).assignment)
    single, _ = measure_cpu_seconds(
        lambda: [parser.decode_scores(scores) for scores in single_scores]
    )
    exact = parser.decode_scores(batch_scores, "exact").assignment
    suboptimal = np.unique(batch_scores.candidates.sentence[assignment != exact])

    references = [
        DecodingGraph.build_reference(scores, parser.deterministic).graph
        for scores in single_scores
    ]
    timings = [time_ad3(references, [setting]) for setting in PEER_SETTINGS]
    peer = min(timings, key=lambda timing: timing.seconds.sum())
    seconds = peer.seconds.sum()
    print_header("Cut", "C++ ms a sentence", "Batched", "One by one", "Exact answers")
    print_row(
        parser.settings.min_structure_count,
        f"{1000 * seconds / len(sentences):.1f}",
        f"{seconds / batched:.0f}×",
        f"{seconds / single:.0f}×",
        f"{len(sentences) - len(suboptimal)} of {len(sentences)}",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
