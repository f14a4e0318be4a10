"""The ensemble smoother with multiple data assimilation (Emerick and Reynolds 2013)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from enkal.core.ensemble import EnsembleState, advanced, finished, spread
from enkal.core.failures import Outputs
from enkal.core.localized import KalmanMethod, is_localized, localized_step
from enkal.core.method import Answer, Diagnostics, Goal, Study
from enkal.core.smc import unfinished
from enkal.core.steps import adaptive_step
from enkal.core.verdict import Verdict
from enkal.errors import InputError, one_of, positive_number
from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Floats
from enkal.linalg.localization.tapers import check_localization
from enkal.linalg.storage.sizes import checked_size
from enkal.problem.problem import Problem
from enkal.samplers.kalman.gaussian_checks import gaussian_verdict, localized_verdict
from enkal.samplers.posterior import drawn

_MOST_STEPS = 10_000  # a few dozen are the most that help

_NOISE_ITERATIONS = 50  # each closes the gap by the share of the data that the fit leaves over

_NEAR_ENOUGH = 0.9
"""Of the weight that an unknown noise level gives the data. Its estimate moves with each step, and is never met."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ESMDAState(EnsembleState):
    """`applied` is the weight that each datum has had so far, if a noise level is unknown."""

    applied: Floats | None = None


@dataclass(frozen=True)
class ESMDA(KalmanMethod[ESMDAState]):
    """Kalman steps whose lengths h add up to 1, which take the prior to the posterior (Weissmann 2020, 3.1.2).

    It is exact for a linear model with Gaussian priors and many members, and approximate otherwise. A last round
    runs the final members, so n steps cost n + 1 rounds.

    Adaptive steps take unknown noise levels too. Each round estimates them from the members' misfit, and steps go
    on until the data have had the weight that this estimate gives them.

    Args:
        steps: "adaptive"; a number of equal steps; or their lengths, which add up to 1. Inflation factors
            alpha = 1 / h, whose reciprocals add up to 1, are recognised too.
        update: "square-root" adds no sampling error. "perturbed" draws new noise for the data at each step.
        localization: "adaptive", a `DistanceTaper` or your own taper, as for `update`; or None. "auto" is "adaptive"
            if there are over five parameters for each member, unless the first runs show that it cannot help.
    """

    steps: Literal["adaptive"] | int | Sequence[float] = "adaptive"
    update: Literal["perturbed", "square-root"] = "square-root"
    localization: Any = "auto"

    goal: ClassVar[Goal] = "posterior"
    state_type = ESMDAState
    takes_unknown_noise = True

    def __post_init__(self) -> None:
        one_of("update", self.update, ("perturbed", "square-root"))
        check_localization(self.localization, "auto", "adaptive")
        if isinstance(self.steps, str):
            one_of("steps, unless it is a number or a list,", self.steps, ("adaptive",))
        elif not isinstance(self.steps, Iterable):
            object.__setattr__(self, "steps", checked_size("steps", self.steps, 1, _MOST_STEPS))
        else:
            object.__setattr__(self, "steps", _lengths(self.steps))

    def default_members(self, problem: Problem) -> int:
        return max(100, 2 * problem.prior.size) if problem.prior.size <= 500 else 100

    def default_max_runs(self, study: Study) -> int:
        return study.members * (1 + (self._count or 99))

    def start(self, study: Study, rng: np.random.Generator) -> ESMDAState:
        observations = study.problem.observations
        if study.likelihood.unknown_sds and self._count:
            raise InputError("ESMDA cannot infer an unknown noise_sd in fixed steps. Leave steps adaptive")
        applied = np.zeros(observations.size) if study.likelihood.unknown_sds else None
        return ESMDAState(points=study.problem.prior.initial(study.members, rng), applied=applied)

    def step(
        self, study: Study, state: ESMDAState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[ESMDAState, Diagnostics]:
        diagnostics = {"spread": spread(study.problem.prior, state.points), "time": state.time}
        observations, residuals = study.problem.observations, outputs.residuals
        # A misfit that a taper leaves must not hold the steps back, so each at least triples the data's weight.
        shortest = 2 * state.time if is_localized(study) else 0.0
        if state.applied is not None:
            weights = _inferred_weights(study, residuals, state.applied)
            if (state.applied >= _NEAR_ENOUGH * weights).all():
                return finished(state, outputs), diagnostics | {"step": 0.0}
            owed = np.maximum(weights - state.applied, 0)
            residuals *= np.sqrt(owed)
            # The estimate of the noise absorbs the misfit, so only the members' differences can limit the step.
            signal = float(residuals.var(axis=0, ddof=1).sum())
            informed = min(study.problem.prior.size, observations.size, study.members)
            step = min(1.0, max(2 * informed / (signal + 1e-300), shortest))
            state = replace(state, applied=state.applied + step * owed)
        elif self._arrived(state):
            return finished(state, outputs), diagnostics | {"step": 0.0}
        elif isinstance(self.steps, str):
            step = min(max(adaptive_step(outputs.chi_square, observations.size), shortest), 1 - state.time)
        else:
            step = 1 / self.steps if isinstance(self.steps, int) else self.steps[state.steps]
        if is_localized(study):
            state = localized_step(study, self.localization, state, outputs, self.update, step, rng)
        else:
            state = advanced(state, outputs, Analysis(residuals, step).transform(self.update, step, rng), step, rng)
        return state, diagnostics | {"step": step}

    def answer(self, study: Study, state: ESMDAState, rng: np.random.Generator) -> Answer:
        assert state.outputs is not None
        if state.done and is_localized(study):
            verdict = localized_verdict(study, self.localization, state.points, state.outputs, state.tapered)
        elif state.done:
            verdict = gaussian_verdict(study, state.points, state.outputs)
        elif state.applied is None and self._arrived(state):
            verdict = Verdict("unreliable", ("Every step was taken, but the final members have not been run.",))
        else:
            verdict = unfinished(state.time if state.applied is None else None)
        outputs = study.likelihood.within_domain(state.outputs)
        return drawn(study, state.points, outputs, verdict, rng, emulated=not state.done)

    @property
    def _count(self) -> int | None:
        if isinstance(self.steps, str):
            return None
        return self.steps if isinstance(self.steps, int) else len(self.steps)

    def _arrived(self, state: EnsembleState) -> bool:
        return state.steps == self._count if self._count else state.time > 1 - 1e-12


def _inferred_weights(study: Study, residuals: Floats, applied: Floats) -> Floats:
    """The precision of each datum, as these members infer it once they have had the weights `applied`.

    Their spread is part of the misfit, but would shrink under a higher weight. Allowing for that is the rule of MacKay
    (1992), without which the estimate creeps wherever the fit uses up most of the data.
    """
    mean_square, variance = residuals.mean(axis=0) ** 2, residuals.var(axis=0)
    shrunk = variance
    for _ in range(_NOISE_ITERATIONS if applied.any() else 1):
        weights = study.likelihood.squares.precisions(np.sqrt(mean_square + shrunk)[None])[0]
        shrunk = variance * np.minimum(applied / weights, 1)
    return weights


def _lengths(steps: Iterable[float]) -> tuple[float, ...]:
    given = np.array([positive_number("each of steps", step) for step in steps])
    for lengths in (given, 1 / given):
        if abs(lengths.sum() - 1) < 0.02:  # room for rounded values such as 0.33
            return tuple((lengths / lengths.sum()).tolist())
    raise InputError(
        f"steps must add up to 1, or their reciprocals must; they add up to {given.sum():g} and {(1 / given).sum():g}"
    )
