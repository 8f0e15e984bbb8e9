"""The `sdp` commands and their Python calls, on the text and graphs of EWT dev.

python -m benchmarks.features.parser_jobs

The Python calls start with their model loaded, except that `sdp.show` loads it.
"""

from functools import cache
from itertools import islice
from pathlib import Path

import spacy

import sdp
from benchmarks.features.interfaces import print_interface_table
from benchmarks.harness.report import SHARED_DIRECTORY

load_parser = cache(sdp.load)


@cache
def load_pipeline():
    pipeline = spacy.blank("en")
    pipeline.add_pipe("sdp")
    return pipeline


def write_inputs(directory, sentence_count):
    source = SHARED_DIRECTORY / "data/ewt/en_ewt-ud-dev.conllu.gz"
    graphs = list(islice(sdp.stream(source), sentence_count))
    (directory / "in.txt").write_text("\n\n".join(graph.sentence.text for graph in graphs))
    for suffix in ".conllu", ".mrp", ".conll", ".conll09":
        sdp.write(directory / f"in{suffix}", graphs)
    sdp.write(directory / "ucca.mrp", load_parser("ucca").parse(graphs))


def create_parsing_job(model, output, source="in.txt"):
    return (
        lambda: sdp.write(output, load_parser(model).stream(Path(source))),
        f"parse {source} --model {model} --out {output}",
    )


def create_conversion_job(source, target):
    return lambda: sdp.convert(source, target), f"convert {source} {target}"


def create_scoring_job(path):
    return lambda: sdp.evaluate(sdp.read(path), sdp.read(path)), f"eval {path} {path}"


def run_pipeline():
    texts = Path("in.txt").read_text().split("\n\n")
    return [document._.sdp_triples for document in load_pipeline().pipe(texts)]


JOBS = {
    "`dm`, text to `.sdp`": create_parsing_job("dm", "out.sdp"),
    "… with `--lines`": create_parsing_job("dm", "out.sdp", "in.txt:lines"),
    "… to `.triples`": create_parsing_job("dm", "out.triples"),
    "… to `.graphml`": create_parsing_job("dm", "out.graphml"),
    "… in spaCy": (run_pipeline, None),
    "… `show`, 100 sentences at most": (
        lambda: sdp.show("in.txt", "out.html"),
        "show in.txt --out out.html",
    ),
    "`eud`, text to `.conllu`": create_parsing_job("eud", "out.conllu"),
    "`ucca`, text to `.mrp`": create_parsing_job("ucca", "out.mrp"),
    "`convert` `.conll` to `.conll09`": create_conversion_job("in.conll", "out.conll09"),
    "`convert` `.conll09` to `.conll`": create_conversion_job("in.conll09", "out.conll"),
    "`convert` UCCA's `.mrp` to `.dag`": create_conversion_job("ucca.mrp", "out.dag"),
    "`eval` of bilexical `.mrp`": create_scoring_job("in.mrp"),
    "`eval` of UCCA's `.mrp`": create_scoring_job("ucca.mrp"),
}

if __name__ == "__main__":
    print_interface_table("sdp", write_inputs, (5, 1000), JOBS)
