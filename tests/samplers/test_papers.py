"""Weissmann (2020), 2.2.5 and 6.6, and the theorems on sampling in Stuart (2021). Run with -s to see the figures."""

from functools import cache

import numpy as np
import pytest
from example_scripts import example
from problems import matches_moments
from sampler_problems import Gaussian, bimodal, darcy, elliptic, gap, series
from scipy import stats

import enkal as ek

pytestmark = pytest.mark.paper

MODES = example("sample_two_modes")
MEMBERS = (50, 100, 200)
TRACES = {  # Tables 6.1 and 6.2, by (parameters, level)
    (4, 4): {"B1": (0.754, 0.707, 0.668), "B2": (0.3873, 0.404, 0.399), "B3": (0.333, 0.371, 0.386)},
    (4, 6): {"B1": (0.703, 0.653, 0.606), "B2": (0.151, 0.152, 0.151), "B3": (0.130, 0.142, 0.148)},
    (4, 8): {"B1": (0.728, 0.657, 0.605), "B2": (0.046, 0.046, 0.046), "B3": (0.041, 0.045, 0.045)},
    (6, 6): {"B1": (0.869, 0.795, 0.750), "B2": (0.180, 0.186, 0.188)},
    (8, 6): {"B1": (0.994, 0.931, 0.873), "B2": (0.206, 0.207, 0.210)},
}


def true_trace(size, level):
    return np.diag(series(size, level).cov) @ np.arange(1.0, size + 1) ** -2


def trace(size, level, members, name):
    truth, factor = series(size, level), (4 / (size + 2) / members) ** (1 / (size + 4))
    bandwidth = {"B1": factor, "B2": factor * np.diag(truth.cov), "B3": "inflated"}.get(name)
    method = ek.FokkerPlanck() if bandwidth is None else ek.FokkerPlanck(bandwidth=bandwidth, time=1000)
    draws = ek.sample(truth.problem, method, members=members, seed=0).samples
    return (draws / np.arange(1, size + 1)).var(axis=0).sum()


def test_the_set_up_gives_the_theoretical_traces():
    assert [true_trace(*setting) for setting in TRACES] == pytest.approx([0.396, 0.151, 0.046, 0.191, 0.217], abs=5e-4)


@pytest.mark.parametrize(("setting", "name"), [(key, name) for key, rows in TRACES.items() for name in rows], ids=str)
def test_tables_6_1_and_6_2(setting, name):
    found = [trace(*setting, members, name) for members in MEMBERS]
    print(setting, name, np.round(found, 3), f"{np.abs(np.divide(found, TRACES[setting][name]) - 1).max():.1%}")
    assert found == pytest.approx(TRACES[setting][name], rel=0.1)


@pytest.mark.parametrize("size", [6, 8])
def test_the_inflated_bandwidth_collapses_and_the_default_does_not(size):
    inflated, default = ([trace(size, 6, members, name) for members in MEMBERS] for name in ("B3", "default"))
    print(size, np.round(inflated, 3), np.round(default, 3))
    assert inflated[0] < inflated[1] < inflated[2] < 0.75 * true_trace(size, 6)
    assert default == pytest.approx([true_trace(size, 6)] * 3, rel=0.15)


@pytest.mark.parametrize("method", [ek.ALDI(), ek.FokkerPlanck()], ids=["ALDI", "FokkerPlanck"])
def test_6_6_1_gradient_free_forms_miss_the_tail(method):
    result = ek.sample(elliptic(), method, members=200, seed=0)
    print(result.samples.mean(axis=0), result.samples.std(axis=0), np.mean(result.samples[:, 0] > 3))
    assert np.mean(result.samples[:, 0] > 3) < 0.01  # the posterior has half of its mass there
    assert result.verdict.level == "unreliable"


def test_6_6_1_the_bandwidth_sets_the_spread():
    methods = [ek.FokkerPlanck(bandwidth=alpha) for alpha in (0.0005, 0.005, 0.05, 0.5)]
    results = [ek.sample(elliptic(), method, members=200, seed=0) for method in methods]
    sds = np.array([result.samples.std(axis=0) for result in results])
    print(sds.round(2))
    assert (np.diff(sds[:, 1]) > 0).all()
    assert sds[0, 0] < 6.38 / 4
    assert sds[-1, 1] > 10 * 0.235
    assert {result.verdict.level for result in results} == {"unreliable"}


def modes(family, seed=0, **form):
    """The smaller mode's share of the draws, and the share that lies between the modes, which should be 0.3%."""
    method = ek.ALDI(time=20, **form) if family == "ALDI" else ek.FokkerPlanck(bandwidth=0.01, time=20, **form)
    result = ek.sample(bimodal(), method, members=200, max_runs=10**6, seed=seed)
    gaps = gap(result.samples)
    found = MODES.shares(result.samples)
    print(family, seed, form, np.round(found, 3), f"{np.abs(gaps).mean():.2f} {np.abs(gaps).std():.2f}")
    assert result.verdict.level != "verified" or keeps_both(*found)
    return found


def keeps_both(smaller, between, most_between=0.01):
    """Whether the smaller mode's share is within four standard errors of a half, and the gap is nearly empty."""
    return smaller > 0.5 - 4 * 0.5 / 200**0.5 and between < most_between


@pytest.mark.parametrize("family", ["ALDI", "FokkerPlanck"])
def test_6_6_2_only_gradients_or_localisation_keep_both_modes(family):
    for seed in range(3):
        smaller, between = modes(family, seed)
        assert smaller < 0.05 or between > 0.4
        assert keeps_both(*modes(family, seed, locality=0.5), most_between=0.06)
    assert keeps_both(*modes(family, jacobian=True))


@pytest.mark.parametrize("family", ["ALDI", "FokkerPlanck"])
def test_6_6_2_a_large_gamma_loses_a_mode(family):
    assert keeps_both(*modes(family, locality=0.1))
    assert max(modes(family, locality=gamma)[0] for gamma in (1, 4, 10)) < 0.1


def offset(draws):
    exact = on_darcy(ek.SMC())[1].samples
    return np.abs((draws.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)).max()


@cache
def on_darcy(method, members=None, seed=0):
    result = ek.sample(darcy(), method, members=members, seed=seed)
    spread = result.samples.var(axis=0).sum()
    error = 0 if method == ek.SMC() else offset(result.samples)
    print(method, members, f"runs {result.runs:,} spread {spread:.4f} offset {error:.2f} {result.verdict.level}")
    return spread, result


def test_6_6_4_the_correction_keeps_the_spread():
    pcn, exact = on_darcy(ek.PCN())[0], on_darcy(ek.SMC())[0]
    for reference in (pcn, exact):  # pCN's chains are still apart, so SMC vouches for their spread
        assert on_darcy(ek.ALDI(time=100), 64)[0] == pytest.approx(reference, rel=0.15)
        assert on_darcy(ek.EKS(time=100), 64)[0] == pytest.approx(reference / 2, rel=0.2)
    spread, few = on_darcy(ek.ALDI(time=100), 16)
    assert 3 * on_darcy(ek.EKS(time=100), 16)[0] < spread < 0.6 * exact
    assert few.verdict.level == "unreliable"
    assert "cannot span" in str(few.verdict)


def test_6_6_4_fokker_planck_and_smc_with_langevin_moves():
    exact = on_darcy(ek.SMC())[0]
    for members in (128, 256, 512):
        assert on_darcy(ek.FokkerPlanck(bandwidth="inflated", time=100), members)[0] < 0.4 * exact
        assert on_darcy(ek.FokkerPlanck(), members)[0] == pytest.approx(exact, rel=0.1)
    spreads, results = zip(*(on_darcy(ek.LangevinSMC(), 512, seed) for seed in range(5)), strict=True)
    assert np.median(spreads) == pytest.approx(exact, rel=0.25)
    assert np.median([offset(result.samples) for result in results]) < 0.5


def test_eks_converges_at_the_same_rate_whatever_the_conditioning():
    """The mean's error falls as exp(-t). Data far out in the prior keep it above the sampling noise."""
    for condition in (1, 1e4, 1e8):
        truth, errors = Gaussian.conditioned(condition, far=40), []
        for time in (1, 3):
            run = ek.Run(truth.problem, ek.EKS(time=time, step_size=0.02), members=2000, seed=0)
            ek.finish(run)
            errors.append(np.linalg.norm(truth.whitened(run.state.particles).mean(axis=0)))
        rate = np.log(errors[0] / errors[1]) / 2
        print(condition, np.round(errors, 2), f"rate {rate:.2f}")
        assert rate == pytest.approx(1, abs=0.1)


def test_tempered_eki_is_the_posterior_at_time_one():
    truth, rng = Gaussian.conditioned(100), np.random.default_rng(0)
    members, found = rng.standard_normal((4000, 3)), {}
    for step in range(1, 41):
        members = ek.update(members, members @ truth.matrix.T, truth.data, noise_sd=1, step=0.05, seed=rng)
        found[step / 20] = matches_moments(truth.whitened(members), 0, 1)
    assert (found[0.5], found[1], found[2]) == (False, True, False)


def test_eks_lowers_its_energy_all_the_way():
    """Stuart (2021): the energy is the divergence from the posterior, here that of a Gaussian fitted to the members."""
    truth, energies = Gaussian.conditioned(100, far=10), []
    for time in (0.25, 0.5, 1, 2, 3):
        run = ek.Run(truth.problem, ek.EKS(time=time, step_size=0.02), members=2000, seed=0)
        ek.finish(run)
        white = truth.whitened(run.state.particles)
        cov = np.cov(white.T)
        energies.append((np.trace(cov) - 3 + np.sum(white.mean(axis=0) ** 2) - np.linalg.slogdet(cov)[1]) / 2)
    print(np.round(energies, 3))
    assert (np.diff(energies) < 0).all()
    assert energies[-1] < energies[0] / 100


def test_2_2_31_pcn_samples_a_curved_posterior():
    """The thesis gives no datum, so it is 0.5 here. Where its logarithm is undefined, the model misses by 65 sds."""

    def forward(theta):
        return np.log(np.maximum(theta[..., 0] - theta[..., 1] ** 2 - 1, 1e-9))

    problem = ek.Problem(forward, prior=stats.norm(np.zeros(2), 5**0.5), data=0.5, noise_cov=0.1, vectorized=True)
    run = ek.Run(problem, ek.PCN(), seed=0)
    result = ek.finish(run)
    grid = np.stack(np.meshgrid(np.linspace(0, 14, 700), np.linspace(-4, 4, 400)), axis=-1).reshape(-1, 2)
    weights = np.exp(-((forward(grid) - 0.5) ** 2) / 0.2 - (grid**2).sum(axis=1) / 10)
    mean = np.average(grid, axis=0, weights=weights)
    variance = np.average((grid - mean) ** 2, axis=0, weights=weights)
    print(f"step {np.median(run.state.scales):.2f}; {result.runs:,} runs; {result.verdict.level}")
    print(f"means {result.samples.mean(axis=0)} for {mean}; sds {result.samples.std(axis=0)} for {variance**0.5}")
    size = result.diagnostics["effective_size"]
    assert np.mean([row["accepted"] for row in result.history[-200:]]) == pytest.approx(0.25, abs=0.05)
    assert np.median(run.state.scales) == pytest.approx(0.6, abs=0.15)
    assert matches_moments(result.samples, mean, variance, size)
    assert not matches_moments(result.samples, mean + np.array([0.25, 0]), variance, size)


def test_2_2_30_the_pcn_step_does_not_shrink_as_a_field_is_refined():
    steps = []
    for modes in (4, 32, 256):
        run = ek.Run(series(modes, 8).problem, ek.PCN(), seed=0, max_runs=32 * 1000)
        ek.finish(run)
        steps.append(np.median(run.state.scales))
    print(np.round(steps, 2))
    assert min(steps) > max(steps) / 1.5  # a random walk's falls as one over the root of the modes, here eightfold


def test_6_6_2_the_potential_is_lowest_where_both_modes_are_kept():
    """Figures 6.5, 6.6 and 6.9. At rest, the density over the posterior's is the same at every particle."""
    forms = {"exact": {"jacobian": True}, "global": {}} | {gamma: {"locality": gamma} for gamma in (0.1, 0.5, 1, 10)}
    potentials, sds = {}, {}
    for name, form in forms.items():
        method = ek.FokkerPlanck(bandwidth=0.01, time=20, **form)
        run = ek.Run(bimodal(), method, members=200, max_runs=10**6, seed=0)
        potentials[name], points = ek.finish(run).history[-1]["potential"] / 200, run.state.particles
        log_posterior = -((gap(points) ** 2 - MODES.DATUM) ** 2 + (points**2).sum(axis=1)) / 2
        sds[name] = np.std(np.log(method.density(run, points)) - log_posterior)
        print(f"{name}: potential {potentials[name]:.2f} a particle, sd of the log ratio {sds[name]:.2f}")
    assert max(sds["exact"], sds[0.5]) < 0.5 < 10 < sds["global"]
    assert max(potentials["exact"], potentials[0.1], potentials[0.5]) < min(potentials[1], potentials[10])


def test_6_6_4_in_a_short_time_resampling_gives_as_good_means_for_fewer_runs():
    """Figures 6.20 to 6.22. Both run for a time of about 0.5, which SMC shares among its nine or so temperatures."""
    found = []
    for seed in range(5):
        plain = ek.Run(darcy(), ek.ALDI(time=0.5), members=512, seed=seed)
        runs, last = ek.finish(plain).runs, darcy().prior.values(plain.state.particles)
        tempered = ek.sample(darcy(), ek.LangevinSMC(time=0.5 / 9), members=512, seed=seed)
        pairs = (runs, last), (tempered.runs, tempered.samples)
        found.append([(count, draws.var(axis=0).sum(), offset(draws)) for count, draws in pairs])
    print("runs, spread and offset of ALDI, then of SMC:", np.mean(found, axis=0).round(4).tolist())
    (plain_runs, plain_spread, plain_offset), (runs, _, tempered_offset) = np.mean(found, axis=0)
    assert plain_spread == pytest.approx(on_darcy(ek.SMC())[0], rel=0.2)  # the thesis finds it far too wide
    assert tempered_offset < plain_offset
    assert runs < plain_runs / 2


def test_6_6_4_the_potential_hardly_depends_on_the_members():
    """Figure 6.14. In 32 dimensions a kernel reaches no other particle, so only the -log J of (6.33) differs."""
    method = ek.FokkerPlanck(bandwidth="inflated", time=100)
    histories = {members: on_darcy(method, members)[1].history for members in (128, 256, 512)}
    first, last = (np.array([rows[at]["potential"] / count for count, rows in histories.items()]) for at in (0, -1))
    print(f"potential for each particle: from {first.round()} to {last.round(1)}")
    assert np.ptp(last + np.log(list(histories))) < np.ptp(last) / 4
