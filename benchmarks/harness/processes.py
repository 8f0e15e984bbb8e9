"""The CPU time of a child process."""

import resource
import subprocess
import sys


def measure_process_seconds(*arguments, **options):
    """Run Python with `arguments`, and discard its output. `options` are for `subprocess.run`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
