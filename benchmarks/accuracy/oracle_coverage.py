"""Whether the transition parser's oracles rebuild every training graph.

python -m benchmarks.accuracy.oracle_coverage [CORPUS…]

A corpus is a path in the shared data directory, or an absolute one. Graphs keep their implicit
units and node labels.
"""

import sys

import sdp
from benchmarks.harness.report import SHARED_DIRECTORY, print_header, print_row
from sdp.corpora import prepare_training_dags
from sdp.transition_parser.coverage import replay_oracle

CORPORA = (
    "ucca-wiki/xml.tar.xz:train",
    "ucca-ewt/sentences.tar.xz:train",
    "ucca-20k/sentences.tar.xz",
    "wescience/train.dm.sdp.gz",
    "ewt/train.eud.sdp.gz",
    "ewt/train.ptb.sdp.gz",
    "ewt/train.srl.sdp.gz",
    "ewt/en_ewt-ud-train.conllu.gz",
    "sdp-trial-excerpt/dm.sdp",
    "sdp-trial-excerpt/pas.sdp",
    "sdp-trial-excerpt/psd.sdp",
    "mrp-sample/dm/wsj.sdp",
    "mrp-sample/psd/wsj.sdp",
    "mrp-sample/ucca/xml.tar.xz",
    "mrp-sample/amr/wsj.amr",
    "amr-wiki25/wiki25.amr",
    "amr-massive/massive_amr.txt.gz",
)


def main(*names):
    failures = []
    columns = "barred in parsing", "transitions a token"
    print_header("Corpus", "Graphs", "Eager: rebuilt", *columns, "Bottom-up: rebuilt", *columns)
    for name in names or CORPORA:
        graphs = sdp.read(
            SHARED_DIRECTORY / "data" / name, "amr" if name.startswith("amr-") else None
        )
        dags, cells = prepare_training_dags(graphs, full=True), []
        token_count = sum(len(dag.sentence) for dag in dags)
        for oracle in ("eager", "bottom-up"):
            results = replay_oracle(dags, oracle == "bottom-up")
            failure_reasons, transition_counts, illegal_step_counts = zip(*results, strict=True)
            cells += [f"{failure_reasons.count(''):,}", f"{sum(map(bool, illegal_step_counts)):,}"]
            cells.append(f"{sum(transition_counts) / token_count:.1f}")
            for reason in sorted(set(failure_reasons) - {""}):
                ids = [
                    dag.sentence.id
                    for dag, each in zip(dags, failure_reasons, strict=True)
                    if each == reason
                ]
                failures.append(f"- `{name}`, {oracle}, {reason} ({len(ids)}): {' '.join(ids)}")
        print_row(f"`{name}`", f"{len(dags):,}", *cells)
    print("\nNot rebuilt:" if failures else "\nEvery graph was rebuilt.", *failures, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
