"""Where the LP relaxation certifies AD³'s assignment, and where exact search is needed.

The relaxation of maximum-weight independent set is tight on a path. On a ring of odd length it sets
every variable to 1/2, so its bound exceeds the score of every assignment.

With a parser and some sentences, it then makes the same comparison on their graphs:

python examples/ad3_against_cpsat.py [MODEL INPUT.sdp]
"""

import sys

import numpy as np

import sdp
import structpred as sp


def build_independent_set(size, is_ring):
    graph = sp.FactorGraph()
    x = graph.binary(np.random.default_rng(size).uniform(1, 1.3, size), name="selected")
    left = np.arange(size if is_ring else size - 1)
    graph.add(sp.AtMostOne([x[left], x[(left + 1) % size]]))
    return graph


def main(model=None, sentences=None):
    graphs = {
        f"{'ring' if is_ring else 'path'} of {size}": build_independent_set(size, is_ring)
        for is_ring in (False, True)
        for size in (8, 9)
    }
    for solver in ("ad3", "exact"):
        print(f'solver="{solver}"')
        print(sp.compare(graphs.values(), solver, names=list(graphs)), end="\n\n")
    if model:
        print(sdp.check(sentences, model, sample=20).format_text(per_sentence=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
