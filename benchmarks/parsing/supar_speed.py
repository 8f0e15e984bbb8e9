"""Parsing EWT's `eud` graphs on one thread, beside SuPar at the same size.

python -m benchmarks.parsing.supar_speed [SUPAR_MINUTES [SDP_EPOCHS]]

Times are CPU time, file to file with the model loaded, at the best of three. SuPar gets the faster
of two precisions. Its learning rate is not tuned, so training time and LF are not compared: LF only
guards against a faster but less accurate model.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch

import sdp
from benchmarks.harness.report import (
    ROOT,
    SHARED_DIRECTORY,
    format_number,
    print_header,
    print_headline,
    print_row,
    require,
)
from benchmarks.peers.install import PEER_PYTHON, ensure_installed
from sdp.graph_parser.inventory import iterate_rooted_arcs

FILES = {
    split: SHARED_DIRECTORY / f"data/ewt/{split}.eud.sdp.gz" for split in ("train", "dev", "test")
}
#: glibc keeps large blocks on the heap, which speeds SuPar up.
MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": "1000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


class ParserResult(NamedTuple):
    parsing: float  # CPU seconds
    dev: float  # LF
    test: float


def write_for_supar(path, graphs):
    """SuPar reads its tag from XPOS, and takes any line that starts with # for a comment."""
    with path.open("w", encoding="utf-8") as file:
        for graph in graphs:
            heads = [[] for _ in graph.sentence.forms]
            for head, dependent, label in iterate_rooted_arcs(graph):
                heads[dependent - 1].append(f"{head}:{label if head else 'root'}")
            words = zip(graph.sentence.forms, graph.sentence.tags, heads, strict=True)
            for number, (form, tag, arcs) in enumerate(words, 1):
                columns = number, form, "_", tag, tag, *"___", "|".join(arcs) or "_", "_"
                print(*columns, sep="\t", file=file)
            print(file=file)


def compute_lf_scores(directory, name):
    for split in ("dev", "test"):
        gold, parsed = sdp.read(FILES[split]), sdp.read(directory / f"{split}.{name}")
        yield 100 * sdp.evaluate(gold, parsed)["with_tops"]["LF"]


def run_supar(directory, minutes):
    ensure_installed()
    for split, path in FILES.items():
        graphs = sdp.read(path)
        unannotated = [sdp.Graph(graph.sentence) for graph in graphs]
        write_for_supar(directory / f"{split}.conllu", graphs if split == "train" else unannotated)
    command = [PEER_PYTHON, "-m", "benchmarks.peers.supar_worker", directory, minutes]
    environment = os.environ | MALLOC_SETTINGS | {"TQDM_DISABLE": "1"}
    subprocess.run(command, check=True, cwd=ROOT, env=environment)
    parsing = json.loads((directory / "seconds.json").read_text())
    return ParserResult(parsing, *compute_lf_scores(directory, "supar.conllu"))


def run_sdp(directory, epochs, **settings):
    def time_parsing(split):
        started = time.process_time()
        sdp.write(directory / f"{split}.sdp", parser.parse(directory / f"{split}.tt"))
        return time.process_time() - started

    for split in ("dev", "test"):
        sdp.write(directory / f"{split}.tt", sdp.read(FILES[split]))
    corpora = ({"eud": FILES[split]} for split in ("train", "dev"))
    model = directory / "sdp"
    parser = sdp.train(
        *corpora, out=model, epochs=int(epochs), quiet=True, overwrite=True, **settings
    )
    time_parsing("dev")
    return ParserResult(
        min(time_parsing("test") for _ in range(3)), *compute_lf_scores(directory, "sdp")
    )


def main(minutes="20", epochs="5"):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        supar_result = run_supar(Path(directory), minutes)
        sdp_results = {
            "`sdp`, with SuPar's inputs": run_sdp(Path(directory), epochs, character_size=0),
            "`sdp` by default, with characters too": run_sdp(Path(directory), epochs),
        }
    sentences = len(sdp.read(FILES["test"]))
    print_header("Parser", "Sentences a second")
    for name, (parsing, dev, test) in ({"SuPar": supar_result} | sdp_results).items():
        print_row(name, format_number(sentences / parsing))
        is_as_good = dev >= supar_result.dev and test >= supar_result.test
        require(name == "SuPar" or is_as_good, f"{name}: LF is below SuPar's; raise SDP_EPOCHS")
    same_inputs, default = sdp_results.values()
    print_headline("Parsing EWT, file to file", "SuPar", supar_result.parsing / same_inputs.parsing)
    print_headline("The same, with characters too", "SuPar", supar_result.parsing / default.parsing)


if __name__ == "__main__":
    main(*sys.argv[1:])
