"""Write each split of the UCCA corpora as a .dag file of whole passages.

python examples/prepare_ucca.py DATA OUT

DATA has ucca-wiki/xml.tar.xz, with the directories train, dev and test, and
ucca-20k/passages.tar.xz. The commands read these archives too; .dag files load faster.
"""

import argparse
from pathlib import Path

import sdp
from structpred.terminal import run_app

SOURCES = {
    "wiki.train": "ucca-wiki/xml.tar.xz:train",
    "wiki.dev": "ucca-wiki/xml.tar.xz:dev",
    "wiki.test": "ucca-wiki/xml.tar.xz:test",
    "20k.test": "ucca-20k/passages.tar.xz",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    for name, source in SOURCES.items():
        passages = sdp.read(arguments.data / source)
        sdp.write(arguments.out / f"{name}.dag", passages)
        print(f"{name}.dag: {len(passages):,} passages")


if __name__ == "__main__":
    run_app(main)
