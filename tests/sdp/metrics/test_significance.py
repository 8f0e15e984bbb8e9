from itertools import product

import numpy as np
import pytest

from sdp.metrics.significance import run_paired_bootstrap

SYSTEM = np.array([(5, 5, 5), (7, 6, 4), (3, 4, 3), (9, 9, 6), (4, 4, 4)])
BASELINE = np.array([(5, 4, 2), (7, 7, 6), (3, 3, 1), (9, 8, 7), (4, 5, 3)])


def compute_f1_difference(rows):
    f1 = [2 * c[rows, 2].sum() / c[rows, :2].sum() for c in (SYSTEM, BASELINE)]
    return f1[0] - f1[1]


def test_p_value_approximates_exhaustive_resampling():
    observed = compute_f1_difference(list(range(5)))
    exact = np.mean(
        [compute_f1_difference(list(rows)) > 2 * observed for rows in product(range(5), repeat=5)]
    )
    result = run_paired_bootstrap(SYSTEM, BASELINE)
    assert result.gain == pytest.approx(observed)
    assert result.p == pytest.approx(exact, abs=0.015)


def test_bonferroni_correction_can_remove_significance():
    system, baseline = np.tile(SYSTEM, (12, 1)), np.tile(BASELINE, (12, 1))
    uncorrected, corrected = (run_paired_bootstrap(system, baseline, count) for count in (1, 10))
    assert corrected.corrected_p == pytest.approx(10 * uncorrected.p)
    assert uncorrected.significant
    assert not corrected.significant


@pytest.mark.parametrize("other", [SYSTEM, BASELINE])
def test_no_gain_is_never_significant(other):
    assert run_paired_bootstrap(BASELINE, other).p == 1
