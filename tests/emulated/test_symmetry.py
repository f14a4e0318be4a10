"""Models whose components can trade places, and models that only seem so."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import enkal as ek
from enkal.samplers.emulated.symmetry.exchanges import exchanges
from enkal.samplers.emulated.symmetry.group import Symmetry

TIMES = np.linspace(0, 1, 30)


def peaks(places, heights=1):
    return np.sum(heights / (1 + ((TIMES[:, None] - places[..., None, :]) / 0.15) ** 2), axis=-1)


def problem_of(forward, truth, sd=0.05):
    return ek.Problem(forward, prior=stats.uniform(np.zeros(len(truth)), 1), data=forward(np.array(truth)), noise_sd=sd)


def notes_symmetry(result):
    return any("trade places" in reason for reason in result.verdict.reasons)


@given(st.integers(2, 4), st.integers(1, 3), st.integers(0, 1000))
def test_exactly_one_copy_of_a_point_is_in_order(components, each, seed):
    rng, size = np.random.default_rng(seed), components * each
    prior = {f"p{index}": stats.norm(np.full(components, index)) for index in range(each)}
    problem = ek.Problem(lambda p: 0, prior=prior, data=0, noise_sd=1)
    symmetry = Symmetry.generated(exchanges(problem.prior)).suited_to(rng.standard_normal((50, size)))
    point = rng.standard_normal(size)
    copies = point[symmetry.group]
    assert symmetry.copies % math.factorial(components) == 0
    assert symmetry.is_in_order(copies).sum() == 1
    assert (symmetry.ordered(symmetry.shuffled(copies, rng)) == copies[symmetry.is_in_order(copies)]).all()


def test_three_components_come_in_all_six_orders():
    result = ek.sample(problem_of(peaks, [0.15, 0.5, 0.8]), seed=0)
    counts = np.unique(np.argsort(result.samples), axis=0, return_counts=True)[1]
    assert (result.verdict.level, notes_symmetry(result)) == ("verified", True)
    assert counts / counts.sum() == pytest.approx(np.full(6, 1 / 6), abs=0.03)
    assert np.sort(result.samples).mean(axis=0) == pytest.approx([0.15, 0.5, 0.8], abs=0.002)


@pytest.mark.parametrize("truth", [[0.25, 0.7], [0.5, 0.51]], ids=["apart", "overlapping"])
def test_the_evidence_counts_every_copy(truth):
    problem, nodes = problem_of(peaks, truth), (np.arange(400) + 0.5) / 400
    grid = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    log_likelihood = stats.norm.logpdf(peaks(grid), peaks(np.array(truth)), 0.05).sum(axis=1)
    result = ek.sample(problem, seed=0)
    assert notes_symmetry(result)
    assert result.diagnostics["log_evidence"] == pytest.approx(special.logsumexp(log_likelihood, b=400**-2), abs=0.1)


def test_components_that_differ_a_little_are_told_apart():
    result = ek.sample(problem_of(lambda u: peaks(u, np.array([1, 1.02])), [0.25, 0.7], sd=0.005), seed=0)
    assert not notes_symmetry(result)
    assert np.mean(result.samples[:, 0] < 0.5) > 0.99


def test_parameters_that_matter_only_past_a_threshold_are_no_symmetry():
    def forward(u):
        return np.array([u[0], max(u[1] - 0.97, 0), 5 * max(u[2] - 0.9, 0)])

    result = ek.sample(problem_of(forward, [0.3, 0.5, 0.5]), seed=0)
    assert not notes_symmetry(result)
    assert np.mean(result.samples[:, 1] > 0.95) > 0.03 > np.mean(result.samples[:, 2] > 0.95)


def test_a_forecast_that_tells_the_components_apart_follows_its_own():
    data = {"y": peaks(np.array([0.25, 0.7]))}
    problem = ek.Problem(
        lambda u: {"y": peaks(u), "first": u[0]}, prior=stats.uniform(np.zeros(2), 1), data=data, noise_sd=0.05
    )
    result = ek.sample(problem, seed=0)
    assert np.mean(result.samples[:, 0] < 0.5) == pytest.approx(0.5, abs=0.1)
    np.testing.assert_allclose(result.predictions["first"], result.samples[:, 0], atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_symmetry_that_holds_for_only_some_values_of_another_parameter_is_withdrawn(seed):
    def forward(u):
        return np.r_[peaks(u[:2]), 3 * max(u[2], 0) * (u[0] - 0.7)]

    prior = {"places": stats.uniform(np.zeros(2), 1), "gain": stats.norm()}
    data = forward(np.array([0.7, 0.25, 0]))
    problem = ek.Problem(lambda p: forward(np.r_[p["places"], p["gain"]]), prior=prior, data=data, noise_sd=0.05)
    result = ek.sample(problem, seed=seed)
    assert not notes_symmetry(result)
    assert np.mean(result.samples["places"][result.samples["gain"] > 0.3, 0] > 0.5) > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_a_large_baseline_hides_no_difference_between_the_components(seed):
    result = ek.sample(problem_of(lambda u: np.r_[peaks(u), 101_325 + 0.3 * u[0]], [0.25, 0.7]), seed=seed)
    assert not notes_symmetry(result)
    assert np.mean(result.samples[:, 0] < 0.5) == pytest.approx(special.expit((0.3 * 0.45 / 0.05) ** 2 / 2), abs=0.02)
