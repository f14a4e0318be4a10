"""The Kalman filter on a model that is linearised afresh at each step."""

from dataclasses import dataclass, field, replace

import numpy as np

from enkal.core.inflation import check_inflation
from enkal.core.verdict import Verdict
from enkal.filters.methods.gain import Spread
from enkal.filters.methods.gaussian import Gaussian, GaussianFilter, Prediction, finite
from enkal.filters.methods.inflation import AdaptiveInflation, average, factor_of
from enkal.filters.methods.method import Innovation
from enkal.filters.model.operators import Transition
from enkal.filters.model.sensor import Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import Floats

_PROBE = 0.01
"""The step's curvature is measured this many sds from the mean, where the model is surely still defined."""

_ITERATIONS = 4
"""Of the power method. They find an axis that stands out, and leave a mixture of axes that do not."""

_ROOT_MEAN_SQUARE = 3**0.5
"""Of the square of a standard normal variable, and so of a quadratic departure that is 1 at one sd."""

_COVERED, _NEGLIGIBLE = 0.1, 1e-3
"""An error of linearising does not matter below these shares of the model's noise, or of the forecast's sd."""


@dataclass(frozen=True)
class ExtendedKalmanFilter(GaussianFilter):
    """Section 2.3.5 of Weissmann (2020). Without the model's Jacobians, a step costs a run for each variable.

    `inflation` multiplies the forecast's standard deviations before each analysis. Unlike an ensemble's, this filter's
    spread is right if the model is right and linear. So the default waits until the step is seen to bend by more than
    the model's noise covers, which takes two more runs a step, or until the innovations show the spread to be too
    small. Where the step bends, the default also adds the error of linearising to the forecast's covariance.
    """

    inflation: float | AdaptiveInflation = field(default_factory=AdaptiveInflation)

    def __post_init__(self) -> None:
        check_inflation(self.inflation, AdaptiveInflation)

    def predict(
        self, model: StateSpace, belief: Gaussian, transition: Transition, rng: np.random.Generator
    ) -> Gaussian:
        root = belief.spread.root
        mean, moved = transition.step.linearised(belief.mean, root, model.angles)
        finite(mean)
        memory, error = belief.memory, None
        if isinstance(self.inflation, AdaptiveInflation) and not transition.step.linear:
            departure = _departure(model, belief, transition, mean, moved)
            if memory.get("bends") or _matters(departure, belief.noise_of(transition), moved):
                memory = memory | {"bends": True}
                error = _ROOT_MEAN_SQUARE * np.pad(departure, (0, model.unknowns))[None]
        if model.unknowns:
            mean, moved = np.concatenate([mean, belief.mean[model.size :]]), np.hstack([moved, root[:, model.size :]])
        prediction = Prediction.of(belief, transition, moved, error)
        return Gaussian(mean, prediction.result, prediction, None, memory)

    def update(
        self, model: StateSpace, belief: Gaussian, sensor: Sensor, data: Floats, rng: np.random.Generator
    ) -> tuple[Gaussian, Innovation]:
        if (factor := factor_of(self.inflation, belief.memory)) is not None:
            belief = replace(belief, spread=Spread(belief.spread.root * factor))
        updated, innovation = super().update(model, belief, sensor, data, rng)
        if isinstance(self.inflation, AdaptiveInflation) and updated.gain is not None:
            signal = updated.gain.signal(innovation.residual)
            sds = belief.spread.sd, updated.spread.sd
            if belief.memory.get("bends"):
                updated.memory = self.inflation.learned(belief.memory, *sds, signal, np.inf) | {"bends": True}
            else:
                updated.memory = self.inflation.learned_if_needed(belief.memory, *sds, signal)
        return updated, innovation._replace(inflation=average(factor))

    def promise(self, model: StateSpace) -> Verdict:
        return Verdict("approximate", ("The extended filter takes the model to be linear across its own spread.",))

    @property
    def remedy(self) -> str:
        return "Try ek.ETKF(), which does not linearise, or give a larger model_sd."


def _departure(model: StateSpace, belief: Gaussian, transition: Transition, value: Floats, moved: Floats) -> Floats:
    """How far the step departs from its tangent, one sd from the mean along the forecast's main axis.

    `moved` is the tangent's image of the root. It is limited to the variables' sds, since a kink has no curvature.
    """
    sd = Spread(moved).sd
    standard = moved / np.where(sd > 0, sd, 1)
    axis = np.where(standard[:, sd.argmax()] @ standard < 0, -1.0, 1.0)  # so that no variable's sign matters
    for _ in range(_ITERATIONS):
        mix = standard @ axis
        mix = mix / length if (length := np.linalg.norm(mix)) else np.full(len(mix), len(mix) ** -0.5)
        axis = mix @ standard
    probe = _PROBE * mix @ belief.spread.root
    changes = transition.step(np.array([belief.mean + probe, belief.mean - probe])) - value
    if model.angles is not None:
        changes = model.angles.shortest(changes)
    limit = np.maximum(sd, belief.spread.sd[: len(sd)])
    return np.clip(np.nan_to_num(changes.mean(axis=0)) / _PROBE**2, -limit, limit)


def _matters(departure: Floats, noise: Floats, moved: Floats) -> bool:
    covered = _COVERED * Spread(noise).sd[: len(departure)] + _NEGLIGIBLE * Spread(moved).sd
    return bool((np.abs(departure) > covered).any())
