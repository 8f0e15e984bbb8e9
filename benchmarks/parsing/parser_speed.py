"""Parsing speed on one thread, and the share of it that decoding takes.

python -m benchmarks.parsing.parser_speed INPUT.sdp MODEL [MODEL…]

Decoding is dead-end elimination, building the factor graph, solving it and reading the assignment.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import sdp
from benchmarks.harness.report import print_header, print_row

REPEAT_COUNT = 3


def time_parser(parser, source, directory):
    """CPU seconds: in decoding, in `parse_all`, and from file to file."""
    decoding = 0.0

    def decode_with_timer(*arguments):
        nonlocal decoding
        started = time.process_time()
        result = type(parser).decode_scores(parser, *arguments)
        decoding += time.process_time() - started
        return result

    parser.decode_scores = decode_with_timer
    opened = time.process_time()
    sentences = sdp.read(source)
    started = time.process_time()
    parsed = parser.parse_all(sentences)
    parsing = time.process_time() - started
    for task, graphs in parsed.items():
        sdp.write(Path(directory, f"{task}.sdp"), graphs)
    return decoding, parsing, time.process_time() - opened


def main(source, *models):
    torch.set_num_threads(1)
    sentences, parsers = sdp.read(source), [sdp.load(model) for model in models]
    for parser in parsers:
        parser.parse_all(sentences[:100])  # loads the compiled code
    with tempfile.TemporaryDirectory() as directory:
        rounds = [
            [time_parser(parser, source, directory) for parser in parsers]
            for _ in range(REPEAT_COUNT)
        ]
    times = np.median(rounds, axis=0)
    print_header("Model", "Sentences a second", "File to file", "Decoding", "Time")
    for model, (decoding, parsing, total) in zip(models, times, strict=True):
        speeds = (f"{len(sentences) / seconds:,.0f}" for seconds in (parsing, total))
        shares = f"{decoding / parsing:.1%}", f"{parsing / times[0, 1]:.2f}×"
        print_row(Path(model).name, *speeds, *shares)


if __name__ == "__main__":
    main(*sys.argv[1:])
