"""Reproduce the tables of Peng, Thomson and Smith (2017), on SemEval-2015 or on EWT.

python examples/reproduce_paper.py DATA --out runs/paper [--preset paper] [--vectors GLOVE]

DATA holds either the SemEval-2015 files, `en.{dm,pas,psd}.sdp` and `en.{id,ood}.{dm,pas,psd}.sdp`,
or `{train,dev,test}.{eud,ptb,srl}.sdp.gz`. Run it again to resume after an interruption.
"""

import argparse
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from statistics import fmean

import sdp
from sdp.metrics.counts import MatchCounts
from sdp.metrics.official import count_arc_matches
from sdp.metrics.significance import run_paired_bootstrap
from structpred.terminal import run_app

VARIANTS = ["basic", "shared1", "freda1", "shared3", "freda3"]
PAPER_SIZES = {"train": 33_964, "dev": 1_692, "id": 1_410, "ood": 1_849}


def read_splits(directory):
    """Graphs by split, then by task."""
    if not (directory / "en.dm.sdp").exists():
        return {
            split: {t: sdp.read(directory / f"{split}.{t}.sdp.gz") for t in ("eud", "ptb", "srl")}
            for split in ("train", "dev", "test")
        }
    splits = {split: {} for split in PAPER_SIZES}
    for task in ("dm", "pas", "psd"):
        graphs = sdp.read(directory / f"en.{task}.sdp")
        # An identifier's second and third digits are its section of the Wall Street Journal.
        splits["train"][task] = [graph for graph in graphs if graph.sentence.id[1:3] != "20"]
        splits["dev"][task] = [graph for graph in graphs if graph.sentence.id[1:3] == "20"]
        for split in ("id", "ood"):
            splits[split][task] = sdp.read(directory / f"en.{split}.{task}.sdp")
    for split, size in PAPER_SIZES.items():
        print(f"{split}: {len(splits[split]['dm']):,} sentences; the paper has {size:,}")
    return splits


def train_and_parse(directory, splits, variant, **options):
    """One variant's graphs by split, then by task. BASIC is a separate model for each task."""
    tasks = list(splits["train"])
    models = (
        {directory / task: [task] for task in tasks} if variant == "basic" else {directory: tasks}
    )
    parsed = {split: {} for split in splits if split != "train"}
    for path, model_tasks in models.items():
        train, dev = (
            {task: splits[split][task] for task in model_tasks} for split in ("train", "dev")
        )
        parser = sdp.train(train, dev, out=path, variant=variant, resume=True, **options)
        for split, graphs in parsed.items():
            graphs |= parser.parse_all(splits[split][model_tasks[0]], threads=options["threads"])
    return parsed


def count_sentence_matches(gold, system):
    """Labelled counts pooled over the tasks, for each sentence."""
    by_task = [count_arc_matches(gold[task], system[task]) for task in gold]
    return [MatchCounts.sum_counts(counts) for counts in zip(*by_task, strict=True)]


def count_labelled_and_unlabelled(gold, system):
    return [
        MatchCounts.sum_counts(count_arc_matches(gold, system, is_labelled))
        for is_labelled in (True, False)
    ]


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")


def print_scores(title, gold, systems):
    """LF / UF by task, and a test of each micro-averaged LF against BASIC with the same seed."""
    comparisons = sum(variant != "basic" for variant, _ in systems)
    rows, gains = [], defaultdict(list)
    for (variant, seed), system in systems.items():
        counts = {task: count_labelled_and_unlabelled(gold[task], system[task]) for task in gold}
        average = [MatchCounts.sum_counts(column) for column in zip(*counts.values(), strict=True)]
        cells = [f"{100 * lf.f1:.2f} / {100 * uf.f1:.2f}" for lf, uf in (*counts.values(), average)]
        gain = p = ""
        if variant != "basic" and (basic := systems.get(("basic", seed))):
            both = count_sentence_matches(gold, system), count_sentence_matches(gold, basic)
            test = run_paired_bootstrap(*both, comparisons)
            gain, p = f"{100 * test.gain:+.2f}", f"{test.corrected_p:.4f}"
            gains[variant].append(100 * test.gain)
        rows.append([variant, seed, *cells, gain, p])
    print_table(title, ["LF / UF", "seed", *gold, "micro-average", "gain", "corrected p"], rows)
    for variant, values in gains.items():
        if len(values) > 1:
            print(f"\nMean gain of {variant} over {len(values)} seeds: {fmean(values):+.2f}")


def print_statistics(tests):
    rows, overlaps = [], []
    for split, corpora in tests.items():
        for task, graphs in corpora.items():
            statistics = sdp.statistics(graphs)
            percentages = [f"{100 * statistics[name]:.1f}" for name in ("trees", "projective")]
            rows.append([split, task, statistics["labels"], *percentages])
        for first, second in combinations(corpora, 2):
            statistics = sdp.overlap(corpora[first], corpora[second])
            percentages = [f"{100 * statistics[name]:.1f}" for name in ("undirected", "directed")]
            overlaps.append([split, f"{first}, {second}", *percentages])
    print_table("Graphs (Table 1)", ["split", "task", "labels", "% trees", "% projective"], rows)
    print_table("Overlap (Table 5)", ["split", "tasks", "undirected", "directed"], overlaps)


def main():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("data", type=Path)
    cli.add_argument("--out", type=Path, required=True, help="the output directory for the models")
    cli.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    cli.add_argument("--repeat", nargs="+", choices=VARIANTS, default=[], help="with more seeds")
    cli.add_argument("--seeds", type=int, default=2, help="the seed count of a repeated variant")
    cli.add_argument("--preset", default="default")
    cli.add_argument("--config", help="a TOML file of settings")
    cli.add_argument("--vectors", help="a GloVe text file")
    cli.add_argument("--epochs", type=int)
    cli.add_argument("--threads", type=int)
    cli.add_argument("--device", default="cpu")
    arguments = cli.parse_args()
    options = {name: vars(arguments)[name] for name in ("preset", "config", "threads", "device")}
    options |= {
        name: vars(arguments)[name] for name in ("vectors", "epochs") if vars(arguments)[name]
    }

    splits = read_splits(arguments.data)
    runs = [(variant, 1) for variant in arguments.variants] + [
        (variant, seed) for seed in range(2, arguments.seeds + 1) for variant in arguments.repeat
    ]
    parsed = {
        (variant, seed): train_and_parse(
            arguments.out / f"{variant}.seed{seed}", splits, variant, seed=seed, **options
        )
        for variant, seed in runs
    }
    tests = {split: corpora for split, corpora in splits.items() if split not in ("train", "dev")}
    print_statistics(tests)
    for split in (*tests, "dev"):
        title = f"Scores on {split} ({'Table 6' if split == 'dev' else 'Tables 2 and 4'})"
        print_scores(title, splits[split], {key: each[split] for key, each in parsed.items()})


if __name__ == "__main__":
    run_app(main)
