"""How parsing grows with the corpus and the sentence, with two threads, and against the peak.

python -m benchmarks.parsing.parser_scaling [MODEL]

Each size is a run of `sdp parse` on one thread, less the CPU time of a run on one sentence.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import chain, cycle, islice
from pathlib import Path

import torch

import sdp
from benchmarks.harness.report import (
    SHARED_DIRECTORY,
    format_number,
    measure_cpu_seconds,
    print_header,
    print_headline,
    print_row,
)
from sdp.runtime.hardware import use_mixed_precision


def measure_parse_command(sentences, model, *options):
    """CPU seconds and peak gigabytes."""
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "input.tt")
        sdp.write(source, map(sdp.Graph, sentences))
        arguments = [source, f"--out={directory}/out.sdp", "--threads=1", *options]
        arguments += [f"--model={model}"] if model else []
        process = subprocess.Popen([sys.executable, "-m", "sdp", "parse", *arguments])
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("error: parsing failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def report_growth(sentences, model, task):
    forms, tags = ([*chain(*(getattr(s, name) for s in sentences))] for name in ("forms", "tags"))

    def split_tokens(length):
        starts = range(0, 20_000, length)
        return [sdp.Sentence(forms[i : i + length], tags[i : i + length]) for i in starts]

    runs = {f"{n:,} sentences": [list(islice(cycle(sentences), n))] for n in (500, 5_000, 50_000)}
    runs |= {f"20,000 tokens in sentences of {n:,}": [split_tokens(n)] for n in (20, 200, 2_000)}
    mixed = [*sentences[:500], split_tokens(1_000)[0]]
    runs["one of 1,000 tokens among 500"] = [mixed]
    runs["the same, as trees"] = [mixed, f"--constraint={task}=tree"]
    start_up, _ = measure_parse_command(sentences[:1], model)
    print_header("Input", "µs a token", "Peak GB")
    for title, (corpus, *options) in runs.items():
        seconds, memory = measure_parse_command(corpus, model, *options)
        print_row(
            title,
            format_number(1e6 * (seconds - start_up) / sum(map(len, corpus))),
            f"{memory:.2f}",
        )


def report_peak_fraction(parser, sentences):
    """Compare FLOPS, at two per token and matrix weight, with a large matrix product's."""
    tables = [m.weight for m in parser.network.modules() if isinstance(m, torch.nn.Embedding)]
    weight_count = sum(w.numel() for w in parser.network.parameters()) - sum(
        t.numel() for t in tables
    )
    seconds, _ = measure_cpu_seconds(lambda: parser.parse(sentences))
    square = torch.randn(2048, 2048)
    with use_mixed_precision(parser.device, True):
        square = square @ square
    peak_flops = 2 * 2048**3 / measure_cpu_seconds(lambda: square @ square)[0]
    flops = 2 * weight_count * sum(map(len, sentences)) / seconds
    fraction = flops / peak_flops
    print(f"\nParsing does {flops / 1e9:.0f} GFLOPS, {fraction:.0%} of the processor's peak.")


def report_two_threads(parser, sentences):
    def measure_wall_seconds(threads):
        started = time.monotonic()
        parser.parse(sentences, threads=threads)
        return time.monotonic() - started

    one, two = map(
        min,
        zip(*([measure_wall_seconds(1), measure_wall_seconds(2)] for _ in range(5)), strict=True),
    )
    print_headline("Parsing on two threads", "one thread", one / two)


def main(model=None):
    torch.set_num_threads(1)
    parser = sdp.load(model)
    sentences = [
        graph.sentence for graph in sdp.read(SHARED_DIRECTORY / "data/ewt/train.eud.sdp.gz")
    ]
    random.Random(0).shuffle(sentences)
    report_growth(sentences, model, parser.tasks[0])
    report_peak_fraction(parser, sentences[:4000])
    report_two_threads(parser, sentences[:8000])


if __name__ == "__main__":
    main(*sys.argv[1:])
