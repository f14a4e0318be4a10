"""The experiments of Weissmann (2020), 7.1.3. With -s they print their figures.

The source's gradient (7.12) is that of half the squared error, so its steps for Algorithm 11 are halved here.
"""

import numpy as np
import pytest
from scipy import optimize, stats

import enkal as ek
from enkal.models import Darcy2D, Eikonal, Poisson

pytestmark = pytest.mark.paper

BEST = 0.1
SENSORS = np.random.default_rng(0).uniform(size=(250, 2))


class Laplace:
    model = Poisson(33, SENSORS)
    prior = ek.LaplacianField(model.grid, beta=100, tau=0.1, alpha=2)
    noise = 0.01
    problem = ek.Problem(model, prior=prior, data=np.zeros(250), noise_sd=noise, vectorized=True)

    @classmethod
    def pairs(cls, count, seed):
        rng = np.random.default_rng(seed)
        truths = cls.prior.draw(count, rng) / np.sqrt(BEST)
        return truths, cls.model(truths) + cls.noise * rng.standard_normal((count, 250))

    @classmethod
    def learned(cls, count, seed, **options):
        return ek.learn_regularization(cls.problem, *cls.pairs(count, seed), bounds=(1e-4, 10), seed=0, **options)


def test_laplace_the_offline_error_falls_as_one_over_the_number_of_pairs():
    counts, repeats = [10, 100, 1000], 120
    kappas = [[Laplace.learned(count, [count, seed]).kappa for seed in range(repeats)] for count in counts]
    errors = np.mean((np.array(kappas) - BEST) ** 2, axis=1)
    slope = np.polyfit(np.log(counts), np.log(errors), 1)[0]
    print(f"\nLaplace offline: mean squared errors {errors}, slope {slope:.3f}")
    assert slope == pytest.approx(-1, abs=0.15)


@pytest.mark.parametrize("method", [ek.Offline(), ek.Online()])
@pytest.mark.parametrize("count", [20, 100])
def test_the_90_percent_interval_covers(method, count):
    gains, repeats, covered = np.geomspace(5, 0.2, 6), 500, 0
    problem = ek.Problem(
        lambda x: gains * x, prior=stats.norm(np.zeros(6)), data=np.zeros(6), noise_sd=1, vectorized=True
    )
    for seed in range(repeats):
        rng = np.random.default_rng([count, seed])
        truths = rng.standard_normal((count, 6)) / np.sqrt(BEST)
        data = gains * truths + rng.standard_normal((count, 6))
        lower, upper = ek.learn_regularization(problem, truths, data, method=method, seed=0).interval
        covered += lower < BEST < upper
    print(f"\n{type(method).__name__}, {count} pairs: the interval covers {covered / repeats:.1%}")
    least, most = stats.binom(repeats, 0.9).interval(0.99)
    assert least <= covered
    assert covered <= most or isinstance(method, ek.Online)  # its interval adds how far the average is from settled


STEP = 200 / 1024  # the source's step, for an error that is a mean over the nodes


@pytest.mark.parametrize(
    ("gradient", "method"),
    [
        ("implicit", ek.Online()),
        ("differences", ek.Online()),
        ("implicit", ek.Online(step=STEP, clip=1, average=50)),
        ("differences", ek.Online(step=STEP / 2, clip=1, average=50)),
    ],
)
def test_laplace_online_approaches_the_true_kappa(gradient, method):
    results = [Laplace.learned(1000, seed, method=method, gradient=gradient) for seed in range(5)]
    print(f"\nLaplace, {gradient}, {results[0].method}:", [f"{each.kappa:.4f}" for each in results])
    for each in results:
        assert each.path[0] == 1
        assert abs(np.log(each.kappa / BEST)) < min(3 * each.log_sd, 0.1)


def test_laplace_the_sources_step_overshoots_without_a_clip_and_says_so():
    learned = Laplace.learned(1000, 0, method=ek.Online(step=STEP, average=50))
    print(f"\nLaplace, {learned.method}: {learned.kappa:.3g}")
    assert learned.kappa > 1
    assert learned.verdict.level == "unreliable"


def test_laplace_the_learned_kappa_reconstructs_better_than_one():
    learned = Laplace.learned(100, 0)
    truths, data = Laplace.pairs(500, 1)
    modes = Laplace.prior.values(np.eye(1024))
    errors = {}
    for kappa in (learned.kappa, BEST, 1):
        scores = ek.tikhonov_solution(Laplace.model(modes).T, data, kappa, noise_sd=Laplace.noise)
        errors[kappa] = np.mean((Laplace.prior.values(scores) - truths) ** 2, axis=(1, 2))
    print("\nLaplace, held-out mean squared error:", {f"{kappa:.4f}": each.mean() for kappa, each in errors.items()})
    gains = errors[1] - errors[learned.kappa]
    assert gains.mean() > 0.2 * errors[1].mean() > 5 * stats.sem(gains)
    assert errors[learned.kappa].mean() < 1.01 * errors[BEST].mean()


def darcy():
    model = Darcy2D(15, SENSORS[:125], length=1.0)
    return model, ek.LaplacianField(model.grid, beta=10, tau=3, alpha=2, modes=25).values(np.eye(25)), 0.001


def eikonal():
    """Without the constant mode, whose sd at tau = 0.1 would be 316 in the log-slowness."""
    pytest.importorskip("skfmm")
    nodes = np.random.default_rng(0).permutation(np.argwhere(np.ones((16, 16))))[:125] / 15
    model = Eikonal(15, nodes, [[0.5, 0.5]], smooth=True)
    return model, ek.LaplacianField(model.grid, beta=1, tau=0.1, alpha=2, modes=26).values(np.eye(26))[1:], 0.01


def learned_from_500(case, method, initial, seed):
    model, modes, noise = case()

    def forward(coefficients):
        return model(np.tensordot(coefficients, modes, 1)).reshape(-1, 125)

    problem = ek.Problem(forward, prior=stats.norm(np.zeros(25)), data=np.zeros(125), noise_sd=noise, vectorized=True)
    rng = np.random.default_rng(seed)
    truths = rng.standard_normal((500, 25)) / np.sqrt(BEST)
    data = forward(truths) + noise * rng.standard_normal((500, 125))
    return ek.learn_regularization(problem, truths, data, method=method, initial=initial, bounds=(1e-4, 10), seed=seed)


@pytest.mark.parametrize(
    ("case", "method"),
    [(darcy, ek.Online(step=0.0005, average=50)), (eikonal, ek.Online(step=0.001, clip=1, average=50))],
)
def test_nonlinear_models_the_sources_steps_fall_short_from_one_and_say_so(case, method):
    learned = learned_from_500(case, method, 1.0, 0)
    print(f"\n{case.__name__}, {learned.method}, from 1: {learned.kappa:.3g}")
    assert learned.kappa > 0.5
    assert learned.verdict.level == "unreliable"


@pytest.mark.parametrize(
    ("case", "method", "initial"),
    [
        (darcy, ek.Online(), 1.0),
        (eikonal, ek.Online(), 1.0),
        (darcy, ek.Online(step=0.0005, average=50), 0.15),
        (eikonal, ek.Online(step=0.001, clip=0.15, average=50), 0.15),
    ],
)
def test_nonlinear_models_with_25_modes_and_500_pairs(case, method, initial):
    """The source gives no first kappa. Its steps are too short to come from 1, so they start nearer."""
    results = [learned_from_500(case, method, initial, seed) for seed in range(3)]
    error = np.median([(each.kappa - BEST) ** 2 for each in results])
    print(f"\n{case.__name__}, {results[0].method}: median squared error {error:.2g}")
    print([(f"{each.kappa:.4f}", f"{each.log_sd:.3f}", each.verdict.level, each.runs) for each in results])
    assert not any(each.linear for each in results)
    assert error < 1e-4


def denoising(method):
    """The result on 500 signals, and its error on 500 others as a function of kappa."""
    size, noise, rng = 1000, 0.1, np.random.default_rng(0)
    truths = np.cumsum(np.sqrt(rng.poisson(10 / size, (1000, size))) * rng.standard_normal((1000, size)), axis=1)
    data = truths + noise * rng.standard_normal(truths.shape)
    problem = ek.Problem(lambda x: x, prior=stats.norm(np.zeros(size)), data=data[0], noise_sd=noise, vectorized=True)
    slope = ek.Penalty({"slope": 0.001, "prior": 0}, {"slope": lambda x: size * np.diff(x)})
    learned = ek.learn_regularization(
        problem,
        truths[:500],
        data[:500],
        method=method,
        initial=slope,
        bounds=(1e-7, 1),
        loss=lambda fit, truth: np.mean((fit - truth) ** 2),
        seed=0,
    )

    differences = size * np.diff(np.eye(size), axis=0)
    squares, waves = np.linalg.eigh(differences.T @ differences)
    seen, wanted = data[500:] @ waves, truths[500:] @ waves

    def error(kappa, rows=slice(None)):
        return np.mean((seen[rows] / (1 + kappa * noise**2 * squares) - wanted[rows]) ** 2)

    return learned, error


def test_denoising_the_sources_step_overshoots_without_a_clip_and_says_so():
    learned, _ = denoising(ek.Online(step=0.001, average=50))
    print(f"\nDenoising, {learned.method}: kappa {learned.kappa['slope']:.3g}")
    assert learned.kappa["slope"] > 0.01
    assert learned.verdict.level == "unreliable"


@pytest.mark.parametrize("method", [ek.Offline(), ek.Online(), ek.Online(step=0.001, clip=0.001, average=50)])
def test_denoising_a_compound_poisson_signal(method):
    learned, error = denoising(method)

    def least(*rows):
        return optimize.minimize_scalar(lambda log: error(np.exp(log), *rows), bounds=(-16, 0)).fun

    found, single, own = error(learned.kappa["slope"]), least(), np.mean([least(row) for row in range(500)])
    print(f"\nDenoising, {learned.method}: kappa {learned.kappa['slope']:.3g}, {learned.verdict.level}")
    print(f"error {found:.5f}, best single {single:.5f}, own best {own:.5f}, fixed {error(1e-2):.5f} {error(1e-5):.5f}")
    assert found < 1.03 * single
    assert found < 1.1 * own
    assert found < min(error(1e-2), error(1e-5))
