"""Labelled F1 of UCCA models, in and out of their domain, each tested against the first.

python -m benchmarks.accuracy.ucca_scores UCCA MODEL [MODEL…]

UCCA is the directory that examples/prepare_ucca.py wrote. Whole passages are parsed and scored.
The last column has the protocol of the papers: the gold annotation guides the sentence
boundaries, and remote edges between sentences are left out of gold.
"""

import sys
from pathlib import Path

import sdp
from benchmarks.harness.report import print_header, print_row
from sdp.graphs.passages import split_passage

SPLITS = ("wiki.dev", "wiki.test", "20k.test")


def format_scores(gold, parsed):
    scores = sdp.evaluate(gold, parsed)
    return " / ".join(f"{100 * scores[kind]['LF']:.1f}" for kind in ("primary", "remote"))


def main(directory, *models):
    gold_by_split = {split: sdp.read(Path(directory, f"{split}.dag")) for split in SPLITS}
    sentences = [
        sentence for passage in gold_by_split["wiki.test"] for sentence in split_passage(passage)
    ]
    baseline = {}
    print_header("Primary / remote (p)", *SPLITS, "wiki.test, gold sentences")
    for model in models:
        parser, cells = sdp.load(model), []
        for split, gold in gold_by_split.items():
            parsed = [dag.validate() for dag in parser.parse(gold)]
            cells.append(format_scores(gold, parsed))
            if baseline.setdefault(split, parsed) is not parsed:
                cells[-1] += f" ({sdp.significance(gold, parsed, [baseline[split]])[0].p:.3f})"
        cells.append(format_scores(sentences, parser.parse(sentences)))
        print_row(Path(model).name, *cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
