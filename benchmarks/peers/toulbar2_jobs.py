"""toulbar2 on a `.uai` file, in the peers' environment."""

import time

import pytoulbar2

from benchmarks.harness.report import measure_peak_megabytes

_TIMEOUT_FRACTION = 0.9  # toulbar2 reports no timeouts, and its timer can expire this early
_SETTINGS = {"default": {}, "vac": {"vac": 1}, "vns": {"vns": -4}}


def solve_file(path, setting, time_limit):
    """Return the CPU seconds with reading, whether it proved, the states and the peak megabytes."""

    def solve():
        started = time.thread_time()  # its timer lowers the process clock's resolution
        problem = pytoulbar2.CFN(**_SETTINGS[setting])
        problem.Read(path)
        solution = problem.Solve(timeLimit=time_limit)
        return time.thread_time() - started, solution and solution[0]

    initial_megabytes, (seconds, states) = measure_peak_megabytes(), solve()
    megabytes = measure_peak_megabytes() - initial_megabytes
    if seconds < 1:
        seconds = min(seconds, solve()[0], solve()[0])
    return seconds, seconds < _TIMEOUT_FRACTION * time_limit, states, megabytes
