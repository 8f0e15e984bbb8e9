"""Random scores, and an oracle that shares no code with the decoder."""

from collections import Counter
from itertools import combinations, product
from types import SimpleNamespace

import numpy as np
import pytest

from sdp.graph_parser.parts import OFF, CandidateArcs, HigherOrderScores, PartScores


def generate_scores(
    seed,
    task_count=1,
    word_count=3,
    label_count=3,
    arc_count=6,
    strength=1.0,
    ties=False,
    margin=0.0,
):
    """Return one sentence's scores, with every kind of coupling, and the deterministic labels."""
    random = np.random.default_rng(seed)

    def draw_scores(*shape):
        return np.round(random.normal(size=shape), 0 if ties else 9)

    pairs = [(h, d) for h in range(word_count) for d in range(word_count) if h != d]
    all_arcs = [(task, *pair) for task in range(task_count) for pair in pairs]
    kept_arcs = [all_arcs[i] for i in sorted(random.permutation(len(all_arcs))[:arc_count])]
    index = {arc: position for position, arc in enumerate(kept_arcs)}
    task, head, dependent = np.array(kept_arcs).T
    candidates = CandidateArcs(
        task, 0 * task, head, dependent, (task_count, 1, word_count), head < 0
    )
    couplings = [
        (group, False) for size in (2, 3) for group in combinations(range(task_count), size)
    ]
    couplings += [(group, True) for group in combinations(range(task_count), 2)]
    higher_order = []
    for group, opposite in couplings:
        rows = [
            [(group[0], h, d), *((t, d, h) if opposite else (t, h, d) for t in group[1:])]
            for h, d in pairs
        ]
        rows = [[index[arc] for arc in row] for row in rows if all(arc in index for arc in row)]
        rows = np.array(rows, np.int64).reshape(-1, len(group))
        structures = np.unique(
            random.integers(label_count, size=(3 * label_count, len(group))), axis=0
        )
        labelled = np.pad(strength * draw_scores(len(rows), len(structures)), [(0, 0), (0, 1)])
        unlabelled = strength * draw_scores(len(rows))
        higher_order.append(
            HigherOrderScores(group, opposite, rows, structures, unlabelled, labelled.astype("f"))
        )
    label = draw_scores(len(kept_arcs), label_count)
    label[random.random(label.shape) < 0.1] = -np.inf
    label[np.arange(len(kept_arcs)), random.integers(label_count, size=len(kept_arcs))] += margin
    scores = PartScores(
        candidates,
        draw_scores(task_count * word_count),
        draw_scores(len(kept_arcs)) - margin,
        label,
        higher_order,
    )
    return scores, random.random((task_count, label_count)) < 0.5


def compute_score(scores, deterministic, assignment):
    """Evaluate equation 2 part by part; -inf if `assignment` violates determinism."""
    candidates = scores.candidates
    selected_arcs = [
        (a, int(candidates.task[a]), int(candidates.head[a]), k)
        for a, k in enumerate(assignment)
        if k != OFF
    ]
    label_counts = Counter(
        (task, head, k) for _, task, head, k in selected_arcs if deterministic[task, k]
    )
    if any(count > 1 for count in label_counts.values()):
        return -np.inf
    total = sum(scores.arc[a] + scores.label[a, k] for a, _, _, k in selected_arcs)
    total += sum(
        scores.predicate[t * candidates.shape[2] + h]
        for t, h in {arc[1:3] for arc in selected_arcs}
    )
    for part in scores.higher_order:
        for row, arcs in enumerate(part.arcs):
            labels = [assignment[arc] for arc in arcs]
            if OFF not in labels:
                total += part.unlabelled[row]
                if labels in (structures := part.structures.tolist()):
                    total += float(part.labelled[row, structures.index(labels)])
    return total


def enumerate_assignments(scores):
    return product(range(OFF, scores.label.shape[1]), repeat=len(scores.arc))


@pytest.fixture
def oracle():
    return SimpleNamespace(
        generate_scores=generate_scores,
        compute_score=compute_score,
        enumerate_assignments=enumerate_assignments,
    )
