"""Summarisation under a budget: cover the most concepts in few words. The text is synthetic.

A concept is a word that several sentences share. It counts once, however many of the chosen
sentences have it, so the summary avoids repeating itself.
"""

from collections import Counter

import numpy as np

import structpred as sp

SENTENCES = [
    "The storm closed the harbour on Monday",
    "The storm closed the harbour and the coast road for most of Monday",
    "Ferries stayed in the harbour",
    "Crews cleared the coast road",
    "Ferries resume on Friday once crews have cleared the channel",
    "The mayor thanked the crews",
    "Schools reopen on Friday",
]
BUDGET = 22  # words


def extract_concepts():
    """Each concept's weight, and which sentences have it [concept, sentence]."""
    words = [{w for w in sentence.lower().split() if len(w) > 3} for sentence in SENTENCES]
    counts = Counter(word for word_set in words for word in word_set)
    shared = sorted(word for word, count in counts.items() if count > 1)
    incidence = np.array([[word in word_set for word_set in words] for word in shared])
    return incidence.sum(1), incidence


def main():
    weights, incidence = extract_concepts()
    lengths = np.array([len(sentence.split()) for sentence in SENTENCES])

    graph = sp.FactorGraph()
    chosen = graph.binary(-0.01 * lengths, name="sentence")  # ties favour shorter sentences
    covered = graph.binary(weights, name="concept")
    graph.add(sp.Or(chosen, out=covered, where=incidence), name="coverage")
    graph.add(sp.Knapsack(chosen, lengths, BUDGET), name="length")
    best = sp.solve(graph, "exact")

    summary = np.array(SENTENCES)[best[chosen]].tolist()
    print(*summary, f"{best[covered].sum()} of {len(weights)} concepts", sep="\n")
    return summary, best.score


if __name__ == "__main__":
    main()
