"""SparseMAP on a 20 × 20 matching, against a quadratic program that shares no code with it.

python -m benchmarks.solvers.sparsemap_matching
"""

import numpy as np

from benchmarks.harness.report import format_number, print_header, print_row
from testing.birkhoff_projection import ENCODINGS, measure_errors

SEED_COUNT = 10
SCALES = 0.0, 0.01, 0.1, 1.0, 10.0  # the scores' standard deviation: from all ties to nearly MAP


def main() -> None:
    print_header("Factors", "Scale", "Value error", "Gradient error", "Forward, ms", "Backward, ms")
    for name, encoding in ENCODINGS.items():
        for scale in SCALES:
            results = np.array(
                [measure_errors(encoding, scale, seed) for seed in range(SEED_COUNT)]
            )
            value, gradient = results[:, :2].max(0)
            forward, backward = 1000 * np.median(results[:, 2:], axis=0)
            errors, times = (
                (f"{value:.0e}", f"{gradient:.0e}"),
                (format_number(forward), format_number(backward)),
            )
            print_row(f"`{name}`", f"{scale:g}", *errors, *times)


if __name__ == "__main__":
    main()
