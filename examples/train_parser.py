"""Train the BASIC parser from Python, load it again, and score it.

python examples/train_parser.py [TRAIN.sdp DEV.sdp]

Without files it trains on a synthetic corpus.
"""

import argparse

import sdp
from sdp import synthetic
from structpred.terminal import run_app


def main():
    cli = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    cli.add_argument("files", nargs="*", metavar="FILE", help="the training and the dev file")
    files = cli.parse_args().files
    if len(files) not in (0, 2):
        cli.error("give both a training and a dev file, or neither")
    if files:
        train, dev = map(sdp.read, files)
    else:
        train = synthetic.generate_corpus(400)["semantic"]
        dev = synthetic.generate_corpus(50, seed=1)["semantic"]
    sdp.train({"dm": train}, {"dm": dev}, out="runs/basic", epochs=8, overwrite=True)

    parser = sdp.load("runs/basic")
    sentence = sdp.Sentence(
        forms=["the", "poet", "will", "paint", "this", "boat", "."],
        tags=["DT", "NN", "MD", "VB", "DT", "NN", "."],
    )
    print(parser.parse([sentence])[0])
    print(f"dev LF {sdp.evaluate(dev, parser.parse(dev))['with_tops']['LF']:.2%}")


if __name__ == "__main__":
    run_app(main)
