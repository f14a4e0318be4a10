"""Plots, tables and exports."""

import io
import sys
import warnings
from datetime import datetime, timedelta
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray
from problems import Linear, decay_problem
from scipy import stats

import enkal as ek


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def posterior():
    return ek.sample(decay_problem(), ek.ESMDA(), members=400, seed=0)


def rendered(axes):
    np.ravel(axes)[0].figure.savefig(io.BytesIO(), dpi=30)
    return axes


def test_plots_show_the_results_own_numbers(posterior):
    ax = posterior.plot_predictions(next(iter(posterior.data)))
    name = ax.get_ylabel()
    data, median = ax.lines
    np.testing.assert_equal(data.get_ydata(), posterior.data[name])
    np.testing.assert_allclose(median.get_ydata(), np.median(posterior.predictions[name], axis=0))
    residuals = np.concatenate([line.get_ydata() for line in posterior.plot_residuals().lines[:-1]])
    assert np.nansum(residuals**2) == pytest.approx(posterior.fit.chi_square)


def test_the_priors_curve_is_its_density_after_saving(tmp_path):
    problem = ek.Problem(lambda p: [p["a"]], prior={"a": stats.norm(3, 2)}, data=[4.0], noise_sd=0.3)
    ek.sample(problem, ek.ESMDA(), seed=0).save(tmp_path / "result")
    x, density = ek.load(tmp_path / "result").plot_marginals().lines[0].get_data()
    np.testing.assert_allclose(density, stats.norm(3, 2).pdf(x), rtol=0.02)


def test_many_parameters_share_one_panel():
    result = ek.sample(Linear(200, 30).problem(), ek.ESMDA(), members=50, seed=0)
    assert len(result.plot_marginals().lines[0].get_xdata()) == 200
    assert result.plot_pairs().get_title() == "posterior correlation"
    assert result.plot_pairs(["parameter[0]", "parameter[7]"]).shape == (2, 2)
    assert len(rendered(result.plot().axes)) == 4


def test_a_field_lies_along_its_own_coordinates():
    prior = {"k": ek.Matern(ek.Grid((8, 6), (4, 2)), length=1)}
    problem = ek.Problem(lambda p: p["k"][0], prior=prior, data=np.ones(6), noise_sd=0.1)
    result = ek.sample(problem, ek.ESMDA(), members=30, seed=0)
    for ax, expected in zip(result.plot_field(), (result.estimate, result.sd), strict=True):
        np.testing.assert_allclose(ax.collections[0].get_array(), expected["k"].T)
    assert result.to_datatree()["posterior"]["k_dim_0"][-1] == pytest.approx(4)


def test_a_positive_field_is_shown_by_its_logarithm():
    prior = ek.LogNormal(ek.Matern(ek.Grid((5, 4)), length=1))
    result = ek.sample(ek.Problem(lambda k: k[0], prior=prior, data=np.ones(4), noise_sd=0.3), ek.ESMDA(2), seed=0)
    mean, sd = (ax.collections[0] for ax in result.plot_field(limits=(-1, 2)))
    np.testing.assert_allclose(sd.get_array(), np.log10(result.samples).std(axis=0, ddof=1).T)
    assert mean.get_clim() == (-1, 2)
    np.testing.assert_allclose(result.plot_field(log=False)[0].collections[0].get_array(), result.estimate.T)


@pytest.mark.parametrize("shear", [0, 0.3])
def test_draws_on_a_grid_are_shown_as_a_map(shear):
    points = ek.Grid((5, 4), (2, 3)).points @ [[1, 0], [shear, 1]]
    prior = ek.Draws(np.random.default_rng(0).normal(size=(30, 5, 4)), coords=points)
    result = ek.sample(ek.Problem(lambda k: k[0], prior=prior, data=np.ones(4), noise_sd=1), seed=0)
    assert result.plot_field()[0].collections[0].get_array().shape == ((20,) if shear else (4, 5))


def test_predictions_take_a_level_a_colour_and_a_label(posterior):
    name = next(iter(posterior.data))
    ax = posterior.plot_predictions(name, level=0.5, color="red", label="wet")
    heights = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert heights.max() == pytest.approx(np.quantile(posterior.predictions[name], 0.75, axis=0).max())
    posterior.plot_predictions(name, level=0.5, ax=ax)
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["with noise, 50%", "data", "wet", "model, 50%"]
    with pytest.raises(ek.InputError, match="share under 1"):
        posterior.plot_predictions(level=95)


def test_the_times_of_the_data_are_not_given_to_a_forecast():
    problem = ek.Problem(
        lambda a: {"now": a * np.ones(5), "later": a * np.ones(5)},
        prior=stats.norm(),
        data={"now": np.ones(5)},
        noise_sd=1,
    )
    now, later = ek.sample(problem, ek.ESMDA(1), seed=0).plot_predictions(x=10 + np.arange(5))
    assert (now.lines[-1].get_xdata()[0], later.lines[-1].get_xdata()[0]) == (10, 0)


def test_the_truth_is_marked_even_far_from_the_draws(posterior):
    ax = posterior.plot_marginals("rate", truth={"rate": 5.0})
    assert ax.lines[0].get_xdata()[0] == 5 < ax.get_xlim()[1]
    with pytest.raises(ek.InputError, match="truth has shape"):
        posterior.plot_marginals(truth={"rate": [1, 2]})


def test_a_best_fit_shows_no_ensemble_as_a_posterior():
    result = ek.optimize(decay_problem(), seed=0)
    assert rendered(result.plot().axes)[0].lines[0].get_xdata()[0] == next(iter(result.estimate.values()))
    assert "posterior" not in result.to_datatree().children
    assert result.to_dataframe()["rate"].tolist() == [result.estimate["rate"]]
    with pytest.raises(ek.InputError, match="no draws"):
        result.plot_pairs()


def test_names_stay_text():
    name = r"<b>$\nothing$"
    problem = ek.Problem(lambda p: [p[name]], prior={name: stats.norm()}, data=[0.0], noise_sd=1)
    result = ek.sample(problem, ek.ESMDA(), seed=0)
    rendered(result.plot_marginals())
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    with pytest.raises(ek.InputError, match="no 'other' to plot"):
        result.plot_marginals("other")


@pytest.mark.parametrize("size", [2, 200])
def test_a_track_is_plotted(size):
    model = ek.StateSpace(0.9 * np.eye(size), np.eye(size), initial=stats.norm(np.zeros(size)), noise_sd=1, model_sd=1)
    track = ek.assimilate(model, np.random.default_rng(0).normal(size=(12, size)), ek.KalmanFilter())
    assert len(rendered(track.plot().axes)) == (4 if size == 2 else 5)
    np.testing.assert_equal(track.plot_states(1).lines[0].get_ydata(), track.mean[:, 1])
    np.testing.assert_equal(
        track.plot_ranks().patches[0].get_data().values, track.rank_histogram(4 if size == 2 else 20)
    )
    np.testing.assert_equal(track.to_dataframe()["state[1]"].to_numpy(), np.c_[track.mean[:, 1], track.sd[:, 1]])
    assert "<table>" in track._repr_html_()


def test_arviz_reads_the_export(posterior, tmp_path):
    posterior.to_netcdf(path := tmp_path / "result.nc")
    with xarray.open_datatree(path) as tree:
        xarray.testing.assert_identical(tree, posterior.to_datatree())
    with warnings.catch_warnings(action="ignore"):
        import arviz

        table = arviz.summary(arviz.from_netcdf(path), kind="stats", round_to="none")
    assert table.loc["rate", "mean"] == pytest.approx(posterior.estimate["rate"])
    groups = {"posterior", "prior", "observed_data", "posterior_predictive", "predictions", "log_likelihood"}
    assert set(tree.children) == groups
    np.testing.assert_equal(posterior.to_dataframe()["rate"].to_numpy(), posterior.samples["rate"])


def test_replicated_data_carry_each_draws_noise_level():
    result = ek.sample(Linear(2, 6).problem(noise_sd=stats.halfnorm(scale=5)), seed=0)
    tree = result.to_datatree()
    noise = (tree["posterior_predictive/output"] - tree["predictions/output"]) / tree["posterior/noise_sd"]
    assert float(noise.std()) == pytest.approx(1, abs=4 / np.sqrt(2 * noise.size))
    expected = stats.norm.logpdf(result.data, result.predictions, result.noise_sd["noise_sd"][:, None])
    np.testing.assert_allclose(tree["log_likelihood/output"][0], expected)


def test_a_missing_extra_names_its_command(posterior, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install '\.\[export\]'"):
        posterior.to_datatree()


def test_the_labels_of_python_dates_do_not_run_together():
    problem = ek.Problem(lambda x: x * np.ones(49), prior=stats.norm(), data=np.zeros(49), noise_sd=1)
    result = ek.sample(problem, ek.ESMDA(steps=1), members=10, seed=0)
    ax = rendered(result.plot_predictions(x=[datetime(2026, 3, 2) + timedelta(day) for day in range(49)]))
    ax.figure.draw_without_rendering()
    assert not any(a.overlaps(b) for a, b in pairwise(text.get_window_extent() for text in ax.get_xticklabels()))
