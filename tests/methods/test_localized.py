from functools import partial

import numpy as np
import pytest
from scipy import stats

import enkal as ek

GRID = ek.Grid(1200, 60.0)
POINTS, SEEN, NOISE = GRID.axes[0], np.arange(10, 1200, 20), 0.3
FIELD = ek.Matern(GRID, length=0.6)
COVARIANCE = (1 + (gaps := np.abs(POINTS[:, None] - POINTS) / 0.6)) * np.exp(-gaps)
GAIN = np.linalg.solve(COVARIANCE[SEEN][:, SEEN] + NOISE**2 * np.eye(60), COVARIANCE[SEEN]).T
DATA = FIELD.draw(1, 7)[0, SEEN] + NOISE * np.random.default_rng(8).standard_normal(60)
MEAN, SD = GAIN @ DATA, np.sqrt(1 - np.vecdot(GAIN, COVARIANCE[:, SEEN]))
DISTANCE = ek.DistanceTaper(4.0, POINTS[SEEN])


def problem(prior=FIELD, forward=lambda field: field[:, SEEN], **options):
    return ek.Problem(forward, prior=prior, data=DATA, **{"noise_sd": NOISE} | options, vectorized=True)


def error(estimate):
    """In posterior standard deviations."""
    return np.sqrt(np.mean(((estimate - MEAN) / SD) ** 2))


@pytest.mark.parametrize("prior", [FIELD, ek.Draws(FIELD.draw(100, 1), POINTS)], ids=["field", "draws"])
@pytest.mark.parametrize(
    "method",
    [
        ek.ESMDA(),
        ek.ESMDA(4, "perturbed", DISTANCE),
        ek.EnRML(localization="adaptive"),
        ek.EnRML(localization=DISTANCE),
    ],
)
def test_localised_samplers_come_near_the_exact_posterior(prior, method):
    result = ek.sample(problem(prior), method, members=100, seed=0)
    assert error(result.estimate) < 0.6
    assert 0.85 < np.mean(result.samples.std(axis=0) / SD) < 1.35
    assert result.verdict.level == "approximate"
    assert "localis" in " ".join(result.verdict.reasons)


@pytest.mark.parametrize(("solve", "name"), [(ek.sample, "ESMDA"), (ek.optimize, "EKI")])
def test_the_default_reports_a_method_that_gives_the_same_answer_when_named(solve, name):
    stated = problem(ek.Draws(FIELD.draw(25, 1)))  # too few to fit a Gaussian to
    default, named = solve(stated, seed=0), getattr(ek, name)(localization="auto")
    assert default.method == repr(named)
    np.testing.assert_array_equal(solve(stated, named, seed=0).ensemble, default.ensemble)


def test_the_same_without_localisation_does_not():
    plain, tapered = (ek.sample(problem(), ek.ESMDA(localization=each), seed=0) for each in (None, "auto"))
    assert error(plain.estimate) > 2 * error(tapered.estimate)
    assert np.mean(plain.sd / SD) < 0.9 < np.mean(tapered.sd / SD)


@pytest.mark.parametrize("method", [None, ek.EKI(localization="adaptive"), ek.EKI(localization=DISTANCE)])
def test_localised_best_fits_come_near_the_mode(method):
    result = ek.optimize(problem(ek.Draws(FIELD.draw(100, 1), POINTS)), method, seed=0)
    assert error(result.estimate) < 0.6
    assert result.verdict.level == "approximate"
    assert "localis" in " ".join(result.verdict.reasons)
    assert result.fit.chi_square == pytest.approx(np.sum((result.estimate[SEEN] - DATA) ** 2) / NOISE**2)


@pytest.mark.parametrize("count", [3, 30])
def test_es_mda_drops_the_taper_where_no_datum_has_a_local_effect(count):
    matrix = np.random.default_rng(0).standard_normal((2000, count)) / 2000**0.5
    prior, data = stats.norm(np.zeros(2000)), np.ones(count)
    result = ek.sample(
        ek.Problem(lambda u: u @ matrix, prior=prior, data=data, noise_sd=0.1, vectorized=True), ek.ESMDA(), seed=0
    )
    assert np.abs(result.predictions.mean(axis=0) - 1).max() < 0.1
    assert "dropped" in " ".join(result.verdict.reasons)


def test_a_taper_that_cuts_everything_is_unreliable():
    result = ek.sample(problem(), ek.ESMDA(localization=ek.DistanceTaper(1.0, POINTS[SEEN] + 100)), seed=0)
    assert result.verdict.level == "unreliable"


def test_scalars_lognormal_fields_failures_and_unknown_noise_go_together():
    def forward(p):
        return np.where(p["shift"][:, None] > 0.15, np.nan, np.log(p["k"][:, SEEN]) + p["shift"][:, None])

    prior = {"k": ek.LogNormal(FIELD), "shift": stats.norm(0, 0.1)}
    result = ek.sample(
        problem(prior, forward, noise_sd=stats.lognorm(0.2, scale=NOISE)), ek.ESMDA(localization=DISTANCE), seed=0
    )
    assert result.failures
    assert error(np.log(result.samples["k"]).mean(axis=0)) < 0.7


@pytest.mark.parametrize("solve", [partial(ek.sample, method=ek.ESMDA()), ek.optimize])
def test_a_resumed_study_equals_an_unbroken_one(solve, tmp_path):
    stated = problem(ek.Draws(FIELD.draw(40, 1)))
    solve(stated, seed=0, max_runs=80, store=tmp_path)
    np.testing.assert_array_equal(solve(stated, store=tmp_path).ensemble, solve(stated, seed=0).ensemble)


def test_a_localised_best_fit_keeps_to_bounds_and_may_lie_on_them():
    seen = []

    def forward(fields):
        seen.append(np.abs(fields).max())
        return fields[:, SEEN]

    result = ek.optimize(problem(ek.Draws(FIELD.draw(100, 1)), forward, bounds=(-1, 1)), seed=0)
    assert "localis" in " ".join(result.verdict.reasons)
    assert max(seen) == np.abs(result.estimate).max() == 1
    assert error(result.estimate - np.clip(MEAN, -1, 1) + MEAN) < 0.6


def test_many_independent_parameters_with_bounds_are_fitted_in_few_runs():
    result = ek.optimize(problem(stats.norm(np.zeros(6000)), bounds=(-1, 1)), seed=0)
    expected = np.clip(DATA / (1 + NOISE**2), -1, 1)
    assert result.runs < 1000
    assert np.abs(result.estimate).max() == 1
    assert np.std(result.estimate[SEEN] - expected) < NOISE


def test_what_cannot_be_localised_is_refused_before_any_run():
    with pytest.raises(ek.InputError, match="needs coords"):
        ek.Run(problem(ek.Draws(FIELD.draw(20, 1))), ek.ESMDA(localization=DISTANCE))
    with pytest.raises(ek.InputError, match="cannot combine localization with momentum"):
        ek.Run(problem(), ek.EKI(momentum=True, localization="adaptive"))
    phases = ek.LevelSet(FIELD, thresholds=[0], values=[0, 1])
    with pytest.raises(ek.InputError, match="moves by its modes"):
        ek.Run(problem(phases), ek.ESMDA(localization=ek.DistanceTaper(4.0, POINTS[SEEN], POINTS)))


@pytest.mark.parametrize("step_length", [1, 0.4])
def test_damped_steps_of_localised_enrml_reach_the_posterior_mean_at_few_precise_data(step_length):
    seen, data = SEEN[::10], np.array([2, -1.5, 1, 0, -2, 1])
    stated = ek.Problem(lambda u: u[:, seen], prior=FIELD, data=data, noise_sd=0.1, vectorized=True)
    method = ek.EnRML(step_length=step_length, localization=ek.DistanceTaper(4.0, POINTS[seen]))
    draws = ek.sample(stated, method, members=100, seed=0).samples[:, seen]
    # The mean of 100 exact draws has a standard error of a tenth of their sd, which is about the noise's.
    assert np.sqrt(np.mean((draws.mean(axis=0) - data / 1.01) ** 2)) < 2 * 0.1 / 10
    assert draws.std(axis=0).mean() == pytest.approx(0.1, rel=4 / (2 * draws.size) ** 0.5)


def test_unperturbed_steps_which_would_stop_short_of_the_best_fit_are_refused():
    method = ek.EKI("unperturbed", localization="adaptive")
    with pytest.raises(ek.InputError, match="unperturbed"):
        ek.Run(problem(), method)
    assert len(ek.Run(problem(), method, regularization=0).ask())


def test_a_study_is_not_resumed_with_other_positions(tmp_path):
    array, method = FIELD.draw(20, 1), ek.ESMDA(localization=DISTANCE)
    ek.sample(problem(ek.Draws(array, POINTS)), method, seed=0, max_runs=20, store=tmp_path)
    with pytest.raises(ek.InputError, match="prior"):
        ek.sample(problem(ek.Draws(array, POINTS[::-1])), method, store=tmp_path)
