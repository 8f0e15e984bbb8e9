"""What each global constraint, and higher-order scores, do to accuracy and speed on one thread.

python -m benchmarks.accuracy.constraints GOLD MODEL [HIGHER_ORDER_MODEL…]

Violations are counted by NetworkX, on the graphs that the parser returns.
"""

import sys
from pathlib import Path

import torch

import sdp
from benchmarks.harness.report import measure_cpu_seconds, print_header, print_row
from sdp.checking import is_constraint_satisfied
from sdp.graph_parser.inventory import iterate_rooted_arcs

CONSTRAINTS = ["one_top", "acyclic", "connected", "reachable", "tree"]


def count_violations(graphs, names):
    def is_violated(graph):
        arcs = [arc[:2] for arc in iterate_rooted_arcs(graph)]
        return not all(is_constraint_satisfied(name, arcs, len(graph.sentence)) for name in names)

    return sum(map(is_violated, graphs))


def main(source, model, *higher_order_models):
    torch.set_num_threads(1)
    gold, task = sdp.read(source), sdp.load(model).tasks[0]
    # A constraint that a quarter of the gold graphs violate does not apply to this formalism.
    applicable = [name for name in CONSTRAINTS if count_violations(gold, [name]) < len(gold) / 4]
    runs = [("none", model, []), *((f"`{name}`", model, [name]) for name in applicable)]
    runs += [(Path(other).name, other, []) for other in higher_order_models]
    print_header("Option", "LF", "LM", "Time", "Broken in gold", "without it", "with it")
    baseline = None
    for title, directory, names in runs:
        parser = sdp.load(directory, constraints={task: names})
        seconds, parsed = measure_cpu_seconds(lambda parser=parser: parser.parse(gold))
        baseline = baseline or (seconds, parsed)
        scores = sdp.evaluate(gold, parsed)["with_tops"]
        violation_counts = (
            count_violations(graphs, names) if names else ""
            for graphs in (gold, baseline[1], parsed)
        )
        accuracy = (f"{100 * scores[name]:.2f}" for name in ("LF", "LM"))
        print_row(title, *accuracy, f"{seconds / baseline[0]:.2f}×", *violation_counts)


if __name__ == "__main__":
    main(*sys.argv[1:])
