"""Weissmann (2020), 4.4: five members, noise 0.01, alpha = 0.75, and a truth outside the box.

The thesis inflates by the identity and projects node by node, so the prior here is white on the nodes, and the first
members are set to the smooth prior's leading modes. It states neither its truths nor its boxes, nor the linear
problem's mesh, which has 64 cells here.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from example_scripts import example
from scipy import optimize, stats
from sine_series import sine_basis

import enkal as ek
from enkal.models.darcy import Darcy2D

pytestmark = pytest.mark.paper

BOUNDS, INFLATION = example("fit_within_bounds"), ek.CovarianceInflation(decay=0.75)


def costs(forward, data, modes, limit, rounds, inflation, jacobian=None):
    """The times, half of chi-square at the members' mean at each, and the members."""
    first = np.clip(np.random.default_rng(0).standard_normal((5, 1)) * modes[:5], -limit, limit)

    @dataclass(frozen=True)
    class FromModes(ek.EKI):
        def start(self, study, rng):
            return replace(super().start(study, rng), points=first)

    problem = ek.Problem(
        None,
        prior=stats.norm(np.zeros(modes.shape[1])),
        data=data,
        noise_sd=0.01,
        bounds=(-limit, limit),
        jacobian=jacobian,
    )
    method = FromModes("unperturbed", ek.Growing(1e-3, 3), stop="budget", boundary="project", inflation=inflation)
    run, members = ek.Run(problem, method, members=5, regularization=0, seed=0, max_runs=10**6), []
    while len(members) < rounds and not run.done and not run.state.checking:
        batch = run.ask()
        assert np.abs(batch.points).max() <= limit
        members.append(batch.points[:5])
        run.tell(batch.ids, forward(batch.points))
    times = np.array([row["time"] for row in run.history])
    return times, np.square((forward(np.mean(members, axis=1)) - data) / 0.01).sum(axis=1) / 2, np.array(members)


def has_stalled(gaps):
    """Whether the gap fell by less than half while the time grew 20,000-fold."""
    return gaps[-1] > gaps[-10] / 2


@pytest.mark.parametrize("sensors", [63, 15])
def test_a_box_on_the_linear_problem(sensors):
    (model, truth), modes = BOUNDS.experiment(sensors), sine_basis([64], np.pi, 5, beta=10)[:, 1:-1]
    data = model(truth)
    best = BOUNDS.exact_fit(model.matrix / 0.01, data / 0.01)
    _, projected, _ = costs(model, data, modes, BOUNDS.LIMIT, 40, ())
    times, transformed, members = costs(model, data, modes, BOUNDS.LIMIT, 64, INFLATION, lambda _: model.matrix)
    found, spread = members[-1].mean(axis=0), members.var(axis=1).sum(axis=1)
    print(f"the spread ends at {spread[-1] / spread[0]:.2g} of its start")
    assert (spread <= spread[0]).all()  # Proposition 4.3.3
    assert spread[-1] < spread[0] * times[-1] ** -0.25  # Proposition 4.3.6
    at_the_end = transformed[times <= 1e6][-1] - best.cost
    print(f"least cost {best.cost:.5g}; above it: projected {projected[-1] - best.cost:.3g}")
    print(f"transformed {at_the_end:.3g} at 1e6")
    print(f"and {transformed[-1] - best.cost:.2g} at {times[-1]:.1g}; largest error {np.abs(found - best.x).max():.2g}")
    assert has_stalled(projected - best.cost)
    assert projected[-1] - best.cost > 5
    assert at_the_end < 0.02
    assert transformed[-1] == pytest.approx(best.cost, rel=1e-9)
    if sensors == 63:
        np.testing.assert_allclose(found, best.x, atol=1e-4)


def test_a_box_on_darcy_flow():
    """The unknowns are the 64 values of an 8 x 8 grid, interpolated onto the solver's mesh of width pi / 16."""
    model, spread = Darcy2D(16, 4), np.maximum(1 - np.abs(np.linspace(0, 9, 17)[:, None] - np.arange(1, 9)), 0)
    modes = sine_basis([9, 9], np.pi, 64, tau=1, alpha=2)[:, 1:-1, 1:-1].reshape(64, 64)

    def forward(theta):
        return model(spread @ theta.reshape(-1, 8, 8) @ spread.T)

    truth = 3 * np.random.default_rng(1).standard_normal(64) @ modes
    limit, data = np.abs(truth).max() / 3, forward(truth)[0]
    best = optimize.least_squares(
        lambda x: (forward(x)[0] - data) / 0.01, np.zeros(64), bounds=(-limit, limit), max_nfev=300
    )
    projected, transformed = (costs(forward, data, modes, limit, 28, part)[1] - best.cost for part in ((), INFLATION))
    print(f"least cost {best.cost:.4g}; above it: projected {projected[-1]:.3g}, transformed {transformed[-1]:.2g}")
    assert has_stalled(projected)
    assert transformed[-1] < 0.01 < 1 < projected[-1]
