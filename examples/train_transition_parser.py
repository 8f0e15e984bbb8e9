"""Train the transition parser with an auxiliary task, and score the DAGs that it gives.

python examples/train_transition_parser.py [TRAIN DEV [AUXILIARY…]]

The files may be in any format, such as those that prepare_ucca.py writes. Without files it trains
on a synthetic corpus.
"""

import argparse

import sdp
from sdp import synthetic
from structpred.terminal import run_app

MAIN_METRICS = "LF", "F", "LAS", "ELAS"  # each scheme has its own


def main():
    cli = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    cli.add_argument("files", nargs="*", metavar="FILE", help="training, dev and auxiliary files")
    files, settings = cli.parse_args().files, {}
    if len(files) == 1:
        cli.error("give a dev file after the training file")
    if files:
        train, dev, *auxiliaries = map(sdp.read, files)
    else:
        train = synthetic.generate_corpus(300)["semantic"]
        dev = synthetic.generate_corpus(30, seed=1)["semantic"]
        auxiliaries = [synthetic.generate_corpus(100, seed=2)["syntactic"]]
        settings = {"epochs": 5, "lstm_size": 32, "lstm_layers": 1, "mlp_size": 64}
    # The first task is the one to parse. The others, unlabelled, train the encoder with it.
    tasks = {"main": train} | {f"aux{n}": corpus for n, corpus in enumerate(auxiliaries, 1)}
    parser = sdp.train(
        tasks,
        {"main": dev},
        out="runs/transition",
        variant="transition",
        overwrite=True,
        **settings,
    )

    (dag,) = parser.parse([["the", "poet", "will", "plan", "to", "paint", "this", "boat", "."]])
    for parent, child, label, remote in dag.edges:
        if child in dag.units:
            words = " ".join(dag.sentence.forms[token - 1] for token in sorted(dag.yields[child]))
            print(f"{parent:2} → {child:2}  {label + '*' * remote:8} {words}")
    for part, scores in sdp.evaluate(dev, parser.parse(dev)).items():
        print(f"dev, {part}:", *(f"{k} {v:.2%}" for k, v in scores.items() if k in MAIN_METRICS))


if __name__ == "__main__":
    run_app(main)
