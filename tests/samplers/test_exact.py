from dataclasses import replace

import numpy as np
import pytest
from problems import matches_moments, problem_l
from sampler_problems import Gaussian, bimodal, elliptic, gap
from scipy import special, stats

import enkal as ek
from enkal.core.weights import RESAMPLINGS
from enkal.samplers.exact.smc_moves import proposals
from enkal.samplers.gradients import pulled_back

CHAINS = pytest.mark.parametrize("method", [ek.RandomWalk(), ek.PCN()], ids=["RandomWalk", "PCN"])


def two_modes(size, narrow, offset):
    """The likelihood is two Gaussians of equal integral and sds `narrow` and 0.5. Also the narrow one's share."""
    centre = np.full(size, offset / size**0.5)

    def forward(u):
        logs = [stats.norm.logpdf(u, *mode).sum(axis=1) for mode in ((centre, narrow), (-centre, 0.5))]
        return np.sqrt(2 * (1 - size * np.log(narrow) - np.logaddexp(*logs)))

    masses = [stats.norm(0, np.hypot(1, sd)).pdf(centre).prod() for sd in (narrow, 0.5)]
    problem = ek.Problem(forward, prior=stats.norm(np.zeros(size), 1), data=0.0, noise_sd=1, vectorized=True)
    return problem, masses[0] / sum(masses)


@CHAINS
def test_chains_weigh_separate_modes_by_independence_moves_and_are_otherwise_not_verified(method, monkeypatch):
    result = ek.sample(bimodal(noise_sd=0.003), method, max_runs=60_000, seed=0)
    error = 0.5 / result.diagnostics["effective_size"] ** 0.5
    assert np.mean(gap(result.samples) > 0) == pytest.approx(0.5, abs=4 * error)
    assert error < 0.04
    monkeypatch.setattr("enkal.samplers.exact.method.MOST_SEARCHED", 0)
    verdict = ek.sample(bimodal(noise_sd=0.003), method, max_runs=60_000, seed=0).verdict
    assert verdict.level == "unreliable"
    assert "have not mixed" in verdict.reasons[0]


@CHAINS
def test_a_narrow_mode_does_not_swallow_the_chains_of_a_wide_one(method):
    problem, share = two_modes(1, 0.01, 1.5)
    result = ek.sample(problem, method, max_runs=60_000, seed=0)
    assert np.mean(np.abs(result.samples - 1.5) < 0.04) == pytest.approx(share, abs=4 * 0.5 / 32**0.5)


def test_a_few_chains_that_agree_are_not_verified():
    result = ek.sample(problem_l(), ek.RandomWalk(), members=4, seed=0)
    assert result.verdict.level == "approximate"
    assert "Only 4 chains" in result.verdict.reasons[0]


@CHAINS
def test_chains_that_never_move_are_not_verified(method):
    first = []

    def forward(u):
        first.append(None)
        return u if len(first) == 1 else u + 1e3

    assert ek.sample(problem_l(forward), method, max_runs=15_000, seed=0).verdict.level == "unreliable"


def test_chains_stranded_in_a_false_optimum_are_restarted():
    def forward(u):
        return np.column_stack([(u[:, 0] ** 2 - 1) / 0.001, 5 * (u[:, 0] - 1), u[:, 1] / 0.001, u[:, 2] / 0.001])

    problem = ek.Problem(forward, prior=stats.norm(np.zeros(3), 1), data=np.zeros(4), noise_sd=1, vectorized=True)
    result = ek.sample(problem, ek.RandomWalk(), members=48, seed=0)
    assert result.verdict.level == "verified"
    assert result.samples[:, 0].min() > 0.99
    assert "restarted" in str(result.verdict)


@CHAINS
def test_chains_start_on_a_model_that_fails_on_most_of_the_prior(method):
    result = ek.sample(problem_l(lambda u: np.where(u > 1.3, u, np.nan)), method, members=64, seed=0)
    truth = stats.truncnorm(-0.3 / 0.2**0.5, np.inf, 1.6, 0.2**0.5)
    assert result.history[0]["failed"] > 0.8 * 64
    assert matches_moments(result.samples, truth.mean(), truth.var(), result.diagnostics["effective_size"] / 1.5)


@CHAINS
def test_one_chain_that_runs_is_enough_to_start(method):
    run = ek.Run(problem_l(), method, seed=0)
    batch = run.ask()
    run.tell(batch.ids, np.where(np.arange(32) == 3, batch.points, np.nan))
    assert run.result().verdict.level == "unreliable"
    assert "unreliable" in str(run.result())
    result = ek.finish(run)
    assert matches_moments(result.samples, 1.6, 0.2, result.diagnostics["effective_size"] / 1.5)


def test_the_state_stops_growing():
    run, sizes = ek.Run(problem_l(), ek.PCN(effective_size=10**3), members=2, max_runs=2, seed=0), []
    for run.max_runs in range(2000, 10_000, 2000):
        ek.finish(run)
        sizes.append(sum(piece.size for pool in (run.state.pool, run.state.output_pool) for piece in pool.values()))
    assert max(sizes) < 4 * 1000 * 3 + 100


def test_mala_is_exact_on_a_skewed_posterior_even_with_a_wrong_jacobian():
    truth = stats.truncnorm(0, np.inf, 0, 1)  # a flat prior's posterior, from a datum on its edge
    for slope in (1.0, 0.3):
        problem = ek.Problem(
            lambda u: u,
            prior=stats.uniform(0, 6),
            data=0.0,
            noise_sd=1,
            vectorized=True,
            jacobian=lambda u, slope=slope: np.full(len(u), slope),
        )
        result = ek.sample(problem, ek.MALA(), seed=0)
        assert matches_moments(result.samples, truth.mean(), truth.var(), result.diagnostics["effective_size"] / 1.5)


@pytest.mark.parametrize(
    ("jacobian", "message"), [(lambda u: np.nan * u, "NaN or infinity at all 32"), (lambda u: [1.0], "leading axis")]
)
def test_a_faulty_jacobian_is_named(jacobian, message):
    problem = ek.Problem(lambda u: u, prior=stats.norm(), data=2.0, noise_sd=1, vectorized=True, jacobian=jacobian)
    with pytest.raises(ek.InputError, match=message):
        ek.sample(problem, ek.MALA(), seed=0)


@pytest.mark.parametrize("vectorized", [False, True])
def test_gradients_pass_through_priors_and_correlated_noise(vectorized):
    def forward(p):
        return {"y": np.sin(p["b"]) * np.asarray(p["a"])[..., None], "z": p["a"] ** 2}

    def jacobian(p):
        by_b = (np.cos(p["b"]) * np.asarray(p["a"])[..., None])[..., None] * np.eye(2)
        return {"y": {"a": np.sin(p["b"]), "b": by_b}, "z": {"a": 2 * p["a"], "b": 0 * p["b"]}}

    prior = {"a": stats.lognorm(0.5), "b": stats.multivariate_normal([1, 2], [[1, 0.5], [0.5, 2]])}
    noise = {"y": [[1, 0.3], [0.3, 2]], "z": 0.5}
    problem = ek.Problem(
        forward, prior=prior, data={"y": [1, 2], "z": 1}, noise_cov=noise, vectorized=vectorized, jacobian=jacobian
    )

    def residuals(points):
        return problem.likelihood.residuals(np.column_stack(list(forward(problem.prior.values(points)).values())))

    points, weights = np.random.default_rng(0).standard_normal((2, 5, 3))
    expected = [np.vecdot(residuals(points + move) - residuals(points - move), weights) for move in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(pulled_back(problem, points, weights), np.transpose(expected) / 2e-5, atol=1e-6)


@pytest.mark.parametrize("count", [4000, 12], ids=["mixture", "prior"])
def test_smc_moves_keep_their_target(count):
    """With no data the target is N(0, I), which the mixture only roughly fits."""

    def after_moves(corrected):
        rng, kept = np.random.default_rng(0), []
        points = rng.standard_normal((count, 2))
        for _ in range(12 if count > 12 else 2000):
            new, log_ratio, _ = proposals(points, np.full(count, 0.7), rng.random(count) < 0.3, None, rng)
            points = np.where((corrected * log_ratio > np.log(rng.random(count)))[:, None], new, points)
            kept.append(points)
        return points if count > 12 else np.concatenate(kept[::6])

    assert matches_moments(after_moves(True), 0, 1)
    assert count == 12 or not matches_moments(after_moves(False), 0, 1)


@pytest.mark.parametrize("scheme", RESAMPLINGS)
def test_the_evidence_of_a_linear_problem(scheme):
    truth = Gaussian.conditioned(1e4)
    found = ek.sample(truth.problem, ek.SMC(scheme), seed=0).diagnostics
    assert found["log_evidence"] == pytest.approx(truth.log_evidence(), abs=4 * found["log_evidence_sd"])
    assert found["log_evidence_sd"] < 0.1


def test_the_evidence_counts_units_unknown_noise_and_failures():
    data = {"a": [20.0, 26.0, 17.0], "b": [23.0, 21.0]}
    problem = ek.Problem(
        lambda u: {"a": np.tile(u[:, None], 3), "b": np.tile(np.where(u < 22, u, np.nan)[:, None], 2)},
        prior=stats.norm(20, 10),
        data=data,
        noise_sd={"a": stats.halfnorm(scale=5), "b": 2.0},
        vectorized=True,
    )
    (u, du), (sd, dsd) = np.linspace(0, 22, 500, retstep=True), np.linspace(0.05, 30, 400, retstep=True)
    logs = stats.norm(u[:, None, None], sd[:, None]).logpdf(data["a"]).sum(axis=2) + stats.halfnorm(scale=5).logpdf(sd)
    logs += (stats.norm(u[:, None], 2).logpdf(data["b"]).sum(axis=1) + stats.norm(20, 10).logpdf(u))[:, None]
    found = ek.sample(problem, ek.SMC(), seed=0).diagnostics
    expected = special.logsumexp(logs) + np.log(du * dsd)
    assert found["log_evidence"] == pytest.approx(expected, abs=4 * found["log_evidence_sd"])


def test_chance_failures_do_not_lower_the_evidence():
    truth, rng = Gaussian.conditioned(10), np.random.default_rng(0)
    run = ek.Run(truth.problem, ek.SMC(), seed=0)
    while not run.done:
        batch = run.ask()
        crashed = rng.random((len(batch.ids), 1)) < 0.4
        run.tell(batch.ids, np.where(crashed, np.nan, truth.problem.forward(batch.points)))
        if len(run.history) == 1:
            assert np.isfinite(run.result().predictions).all()
    found = run.result().diagnostics
    assert found["log_evidence"] == pytest.approx(truth.log_evidence(), abs=4 * found["log_evidence_sd"])
    assert 8 * found["log_evidence_sd"] < -np.log(0.6)


def test_smc_weighs_modes_and_finds_tails():
    error = 4 * 0.5 / 2000**0.5
    problem, share = two_modes(2, 0.03, 1.5)
    for given, event, expected in [
        (problem, lambda u: np.abs(u - 1.5 / 2**0.5).max(axis=1) < 0.15, share),
        (bimodal(noise_sd=0.01), lambda u: gap(u) > 0, 0.5),
        (elliptic(), lambda u: u[:, 0] > 3.225, 0.5),
    ]:
        result = ek.sample(given, ek.SMC(), seed=0)
        assert result.verdict.level == "verified"
        assert event(result.samples).mean() == pytest.approx(expected, abs=error)


def far_mode(noise_sd=0.1):
    """Ten data are explained only within about 0.1 of the score 3.8, and a false mode lies near the centre."""

    def forward(u):
        return np.column_stack([np.tile(1 - np.exp(-(((u - 3.8) / 0.4) ** 2)), (10, 1)).T, u / 3])

    return ek.Problem(forward, prior=stats.norm(), data=np.zeros(11), noise_sd=noise_sd, vectorized=True)


@pytest.mark.parametrize("method", [ek.SMC(), ek.RandomWalk(), ek.PCN()], ids=lambda method: type(method).__name__)
@pytest.mark.parametrize("noise_sd", [0.1, stats.lognorm(1, scale=0.3)], ids=["known", "unknown"])
def test_a_mode_far_out_in_the_priors_tail_is_found(method, noise_sd):
    result = ek.sample(far_mode(noise_sd), method, seed=0)
    assert result.verdict.level != "unreliable"
    u = np.linspace(-6, 6, 4001)
    squares = np.square(far_mode().forward(u)).sum(axis=1)
    sds = np.atleast_1d(noise_sd if noise_sd == 0.1 else noise_sd.ppf(np.linspace(0, 1, 802)[1::2]))[:, None]
    density = stats.norm.pdf(u) * np.mean(np.exp(-squares / 2 / sds**2) / (2 * np.pi * sds**2) ** 5.5, axis=0)
    share = density[u > 2.5].sum() / density.sum()
    assert np.mean(result.samples > 2.5) == pytest.approx(share, abs=4 * (share * (1 - share) / 500) ** 0.5 + 1e-3)
    if found := result.diagnostics.get("log_evidence"):
        expected = np.log(density.sum() * (u[1] - u[0]))
        assert found == pytest.approx(expected, abs=4 * result.diagnostics["log_evidence_sd"])


def test_without_the_search_that_mode_is_missed_and_the_poor_fit_is_not_verified(monkeypatch):
    monkeypatch.setattr("enkal.samplers.exact.method.MOST_SEARCHED", 0)
    results = [ek.sample(far_mode(), ek.SMC(), members=1000, seed=seed) for seed in range(6)]
    missed = [result for result in results if np.median(result.samples) < 2]
    assert missed
    assert all(result.verdict.level != "verified" for result in missed)


@pytest.mark.parametrize("method", [ek.SMC(), ek.RandomWalk()], ids=["SMC", "RandomWalk"])
def test_a_misspecified_model_is_verified_once_the_search_finds_nothing_new(method):
    times = np.linspace(0, 3, 30)
    problem = ek.Problem(
        lambda u: np.exp(u[:, :1] - np.exp(u[:, 1:]) * times),
        prior=stats.norm(np.zeros(2), 1),
        data=2 / (1 + 3 * times),
        noise_sd=0.01,
        vectorized=True,
    )
    verdict = ek.sample(problem, method, seed=0).verdict
    assert verdict.level == "verified"
    assert "Poor fit" in str(verdict)


def test_a_peak_without_mass_is_not_taken_for_a_missed_mode():
    """With no more data than parameters, an unknown noise level makes the density infinite at the exact fit."""
    problem = ek.Problem(
        lambda u: u, prior=stats.norm(np.zeros(2), 1), data=[0.3, 0.5], noise_sd=stats.halfnorm(), vectorized=True
    )
    run = ek.Run(problem, ek.RandomWalk(), max_runs=100_000, seed=0)
    assert "never reached" not in str(ek.finish(run).verdict)
    assert len(run.state.modes.means) == 0


def test_more_modes_than_the_proposals_can_serve_are_not_verified():
    """Half of the mass lies in 24 narrow modes on a ring, around a wide one that holds the rest."""
    angles = np.arange(24) * 2 * np.pi / 24
    centres = 3 * np.column_stack([np.cos(angles), np.sin(angles)])

    def forward(u):
        wide = np.column_stack([u / 0.3, np.full(len(u), 4.34)])
        narrow = np.column_stack([(u - centres[(u @ centres.T).argmax(axis=1)]) / 0.005, np.zeros(len(u))])
        return np.where(np.linalg.norm(u, axis=1, keepdims=True) < 1.5, wide, narrow)

    problem = ek.Problem(forward, prior=stats.norm(np.zeros(2), 1), data=np.zeros(3), noise_sd=1, vectorized=True)
    result = ek.sample(problem, ek.SMC(), seed=1)
    assert np.mean(np.linalg.norm(result.samples, axis=1) > 1.5) < 0.4
    assert result.verdict.level == "unreliable"
    assert "no draw lies in some" in result.verdict.reasons[0]


def test_smc_has_not_settled_while_its_means_creep():
    """Each pass forgets all, but moves the mean by a twentieth of an sd, as when mass seeps into a curved mode."""

    def passes(creep):
        rng, method = np.random.default_rng(0), ek.SMC()
        run = ek.Run(problem_l(), method, seed=0)
        while run.state.temperature < 1:
            batch = run.ask()
            run.tell(batch.ids, batch.points)
        state = run.state
        while not state.done:
            particles = rng.permutation(state.members) + creep * state.members.std()
            moved = replace(state, members=particles, log_likelihood=rng.permutation(state.log_likelihood))
            state, _ = method._reviewed(moved, rng)
        return state.passes, state.settled

    assert passes(0) == (3, True)
    assert passes(0.05) == (20, False)


def test_a_poor_fit_among_countless_minima_is_not_verified():
    waves = np.random.default_rng(0).uniform(20, 60, 10)
    problem = ek.Problem(
        lambda u: np.sin(np.outer(u, waves)), prior=stats.norm(), data=np.full(10, 5), noise_sd=0.5, vectorized=True
    )
    verdict = ek.sample(problem, ek.SMC(), seed=0).verdict
    assert verdict.level == "approximate"
    assert "even a small mode" in verdict.reasons[0]


@pytest.mark.parametrize(("method", "share"), [(ek.MALA(), 0.6), (ek.SMC(), 0.75)], ids=repr)
def test_random_crashes_do_not_collapse_the_step(method, share):
    truth, rng = Gaussian.conditioned(10), np.random.default_rng(0)
    run = ek.Run(truth.problem, method, seed=0)
    while not run.done:
        batch = run.ask()
        crashed = (rng.random((len(batch.ids), 1)) < share) & (run.runs > 0)
        run.tell(batch.ids, np.where(crashed, np.nan, truth.problem.forward(batch.points)))
    result = run.result()
    assert result.verdict.level == "verified"
    assert matches_moments(truth.whitened(result.samples), 0, 1, 1000)
    assert np.min(run.state.step_size if method == ek.SMC() else run.state.scales) > 0.1


def test_smc_that_cannot_mix_is_not_verified():
    """Too few particles to fit a proposal to a thin posterior."""
    result = ek.sample(Gaussian.conditioned(1e6, size=6).problem, ek.SMC(), members=40, seed=0)
    assert result.verdict.level == "unreliable"


def test_smc_reports_a_mode_that_it_saw_and_lost():
    run = ek.Run(problem_l(), ek.SMC(), seed=0)
    assert ek.finish(run).verdict.level == "verified"
    run.state = type(run.state)(**vars(run.state) | {"highest": run.state.highest + 6})
    assert "narrow mode was missed" in run.result().verdict.reasons[0]
