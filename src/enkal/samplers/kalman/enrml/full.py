"""The full form of Chen and Oliver (2013), in which each member stays near its own prior draw."""

from dataclasses import replace

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Study
from enkal.core.verdict import Level, Verdict
from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Flags, Floats
from enkal.samplers.kalman.enrml.state import EnRMLState
from enkal.samplers.kalman.gaussian_checks import with_collapse, with_noise_levels
from enkal.samplers.kalman.linearity import noise_weights, regression, scaled_residuals, with_nonlinearity

_CONVERGED, _NEAR, _BEHIND = 0.03, 0.5, 0.3
"""The Gauss-Newton step that is left, in posterior standard deviations for each parameter: of an ensemble that has
converged, of one that is still of use, and of a member that has lost touch with the others."""

_LEVELLED = 0.99
"""A shortened step that leaves more than this share of the objective ends the search. More such steps would only
squeeze the members along one direction, until their slope there is noise and a trial flies far out."""


def tried(study: Study, state: EnRMLState, outputs: Outputs) -> tuple[EnRMLState, bool]:
    """The state if the trial step is kept, and whether it is better. A member whose run failed stays where it was."""
    members, values, ran = state.accepted()
    moved = (outputs.ok | ~ran)[:, None]
    members, after = np.where(moved, state.points, members), np.where(moved, outputs.values, values)
    trial = replace(state, members=members, outputs=after, ran=ran | outputs.ok)
    weights = noise_weights(study, study.likelihood.residuals(values[ran]))
    before, now = _objective(study, state, ran, weights), _objective(study, trial, ran, weights)
    return replace(trial, levelled=state.rejections > 0 and _LEVELLED * before < now < before), now < before


def stepped(
    study: Study, state: EnRMLState, ok: Flags, residuals: Floats, length: float, rng: np.random.Generator
) -> EnRMLState:
    """With the next trial, of `length` times the damped step, unless the state is done or has now converged."""
    prior, members = study.problem.prior, state.accepted()[0]
    scores = prior.scores(members)
    model = _LinearModel(state, scores, residuals)
    lengths = model.step(0.0, rng)[1]
    left = float(np.sqrt(np.median(lengths**2)))
    missed = ~ok if state.missed is None else state.missed | ~ok
    state = replace(state, left=left, missed=missed, behind=missed & (lengths > max(_BEHIND, 3 * left)))
    if state.done or state.levelled or left < _CONVERGED:
        return replace(state, done=True)
    change = length * model.step(state.damping, rng)[0]
    return replace(state, points=members + (prior.points(scores + change) - prior.points(scores)))


def draws(study: Study, state: EnRMLState) -> tuple[Floats, Floats, Verdict]:
    members, values, ran = state.accepted()
    kept = ran if state.behind is None or (ran & ~state.behind).sum() < 2 else ran & ~state.behind
    points, outputs = members[kept], values[kept]
    reason = "All members share one linear model, so the draws are biased if the model is nonlinear."
    verdict = with_nonlinearity(Verdict("approximate", (reason,)), study, points, outputs)
    if state.left >= _CONVERGED:
        level: Level = "approximate" if state.done and state.left < _NEAR else "unreliable"
        verdict = verdict.lowered(level, f"It stopped with the members {state.left:.2g} sd short of their best fits.")
    if study.members <= study.problem.prior.size:
        verdict = with_collapse(verdict, study, points)
    return points, outputs, with_noise_levels(verdict, study, scaled_residuals(study, outputs))


def _objective(study: Study, state: EnRMLState, rows: Flags, weights: Floats) -> float:
    assert state.prior_scores is not None
    members, values, _ = state.accepted()
    misfits = study.likelihood.residuals(values[rows]) * weights + state.noise[rows]
    distances = (study.problem.prior.scores(members) - state.prior_scores)[rows]
    return float(np.vdot(misfits, misfits) + np.vdot(distances, distances))


class _LinearModel:
    """The regression G of residuals on coordinates in which the prior ensemble has unit covariance."""

    def __init__(self, state: EnRMLState, scores: Floats, residuals: Floats) -> None:
        assert state.ran is not None
        assert state.prior_scores is not None
        first, ran = state.prior_scores - state.prior_scores.mean(axis=0), state.ran
        left, singular, axes = np.linalg.svd(first, full_matrices=False)
        kept, scale = singular > 1e-9 * singular[0], (len(first) - 1) ** 0.5
        self._first, self._basis = scale * left[:, kept], singular[kept, None] / scale * axes[kept]
        offsets = (scores - state.prior_scores) @ (axes[kept].T * (scale / singular[kept]))
        coordinates = self._first + offsets
        self._slope, _ = regression(coordinates[ran], residuals)
        # A member that has yet to run goes by what the regression predicts for it.
        every = residuals.mean(axis=0) + (coordinates - coordinates[ran].mean(axis=0)) @ self._slope
        every[ran] = residuals
        self._gradients = offsets + (every + state.noise) @ self._slope.T

    def step(self, damping: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """-((1 + lambda) I + G G')^-1 times the gradients, in scores, and each one's length in that metric.

        That inverse is h times the covariance of the prior ensemble after a Kalman step of length h = 1 / (1 + lambda).
        """
        length, (count, rank) = 1 / (1 + damping), self._first.shape
        updated = Analysis(self._first @ self._slope, length).transform("square-root", length, rng).apply(self._first)
        root = self._first.T @ updated * (length**0.5 / (count - 1))
        half = self._gradients @ root.T
        return -half @ root @ self._basis, np.sqrt(np.vecdot(half, half) / rank)
