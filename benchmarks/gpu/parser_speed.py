"""Training and parsing EWT's `eud` graphs on a GPU, beside SuPar at the same size.

python -m benchmarks.gpu.parser_speed [DATA_DIRECTORY [DEVICE]]

DATA_DIRECTORY holds `ewt/train.eud.sdp.gz` and `ewt/test.eud.sdp.gz`. Both sides use all cores.

Times are wall-clock times, each the best of its runs. An epoch excludes reading, scoring dev and
saving. Parsing is of the training sentences, from a file without arcs to a file of graphs, with the
model loaded. SuPar gets its best precision, and in parsing its best batch size and bucket count.
"""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

os.environ["TQDM_DISABLE"] = "1"  # SuPar's progress bars cost it time

import torch
from supar import BiaffineSemanticDependencyParser
from supar.utils import Dataset
from supar.utils.data import Sampler
from torch.utils.data import DataLoader

import sdp
from benchmarks.harness.report import (
    SHARED_DIRECTORY,
    format_number,
    print_header,
    print_headline,
    print_row,
    require,
)
from benchmarks.parsing.supar_speed import write_for_supar
from benchmarks.peers.supar_worker import LEARNING_RATE, SIZES

#: SuPar's default number of tokens in a training batch, and ours.
LARGE_BATCH, SMALL_BATCH = 5_000, 800
PARSING_BATCH_SIZES = 5_000, 20_000, 80_000


class Measurements(NamedTuple):
    epoch_seconds: dict[int, float]  # by tokens in a batch
    parsing_seconds: float
    test_output: Path


def measure_seconds(device, function):
    """Return the wall-clock time of a call, with the work that it queued on `device`."""
    started = time.perf_counter()
    function()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - started


def measure_supar(directory, corpora, device):
    write_for_supar(directory / "gold.conllu", corpora["train"])
    for split, graphs in corpora.items():
        write_for_supar(directory / f"{split}.conllu", (sdp.Graph(g.sentence) for g in graphs))
    gold_path = str(directory / "gold.conllu")
    torch.manual_seed(1)
    parser = BiaffineSemanticDependencyParser.build(
        str(directory / "supar"), train=gold_path, build=True, update_steps=1, clip=5.0, **SIZES
    )
    model, dataset = parser.model, Dataset(parser.transform, gold_path)
    parser.optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, (0.9, 0.95))
    parser.scheduler = torch.optim.lr_scheduler.ExponentialLR(parser.optimizer, 1.0)

    def set_precision(use_bfloat16):
        forward = torch.autocast(device, torch.bfloat16, use_bfloat16)(type(model).forward)
        model.forward = lambda *inputs: [scores.float() for scores in forward(model, *inputs)]

    def time_epoch(loader, use_bfloat16):
        set_precision(use_bfloat16)
        return measure_seconds(device, partial(parser._train, loader))

    def time_parsing(options, split="train"):
        use_bfloat16, batch_size, bucket_count = options
        set_precision(use_bfloat16)
        paths = (str(directory / f"{split}{suffix}.conllu") for suffix in ("", ".supar"))
        predict = partial(parser.predict, *paths, batch_size=batch_size, buckets=bucket_count)
        return measure_seconds(device, partial(predict, verbose=False))

    loader = dataset.build(LARGE_BATCH, 32, True).loader
    # The first epoch also loads the GPU's libraries.
    large_seconds, use_bfloat16 = min(
        (time_epoch(loader, each), each) for each in (True, False, True)
    )
    sampler = Sampler(dataset.buckets, SMALL_BATCH, shuffle=True)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=loader.collate_fn)
    small_seconds = time_epoch(loader, use_bfloat16)
    print(f"SuPar's epochs: {large_seconds:.2f} s and {small_seconds:.2f} s", file=sys.stderr)
    del dataset, loader  # the garbage collector would traverse them while SuPar parses

    # Coordinate descent over the three options. The best one is then timed again.
    time_parsing((False, PARSING_BATCH_SIZES[0], 8), "test")
    seconds = {(False, size, 8): time_parsing((False, size, 8)) for size in PARSING_BATCH_SIZES}
    for index, value in ((0, True), (2, 32)):
        best = min(seconds, key=seconds.get)
        options = (*best[:index], value, *best[index + 1 :])
        seconds[options] = time_parsing(options)
    best = min(seconds, key=seconds.get)
    print(f"SuPar's seconds by (bfloat16, batch size, buckets): {seconds}", file=sys.stderr)
    return Measurements(
        {LARGE_BATCH: large_seconds, SMALL_BATCH: small_seconds},
        min(seconds[best], time_parsing(best)),
        directory / "test.supar.conllu",
    )


def measure_sdp(directory, corpora, device):
    """Return the measurements, and the parsing time if `Graph` objects are built on the way."""
    epoch_seconds = {}
    for batch_tokens in (LARGE_BATCH, SMALL_BATCH):
        model_directory = directory / f"sdp-{batch_tokens}"
        settings = {"epochs": 2, "batch_tokens": batch_tokens, "character_size": 0}
        parser = sdp.train(
            {"eud": corpora["train"]}, out=model_directory, device=device, quiet=True, **settings
        )
        history = json.loads((model_directory / "history.json").read_text())
        epoch_seconds[batch_tokens] = min(epoch["seconds"] for epoch in history)
    for split, graphs in corpora.items():
        sdp.write(directory / f"{split}.tt", graphs)

    def time_parsing(parse, split="train"):
        source, target = directory / f"{split}.tt", directory / f"{split}.sdp"
        return measure_seconds(device, lambda: sdp.write(target, parse(source)))

    time_parsing(parser.stream, "test")
    stream_seconds, list_seconds = (
        min(time_parsing(parse) for _ in range(3)) for parse in (parser.stream, parser.parse)
    )
    return Measurements(epoch_seconds, stream_seconds, directory / "test.sdp"), list_seconds


def main(data_directory=SHARED_DIRECTORY / "data", device="cuda"):
    torch.set_num_threads(os.cpu_count())
    paths = {split: Path(data_directory, f"ewt/{split}.eud.sdp.gz") for split in ("train", "test")}
    corpora = {split: sdp.read(path) for split, path in paths.items()}
    with tempfile.TemporaryDirectory() as directory:
        supar_result = measure_supar(Path(directory), corpora, device)
        sdp_result, list_seconds = measure_sdp(Path(directory), corpora, device)
        supar_lf, sdp_lf = (
            100 * sdp.evaluate(corpora["test"], sdp.read(each.test_output))["with_tops"]["LF"]
            for each in (supar_result, sdp_result)
        )
    rows = {
        "Parsing, file to file": (supar_result.parsing_seconds, sdp_result.parsing_seconds),
        "The same, through a list of graphs": (supar_result.parsing_seconds, list_seconds),
        **{
            f"An epoch, {size:,} tokens a batch": (supar_result.epoch_seconds[size], seconds)
            for size, seconds in sdp_result.epoch_seconds.items()
        },
    }
    name = torch.cuda.get_device_name() if device == "cuda" else device
    print_header(f"{len(corpora['train']):,} sentences, {name}", "SuPar, s", "`sdp`, s", "Speed-up")
    for title, (supar_seconds, sdp_seconds) in rows.items():
        ratio = supar_seconds / sdp_seconds
        print_row(title, format_number(supar_seconds), format_number(sdp_seconds), f"{ratio:.1f}×")
    # SuPar's learning rate is not tuned, so LF only guards against a faster but worse model.
    require(sdp_lf >= supar_lf, f"our LF is {sdp_lf:.1f}, expected at least {supar_lf:.1f}")
    print_headline(
        "Parsing on a GPU", "SuPar", supar_result.parsing_seconds / sdp_result.parsing_seconds
    )
    ratios = (
        supar_result.epoch_seconds[size] / seconds
        for size, seconds in sdp_result.epoch_seconds.items()
    )
    print_headline("A training epoch on a GPU, the worst batch size", "SuPar", min(ratios))


if __name__ == "__main__":
    main(*sys.argv[1:])
