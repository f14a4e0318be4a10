"""The filters with one covariance, against exact answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from state_spaces import COV, MEAN, MODEL_COV, NOISE_COV, OBSERVE, STEP, exact, linear, with_gaps

import enkal as ek
from enkal.models.lorenz import lorenz63

DATA = ek.twin(linear(), 12, seed=0).observations


def test_the_nile_values_are_the_published_ones(data_folder):
    flow = np.loadtxt(data_folder / "nile/nile.csv", delimiter=",", skiprows=1, usecols=1)
    model = ek.StateSpace([[1]], [[1]], initial=stats.norm(flow[0], 15099**0.5), noise_cov=15099, model_cov=1469.1)
    track = ek.assimilate(model, flow[1:], ek.KalmanFilter())
    found = track.log_likelihood, track.mean[-1, 0], track.sd[-1, 0] ** 2
    assert found == pytest.approx((-632.545625, 798.370293, 4032.157942), abs=1e-6, rel=0)
    assert track.verdict.level == "verified"


def assert_exact(track, data, **parts):
    mean, sd, log_likelihood = exact(data, **parts)
    assert_allclose(track.smoothed.mean, mean, atol=1e-7)
    assert_allclose(track.smoothed.sd, sd, atol=1e-6)
    assert_allclose([track.mean[-1], track.sd[-1]], [mean[-1], sd[-1]], atol=1e-6)
    assert track.log_likelihood == pytest.approx(log_likelihood, abs=1e-7)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 6), st.integers(0, 4))
def test_any_changing_model_with_gaps_and_singular_noise_is_exact(seed, size, most_data, rank):
    rng = np.random.default_rng(seed)
    widths = rng.integers(1, most_data + 1, 5)
    parts = {
        "step": [rng.standard_normal((size, size)) / size for _ in widths],
        "observe": [rng.standard_normal((width, size)) for width in widths],
        "noise_cov": [np.eye(width) + 0.5 for width in widths],
        "model_cov": [root @ root.T for root in rng.standard_normal((5, size, rank))],
    }
    data = [np.where(rng.random(width) < 0.3, np.nan, rng.standard_normal(width)) for width in widths]
    data[0][0] = 1.0
    model = ek.StateSpace(
        **{key: ek.Varying(part) for key, part in parts.items()}, initial=stats.norm(np.ones(size), 2)
    )
    assert_exact(ek.assimilate(model, data, smooth=True), data, mean=np.ones(size), cov=4 * np.eye(size), **parts)


def test_a_settled_gain_is_reused_and_dropped_when_data_go_missing():
    data = ek.twin(linear(), 160, seed=1).observations
    data[120, 0] = data[125] = np.nan
    assert_exact(ek.assimilate(linear(), data, smooth=True), data)
    running, gains = ek.Filter(linear()), []
    for row in data[:100]:
        running.predict()
        running.update(row)
        gains.append(running.belief.gain)
    assert gains[-1] is gains[-2]


def test_a_forecast_is_the_filter_without_data():
    track = ek.assimilate(linear(), DATA, forecast=4)
    mean, sd, _ = exact(np.vstack([DATA, np.full((4, 2), np.nan)]))
    assert_allclose([track.forecast.mean, track.forecast.sd], [mean[-4:], sd[-4:]], atol=1e-10)


def test_a_vague_prior_and_sharp_data_give_the_least_squares_line():
    times = np.arange(-49.0, 1.0)
    data = 3 + 0.5 * times + 1e-4 * np.random.default_rng(0).standard_normal(50)
    model = ek.StateSpace([[1, 1], [0, 1]], [1, 0], initial=stats.norm([0, 0], 1e6), noise_sd=1e-4)
    track = ek.assimilate(model, data, smooth=True)
    line, cov = np.polyfit(times, data, 1, cov="unscaled")
    assert_allclose(track.mean[-1], line[::-1], atol=1e-8)
    assert_allclose(track.sd[-1], 1e-4 * np.sqrt(np.diag(cov))[::-1], rtol=1e-5)
    assert_allclose(track.smoothed.mean[:, 0], np.polyval(line, times), atol=1e-8)


def test_ten_correlated_looks_at_one_value():
    model = ek.StateSpace(1, np.ones((10, 1)), initial=stats.norm(), noise_cov=0.9 + 0.1 * np.eye(10))
    assert ek.assimilate(model, np.ones((1, 10))).sd[0, 0] ** 2 == pytest.approx(0.91 / 1.91)


def test_many_data_need_no_matrix_of_data_by_data(peak_bytes):
    observe = np.random.default_rng(0).standard_normal((20_000, 2))
    model = ek.StateSpace(1, observe, initial=stats.norm([0, 0]), noise_sd=1)
    assert peak_bytes(lambda: ek.assimilate(model, np.zeros((2, 20_000)))) < 20e6


@pytest.mark.parametrize("form", ["known", "ensemble", "list", "new kind"])
def test_each_form_of_initial_gives_its_moments(form):
    ensemble = np.random.default_rng(0).standard_normal((9, 3))
    pair = stats.multivariate_normal(MEAN[1:], COV[1:, 1:])
    initial, mean, cov = {
        "known": (MEAN, MEAN, np.zeros((3, 3))),
        "ensemble": (ek.Draws(ensemble), ensemble.mean(0), np.cov(ensemble.T)),
        "list": ([stats.expon(), pair], MEAN, COV * [[1, 0, 0], [0, 1, 1], [0, 1, 1]]),
        "new kind": (stats.Normal(mu=MEAN, sigma=2), MEAN, 4 * np.eye(3)),
    }[form]
    assert_exact(ek.assimilate(linear(initial=initial), DATA, ek.KalmanFilter(), smooth=True), DATA, mean=mean, cov=cov)


def test_sparse_matrices_and_low_rank_noise_mean_what_dense_ones_do():
    from scipy.sparse import csr_array

    factor = np.array([1.0, 0.5, -1.0])
    model = linear(step=csr_array(STEP), observe=csr_array(OBSERVE), model_cov=ek.LowRank(factor, [0.1, 0, 0.2]))
    dense = np.outer(factor, factor) + np.diag([0.1, 0, 0.2])
    assert_exact(ek.assimilate(model, DATA, smooth=True), DATA, model_cov=dense)


@pytest.mark.parametrize("jacobians", [{}, {"step_jacobian": lambda x: STEP, "observe_jacobian": lambda x: OBSERVE}])
def test_the_extended_filter_is_exact_on_a_linear_model(jacobians):
    model = linear(step=lambda x: x @ STEP.T, observe=lambda x: x @ OBSERVE.T, **jacobians)
    data = with_gaps(DATA)
    assert_exact(ek.assimilate(model, data, ek.ExtendedKalmanFilter(inflation=1), smooth=True), data)


def test_the_extended_filter_follows_its_equations_on_a_nonlinear_model():
    model = ek.StateSpace(np.sin, np.exp, initial=stats.norm(1, 0.3), noise_sd=0.2, model_sd=0.1)
    track = ek.assimilate(model, [2.0], ek.ExtendedKalmanFilter(inflation=1.1))
    mean, variance = np.sin(1), 1.1**2 * (np.cos(1) ** 2 * 0.09 + 0.01)
    gain = variance * np.exp(mean) / (variance * np.exp(2 * mean) + 0.04)
    assert track.mean[0, 0] == pytest.approx(mean + gain * (2 - np.exp(mean)))
    assert track.sd[0, 0] ** 2 == pytest.approx(variance * (1 - gain * np.exp(mean)), rel=1e-5)


def test_3dvar_minimises_its_cost_at_every_step():
    track = ek.assimilate(linear(), DATA, ek.ThreeDVar(background_cov=MODEL_COV))
    forecasts = np.vstack([MEAN, track.mean[:-1]]) @ STEP.T
    misfit_slope = (track.mean @ OBSERVE.T - DATA) @ np.linalg.solve(NOISE_COV, OBSERVE)
    assert_allclose(misfit_slope + (track.mean - forecasts) @ np.linalg.inv(MODEL_COV), 0, atol=1e-12)


@pytest.mark.parametrize("size", [20, 55])
@pytest.mark.parametrize(("width", "rank"), [(1, 55), (100, 3)], ids=["mild", "vague and singular"])
def test_larger_models_are_exact_whichever_way_they_are_factored(size, width, rank):
    rng = np.random.default_rng(size)
    root, step = rng.standard_normal((size, rank)) / 5, 0.9 * stats.ortho_group.rvs(size, random_state=0)
    parts = {"step": step, "observe": rng.standard_normal((7, size)), "noise_cov": np.eye(7) + 0.5}
    parts["model_cov"] = root @ root.T
    data = np.where(rng.random((6, 7)) < 0.3, np.nan, rng.standard_normal((6, 7)))
    model = ek.StateSpace(**parts, initial=stats.norm(np.ones(size), width))
    stated = {"mean": np.ones(size), "cov": width**2 * np.eye(size)} | parts
    assert_exact(ek.assimilate(model, data, smooth=True), data, **stated)


def test_adaptive_inflation_is_the_same_whichever_way_the_gain_is_factored(monkeypatch):
    model = ek.StateSpace(0.9, np.eye(5, 20), initial=stats.norm(np.zeros(20)), noise_sd=1, model_sd=0.3)
    data = 3 * np.random.default_rng(0).standard_normal((10, 5))
    quick = ek.assimilate(model, data, ek.ExtendedKalmanFilter())
    monkeypatch.setattr("enkal.filters.methods.gain.SQUARING_PAYS", 99)
    assert quick.inflation[-1] > 1.01
    assert_allclose(ek.assimilate(model, data, ek.ExtendedKalmanFilter()).inflation, quick.inflation)


def test_the_extended_filter_adds_the_mean_square_error_of_its_tangent():
    """For x ~ N(2, 0.25), x^2 departs from its tangent by (x - 2)^2, whose mean square is 3 / 16."""
    model = ek.StateSpace(np.square, 1.0, initial=stats.norm(2, 0.5), noise_sd=1)
    default, plain = (
        ek.assimilate(model, [np.nan], method).sd[-1]
        for method in (ek.ExtendedKalmanFilter(), ek.ExtendedKalmanFilter(1))
    )
    assert_allclose([plain**2, default**2], [[4], [4 + 3 / 16]], rtol=1e-4)


def test_the_error_of_the_tangent_does_not_depend_on_a_variables_sign():
    def sd(sign):
        model = ek.StateSpace(
            lambda x: x + 0.1 * (x[:, :1] + sign * x[:, 1:]) ** 2 * [1, sign],
            np.eye(2),
            initial=stats.multivariate_normal([0, 0], [[1, 0.95 * sign], [0.95 * sign, 1]]),
            noise_sd=1,
        )
        return ek.assimilate(model, np.full((1, 2), np.nan), ek.ExtendedKalmanFilter()).sd

    assert_allclose(sd(-1), sd(1), rtol=1e-5)
    assert sd(1).min() > 1.1


def test_the_extended_filter_keeps_track_of_a_strongly_nonlinear_model_and_smooths_it():
    twin = ek.twin(model := lorenz63(), 150, seed=0)
    track = ek.assimilate(model, twin.observations, ek.ExtendedKalmanFilter(), smooth=True)
    errors = [np.sqrt(np.mean((each.mean - twin.truth)[20:] ** 2)) for each in (track.smoothed, track)]
    assert track.verdict.level == "approximate"
    assert errors[0] < errors[1] < 1  # the noise's sd is 1.4


def test_the_extended_filter_does_not_inflate_a_model_that_is_right():
    model = linear(step=lambda x: x @ STEP.T)
    data = ek.twin(model, 1000, seed=0).observations
    data[500] += 30  # one outlier is no reason to
    data[501:510] = np.nan
    assert_allclose(
        ek.assimilate(model, data, ek.ExtendedKalmanFilter()).sd, ek.assimilate(linear(), data).sd, rtol=1e-5
    )


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 5), st.sampled_from([1e-6, 0.1, 1]))
def test_blocks_of_time_steps_equal_one_step_at_a_time(seed, size, count, noise):
    rng = np.random.default_rng(seed)
    parts = {"step": rng.standard_normal((size, size)) / size, "observe": rng.standard_normal((count, size))}
    parts |= {"noise_cov": noise**2 * (np.eye(count) + 0.5), "model_sd": rng.random(size), "control": np.ones(size)}
    model, inputs = ek.StateSpace(**parts, initial=stats.norm(np.ones(size), 2)), rng.standard_normal(40)
    data = ek.twin(model, 40, inputs=inputs, seed=seed).observations * rng.choice([1, 4])
    data[rng.random(data.shape) < 0.3] = np.nan
    blocks, steps = (ek.assimilate(model, data, inputs=inputs, smooth=smooth) for smooth in (False, True))
    for name in ("mean", "sd", "innovations", "innovation_sd", "chi_square", "effective_size", "log_likelihood"):
        assert_allclose(getattr(blocks, name), getattr(steps, name), rtol=1e-6, atol=1e-6, err_msg=name)
    assert blocks.verdict == steps.verdict


def test_data_with_gaps_are_taken_in_blocks(monkeypatch):
    data, updates, update = np.tile(with_gaps(DATA), (10, 1)), [], ek.KalmanFilter.update
    monkeypatch.setattr(ek.KalmanFilter, "update", lambda *arguments: updates.append(1) or update(*arguments))
    assert ek.assimilate(linear(), data).log_likelihood == pytest.approx(exact(data)[2])
    assert len(updates) < 10
