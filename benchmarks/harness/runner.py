"""Run benchmarks, write their tables into the docs, and rebuild the summary and its plot.

A benchmark is a module that prints Markdown, and fails if the two sides' results differ in quality.
Results that miss an entry of `targets.toml` are listed on the terminal.
"""

import argparse
import os
import subprocess
import sys

from benchmarks.harness.pages import read_block, write_block
from benchmarks.harness.report import ROOT, parse_results
from benchmarks.harness.summary import write_summary
from benchmarks.harness.targets import find_target_misses

#: The module of each benchmark, relative to this package, in the summary's order.
BENCHMARKS = {
    "lp": "solvers.lp_speed",
    "lp-public": "solvers.lp_instances",
    "anytime": "solvers.anytime_speed",
    "solvers": "solvers.all_solvers",
    "small": "solvers.build_speed",
    "structures": "solvers.structure_speed",
    "clustering": "solvers.clustering",
    "likelihood": "solvers.likelihood_speed",
    "specialized": "solvers.specialized_speed",
    "threads": "solvers.thread_speed",
    "start": "solvers.start_speed",
    "growth": "solvers.growth",
    "formats": "solvers.format_speed",
    "sparsemap": "solvers.sparsemap_matching",
    "marginals": "solvers.marginal_speed",
    "hinge": "solvers.hinge_speed",
    "spo": "solvers.spo_speed",
    "qap": "solvers.quadratic_assignment",
    "soak": "solvers.soak",
    "soak-milp": "solvers.milp_soak",
    "supar": "parsing.supar_speed",
    "parser_scaling": "parsing.parser_scaling",
    "file_speed": "parsing.file_speed",
    "text_speed": "parsing.text_speed",
    "smatch": "parsing.smatch_speed",
    "queries": "features.library_queries",
    "files": "features.library_files",
    "parser_jobs": "features.parser_jobs",
    "ready_models": "accuracy.ready_models",
    "raw_text": "accuracy.raw_text",
    "fine_tuning": "accuracy.fine_tuning",
    "calibration": "accuracy.calibration",
    "round_trips": "accuracy.round_trips",
    "gpu-losses": "gpu.loss_speed",
    "gpu-lp": "gpu.lp_speed",
    "gpu-parser": "gpu.parser_speed",
}


def run_benchmark(name):
    """Run a benchmark with `OMP_NUM_THREADS=1`, and return whether it succeeded."""
    print(f"Running {name}", flush=True)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", f"benchmarks.{BENCHMARKS[name]}"]
    process = subprocess.run(
        command, stdout=subprocess.PIPE, encoding="utf-8", cwd=ROOT, env=environment
    )
    print(process.stdout)
    if process.returncode == 0:
        write_block(name, process.stdout)
    return process.returncode == 0


def read_results():
    """Return each benchmark's results in the docs. The list is empty if its block is."""
    return {name: parse_results(read_block(name)) for name in BENCHMARKS}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names_help = f"{', '.join(BENCHMARKS)} (default: all that need no GPU)"
    parser.add_argument("names", nargs="*", metavar="NAME", help=names_help)
    parser.add_argument("--summary", action="store_true", help="only rebuild the summary and plot")
    parser.add_argument("--gpu", action="store_true", help="run the benchmarks that need a GPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    read_results()  # a missing block must fail before a long run, not after it
    default_names = [name for name in BENCHMARKS if name.startswith("gpu-") == arguments.gpu]
    names = [] if arguments.summary else arguments.names or default_names
    failed = [name for name in names if not run_benchmark(name)]
    results = read_results()
    write_summary([row for rows in results.values() for row in rows if "ratio" in row])
    for message in find_target_misses(results):
        print(message)
    if failed:
        sys.exit(f"error: {', '.join(failed)} failed; the docs keep the previous figures")
