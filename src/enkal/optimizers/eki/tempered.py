"""How a localised `EKI` stops and answers. The prior enters as the first ensemble (Iglesias and Yang 2021).

For a linear model, the members' mean after steps that add up to 1 / regularization is the best fit. With no
regularization the steps go on until the misfit stops falling. A last round runs the members' mean.

Bounds clip the values that the model gets, and not the members, whose mean could otherwise never reach one.
"""

import math
from dataclasses import replace

from enkal.core.ensemble import finished
from enkal.core.failures import Outputs
from enkal.core.localized import with_misfit
from enkal.core.method import Study
from enkal.core.verdict import Verdict
from enkal.optimizers.eki.stopping import EKIState

_PATIENCE, _LEVELLED = 3, 0.95
"""The misfit has stopped falling once so many rounds in a row leave more than this share of its lowest value."""


def obstacle_to_localization(study: Study) -> str:
    if len(study.problem.constraints[0]):
        return "constraints"
    if study.likelihood.unknown_sds:
        return "an unknown noise_sd"
    return "a rule for regularization" if isinstance(study.regularization, dict) else ""


def time_left(state: EKIState) -> float:
    return 1 / state.weight - state.time if state.weight else math.inf


def judged(state: EKIState, outputs: Outputs, stop: str) -> EKIState:
    """The state with this round's misfit. If the steps are over, it is `checking` the members' mean."""
    misfit = float(outputs.chi_square.mean())
    idle = 0 if misfit < _LEVELLED * state.lowest else state.idle + 1
    state = replace(state, idle=idle, lowest=min(misfit, state.lowest))
    stalled = stop != "budget" and not state.weight and idle >= _PATIENCE
    fits = stop == "discrepancy" and misfit <= outputs.residuals.shape[1]
    if not (stalled or fits or time_left(state) <= 1e-12 * state.time):
        return state
    state = finished(state, outputs)
    mean = state.points.mean(axis=0, keepdims=True, dtype=float)
    return replace(state, points=mean, previous=state.points, members=0, checking=True, done=False)


def verdict(study: Study, state: EKIState) -> Verdict:
    if not state.done:
        return Verdict("unreliable", ("The search has not finished.",))
    if state.mean_outputs is None:
        return Verdict("unreliable", ("The model failed at the members' mean, which is the estimate.",))
    reason = "This is the members' mean. They are too few to test whether it is a minimum."
    residuals = study.likelihood.residuals(state.mean_outputs[None])
    return with_misfit(Verdict("approximate", (reason,)), study, residuals)
