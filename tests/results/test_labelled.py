"""The data's labels in summaries, plots, exports and saved results."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import enkal as ek

DAYS = pd.date_range("2020-03-01", periods=8, name="date")
UNIT = pd.DataFrame({"head": np.arange(1.0, 9), "flow": np.ones(8)}, index=DAYS)


def sampled(unit, data):
    problem = ek.Problem(lambda p: p["k"] * unit, prior={"k": stats.norm(0, 3)}, data=data, noise_sd=0.5)
    return ek.sample(problem, ek.ESMDA(steps=1), members=2000, seed=0)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    data = 2 * UNIT
    data.loc["2020-03-03", "flow"] += 1
    data.loc["2020-03-05", "head"] = np.nan
    sampled(UNIT, data).save(path := tmp_path_factory.mktemp("labelled") / "result.npz")
    return ek.load(path)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def test_the_summary_names_the_datum_that_fits_worst(result):
    assert "noise sds, at flow[date=2020-03-03]" in result.summary()


def test_predictions_are_plotted_against_their_dates(result):
    ax = result.plot_predictions("flow")
    assert ax.get_xlabel() == "date"
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), DAYS.to_numpy())


def test_long_data_get_a_panel_for_each_other_label(tmp_path):
    long = UNIT.rename_axis(columns="well").stack()
    result = sampled(long, 2 * long)
    assert [ax.get_title() for ax in result.plot_predictions()] == ["well=head", "well=flow"]
    result.to_netcdf(tmp_path / "long.nc")
    with xr.open_datatree(tmp_path / "long.nc") as tree:
        assert tree["observed_data/well"].values.tolist() == ["head", "flow"] * 8


def test_complex_data_are_shown_and_exported_by_part():
    result = sampled(unit := np.arange(1, 6) * (1 + 2j), 2 * unit)
    for x in (None, np.arange(5)):
        assert [ax.get_title() for ax in result.plot_predictions(x=x)] == ["part=real", "part=imag"]
    np.testing.assert_array_equal(result.to_datatree()["observed_data/output"].sel(complex="imag"), 2 * unit.imag)
    result.plot()


def test_the_tree_has_the_dates(result, tmp_path):
    result.to_netcdf(tmp_path / "result.nc")
    with xr.open_datatree(tmp_path / "result.nc") as tree:
        assert tree["predictions/head"].dims == ("chain", "draw", "date")
        assert tree["observed_data/flow"].sel(date="2020-03-03") == 3


def test_cross_validation_counts_only_the_data_that_there_are(result):
    tree = result.to_datatree()
    np.testing.assert_array_equal(tree["log_likelihood/head_observed_date"], DAYS.delete(4))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz

    loo = arviz.loo(arviz.from_datatree(tree), var_name="head", pointwise=True)
    assert loo.n_data_points == 7
    assert np.isfinite(loo.pareto_k).all()
