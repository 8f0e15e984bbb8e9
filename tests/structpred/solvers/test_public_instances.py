"""The public instances, against their known relaxations and optima."""

import csv

import pytest

import structpred as sp


@pytest.mark.filterwarnings("ignore:.*at the end")
def test_known_values_are_met(shared):
    directory = shared / "graphs"
    with (directory / "optima.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert rows
    for row in rows:
        name, relaxation, optimum = row["file"], float(row["lp_value"]), float(row["map_value"])
        evidence = directory / f"{name}.evid"
        (graph,) = sp.read(directory / name, evidence if evidence.exists() else None)
        lp, ad3, exact = (sp.solve(graph, solver) for solver in ("lp", "ad3", "exact"))
        error = 1e-8 * max(1, abs(optimum))
        assert optimum - error <= lp.bound <= relaxation + 1e-3 * max(1, abs(relaxation)), name
        assert ad3.has_assignment and ad3.score <= optimum + error, name
        assert (exact.status, exact.score) == ("optimal", pytest.approx(optimum, abs=error)), name
