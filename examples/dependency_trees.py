"""Second-order dependency trees. The scores are synthetic.

Arcs alone attach "telescope" to "star". A grandparent score penalises saw → star → telescope, and
a sibling score rewards an instrument that follows the object.
"""

import numpy as np

import structpred as sp

WORDS = ["<root>", "she", "saw", "a", "star", "with", "telescope"]
ROOT, SHE, SAW, A, STAR, WITH, TELESCOPE = range(len(WORDS))


def create_scores():
    """Scores [head, dependent], [head, modifier, next modifier], [grandparent, head, modifier]."""
    size = len(WORDS)
    arcs, (siblings, grandparents) = np.zeros((size, size)), np.zeros((2, size, size, size))
    arcs[[ROOT, SAW, SAW, STAR, TELESCOPE], [SAW, SHE, STAR, A, WITH]] = 4.0
    arcs[STAR, TELESCOPE], arcs[SAW, TELESCOPE] = 3.0, 2.0
    siblings[SAW, STAR, TELESCOPE] = 0.7
    grandparents[SAW, STAR, TELESCOPE] = -0.7
    return arcs, siblings, grandparents


def decode_heads(graph, arc):
    best = sp.solve(graph, "exact")
    heads = best[arc].argmax(0)[1:].tolist()
    links = (f"{WORDS[head]}→{word}" for head, word in zip(heads, WORDS[1:], strict=True))
    print(f"{best.status}, score {best.score:g}:", *links)
    return heads


def main():
    arcs, siblings, grandparents = create_scores()
    graph = sp.FactorGraph()
    arc = graph.binary(arcs, name="arc")
    graph.add(sp.Arborescence(arc, single_root=True))
    first_order = decode_heads(graph, arc)
    graph.add(sp.HeadAutomaton(arc, siblings, grandparents))
    return first_order, decode_heads(graph, arc)


if __name__ == "__main__":
    main()
