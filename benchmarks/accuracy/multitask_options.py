"""The paper's two open problems, measured on dev sets: opposite arcs, and tasks without overlap.

python -m benchmarks.accuracy.multitask_options DATA OUT    (DATA holds `ewt/` and `wescience/`)
"""

import sys
from pathlib import Path

import sdp
from benchmarks.harness.report import HINGE_CONFIG, print_header, print_row
from sdp.metrics.counts import MatchCounts
from sdp.metrics.official import count_arc_matches
from sdp.metrics.significance import run_paired_bootstrap

EWT = ["eud", "ptb", "srl"]
RUNS = {
    "same-direction": (EWT, {"variant": "shared3", "opposite_arcs": False}),
    "both-directions": (EWT, {"variant": "shared3", "opposite_arcs": True}),
    "dm-alone": (["dm"], {}),
    "eud-alone": (["eud"], {}),
    "dm-and-eud": (["eud", "dm"], {"variant": "shared1"}),
}
COMPARISONS = [
    (EWT, "same-direction", "both-directions"),
    (["dm"], "dm-alone", "dm-and-eud"),
    (["eud"], "eud-alone", "dm-and-eud"),
]


def count_dev_matches(data, directory, tasks, options):
    """Train or resume in `directory`, and return each task's match counts by dev sentence."""
    train, dev = (
        {t: Path(data, "wescience" if t == "dm" else "ewt", f"{split}.{t}.sdp.gz") for t in tasks}
        for split in ("train", "dev")
    )
    options = options | {"config": HINGE_CONFIG, "epochs": 14}
    parser = sdp.train(train, dev, out=directory, threads=1, resume=True, **options)
    return {
        t: count_arc_matches(sdp.read(path), parser.parse(path, t, threads=1))
        for t, path in dev.items()
    }


def sum_over_tasks(counts, tasks):
    return list(map(MatchCounts.sum_counts, zip(*(counts[task] for task in tasks), strict=True)))


def main(data, out):
    counts = {name: count_dev_matches(data, Path(out, name), *run) for name, run in RUNS.items()}
    print_header("Tasks", "Without", "With", "Gain", "p")
    for tasks, *names in COMPARISONS:
        without, with_option = (sum_over_tasks(counts[name], tasks) for name in names)
        test = run_paired_bootstrap(with_option, without)
        scores = (f"{100 * MatchCounts.sum_counts(each).f1:.2f}" for each in (without, with_option))
        print_row(", ".join(tasks), *scores, f"{100 * test.gain:+.2f}", f"{test.p:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
