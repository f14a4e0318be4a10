"""Control inputs, angles, exact measurements and any noise, against models that need none of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from state_spaces import OBSERVE, STEP, exact, linear, with_gaps

import enkal as ek

CONTROL = np.array([[1.0, 0], [0.5, -1], [0, 2]])
INPUTS = np.random.default_rng(0).standard_normal((33, 2))
KALMAN = [ek.KalmanFilter(), ek.ExtendedKalmanFilter(), ek.ThreeDVar(background_sd=2), ek.ETKF(), ek.EnKF()]
EVERY = [*KALMAN, ek.ParticleFilter(), ek.ETPF()]


def name(method):
    return type(method).__name__


def options(method):
    return {"seed": 0} | ({"members": 60} if method.has_members else {})


@pytest.mark.parametrize("method", [*KALMAN, ek.ParticleFilter()], ids=name)
def test_a_control_shifts_the_track_by_the_response_to_its_inputs(method):
    response = np.zeros((34, 3))
    for time, row in enumerate(INPUTS):
        response[time + 1] = STEP @ response[time] + CONTROL @ row
    data = with_gaps(ek.twin(linear(), 30, seed=0).observations)
    data[20, 0] = np.nan
    pushed = data + response[1:31] @ OBSERVE.T
    track = ek.assimilate(linear(control=CONTROL), pushed, method, inputs=INPUTS, forecast=3, **options(method))
    plain = ek.assimilate(linear(), data, method, forecast=3, **options(method))
    assert_allclose(
        np.vstack([track.mean - plain.mean, track.forecast.mean - plain.forecast.mean]), response[1:], atol=1e-5
    )
    assert track.log_likelihood == pytest.approx(plain.log_likelihood)


def test_a_control_reaches_the_twin_the_stream_and_the_smoother():
    model = linear(control=ek.Varying([CONTROL] * 33))
    data = ek.twin(model, 33, inputs=10 * INPUTS, seed=0).observations
    track, running = ek.assimilate(model, data, inputs=10 * INPUTS, smooth=True), ek.Filter(model)
    for row, inputs in zip(data, 10 * INPUTS, strict=True):
        running.predict(inputs)
        running.update(row)
    assert track.verdict.level == "verified"
    assert_allclose(running.mean, track.mean[-1])
    assert (np.abs(track.smoothed.mean - track.mean) < 5 * track.sd).all()


@pytest.mark.parametrize(
    ("control", "arguments", "message"),
    [
        (CONTROL, {}, "needs inputs"),
        (None, {"inputs": INPUTS}, "has no control"),
        (CONTROL, {"inputs": INPUTS, "forecast": 1}, "34 time steps, any forecast included"),
        (CONTROL, {"inputs": INPUTS[:, 0]}, "needs 2 values"),
        (CONTROL, {"inputs": INPUTS * np.nan}, "NaN"),
        (CONTROL.T, {"inputs": INPUTS}, r"the shape \(3, inputs\)"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(control, arguments, message):
    with pytest.raises(ek.InputError, match=message):
        ek.assimilate(linear(control=control), np.zeros((33, 2)), **arguments)


def compass(step=((1, 1), (0, 1)), observe=(1, 0), **angles):
    start = stats.norm([340, 3], [5, 0.5])
    return ek.StateSpace(step, observe, initial=start, noise_sd=3, model_sd=[0.5, 0.05], **angles)


@pytest.mark.parametrize("method", EVERY, ids=name)
@pytest.mark.parametrize("wraps", [False, True], ids=["matrices", "functions that wrap"])
def test_a_heading_that_passes_north_is_followed_as_if_it_ran_on(method, wraps):
    if wraps and isinstance(method, ek.KalmanFilter):
        return
    made_up = ek.twin(compass(), 40, seed=0)
    assert made_up.truth[0, 0] < 360 < made_up.truth[-1, 0]
    model = compass(angles={0: 360})
    if wraps:
        parts = (lambda x: np.column_stack([x.sum(axis=1) % 360, x[:, 1]])), (lambda x: x[:, 0] % 360)
        model = compass(*parts, angles={0: 360}, observed_angles={0: 360})
    track = ek.assimilate(model, made_up.observations % 360, method, **options(method))
    plain = ek.assimilate(compass(), made_up.observations, method, **options(method))
    assert_allclose([track.mean, track.sd], [plain.mean % [360, np.inf], plain.sd], atol=1e-3)
    assert_allclose(track.rmse(made_up.truth), plain.rmse(made_up.truth), atol=1e-3)


def test_angles_keep_to_their_range_in_the_twin_the_smoother_and_the_file(tmp_path):
    model = compass(angles={0: (-180, 180)})
    made_up = ek.twin(model, 200, seed=0)
    ek.assimilate(model, made_up.observations, smooth=True).save(tmp_path / "track")
    track = ek.load(tmp_path / "track")
    assert np.abs([made_up.truth[:, 0], made_up.observations[:, 0], track.smoothed.mean[:, 0]]).max() <= 180
    assert track.smoothed.rmse(made_up.truth).mean() < track.rmse(made_up.truth).mean() < 1.5


def test_particles_find_a_heading_of_which_nothing_is_known():
    model = ek.StateSpace(1, 1, initial=stats.uniform(0, 360), noise_sd=10, model_sd=0.1, angles={0: 360})
    for heading in range(0, 360, 45):
        track = ek.assimilate(model, [heading], ek.ParticleFilter(), seed=0)
        error = 10 / np.sqrt(track.effective_size[0])
        assert (track.rmse([heading])[0], track.sd[0, 0]) == pytest.approx((0, 10), abs=4 * error)


def test_a_function_cannot_tell_which_data_are_angles():
    with pytest.raises(ek.InputError, match="give observed_angles"):
        ek.assimilate(compass(observe=lambda x: x[:, 0], angles={0: 360}), [1.0])


@pytest.mark.parametrize("noise_cov", [np.zeros((2, 2)), np.diag([0, 0.8])], ids=["both", "one"])
@pytest.mark.parametrize("method", KALMAN[:2], ids=name)
def test_a_measurement_without_noise_is_conditioned_on_exactly(method, noise_cov):
    data = with_gaps(ek.twin(linear(noise_cov=noise_cov), 8, seed=0).observations)
    track = ek.assimilate(linear(noise_cov=noise_cov), data, method, smooth=True)
    mean, sd, log_likelihood = exact(data, noise_cov=noise_cov)
    assert_allclose([track.smoothed.mean, track.smoothed.sd], [mean, sd], atol=1e-6)
    assert track.log_likelihood == pytest.approx(log_likelihood, abs=1e-5)


@pytest.mark.parametrize("method", [ek.ETKF(), ek.EnKF(), ek.LETKF(9)], ids=name)
def test_every_member_matches_a_measurement_without_noise(method):
    model = linear(noise_cov=[0, 0.8], coords=[0, 0, 0], observed_coords=[0, 0])
    data = ek.twin(model, 20, seed=0).observations
    track, kalman = (
        ek.assimilate(model, data, method, members=200, seed=0, keep_ensembles=True),
        ek.assimilate(model, data),
    )
    assert_allclose(track.ensembles @ OBSERVE[0], np.tile(data[:, :1], 200), atol=1e-3)
    assert np.abs((track.mean - kalman.mean) / kalman.sd).mean() < 4 / np.sqrt(200)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_constraint_may_be_repeated_but_not_contradicted(unit):
    model = ek.StateSpace(1, [[1, 1], [1, 0]], initial=stats.norm([0, 0], unit), noise_sd=[0, unit])
    readings = unit * np.random.default_rng(0).normal(0.3, 1, 50)
    track = ek.assimilate(model, np.column_stack([np.zeros(50), readings]))
    assert_allclose(track.mean[-1] / unit, np.array([1, -1]) * readings.sum() / 52 / unit, rtol=1e-5)
    assert_allclose(track.sd[-1] / unit, 52**-0.5, rtol=1e-5)
    assert ek.assimilate(model, np.column_stack([unit * np.arange(50), readings])).verdict.level == "unreliable"


def test_particles_refuse_a_measurement_without_noise():
    with pytest.raises(ek.InputError, match="no particle can match"):
        ek.assimilate(linear(noise_cov=0), np.ones((1, 2)), ek.ParticleFilter())


def counts(**changes):
    parts = {"initial": stats.gamma(3), "noise": ek.Noise.poisson()} | changes
    return ek.StateSpace(1, [[1], [2]], **parts)


@pytest.mark.parametrize("method", [None, ek.ETPF()], ids=["default", "ETPF"])
def test_counts_give_the_conjugate_posterior_and_its_evidence(method):
    track = ek.assimilate(counts(), [[4, np.nan], [0, 3]], method, seed=0)
    posterior, error = stats.gamma(3 + 7, scale=1 / (1 + 4)), 4 / np.sqrt(np.min(track.effective_size))
    assert (track.mean[-1, 0], track.sd[-1, 0]) == pytest.approx((2, posterior.std()), abs=error * posterior.std())
    evidence = stats.gamma(3).logpdf(2) + stats.poisson([2, 2, 4]).logpmf([4, 0, 3]).sum() - posterior.logpdf(2)
    assert track.log_likelihood == pytest.approx(evidence, abs=error)


def test_the_verdict_on_counts_follows_their_noise():
    def model(noise):
        return ek.StateSpace(0.9, np.exp, initial=stats.norm(0, 0.5), model_sd=0.2, noise=noise)

    right, wrong = (
        ek.twin(model(noise), 200, seed=0) for noise in (ek.Noise.poisson(), ek.Noise.negative_binomial(0.2))
    )
    right, wrong = (
        ek.assimilate(model(ek.Noise.poisson()), each.observations, members=500, seed=0) for each in (right, wrong)
    )
    assert "of the predicted size" in " ".join(right.verdict.reasons)
    assert "of the predicted size" not in " ".join(wrong.verdict.reasons)


def test_a_gaussian_distribution_weighs_particles_as_noise_sd_does():
    stated = [{"noise_cov": None, "noise": ek.Noise.gaussian([1, 2])}, {"noise_cov": [1, 4]}]
    general, plain = (ek.assimilate(linear(**each), [[0.5, -1]], ek.ParticleFilter(), seed=0) for each in stated)
    assert_allclose([*general.mean[0], general.log_likelihood], [*plain.mean[0], plain.log_likelihood])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        *[(lambda method=method: ek.Filter(counts(), method), ek.InputError, "needs Gaussian") for method in KALMAN],
        (lambda: counts(noise=ek.Noise.negative_binomial()), ek.InputError, "fit_state_space"),
        (lambda: counts(noise=ek.Noise.autocorrelated(1, 0.5)), ek.InputError, "independent in time"),
        (lambda: counts(noise=None, noise_sd=ek.Noise.poisson()), ek.InputError, "Give it as noise"),
        (lambda: ek.assimilate(counts(), [[1, 2], [1, -2]]), ek.BlowUpError, "time step 1, .* impossible"),
    ],
)
def test_noise_that_a_filter_cannot_take_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("first", [np.nan, 5.2], ids=["alone", "beside a noisy one"])
def test_an_exact_measurement_settles_a_constant_under_a_vague_prior(first):
    data = np.column_stack([np.full(50, np.nan), np.random.default_rng(0).normal(5, 0.1, 50)])
    data[0] = 5, first
    track = ek.assimilate(ek.StateSpace(1, [[1], [1]], initial=stats.norm(0, 1e7), noise_sd=[0, 0.1]), data)
    assert_allclose([track.mean - 5, track.sd], 0, atol=1e-12)
    evidence = stats.norm(0, 1e7).logpdf(5) + np.nansum(stats.norm(5, 0.1).logpdf(data[:, 1]))
    assert track.log_likelihood == pytest.approx(evidence)


def test_an_exactly_measured_walk_has_its_log_likelihood_under_a_vague_prior():
    walk = np.random.default_rng(0).normal(0, 0.01, 50).cumsum()
    track = ek.assimilate(ek.StateSpace(1, 1, initial=stats.norm(0, 1e8), noise_sd=0, model_sd=0.01), walk)
    evidence = stats.norm(0, 1e8).logpdf(walk[0]) + stats.norm(0, 0.01).logpdf(np.diff(walk)).sum()
    assert track.log_likelihood == pytest.approx(evidence)


@pytest.mark.parametrize(("noise_sd", "level"), [(10, "verified"), (60, "approximate")])
def test_the_kalman_filter_is_not_exact_for_a_vague_angle(noise_sd, level):
    model = ek.StateSpace(1, 1, initial=stats.norm(0, 10), noise_sd=noise_sd, model_sd=10, angles={0: 360})
    verdict = ek.assimilate(model, ek.twin(model, 300, seed=0).observations).verdict
    assert verdict.level == level
    assert ("tenth of a turn" in str(verdict)) != ("is exact" in str(verdict)) == (level == "verified")


@pytest.mark.parametrize("method", KALMAN[:2], ids=name)
def test_two_compasses_opposite_a_vague_forecast_go_round_the_same_way(method):
    model = ek.StateSpace(1, [[1], [1]], initial=stats.norm(0, 180), noise_sd=2, angles={0: 360})
    track = ek.assimilate(model, [[179, 181]], method)
    variance = 1 / (2 / 2**2 + 1 / 180**2)
    assert (track.mean[0, 0], track.sd[0, 0] ** 2) == pytest.approx((variance * 360 / 2**2, variance))
