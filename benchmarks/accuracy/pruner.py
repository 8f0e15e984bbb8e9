"""The pruner's recall, the share of pairs kept and LF, at the model's threshold and a lower one.

python -m benchmarks.accuracy.pruner MODEL DEV.sdp [DEV.sdp…]    (a file for each task, in order)
"""

import sys

import torch

import sdp
from benchmarks.harness.report import print_header, print_row
from sdp.graph_parser.pruning_report import evaluate_pruners
from sdp.graphs import align_corpora


def main(model, *files):
    torch.set_num_threads(1)
    parser = sdp.load(model)
    gold = dict(zip(parser.tasks, map(sdp.read, files), strict=True))
    print_header("Task", "Threshold", "Recall", "Kept", "Kept from 20 words", "LF")
    for threshold in (parser.settings.pruner_threshold, 1e-6):
        parser.network.settings = parser.settings.model_copy(update={"pruner_threshold": threshold})
        parsed = parser.parse_all(gold[parser.tasks[0]])
        for task, report in evaluate_pruners(parser, align_corpora(gold)).items():
            lf = sdp.evaluate(gold[task], parsed[task])["with_tops"]["LF"]
            print_row(task, threshold, *(f"{100 * fraction:.2f}" for fraction in (*report, lf)))


if __name__ == "__main__":
    main(*sys.argv[1:])
