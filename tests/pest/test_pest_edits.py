"""A control file that is edited after a study."""

import re

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("old", "new", "weights", "ninth"),
    [("h2 5.2  2.0", "h2 5.2  0.0", [2, 0, 2, 1, 1], 0), ("h9 0.0  0.0", "h9 17.0 1.0", [2, 2, 2, 1, 1], 1)],
)
def test_a_weight_may_be_taken_away_or_given_to_a_forecast(case, old, new, weights, ninth):
    case("run", "case.pst", "--goal", "sample")
    case.edit(old, new)
    outcome = case("run", "case.pst")
    assert re.search(r"Changed since the last run: .*data.* starts from \d+ stored runs", outcome.err)
    rows = np.vstack([case.design * np.c_[weights], [ninth, 9 * ninth], np.diag(1 / case.sd)])
    covariance = np.linalg.inv(rows.T @ rows)
    mean = covariance @ rows.T @ np.r_[case.data * weights, 17 * ninth, case.mean / case.sd]
    found = [row["mean"] for name, row in case.json("run", "case.pst")["summary"].items() if name in ("base", "slope")]
    assert (np.abs(found - mean) < 4 * np.sqrt(np.diagonal(covariance) / 400)).all()
