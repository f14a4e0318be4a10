"""Each kind of prior against quadrature, with a wrong twin that must be rejected."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import stats

import enkal as ek


def mesh(*axes):
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))


def midpoints(lower, upper, count=300):
    return np.linspace(lower, upper, 2 * count + 1)[1::2]


@dataclass
class Case:
    """The model takes the parameters as columns. `density` and `wrong` are priors at the rows of `grid`."""

    prior: object
    forward: Callable
    data: list
    noise_sd: float
    grid: np.ndarray
    density: np.ndarray
    wrong: np.ndarray
    allowed: Callable = lambda u: True
    features: Callable = lambda u: u
    limits: dict = field(default_factory=dict)

    def problem(self):
        def forward(p):
            assert np.all(self.allowed(columns(p)))
            return self.forward(columns(p))

        known = {"prior": self.prior, "data": self.data, "noise_sd": self.noise_sd, "vectorized": True}
        return ek.Problem(forward, **known, **self.limits)

    def weights(self, density):
        return density * stats.norm(self.forward(self.grid), self.noise_sd).pdf(self.data).prod(axis=1)

    def error(self, draws, density):
        """The worst gap in a mean, in sds, or in the log of an sd."""
        weights, exact, found = self.weights(density), self.features(self.grid), self.features(draws)
        mean = np.average(exact, axis=0, weights=weights)
        sd = np.average((exact - mean) ** 2, axis=0, weights=weights) ** 0.5
        return np.abs([(found.mean(axis=0) - mean) / sd, np.log(found.std(axis=0) / sd)]).max()


def columns(values):
    return np.column_stack(list(values.values()) if isinstance(values, dict) else [values])


def fractions():
    two = mesh(midpoints(0, 1), midpoints(0, 1, 301))
    grid = np.column_stack([two, 1 - two.sum(axis=1)])[two.sum(axis=1) < 1]
    density, wrong = (stats.dirichlet(alpha).pdf(grid.T) for alpha in ([1, 2, 4], [1, 1, 1]))

    def whole(u):
        return (u > 0).all() and np.allclose(u.sum(axis=1), 1, rtol=1e-14, atol=0)

    return Case(stats.dirichlet([1, 2, 4]), lambda u: u @ [[1], [5], [9]], [4.0], 0.5, grid, density, wrong, whole)


def ordered():
    grid = mesh(midpoints(-4, 4), midpoints(-4, 4, 301))
    free = stats.norm.pdf(grid).prod(axis=1)
    density = free * (grid[:, 0] < grid[:, 1])

    def forward(u):
        return np.column_stack([u.sum(axis=1), np.tanh(u[:, 0])])

    return Case(ek.Ordered(stats.norm(), 2), forward, [1, 0.5], 0.3, grid, density, free, lambda u: np.diff(u) >= 0)


def angle():
    """The posterior lies across the seam."""

    def circle(u):
        return np.column_stack([np.cos(np.radians(u)), np.sin(np.radians(u))])

    grid = mesh(midpoints(0, 360, 3600))
    flat, half = np.ones(len(grid)), grid[:, 0] < 180
    prior = ek.Angle(period=360)
    return Case(prior, circle, [1, 0.05], 0.2, grid, flat, half, lambda u: (u >= 0) & (u < 360), circle)


def whole_numbers():
    grid = mesh(np.arange(30), midpoints(0, 5))
    prior = {"count": stats.poisson(4), "size": stats.lognorm(0.3)}
    sizes = prior["size"].pdf(grid[:, 1])

    def forward(u):
        return np.column_stack([u[:, 0] * u[:, 1], u[:, 1]])

    density, wrong = (stats.poisson(mean).pmf(grid[:, 0]) * sizes for mean in (4, 9))
    return Case(prior, forward, [6.5, 1.1], 0.2, grid, density, wrong, lambda u: u[:, 0] % 1 == 0)


def categories():
    """Three unrelated laws, of which the first and the last fit."""
    grid, times = mesh(np.arange(3), midpoints(0, 5)), np.array([0.3, 0.6, 1.2])
    prior = {"law": ek.Categorical({"decay": 0.2, "wave": 0.3, "hyperbola": 0.5}), "rate": stats.lognorm(0.5)}

    def forward(u):
        x = u[:, 1:] * times
        return np.choose(u[:, :1].astype(int), [np.exp(-x), np.sin(3 * x), 1 / (1 + x)])

    density, wrong = np.take([[2, 3, 5], [5, 3, 2]], grid[:, 0].astype(int), axis=1) * prior["rate"].pdf(grid[:, 1])
    return Case(prior, forward, [0.73, 0.55, 0.33], 0.04, grid, density, wrong)


def truncated():
    grid, whole = mesh(midpoints(0, 12, 3000)), stats.lognorm(1, scale=2)
    free, prior = whole.pdf(grid[:, 0]), ek.Truncated(whole, 1, 4)
    density = free * (grid[:, 0] > 1) * (grid[:, 0] < 4)
    return Case(prior, np.sqrt, [1.9], 0.2, grid, density, free, lambda u: (u >= 1) & (u <= 4))


def bounds():
    case = truncated()
    case.prior, case.limits = stats.lognorm(1, scale=2), {"bounds": (1, 4)}
    return case


def inequalities():
    """The data pull both parameters into the corner of two constraints."""
    grid, prior = mesh(midpoints(0, 3), midpoints(-3, 3, 301)), {"a": stats.lognorm(0.6), "b": stats.norm(0.5, 1)}
    free = prior["a"].pdf(grid[:, 0]) * prior["b"].pdf(grid[:, 1])

    def allowed(u):
        return (u[:, 1] <= u[:, 0]) & (u.sum(axis=1) <= 2)

    def forward(u):
        return np.column_stack([np.log(u[:, 0]), u[:, 1] + 0.2 * u[:, 0] ** 2])

    limits = {"constraints": ek.LinearConstraint({"a": [-1, 1], "b": [1, 1]}, upper=[0, 2])}
    return Case(prior, forward, [0, 1.3], 0.25, grid, free * allowed(grid), free, allowed, limits=limits)


CASES = [fractions, ordered, angle, whole_numbers, categories, truncated, bounds, inequalities]
ALLOWED = 4 / np.sqrt(800)
"""Four standard errors of the fewest effective draws that a sampler verifies by default."""


@pytest.mark.parametrize(
    ("make", "method"),
    [*((make, None) for make in CASES), *((make, ek.SMC()) for make in (angle, categories, inequalities))],
)
def test_the_posterior_is_that_of_quadrature(make, method):
    case = make()
    result = ek.sample(case.problem(), method, seed=0)
    draws = columns(result.samples)
    assert result.verdict.level == "verified", result.verdict
    assert np.all(case.allowed(draws))
    assert not result.failures
    assert case.error(draws, case.density) < ALLOWED < case.error(draws, case.wrong)


@pytest.mark.parametrize("method", [ek.RandomWalk(), ek.PCN()], ids=["RandomWalk", "PCN"])
def test_chains_keep_to_inequalities(method):
    case = inequalities()
    result = ek.sample(case.problem(), method, seed=0)
    assert result.verdict.level == "verified"
    assert case.error(columns(result.samples), case.density) < ALLOWED


def test_the_evidence_is_that_of_the_prior_within_the_constraints():
    case = inequalities()
    found = ek.sample(case.problem(), ek.SMC(), seed=0).diagnostics
    wide = mesh(midpoints(0, 12, 900), midpoints(-5, 6, 901))
    mass = np.sum(case.prior["a"].pdf(wide[:, 0]) * case.prior["b"].pdf(wide[:, 1]) * case.allowed(wide))
    expected = np.log(case.weights(case.density).sum() * 18 / len(case.grid) / (mass * 132 / len(wide)))
    assert found["log_evidence"] == pytest.approx(expected, abs=4 * found["log_evidence_sd"])
    assert 4 * found["log_evidence_sd"] < -np.log(mass * 132 / len(wide))
