from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import sdp
from sdp.graph_parser.calibration import Calibration
from sdp.graph_parser.parser import list_arc_outcomes


def test_fitting_recovers_a_known_miscalibration():
    generator = np.random.default_rng(0)
    log_odds = generator.normal(2, 3, 50_000)
    is_correct = generator.random(len(log_odds)) < expit(0.5 * log_odds - 0.3)
    calibration = Calibration.fit_confidences(expit(log_odds), is_correct)
    assert (calibration.slope, calibration.intercept) == pytest.approx((0.5, -0.3), abs=0.03)


@pytest.mark.parametrize(
    ("confidences", "is_correct"),
    [([], []), ([1.0] * 9, [True] * 9), ([0.0, 1.0] * 99, [True, False] * 99)],
)
def test_degenerate_dev_data_keeps_the_ranking(confidences, is_correct):
    calibration = Calibration.fit_confidences(confidences, is_correct)
    calibrated = calibration.transform_confidences(np.array([0, 0.2, 0.8, 1]))
    assert (np.diff([0, *calibrated, 1]) > 0).all()


def test_a_stored_model_is_as_confident_as_it_is_precise_on_dev(
    joint_model, train_corpus, tmp_path
):
    """Every other dev graph has no arcs, which only calibration can tell the model."""
    graphs = train_corpus["roles"][:100]
    dev = [replace(graph, arcs=()) if index % 2 else graph for index, graph in enumerate(graphs)]
    corpora = {"roles": graphs}, {"roles": dev}
    sdp.train(*corpora, out=tmp_path, init=joint_model, epochs=0, quiet=True)
    initial, parser = sdp.load(joint_model), sdp.load(tmp_path)
    confidences, is_correct = list_arc_outcomes(dev, parser.parse(dev, "roles"))
    assert np.mean(is_correct) < 0.7
    assert np.mean(confidences) == pytest.approx(np.mean(is_correct), abs=0.02)
    assert parser.inventory.tasks[0].calibration == initial.inventory.tasks[0].calibration
