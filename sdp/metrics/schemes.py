"""Evaluation and corpus statistics, dispatched on the annotation scheme."""

from collections.abc import Sequence
from typing import Any

from sdp.conversion.pairing import pair_mrp_graphs
from sdp.corpora import load_annotated_dags, load_corpus, needs_units
from sdp.formats import Corpus
from sdp.graphs.dag import LINKAGE, TERMINAL, Dag, get_first_token
from sdp.metrics import errors, official, ucca
from sdp.metrics.counts import MatchCounts
from sdp.metrics.statistics import compute_graph_statistics
from structpred.files import InputError


def evaluate(
    gold: Corpus, system: Corpus, representation: str | None = None
) -> dict[str, dict[str, float]]:
    """Score a system's graphs against gold with the metrics of their scheme.

    Args:
        gold: The reference corpus: a path, a graph or DAG, or an iterable of them.
        system: The predictions for the same sentences, in any of the same forms.
        representation: `dm`, `pas` or `psd`. It selects the core labels of the predication and
            frame metrics of bilexical graphs. By default, gold's labels decide.

    Returns:
        Fractions by section and metric name. The sections are `primary`, `remote` and `all` for
            UCCA, `smatch` for AMR, and `with_tops` and `without_tops` for bilexical graphs, with
            `ud` added for Universal Dependencies. A SemEval or Smatch value is NaN where its
            definition divides by zero.

    Raises:
        InputError: A corpus is malformed or unannotated, the corpora differ in their sentences or
            scheme, `representation` is unknown, or an AMR pair exceeds Smatch's size limit or
            timeout.
    """
    gold, system = load_corpus(gold), load_corpus(system)
    if not needs_units(gold):
        return official.evaluate_bilexical(gold, system, representation)
    gold_dags, system_dags = _load_same_scheme(gold, system)
    if gold_dags[0].scheme == "ucca":
        return ucca.evaluate_ucca(gold_dags, system_dags)
    from sdp.metrics.amr import evaluate_amr  # slow to load

    return evaluate_amr(gold_dags, system_dags)


def breakdown(gold: Corpus, system: Corpus) -> dict[str, Any]:
    """Compute labelled scores by label and, for bilexical graphs, by arc length.

    Args:
        gold: The reference corpus: a path, a graph or DAG, or an iterable of them.
        system: The predictions for the same sentences, in any of the same forms.

    Returns:
        The table `by_label`, most frequent gold label first, and for bilexical graphs `by_length`.
            Each row has the counts `gold`, `system` and `shared`, and the fractions `LP`, `LR` and
            `LF`.

    Raises:
        InputError: A corpus is malformed or unannotated, the corpora differ in their sentences or
            scheme, or the scheme is AMR.
    """
    gold, system = load_corpus(gold), load_corpus(system)
    if not needs_units(gold):
        return errors.compute_arc_breakdown(gold, system)
    gold_dags, system_dags = _load_same_scheme(gold, system)
    if gold_dags[0].scheme == "amr":
        raise InputError("Smatch has no breakdown; expected UCCA or bilexical graphs, not AMR")
    by_label = ucca.count_matches_by_label(gold_dags, system_dags)
    rows = sorted(by_label.items(), key=lambda row: (-row[1].gold, row[0]))
    return {"by_label": {label: row._asdict() | row.compute_scores("L") for label, row in rows}}


def count_matches_by_sentence(gold: Corpus, system: Corpus) -> list[MatchCounts]:
    """Return each gold sentence's match counts for UCCA's `all` or for Smatch."""
    gold_dags, system_dags = _load_same_scheme(gold, system)
    if gold_dags[0].scheme == "ucca":
        rows = ucca.count_ucca_matches(gold_dags, system_dags)
        return [MatchCounts.sum_counts(row.values()) for row in rows]
    from sdp.metrics.amr import count_smatch_triples

    return count_smatch_triples(gold_dags, system_dags)


def _load_same_scheme(gold: Corpus, system: Corpus) -> tuple[list[Dag], list[Dag]]:
    gold_dags, system_dags = load_annotated_dags(gold), load_annotated_dags(system)
    first = gold_dags[0]
    if not system_dags:
        raise InputError(f"{first.sentence.location} has no counterpart: the system has no graph")
    if (scheme := system_dags[0].scheme) != first.scheme:
        location = system_dags[0].sentence.location
        raise InputError(f"{location} is {scheme}, but gold is {first.scheme}")
    return pair_mrp_graphs(gold_dags, system_dags)


def statistics(corpus: Corpus) -> dict[str, float]:
    """Compute a corpus's sizes and the fractions of graphs or units with each property.

    Args:
        corpus: A path, a graph or DAG, or an iterable of them.

    Returns:
        For bilexical graphs, the counts `sentences`, `tokens`, `arcs`, `tops` and `labels`, and the
            fractions of graphs that are `trees`, `projective` and `cyclic`. For UCCA and AMR, the
            counts `graphs`, `tokens`, `units`, `primary`, `remote` and `labels`, and the fractions
            of units that are `implicit` and `discontinuous`.

    Raises:
        InputError: The corpus is malformed or unannotated.
    """
    corpus = load_corpus(corpus)
    if needs_units(corpus):
        return _compute_dag_statistics(load_annotated_dags(corpus))
    return compute_graph_statistics(corpus)


def _compute_dag_statistics(dags: Sequence[Dag]) -> dict[str, float]:
    edges = [edge for dag in dags for edge in dag.edges if edge.label != TERMINAL]
    masks = [
        dag.yield_masks[unit] for dag in dags for unit in dag.units if not dag.is_linkage(unit)
    ]
    discontinuous_count = sum(
        mask.bit_length() - get_first_token(mask) > mask.bit_count() for mask in masks if mask
    )
    return {
        "graphs": len(dags),
        "tokens": sum(len(dag.sentence) for dag in dags),
        "units": len(masks),
        "primary": sum(not edge.remote for edge in edges),
        "remote": sum(edge.remote and edge.label not in LINKAGE for edge in edges),
        "labels": len({edge.label for edge in edges}),
        "implicit": masks.count(0) / max(len(masks), 1),
        "discontinuous": discontinuous_count / max(len(masks), 1),
    }
