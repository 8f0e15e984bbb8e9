"""The speed of `parse_texts` on short texts, beside `parse` on the same sentences.

python -m benchmarks.parsing.text_speed [MODEL]    (default: the ready model)
"""

import sys

import sdp
from benchmarks.harness.report import SHARED_DIRECTORY, measure_cpu_seconds, print_header, print_row
from benchmarks.harness.typed_text import detokenize_sentences

LOOP_STRIDE = 8  # the loop is timed on every eighth text


def main(model=None):
    parser = sdp.load(model)
    gold = sdp.read(SHARED_DIRECTORY / "data/wescience/dev.dm.sdp.gz")
    texts = [detokenize_sentences([graph.sentence.forms]).text.strip() for graph in gold]
    document = "\n\n".join(texts)
    methods = {
        "`parse` on the joined texts": lambda: [parser.parse(document, threads=1)],
        "`parse_texts`": lambda: list(parser.parse_texts(texts, threads=1)),
        "`parse` on each text": lambda: [
            parser.parse(text, threads=1) for text in texts[::LOOP_STRIDE]
        ],
    }
    print_header("Call", "Tokens per CPU second", "Relative speed")
    speeds = []
    for name, method in methods.items():
        seconds, results = measure_cpu_seconds(method)
        speeds.append(sum(len(graph.sentence) for each in results for graph in each) / seconds)
        print_row(name, f"{speeds[-1]:,.0f}", f"{speeds[-1] / speeds[0]:.2f}×")


if __name__ == "__main__":
    main(*sys.argv[1:])
