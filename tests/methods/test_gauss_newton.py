"""The default optimiser."""

import zlib

import numpy as np
import pytest
from problems import DECAYED, TIMES, Linear, decay_problem
from scipy import optimize, special, stats

import enkal as ek
from enkal.optimizers.gauss_newton.audit import Audit, audit_moves
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.optimizers.objective import Objective

X = np.linspace(0, 4, 40)
TRUTH = np.array([3.0, 1.2, 0.5])
NOISE = 0.02


def curve(b):
    return b[0] * np.exp(-b[1] * X) + b[2] * np.sqrt(X)


DATA = curve(TRUTH) + NOISE * np.random.default_rng(0).standard_normal(len(X))
REFERENCE = optimize.least_squares(lambda b: (curve(b) - DATA) / NOISE, TRUTH, xtol=1e-14)


def jitter(b, size=40):
    return np.random.default_rng(zlib.crc32(b.tobytes())).standard_normal(size)


TEXTURES = {
    "random": lambda b: curve(b) + 0.3 * NOISE * jitter(b),
    "shared": lambda b: curve(b) + 0.1 * NOISE * jitter(b, 1),
    "printed": lambda b: curve(b).round(2),
    "coarsely printed": lambda b: (curve(b) / NOISE).round() * NOISE,
    "float32": lambda b: curve(b.astype(np.float32)).astype(np.float32),
    "rippled": lambda b: curve(b) + 0.3 * NOISE * np.sin(3e4 * np.cos(np.outer(X + 1, [3, 5, 7])) @ b),
}


def fitted(model=curve, seed=0, **changes):
    settings = {"prior": stats.norm([2, 2, 1], [1, 0.6, 0.5]), "data": DATA, "noise_sd": NOISE} | changes
    return ek.optimize(ek.Problem(model, **settings), regularization=0, seed=seed)


def excess(estimate):
    return np.sum(((curve(estimate) - DATA) / NOISE) ** 2) - 2 * REFERENCE.cost


@pytest.mark.parametrize("weight", [0, 1, 30])
def test_it_finds_the_tikhonov_solution_and_its_standard_errors(weight):
    linear = Linear()
    covariance = np.linalg.inv(linear.matrix.T @ linear.matrix / 0.25 + weight * np.eye(3))
    result = ek.optimize(linear.problem(), regularization=weight, seed=0)
    assert result.verdict.level == "verified"
    np.testing.assert_allclose(result.estimate, covariance @ linear.matrix.T @ linear.data / 0.25, atol=1e-3)
    scale = (
        max(1, np.sqrt((result.fit.chi_square + weight * result.estimate @ result.estimate) / 6)) if weight > 1 else 1
    )
    np.testing.assert_allclose(result.standard_errors, scale * np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_a_smooth_model_takes_few_runs_and_has_scipys_standard_errors():
    result = fitted()
    assert excess(result.estimate) < 1e-4
    assert (result.runs < 80, result.rounds < 9) == (True, True)
    expected = np.sqrt(np.diag(np.linalg.inv(REFERENCE.jac.T @ REFERENCE.jac)))
    np.testing.assert_allclose(result.standard_errors, expected, rtol=1e-3)
    assert "standard error" in result.summary().splitlines()[2]


@pytest.mark.parametrize("texture", TEXTURES)
@pytest.mark.parametrize("seed", range(3))
def test_it_sees_through_a_rough_model(texture, seed):
    result = fitted(TEXTURES[texture], seed)
    assert result.verdict.level == "verified"
    assert excess(result.estimate) < 3


def broad_ripples(b, period):
    """Each output has its own wave, with a period of about this share of the parameters."""
    rng = np.random.default_rng(1)
    waves = 2 * np.pi / period * rng.standard_normal((40, 3)) / TRUTH
    return curve(b) + 0.3 * NOISE * np.sin(waves @ b + rng.uniform(0, 7, 40))


@pytest.mark.parametrize("period", [0.02, 0.03, 0.05])
def test_the_trough_of_a_ripple_is_not_taken_for_the_best_fit(period):
    results = [fitted(lambda b: broad_ripples(b, period), seed) for seed in range(6)]
    verified = [excess(result.estimate) for result in results if result.verdict.level == "verified"]
    assert len(verified) >= 4
    assert max(verified) < 3


def test_the_walls_of_a_curved_valley_do_not_hide_a_ripple():
    truth, x, rng = np.array([2500.0, 45.0, 1.0]), np.linspace(7, 12, 60), np.random.default_rng(0)
    waves, phases = 2 * np.pi / 0.03 * rng.standard_normal((60, 3)) / truth, rng.uniform(0, 7, 60)

    def power(b):
        return b[0] * (np.abs(b[1]) + x) ** -b[2] / 0.002

    data = power(truth) + rng.standard_normal(60)
    least = 2 * optimize.least_squares(lambda b: power(b) - data, truth, x_scale=truth, xtol=1e-14).cost
    settings = {"prior": stats.norm(truth * [0.7, 1, 0.93], 0.3 * truth), "data": data, "noise_sd": 1}
    results = [fitted(lambda b: power(b) + 0.3 * np.sin(waves @ b + phases), seed, **settings) for seed in range(3)]
    found = [np.sum((power(r.estimate) - data) ** 2) - least for r in results if r.verdict.level == "verified"]
    assert max(found) < 3
    assert "rough" not in str(fitted(power, **settings).verdict)


@pytest.mark.parametrize(("response", "passes"), [(lambda u: u, True), (lambda u: np.sin(100 * u) / 100, False)])
def test_a_poor_fit_passes_its_audit_only_if_its_slopes_last(response, passes):
    left, along, bend = np.linalg.qr(np.random.default_rng(0).standard_normal((14, 3)))[0].T
    model = LinearModel.given(np.zeros(1), 40 * left, 100 * along[None], None)
    optimality = Optimality(Quadratic(model, Objective(0, np.ones(14), np.empty(0)), None), 0, False, 0.003)
    points, far = audit_moves(optimality, 1, np.random.default_rng(0))
    residuals = 40 * left + 100 * response(points) * along + 40 * points**2 * bend  # a bend too tall for a ripple
    assert Audit.of(optimality, points, residuals, far, np.inf).passed == passes


@pytest.mark.parametrize("seed", range(3))
def test_a_faint_peak_is_not_taken_for_a_ripple(seed):
    def peak(b):
        return b[0] * np.exp(-(((X - b[1]) / 0.15) ** 2))

    problem = ek.Problem(peak, prior=stats.norm([3, 2], [3, 0.3]), data=peak([3, 2.05]), noise_sd=1)
    result = ek.optimize(problem, seed=seed)
    assert result.verdict.level == "verified"
    np.testing.assert_allclose(result.estimate, [3, 2.05], atol=0.005)


def test_roughness_as_large_as_the_noise_in_a_curved_valley_is_verified_only_near_the_best_fit():
    def rise(b):
        return b[0] * (1 - np.exp(-b[1] * X))

    data = rise([20, 0.15]) + NOISE * np.random.default_rng(0).standard_normal(40)
    least = 2 * optimize.least_squares(lambda b: (rise(b) - data) / NOISE, [20, 0.15], xtol=1e-14).cost
    prior = stats.norm([30, 0.09], [9, 0.03])
    results = [fitted(lambda b: rise(b) + NOISE * jitter(b), seed, prior=prior, data=data) for seed in range(10)]
    found = [np.sum(((rise(r.estimate) - data) / NOISE) ** 2) for r in results if r.verdict.level == "verified"]
    assert len(found) >= 4
    assert max(found) - least < 2


def test_a_stochastic_models_scatter_joins_the_noise():
    result = fitted(
        lambda b, seed: curve(b) + 2 * NOISE * np.random.default_rng(seed).standard_normal(40), stochastic=True
    )
    assert (excess(result.estimate) < 3 * 5, result.verdict.level) == (True, "verified")
    widening = result.standard_errors / fitted().standard_errors
    assert (np.abs(np.log(widening / np.sqrt(5))) < np.log(widening)).all()  # nearer the root of 1 + 2^2 than 1


def test_narrow_differences_are_defeated_by_the_same_model():
    found = optimize.least_squares(lambda b: (TEXTURES["random"](b) - DATA) / NOISE, [2.0, 2.0, 1.0])
    assert excess(found.x) > 100


def test_it_measures_the_roughness():
    assert fitted(TEXTURES["random"]).history[-1]["roughness"] == pytest.approx(0.3, rel=4 / np.sqrt(2 * 40 * 4))


@pytest.mark.parametrize("seed", range(3))
def test_a_model_far_rougher_than_the_noise_is_not_verified(seed):
    assert fitted(lambda b: curve(b) + 30 * NOISE * jitter(b), seed).verdict.level == "unreliable"


@pytest.mark.parametrize("noise_sd", [1e-5, 1e3])
def test_a_misstated_noise_changes_nothing(noise_sd):
    result = fitted(noise_sd=noise_sd)
    assert (excess(result.estimate) < 1e-3, result.verdict.level) == (True, "verified")


def test_a_jacobian_saves_runs_and_a_wrong_one_is_caught():
    def slopes(b):
        return np.column_stack([np.exp(-b[1] * X), -b[0] * X * np.exp(-b[1] * X), np.sqrt(X)])

    right, wrong = fitted(jacobian=slopes), fitted(jacobian=lambda b: slopes(b) + np.array([0, 0, 0.3]))
    assert right.runs < fitted().runs
    assert max(excess(right.estimate), excess(wrong.estimate)) < 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_failed_runs_and_a_region_of_failures_are_survived(seed):
    def fragile(b):
        if jitter(b, 1)[0] > 1 or b[1] > 1.9:
            raise ArithmeticError
        return curve(b)

    result = fitted(fragile, seed)
    assert (excess(result.estimate) < 1e-3, result.verdict.level) == (True, "verified")


def test_a_best_fit_beyond_a_region_of_failures_is_not_verified():
    result = fitted(lambda b: curve(b) if b[0] < 2.7 else np.nan * X)
    assert result.verdict.level == "unreliable"
    assert result.verdict.reasons[0].startswith(("Stalled", "Too many failures"))


def test_a_model_that_goes_down_stops_the_study_resumably():
    calls = []
    problem = decay_problem(
        lambda p: calls.append(p) or {"level": p["size"] * np.exp(-p["rate"] * TIMES) / (len(calls) < 12 or np.nan)}
    )
    with pytest.raises(ek.FailedRunsError):
        ek.optimize(problem, seed=0)


def test_an_unknown_noise_level_is_the_root_mean_square_error():
    result = fitted(noise_sd=stats.halfnorm(scale=1))
    assert excess(result.estimate) < 1e-3
    assert result.noise_sd["noise_sd"] == pytest.approx(result.fit.rmse[""], rel=1e-4)


def test_an_unknown_noise_level_gives_the_standard_errors_of_curve_fit():
    x, y = X[::8], DATA[::8]
    problem = ek.Problem(lambda b: curve(b)[::8], prior=stats.norm(TRUTH), data=y, noise_sd=stats.halfnorm(scale=1))
    _, covariance = optimize.curve_fit(lambda _, *b: curve(b)[::8], x, y, TRUTH)
    errors = ek.optimize(problem, regularization=0, seed=0).standard_errors
    np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=0.01)


def test_unknown_levels_of_two_blocks_minimise_the_joint_objective():
    linear = Linear(2, 16)
    data = {"a": linear.data[:8], "b": linear.data[8:] + 2 * np.cos(np.arange(8.0) ** 2)}

    def objective(z):
        errors = (linear.forward(z[:2]) - np.r_[data["a"], data["b"]]).reshape(2, 8)
        return np.sum((errors / np.exp(z[2:, None])) ** 2) / 2 + 8 * z[2:].sum() + z @ z / 2

    def forward(u):
        return dict(zip("ab", np.split(linear.forward(u), 2, axis=1), strict=True))

    result = ek.optimize(linear.problem(forward, data=data, noise_sd=dict.fromkeys(data, stats.lognorm(1))), seed=0)
    found = np.r_[result.estimate, np.log([result.noise_sd["a_sd"], result.noise_sd["b_sd"]])]
    np.testing.assert_allclose(found, optimize.minimize(objective, np.zeros(4)).x, atol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_it_leaves_a_saddle_at_the_priors_median(seed):
    problem = ek.Problem(lambda u: u[0] * u[1], prior=stats.norm([0, 0]), data=2.0, noise_sd=1.0)
    assert np.prod(ek.optimize(problem, seed=seed).estimate) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_a_poor_local_minimum_is_left_for_a_better_one(seed):
    problem = ek.Problem(lambda u: np.sin(u * X), prior=stats.norm(3.3, 1.5), data=np.sin(1.5 * X), noise_sd=0.1)
    result = ek.optimize(problem, seed=seed)
    assert (result.estimate == pytest.approx(1.5, abs=0.01), result.verdict.level) == (True, "verified")


def test_parameters_that_the_data_do_not_determine_are_reported():
    prior = {"seen": stats.norm(), "unseen": stats.lognorm(1, scale=5)}
    problem = ek.Problem(lambda p: np.exp(p["seen"]), prior=prior, data=2, noise_sd=0.1)
    for weight in (1, 0):
        result = ek.optimize(problem, regularization=weight, seed=0)
        assert result.estimate["unseen"] == pytest.approx(5, rel=0.01)
    assert "do not determine unseen" in str(result.verdict)
    assert result.standard_errors == pytest.approx({"seen": 0.05, "unseen": np.inf}, rel=0.01)


def test_a_model_that_ignores_its_parameters_is_not_verified():
    assert fitted(lambda b: np.zeros(40)).verdict.level == "unreliable"


@pytest.mark.parametrize("method", [None, ek.EKI()], ids=["default", "EKI"])
@pytest.mark.parametrize("seed", range(6))
def test_a_step_of_a_staircase_is_verified_only_if_it_is_the_best(method, seed):
    index = np.arange(30)
    data = 1.0 * (index >= 17) + 0.5 * np.random.default_rng(1).standard_normal(30)
    least = min(np.sum((data - (index >= k) * data[k:].mean()) ** 2) for k in index) / 0.25
    problem = ek.Problem(
        lambda p: p[0] * (index >= round(p[1])), prior=stats.norm([1, 15], [1, 4]), data=data, noise_sd=0.5
    )
    result = ek.optimize(problem, method, regularization=0, seed=seed)
    assert result.verdict.level != "verified" or result.fit.chi_square < least + 0.1


@pytest.mark.parametrize("method", [None, ek.EKI()], ids=["default", "EKI"])
def test_a_fit_at_the_edge_of_the_prior_is_named(method):
    problem = ek.Problem(lambda p: p["u"], prior={"u": stats.uniform(0, 1)}, data=1.2, noise_sd=0.1)
    result = ek.optimize(problem, method, regularization=0, seed=0)
    assert result.estimate["u"] == pytest.approx(1, abs=1e-3)
    assert "edge of the prior's support for u" in str(result.verdict)


def test_far_more_parameters_than_members():
    linear = Linear(400, 6)
    result = ek.optimize(linear.problem(), members=30, seed=0)
    assert result.verdict.level == "verified"
    np.testing.assert_allclose(result.estimate, linear.mean, atol=0.01)
    assert max(np.diff([row["runs"] for row in result.history])) <= 30 + 6


def test_too_few_members_for_the_informed_directions_do_not_overclaim():
    linear = Linear(30, 25)
    result = ek.optimize(linear.problem(), members=6, seed=0)
    assert result.verdict.level == "unreliable"


def test_draws_are_a_gaussian_prior_in_their_span():
    draws = np.random.default_rng(0).standard_normal((12, 50))
    linear = Linear(50, 6)
    covariance, mean = np.cov(draws.T), draws.mean(axis=0)
    gain = covariance @ linear.matrix.T @ np.linalg.inv(linear.matrix @ covariance @ linear.matrix.T + 0.25 * np.eye(6))
    result = ek.optimize(linear.problem(prior=ek.Draws(draws)), seed=0)
    np.testing.assert_allclose(result.estimate, mean + gain @ (linear.data - linear.forward(mean)), atol=2e-3)


def test_the_fit_reports_the_models_own_outputs_and_forecasts():
    result = ek.optimize(decay_problem(), seed=0)
    assert result.predictions["half_life"] == pytest.approx(np.log(2) / result.estimate["rate"])
    assert result.fit.chi_square == pytest.approx(np.sum((result.predictions["level"] - DECAYED) ** 2) / 0.01)


def test_the_oude_korendijk_pumping_test_gives_the_published_fit(data_folder):
    wells = {radius: np.loadtxt(data_folder / f"oude_korendijk/oudekorendijk_h{radius}.dat") for radius in (30, 90)}
    radius = np.concatenate([np.full(len(rows), radius) for radius, rows in wells.items()])
    minutes, drawdown = np.vstack(list(wells.values())).T

    def theis(p):
        return 788 / (28 * np.pi * p["k"]) * special.exp1(radius**2 * p["Ss"] / (4 * p["k"] * minutes / 1440))

    prior = {"k": stats.loguniform(0.1, 1000), "Ss": stats.loguniform(1e-7, 1e-3)}
    problem = ek.Problem(theis, prior=prior, data=drawdown, noise_sd=stats.halfnorm(scale=0.2))
    result = ek.optimize(problem, regularization=0, seed=0)
    assert result.estimate == pytest.approx({"k": 66.086, "Ss": 2.541e-5, "noise_sd": 0.05006}, rel=1e-3)
