"""The transition parser's speed beside the graph parser's, on one thread and the same sentences.

python -m benchmarks.parsing.transition_speed GRAPH_MODEL TRANSITION_MODEL INPUT [INPUT…]
"""

import sys
from functools import partial
from pathlib import Path

import sdp
from benchmarks.harness.report import (
    format_number,
    measure_cpu_seconds,
    print_header,
    print_row,
    require,
)
from sdp.graphs.passages import split_passage

ENCODER_SETTINGS = (
    "vector_size word_size tag_size lemma_size character_size lstm_size lstm_layers "
    "encoder encoder_layers"
)


def main(graph_model, transition_model, *sources):
    parsers = sdp.load(graph_model), sdp.load(transition_model)
    for name in ENCODER_SETTINGS.split():
        require(
            len({getattr(p.settings, name) for p in parsers}) == 1, f"the models differ in {name}"
        )
    print_header("Input", "Tokens a sentence", "Graph: sentences a second", "Transition", "Ratio")
    for source in sources:
        sentences = [
            part.sentence for graph in sdp.read(source) for part in split_passage(sdp.to_dag(graph))
        ]
        graph, transition = (
            len(sentences) / measure_cpu_seconds(partial(parser.parse, sentences, threads=1))[0]
            for parser in parsers
        )
        length = sum(map(len, sentences)) / len(sentences)
        cells = map(format_number, (length, graph, transition))
        print_row(f"`{Path(source).name}`", *cells, f"{transition / graph:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
