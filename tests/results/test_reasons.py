"""The reasons that any method's verdict can get, each beside a sound problem that does not get it."""

import numpy as np
import pytest
from scipy import stats

import enkal as ek

TIMES = np.linspace(1, 2, 12)
WIGGLE = np.random.default_rng(0).standard_normal(12)


def reasons(forward, *, prior, seed=0, method=None, members=None, **problem):
    result = ek.sample(ek.Problem(forward, prior=prior, **problem), method or ek.ESMDA(), members=members, seed=seed)
    return " ".join(result.verdict.reasons)


@pytest.mark.parametrize("shared", [True, False])
def test_one_noise_level_for_two_units(shared):
    data = {"kelvin": 300 * TIMES + WIGGLE, "moles": 1e-4 * (300 * TIMES - WIGGLE)}
    found = reasons(
        lambda a: {"kelvin": a * TIMES, "moles": 1e-4 * a * TIMES},
        prior=stats.norm(300, 5),
        data=data,
        noise_sd=stats.halfnorm(scale=2) if shared else {"kelvin": 1, "moles": 1e-4},
    )
    assert ("12 data of 'moles'" in found) == shared


@pytest.mark.parametrize("offset", [0, 40])
def test_an_unknown_noise_level_cannot_hide_a_useless_model(offset):
    def found(scale):
        data, noise = 10 * TIMES + WIGGLE + offset, stats.halfnorm(scale=scale)
        return reasons(lambda a: a * TIMES, prior=stats.uniform(9, 2), data=data, noise_sd=noise)

    assert ("a constant would fit better" in found(100)) == bool(offset)
    assert ("puts noise_sd =" in found(2)) == bool(offset)


def test_a_poor_fit_is_the_first_thing_said_of_a_verified_result():
    problem = ek.Problem(lambda a: a * TIMES, prior=stats.norm(), data=TIMES + WIGGLE, noise_sd=0.3)
    verdict = ek.sample(problem, seed=0).verdict
    assert (verdict.level, verdict.reasons[0][:8]) == ("verified", "Poor fit")


@pytest.mark.parametrize("boundary", ["open", "dirichlet"])
def test_truncation_is_weighed_against_the_posterior(boundary):
    def result(**truncation):
        field = ek.Matern(ek.Grid(60, 2.0, boundary), length=0.1, **truncation)
        problem = ek.Problem(lambda k: k[10::20], prior=field, data=np.zeros(3), noise_sd=0.1)
        return ek.sample(problem, ek.ESMDA(1), members=150, seed=0)

    few, most, whole = result(modes=4), result(modes=30), result()
    stated = float(next(each for each in few.verdict.reasons if "leaves out" in each).split("about ")[1].split()[0])
    assert stated == pytest.approx(np.sqrt(np.mean(whole.sd**2) / np.mean(few.sd**2)), rel=0.2)
    assert "leaves out" not in " ".join(most.verdict.reasons + whole.verdict.reasons)


def test_draws_that_leave_their_range():
    draws = np.exp(np.random.default_rng(0).standard_normal((60, 3)))
    problem = {"forward": lambda k: k[:1], "data": [0.05], "noise_sd": 0.2}
    assert "logarithms as the Draws" in reasons(prior=ek.Draws(draws), **problem)
    assert "were clipped" in reasons(prior=ek.Draws(draws, bounds=(0, None)), **problem)
    assert "logarithms" not in reasons(prior=ek.Draws(np.log(draws)), **problem)


def test_failures_are_counted_by_kind():
    def forward(a):
        if abs(a) > 1.5:
            raise RuntimeError(f"boils at {a:.3f}" if a > 0 else "no licence")
        return [a]

    found = reasons(forward, prior=stats.norm(), data=[0.0], noise_sd=1)
    assert (found.count("boils at"), found.count("no licence")) == (1, 1)


def test_a_smooth_field_that_the_data_pin_down_has_not_collapsed():
    field = ek.Matern(ek.Grid(600, boundary="neumann"), length=0.2)
    problem = ek.Problem(lambda k: k[:, 50::100], prior=field, data=np.zeros(6), noise_sd=0.05, vectorized=True)
    result = ek.sample(problem, ek.ESMDA(), seed=0)
    assert "dropped" in " ".join(result.verdict.reasons)
    assert np.mean(result.sd**2) < 0.1
    assert result.verdict.level == "approximate"
