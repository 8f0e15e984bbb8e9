"""What files and start-up cost beside parsing.

python -m benchmarks.parsing.file_speed [MODEL]    (default: the ready model)

EWT's training set is repeated to 35,000 sentences. Each format is read, written from predictions
and scored against them, and the sum is set against the model's parsing of the same sentences.
"""

import gc
import gzip
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import sdp
from benchmarks.harness.processes import measure_process_seconds
from benchmarks.harness.report import (
    SHARED_DIRECTORY,
    measure_cpu_seconds,
    print_header,
    print_headline,
    print_row,
)

SENTENCE_COUNT = 35_000
PARSED_COUNT = 3_500  # every tenth is enough to time the parser
REPEAT_COUNT, START_COUNT = 3, 9
SOURCES = {".sdp": "train.eud.sdp.gz", ".conllu": "en_ewt-ud-train.conllu.gz"}


def write_repeated_corpus(source, target):
    blocks = gzip.decompress(source.read_bytes()).removeprefix(b"#SDP 2015\n").split(b"\n\n")[:-1]
    target.write_bytes(b"\n\n".join(islice(cycle(blocks), SENTENCE_COUNT)) + b"\n\n")


def corrupt_labels(graph):
    """Simulate a prediction in which every eighth arc has the wrong label."""
    arcs = [arc._replace(label="dep") if n % 8 == 7 else arc for n, arc in enumerate(graph.arcs)]
    return replace(graph, arcs=arcs)


def time_call(function, *arguments):
    gc.collect()
    started = time.process_time()
    result = function(*arguments)
    gc.collect(1)  # counts the garbage collection that the call deferred
    return time.process_time() - started, result


def time_file_operations(path):
    reading, gold = time_call(sdp.read, path)
    writing, _ = time_call(sdp.write, path.with_stem("out"), list(map(corrupt_labels, gold)))
    _, system = time_call(sdp.read, path.with_stem("out"))
    scoring, _ = time_call(sdp.evaluate, gold, system)
    return reading, writing, scoring


def time_parsing(model):
    sample = sdp.read(SHARED_DIRECTORY / "data/ewt" / SOURCES[".sdp"])
    sample = list(islice(cycle(sample), 0, SENTENCE_COUNT, SENTENCE_COUNT // PARSED_COUNT))
    parser = sdp.load(model)
    return (
        measure_cpu_seconds(lambda: parser.parse(sample, threads=1))[0]
        * SENTENCE_COUNT
        / PARSED_COUNT
    )


def time_start_up(*arguments):
    return np.median([measure_process_seconds(*arguments) for _ in range(START_COUNT)])


def main(model=None):
    with tempfile.TemporaryDirectory() as directory:
        seconds = {}
        for suffix, name in SOURCES.items():
            path = Path(directory, f"in{suffix}")
            write_repeated_corpus(SHARED_DIRECTORY / "data/ewt" / name, path)
            seconds[suffix] = np.median(
                [time_file_operations(path) for _ in range(REPEAT_COUNT)], axis=0
            )
        parsing = time_parsing(model)
        print_header("Format", "Read", "Write", "Score", "Parse", "Share of parsing")
        for suffix, parts in seconds.items():
            cells = (f"{each:.2f} s" for each in (*parts, parsing))
            print_row(f"`{suffix}`", *cells, f"{sum(parts) / parsing:.0%}")

        tiny = Path(directory, "tiny.sdp")
        sdp.write(tiny, [sdp.Graph(sdp.Sentence(["Dogs", "bark"]), [(2, 1, "ARG1")])])
        numpy_seconds = time_start_up("-c", "import numpy")
        print_header("Command", "Start-up", "Against `import numpy`")
        for command, *files in ("--help",), ("eval", tiny, tiny):
            command_seconds = time_start_up("-m", "sdp", command, *files)
            print_row(
                f"`sdp {command}`",
                f"{1000 * command_seconds:.0f} ms",
                f"{command_seconds / numpy_seconds:.1f}×",
            )
    for suffix, parts in seconds.items():
        print_headline(f"Reading, writing and scoring `{suffix}`", "parsing", parsing / sum(parts))


if __name__ == "__main__":
    main(*sys.argv[1:])
