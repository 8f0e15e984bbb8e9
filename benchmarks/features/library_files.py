"""The `structpred` commands and their Python calls, on Potts grids in `.LG` files.

python -m benchmarks.features.library_files
"""

import numpy as np

import structpred as sp
from benchmarks.features.interfaces import print_interface_table

STATE_COUNT, WIDTH = 3, 5


def write_inputs(directory, length):
    rng, graph = np.random.default_rng(length), sp.FactorGraph()
    y = graph.categorical(rng.normal(size=(length, WIDTH, STATE_COUNT)).round(3))
    for pair in [y[1:], y[:-1]], [y[:, 1:], y[:, :-1]]:
        graph.add(sp.Table(pair, 0.5 * np.eye(STATE_COUNT)))
    sp.write(directory / "in.LG", graph)


def read_graph():
    return sp.read("in.LG")[0]


def create_conversion_job(suffix):
    return lambda: sp.write(f"out{suffix}", read_graph()), f"convert in.LG out{suffix}"


JOBS = {
    "`solve`": (lambda: sp.solve(read_graph()), "solve in.LG"),
    "`infer`": (lambda: sp.infer_marginals(read_graph()), "infer in.LG"),
    **{
        f"`convert` to `{suffix}`": create_conversion_job(suffix)
        for suffix in (".uai", ".fg", ".lp", ".mps", ".wcnf", ".wcsp", ".cfn")
    },
}

if __name__ == "__main__":
    print_interface_table("structpred", write_inputs, (4, 4000), JOBS)
