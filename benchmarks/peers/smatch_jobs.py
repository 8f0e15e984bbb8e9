"""The `smatch` package, in the peers' environment."""

import smatch

from benchmarks.harness.report import measure_cpu_seconds


def time_scoring(pairs):
    """CPU seconds, and the matching triples of each pair of PENMAN lines."""

    def count_matches(gold, system):
        smatch.match_triple_dict.clear()
        return smatch.get_amr_match(system, gold)[0]

    return measure_cpu_seconds(lambda: [count_matches(*pair) for pair in pairs])
