"""Entities and relations with type constraints. The scores are synthetic.

Decoded independently, the scores make Washington a person and also the place where Ada lives.
Decoded jointly, the high-scoring relation corrects the low-margin type.
"""

import numpy as np

import structpred as sp

MENTIONS = "Ada", "Acme", "Washington"
TYPES = "person", "company", "place"
# The types of each relation's subject and object
RELATIONS = {"works for": (0, 1), "based in": (1, 2), "lives in": (0, 2)}


def create_scores():
    """Scores [mention, type], and [subject, object, relation]."""
    types = np.array([[3.0, 0.0, 0.5], [0.0, 2.5, 1.0], [1.5, 0.0, 1.0]])
    relations = np.full((3, 3, 3), -1.0)
    relations[0, 1, 0], relations[0, 2, 2], relations[2, 1, 0] = 2.0, 1.8, 0.4
    return types, relations


def main():
    type_scores, relation_scores = create_scores()
    subjects, objects = np.transpose(list(RELATIONS.values()))

    graph = sp.FactorGraph()
    entity_type = graph.categorical(type_scores, name="type")
    distinct = ~np.eye(len(MENTIONS), dtype=bool)
    relation_active = graph.binary(relation_scores, mask=distinct[..., None], name="relation")
    graph.add(sp.AtMostOne(relation_active), name="one relation a pair")
    graph.add(sp.Implies(relation_active, entity_type[:, None, subjects]), name="subject's type")
    graph.add(sp.Implies(relation_active, entity_type[None, :, objects]), name="object's type")
    best = sp.solve(graph, "exact")

    facts = [f"{name} is a {TYPES[k]}" for name, k in zip(MENTIONS, best[entity_type], strict=True)]
    for a, b, relation in np.argwhere(best[relation_active]):
        facts.append(f"{MENTIONS[a]} {list(RELATIONS)[relation]} {MENTIONS[b]}")
    print("\n".join(facts))
    return facts


if __name__ == "__main__":
    main()
