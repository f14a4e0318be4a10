"""The Kalman filter, which is exact for a linear model with Gaussian noise."""

from dataclasses import dataclass

import numpy as np

from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.filters.methods.gain import Spread
from enkal.filters.methods.gaussian import Gaussian, GaussianFilter, Prediction, finite
from enkal.filters.model.operators import Operator, Transition
from enkal.filters.model.state_space import StateSpace

_SETTLED = 1e-13


@dataclass(frozen=True)
class KalmanFilter(GaussianFilter):
    """Algorithm 2 of Weissmann (2020), (2.37) to (2.39), in square-root form. `step` and `observe` are matrices.

    Once the covariance repeats itself to round-off, the gain is used again for as long as the model and the pattern
    of missing data stay the same.
    """

    def start(self, model: StateSpace, members: int | None, lag: int, rng: np.random.Generator) -> Gaussian:
        if model.unknowns:
            raise InputError("KalmanFilter cannot estimate parameters. Use ek.ETKF() or ek.ExtendedKalmanFilter()")
        if callable(model.step) or callable(model.observe):
            raise _not_linear()
        return super().start(model, members, lag, rng)

    def predict(
        self, model: StateSpace, belief: Gaussian, transition: Transition, rng: np.random.Generator
    ) -> Gaussian:
        prediction = last = belief.prediction
        if prediction is None or prediction.source is not belief.spread or prediction.transition is not transition:
            self._check(transition.step)
            prediction = Prediction.of(belief, transition, transition.step.times(belief.spread.root))
            if last is not None and last.transition is transition and _same(prediction.result, last.result):
                prediction.result = last.result
        mean = finite(transition.step.times(belief.mean))
        return Gaussian(mean, prediction.result, prediction, belief.gain, belief.memory)

    def _check(self, operator: Operator) -> None:
        if not operator.linear:
            raise _not_linear()

    def promise(self, model: StateSpace) -> Verdict:
        if model.initial.is_gaussian:
            return Verdict("verified", ("The Kalman filter is exact for this model.",))
        reason = "initial is not Gaussian, so this is the best linear estimate and not the exact distribution."
        return Verdict("approximate", (reason,))

    @property
    def remedy(self) -> str:
        return "Check the model, and raise model_sd or noise_sd: log_likelihood compares choices."


def _not_linear() -> InputError:
    return InputError(
        "KalmanFilter needs step and observe as matrices. For functions, use ek.ETKF() or ek.ExtendedKalmanFilter()"
    )


def _same(new: Spread, old: Spread) -> bool:
    """Whether two triangular roots give one covariance. Their diagonals hold the conditional standard deviations."""
    first = abs(old.root.item(0))
    if abs(abs(new.root.item(0)) - first) > _SETTLED * first or new.root.shape != old.root.shape:
        return False
    pivots, old_pivots = np.abs(new.root.diagonal()), np.abs(old.root.diagonal())
    change = np.abs(new.root.T @ new.root - old.root.T @ old.root)
    return bool(
        (np.abs(pivots - old_pivots) <= _SETTLED * pivots).all()
        and (change <= _SETTLED * np.outer(old.sd, old.sd)).all()
    )
