"""Coreference with transitivity. The scores are synthetic.

Pair by pair, "Clinton" matches both Bill and Hillary. Transitivity turns links into clusters, so
the mention joins only one of them.
"""

from itertools import combinations

import numpy as np

import structpred as sp

MENTIONS = "Bill Clinton", "Hillary Clinton", "Clinton", "she", "he"
PAIRS = list(combinations(range(len(MENTIONS)), 2))
SCORES = [-4.0, 2.0, -3.0, 2.5, 1.5, 2.5, -3.0, 1.0, -0.5, -5.0]  # for each of the pairs


def main():
    scores = np.zeros((len(MENTIONS), len(MENTIONS)))
    scores[np.triu_indices(len(MENTIONS), 1)] = SCORES
    graph = sp.FactorGraph()
    link = graph.binary(scores, name="link")
    graph.add(sp.Transitive(link))
    best = sp.solve(graph, "exact")

    first_mention = (best[link] | np.eye(len(MENTIONS), dtype=bool)).argmax(0)
    clusters = {}
    for mention, first in zip(MENTIONS, first_mention, strict=True):
        clusters.setdefault(first, []).append(mention)
    print(*clusters.values(), sep="\n")
    return list(clusters.values()), best.score


if __name__ == "__main__":
    main()
