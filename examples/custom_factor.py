"""A custom factor, defined by the one method that computes its argmax.

Each person works one contiguous shift, and each hour needs exactly one person. The preference
scores are synthetic.
"""

import numpy as np

import structpred as sp


class ContiguousRun(sp.CustomFactor):
    """The true variables are consecutive, and there is at least one."""

    def best(self, scores):
        prefix_sums = np.append(0.0, scores.cumsum())
        stop = 1 + (prefix_sums[1:] - np.minimum.accumulate(prefix_sums[:-1])).argmax()
        indices = np.arange(len(scores))
        return (prefix_sums[:stop].argmin() <= indices) & (indices < stop)


def generate_scores():
    """Scores [person, hour]."""
    return np.random.default_rng(0).normal(size=(3, 10))


def main():
    graph = sp.FactorGraph()
    works = graph.binary(generate_scores(), name="works")
    graph.add(ContiguousRun(works), name="one shift")
    graph.add(sp.ExactlyOne(works.T), name="one person an hour")
    best = sp.solve(graph, "exact")

    for row in best[works]:
        print("".join(np.where(row, "#", ".")))
    print(f"{best.status}, score {best.score:.3f}")
    return best[works]


if __name__ == "__main__":
    main()
