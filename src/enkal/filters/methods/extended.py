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

_COVERED, _NEGLIGIBLE = 0.1, 1e-3
"""An error of linearising does not matter below these shares of the model's noise, or of the forecast's sd."""


@dataclass(frozen=True)
class ExtendedKalmanFilter(GaussianFilter):
    """Section 2.3.5 of Weissmann (2020). Without the model's Jacobians, a step costs a run for each variable.

    `inflation` multiplies the forecast's standard deviations before each analysis. Unlike an ensemble's, this filter's
    spread is right if the model is right and linear. So the default waits until the step is seen to bend by more than
    the model's noise covers, which takes one more run a step, or until the innovations show the spread to be too small.
    """

    inflation: float | AdaptiveInflation = field(default_factory=AdaptiveInflation)

    def __post_init__(self) -> None:
        check_inflation(self.inflation, AdaptiveInflation)

    def predict(
        self, model: StateSpace, belief: Gaussian, transition: Transition, rng: np.random.Generator
    ) -> Gaussian:
        root = belief.spread.root
        mean, moved = transition.step.linearised(belief.mean, root, model.angles)
        memory = belief.memory
        if isinstance(self.inflation, AdaptiveInflation) and not memory.get("bends"):
            memory = memory | {"bends": _bends(belief, transition, mean, moved)}
        if model.unknowns:
            mean, moved = np.concatenate([mean, belief.mean[model.size :]]), np.hstack([moved, root[:, model.size :]])
        finite(mean)
        prediction = Prediction.of(belief, transition, moved)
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


def _bends(belief: Gaussian, transition: Transition, value: Floats, moved: Floats) -> bool:
    """Whether the step departs from its tangent, one sd from the mean. `moved` is the tangent's image of the root."""
    if transition.step.linear:
        return False
    mix = np.full(len(moved), _PROBE / np.sqrt(len(moved)))
    probed = transition.step((belief.mean + mix @ belief.spread.root)[None])[0]
    departure = np.abs(probed - value - mix @ moved) / _PROBE**2
    noise = Spread(transition.noise.matrix(len(belief.mean))).sd[: len(value)]
    return not (departure <= _COVERED * noise + _NEGLIGIBLE * Spread(moved).sd).all()
