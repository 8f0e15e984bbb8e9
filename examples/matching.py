"""Match points to their shuffled, noisy copies: the best matching, the next best, and a soft one.

The points are synthetic.
"""

import numpy as np

import structpred as sp


def generate_scores(size=6):
    """Minus the squared distances [point, copy]."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(size, 2))
    copies = rng.permutation(points + rng.normal(0, 0.1, points.shape))
    return -((points[:, None] - copies) ** 2).sum(-1)


def main():
    graph = sp.FactorGraph()
    x = graph.binary(generate_scores(), name="match")
    graph.add(sp.Matching(x))

    ranked = sp.top_k(graph, 3)
    for solution in ranked:
        print(f"score {solution.score:.3f}: {solution[x].argmax(1)}")
    soft = sp.nn.sparsemap(graph)[x].numpy()
    print(f"SparseMAP shares a point only among near copies:\n{soft.round(2)}")
    return [solution.score for solution in ranked], soft


if __name__ == "__main__":
    main()
