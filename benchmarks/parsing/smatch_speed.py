"""Exact Smatch against the hill climbing of the `smatch` package, from PENMAN text to counts.

Each real graph is scored against a copy with a parser's kinds of error, and with other variables.
"""

import copy
import random

import penman

import sdp
from benchmarks.harness.report import (
    SHARED_DIRECTORY,
    format_number,
    measure_cpu_seconds,
    print_header,
    print_headline,
    print_row,
    require,
)
from benchmarks.peers.client import call_peer
from sdp.conversion.amr_conversion import convert_dag_to_tree
from sdp.metrics.amr import count_triples, extract_triples

CORPORA = "amr-massive/massive_amr.txt.gz", "mrp-sample/amr/wsj.amr", "amr-wiki25/wiki25.amr"
ERROR_RATE = 0.15  # for each concept, role and attachment


def add_errors(tree, generator):
    tree = copy.deepcopy(tree)
    nodes = tree.nodes()
    concepts = [branches[0] for _, branches in nodes]
    roles = [role for _, branches in nodes for role, _ in branches[1:]]
    for index, (_, branches) in enumerate(nodes):
        concept, *edges = branches
        branches[:] = [generator.choice(concepts) if generator.random() < ERROR_RATE else concept]
        for role, target in edges:
            # An earlier node is never a descendant, so the result is still a tree.
            parent = generator.randint(0, index) if generator.random() < ERROR_RATE else index
            is_relabelled = generator.random() < ERROR_RATE
            nodes[parent][1].append((generator.choice(roles) if is_relabelled else role, target))
    tree.reset_variables("v{i}")
    return tree


def score_lines(pairs):
    triples = [[extract_triples(penman.parse(line).node) for line in pair] for pair in pairs]
    return count_triples(triples)


def main():
    generator, ratios = random.Random(0), []
    print_header(
        "Corpus", "Graphs", "Triples a graph", "F1", "Times as fast", "Graphs with more matches"
    )
    for corpus in CORPORA:
        dags = sdp.read(SHARED_DIRECTORY / "data" / corpus, "amr")
        trees = [penman.Tree(convert_dag_to_tree(dag, alignments=False)) for dag in dags]
        pairs = [
            [penman.format(each, indent=None) for each in (tree, add_errors(tree, generator))]
            for tree in trees
        ]
        seconds, counts = measure_cpu_seconds(lambda pairs=pairs: score_lines(pairs))
        peer_seconds, peer_matches = call_peer("smatch_jobs.time_scoring", pairs)
        gold_count, system_count, match_count = map(sum, zip(*counts, strict=True))
        require(match_count >= sum(peer_matches), f"{corpus}: the package matches more triples")
        ratios.append(peer_seconds / seconds)
        print_row(
            f"`{corpus.partition('/')[0]}`",
            f"{len(pairs):,}",
            format_number(gold_count / len(pairs)),
            f"{200 * match_count / (gold_count + system_count):.1f}",
            format_number(ratios[-1]),
            sum(
                count.shared > peer_count
                for count, peer_count in zip(counts, peer_matches, strict=True)
            ),
        )
    print_headline("Exact Smatch, the worst corpus", "`smatch`", min(ratios))


if __name__ == "__main__":
    main()
