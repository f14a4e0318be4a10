"""The Kalman filter on a model that is linearised afresh at each step."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from enkal.core.inflation import check_inflation
from enkal.core.verdict import Verdict
from enkal.filters.methods.gaussian import Gaussian, GaussianFilter, Prediction, Spread, finite
from enkal.filters.methods.inflation import AdaptiveInflation, average, factor_of
from enkal.filters.methods.method import Innovation
from enkal.filters.operators import Sensor, Transition
from enkal.filters.state_space import StateSpace
from enkal.linalg.backend import Floats


@dataclass(frozen=True)
class ExtendedKalmanFilter(GaussianFilter):
    """Section 2.3.5 of Weissmann (2020). Without the model's Jacobians, a step costs a run for each variable.

    `inflation` multiplies the forecast's standard deviations before each analysis.
    """

    inflation: float | AdaptiveInflation = field(default_factory=AdaptiveInflation)

    def __post_init__(self) -> None:
        check_inflation(self.inflation, AdaptiveInflation)

    def predict(
        self, model: StateSpace, belief: Gaussian, transition: Transition, rng: np.random.Generator
    ) -> Gaussian:
        root = belief.spread.root
        mean, moved = transition.step.linearised(belief.mean, root)
        if model.unknowns:
            mean, moved = np.concatenate([mean, belief.mean[model.size :]]), np.hstack([moved, root[:, model.size :]])
        finite(mean)
        prediction = Prediction.of(belief, transition, moved)
        return Gaussian(mean, prediction.result, prediction, None, belief.memory)

    def update(
        self, model: StateSpace, belief: Gaussian, sensor: Sensor, data: Floats, rng: np.random.Generator
    ) -> tuple[Gaussian, Innovation]:
        if (factor := factor_of(self.inflation, belief.memory)) is not None:
            belief = replace(belief, spread=Spread(belief.spread.root * factor))
        updated, innovation = super().update(model, belief, sensor, data, rng)
        if isinstance(self.inflation, AdaptiveInflation) and updated.gain is not None:
            signal = updated.gain.signal(innovation.residual)
            updated.memory = self.inflation.learned(
                belief.memory, belief.spread.sd, updated.spread.sd, signal, math.inf
            )
        return updated, innovation._replace(inflation=average(factor))

    def promise(self, model: StateSpace) -> Verdict:
        return Verdict("approximate", ("The extended filter takes the model to be linear across its own spread.",))

    @property
    def remedy(self) -> str:
        return "Try ek.ETKF(), which does not linearise, or give a larger model_sd."
