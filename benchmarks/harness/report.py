"""A CPU timer, and the Markdown that the runner copies into the docs.

The peers' environment imports this module, so it must not import `structpred` or `sdp`.
"""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
SHARED_DIRECTORY = ROOT.parent / "shared"  # corpora and public instances, outside the repository
HINGE_CONFIG = ROOT / "benchmarks" / "hinge.toml"

_MIN_SECONDS = 0.1  # a short call is repeated until its times sum to this


def measure_cpu_seconds(function, repeats=3):
    """Return the median CPU time of `function` after one warm-up call, and its result."""
    result, times = function(), []
    while len(times) < repeats or sum(times) < _MIN_SECONDS:
        started = time.process_time()
        function()
        times.append(time.process_time() - started)
    return float(np.median(times)), result


def measure_peak_megabytes():
    """Return this process's peak resident memory. `ru_maxrss` would include its parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def format_number(value):
    """Format with at least three significant digits, without an exponent or trailing zeros."""
    if value >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, unique=False, fractional=False, trim="-")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def _print_result(**fields):
    print(f"\n<!-- headline {json.dumps(fields, ensure_ascii=False)} -->")


def print_headline(work, against, ratio):
    """Record the speed-up of `work` over `against`, for the summary and `targets.toml`."""
    _print_result(work=work, against=against, ratio=float(f"{ratio:.3g}"))


def print_duration(work, seconds):
    """Record an absolute time, for `targets.toml` only."""
    _print_result(work=work, seconds=float(f"{seconds:.3g}"))


def parse_results(text):
    """Return the fields of each `print_headline` and `print_duration` comment in `text`."""
    return [json.loads(fields) for fields in re.findall(r"<!-- headline (.*) -->", text)]


def require(condition, message):
    """Exit with `message` unless `condition` holds: times are comparable only at equal quality."""
    if not condition:
        sys.exit(f"error: {message}")
