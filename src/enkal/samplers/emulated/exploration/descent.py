"""A descent on the real model by the default optimiser, for when the emulator cannot find the way by itself.

Under a prior that is many decades wide, most runs lie on plateaus, and no number of them makes a global emulator good
enough to point to the fit. Slopes at the best run do. The descent's runs then join those that the emulator learns from.
"""

import math
from dataclasses import replace

import numpy as np

from enkal.core.failures import Outputs, screen_runs
from enkal.core.method import Study
from enkal.optimizers.default import GaussNewton
from enkal.optimizers.multistart.search import Plan, SearchState
from enkal.samplers.emulated.state import Approximation, EmulatedState


class _ModeSearch(GaussNewton):
    def _plan(self, study: Study) -> Plan:
        return replace(super()._plan(study), for_sampling=True)


_OPTIMIZER = _ModeSearch(tolerance=0.3)
"""The sampler needs only to be brought among the posterior's draws."""

_WORTH_A_DESCENT = 8
"""A descent costs about five stages. It pays if the inflation would take this many more halvings to reach the noise."""

_QUIET_STAGES = 3
"""The sampler's own search of the prior is cheaper, and so has this many stages first."""

_MOST_ROUNDS = 60
"""Past these the optimiser is only trying other starts, and the sampler has its own search for other modes."""


def is_called_for(study: Study, state: EmulatedState, last: Approximation | None) -> bool:
    """Whether the emulator cannot find the way, in either of two senses. A descent is tried only once.

    Its error has stopped falling while still far above the noise, or the draws have settled on a fit that explains
    little while it cannot follow the model over the prior.
    """
    latest = state.approximation
    if state.descent_rounds or last is None or latest is None:
        return False
    if study.problem.stochastic or study.problem.prior.discrete or not study.likelihood.is_least_squares:
        return False
    is_unresolved = latest.suspicion in ("unresolved", "unresolved poor fit")
    if is_unresolved and latest.quiet_stages >= _QUIET_STAGES and not state.done:
        return True
    is_stuck = latest.inflation == last.inflation / 2
    return is_stuck and math.log2(1 + latest.inflation / latest.least_variance) > _WORTH_A_DESCENT


def begun(study: Study, state: EmulatedState, rng: np.random.Generator) -> EmulatedState:
    """The state that runs the descent's first points."""
    search = _first_state(_inner(study), state, rng)
    return replace(state, points=search.points, queue=search.points[:0], descent=search, descent_rounds=1)


def _first_state(study: Study, state: EmulatedState, rng: np.random.Generator) -> SearchState:
    """While the noise is inflated, the descent starts amid the particles, and otherwise at the best run.

    Early on, that run tends to lie far out on a plateau, where most parameters have no slope to follow.
    """
    runs, latest = state.runs, state.approximation
    assert runs is not None
    assert latest is not None
    if latest.inflation:
        return _OPTIMIZER.start_at(study, np.median(latest.particles[:, : runs.points.shape[1]], axis=0), rng)
    residuals, chi_square, _ = screen_runs(study.likelihood, runs.values, keep_outliers=True)
    outputs = Outputs(runs.values, np.ones(len(runs.values), bool), residuals, chi_square)
    return _OPTIMIZER.start_from(study, runs.points[runs.ok], outputs, rng) or _OPTIMIZER.start(study, rng)


def continued(study: Study, state: EmulatedState, outputs: Outputs, rng: np.random.Generator) -> EmulatedState:
    """The state after a round. If the descent is over, the next emulator is to be fitted around its end."""
    search, latest, inner = state.descent, state.approximation, _inner(study)
    assert search is not None
    assert latest is not None
    if outputs.ok.sum() < _OPTIMIZER.runs_needed(search):
        return replace(state, descent=None)
    search, _ = _OPTIMIZER.step(inner, search, outputs, rng)
    if not search.done and state.descent_rounds < _MOST_ROUNDS:
        return replace(state, points=search.points, descent=search, descent_rounds=state.descent_rounds + 1)
    fit = _OPTIMIZER.answer(inner, search, rng)
    if fit.best is not None and fit.error_root is not None:  # Laplace's approximation
        moves = rng.standard_normal((len(latest.particles), len(fit.error_root))) @ fit.error_root
        latest = replace(latest, particles=fit.best + moves, inflation=0.0, quiet_stages=0)
    return replace(state, descent=None, approximation=latest)


def _inner(study: Study) -> Study:
    return replace(study, members=min(study.members, _OPTIMIZER.default_members(study.problem)))
