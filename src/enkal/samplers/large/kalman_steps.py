"""Ensemble Kalman steps, for draws that the emulator could not bring to the data.

Where a model multiplies unknowns that are as likely to be negative as positive, as a neural network does its weights,
each slope averages to nothing over the prior. The emulator rightly finds none, and its draws stay where they are. An
ensemble smoother follows chance correlations instead, and narrows until its members share their slopes. They then fit
far better, but are too alike to be a posterior.
"""

from dataclasses import replace

import numpy as np

from enkal.core.failures import Outputs, refilled
from enkal.core.method import Study
from enkal.core.steps import adaptive_step
from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Flags, Floats
from enkal.samplers.large.schedule import Schedule
from enkal.samplers.large.state import Drawn, LargeState

_FAR = 10.0
"""Draws are stranded if their misfit is over this many times what it should be, and the prior's is under this many
times theirs. The data have then hardly been used, so the steps do not count them twice."""

_FEWEST_STEPS = 3

_GROWTH = 1.3
"""Each step is at least this many times as long as the last. Slower growth takes more runs and fits no better."""


def are_stranded(study: Study, state: LargeState) -> bool:
    """Whether the mended draws fit little better than the prior's, and the budget allows steps."""
    draws, learned, training = state.draws, state.learned, state.training
    assert draws is not None
    assert learned is not None
    assert training is not None
    now, at_first = (_misfit(study, state, each) for each in (draws.outputs, training.outputs[training.rounds == 0]))
    affordable = Schedule(study, state.runs).left >= _FEWEST_STEPS * len(draws)
    return affordable and now > _FAR * (learned.promised_misfit + 1) and at_first < _FAR * now


def after_kalman_step(study: Study, state: LargeState, outputs: Outputs, rng: np.random.Generator) -> LargeState:
    """The members replace the draws only if they fit better."""
    draws = state.draws
    assert draws is not None
    noise_scores = np.resize(draws.noise_scores, (len(outputs.ok), study.likelihood.free))
    ran = Drawn(state.points.astype(np.float32), outputs.values, noise_scores).part(outputs.ok)
    state = replace(state, runs=state.runs + len(outputs.ok))
    if _misfit(study, state, ran.outputs) < _misfit(study, state, draws.outputs):
        state = replace(state, draws=ran, narrowed=True)
    return stepped(study, state, ran, outputs.ok, rng)


def stepped(study: Study, state: LargeState, ran: Drawn, ok: Flags, rng: np.random.Generator) -> LargeState:
    """With the next members to run. The steps' lengths add up to 1 within the budget."""
    time, rounds = state.kalman_time, Schedule(study, state.runs).left // len(ok)
    if time >= 1 or not rounds:
        return replace(state, done=True)
    residuals = _residuals(study, state, ran.outputs)
    growing = (1 - time) * (_GROWTH - 1) / (_GROWTH ** min(rounds, 100) - 1)
    step = max(adaptive_step(np.vecdot(residuals, residuals), residuals.shape[1]), growing, (_GROWTH - 1) * time)
    step = min(step, 1 - time)
    update = Analysis(residuals, step).transform("square-root", step, rng)
    points = np.zeros((len(ok), ran.points.shape[1]))
    points[ok] = ran.points
    points = refilled(update, ok, rng).apply(points).astype(np.float32)
    return replace(state, points=points.astype(float), kalman_time=1.0 if step == 1 - time else time + step)


def _residuals(study: Study, state: LargeState, outputs: Floats) -> Floats:
    """Whitened by the Gaussian that stands in for the likelihood."""
    learned = state.learned
    assert learned is not None
    residuals = learned.noise(study.likelihood).residuals(outputs)
    return (residuals - learned.working.centre) * np.sqrt(learned.working.weights)


def _misfit(study: Study, state: LargeState, outputs: Floats) -> float:
    return float(np.median(np.square(_residuals(study, state, outputs)).sum(axis=1)))
