"""A table of jobs that have both a Python call and a command, each on a small and a large input."""

import contextlib
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks.harness.processes import measure_process_seconds
from benchmarks.harness.report import format_number, measure_cpu_seconds, print_header, print_row


def _measure_job(package, directories, function, command):
    small, large = directories
    with contextlib.chdir(small):
        seconds = [measure_cpu_seconds(function)[0]]
    with contextlib.chdir(large):
        started = time.process_time()
        function()
        seconds.append(time.process_time() - started)
    for directory in directories if command else ():
        seconds.append(measure_process_seconds("-m", package, *command.split(), cwd=directory))
    return seconds


def print_interface_table(package, write_inputs, sizes, jobs):
    """Print each job's time as a multiple of the first job's, with the same input and interface.

    Args:
        package: The package whose command the jobs run.
        write_inputs: Writes the input files of a size to a directory.
        sizes: The small size and the large one.
        jobs: By title, a function and a command line, or None, that read the working directory.
    """
    warnings.simplefilter("ignore")
    print_header("Job", "Python, small", "large", "Command, small", "large")
    with tempfile.TemporaryDirectory() as root:
        directories, baseline = [Path(root, str(size)) for size in sizes], None
        for directory, size in zip(directories, sizes, strict=True):
            directory.mkdir()
            write_inputs(directory, size)
        for title, job in jobs.items():
            seconds = _measure_job(package, directories, *job)
            baseline = baseline or seconds
            cells = [f"{format_number(a / b)}×" for a, b in zip(seconds, baseline, strict=False)]
            print_row(title, *cells, *[""] * (len(baseline) - len(cells)))
    small, large = (format_number(b / a) for a, b in zip(baseline[:2], baseline[2:], strict=True))
    print(f"\nIn the first row, the command takes {small}× and {large}× the time of the call.")
