"""3DVAR: one run of the model, corrected with a covariance that never changes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.filters.methods.gain import Spread
from enkal.filters.methods.gaussian import Gaussian, GaussianFilter, finite
from enkal.filters.model.operators import Transition
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.roots import stated_root
from enkal.linalg.small import compressed


@dataclass(frozen=True, eq=False, kw_only=True)
class ThreeDVar(GaussianFilter):
    """Minimises (2.41) of Weissmann (2020) with a fixed background covariance in place of the forecast's.

    Give `background_sd` or `background_cov`, like `model_sd` and `model_cov`: the error that a forecast typically has.
    The model's own noise is not used. A nonlinear `observe` is linearised at the forecast.
    """

    background_sd: Any = None
    background_cov: Any = None

    def __post_init__(self) -> None:
        if (self.background_sd is None) == (self.background_cov is None):
            raise InputError("give exactly one of background_sd and background_cov: the typical error of a forecast")

    def start(self, model: StateSpace, members: int | None, lag: int, rng: np.random.Generator) -> Gaussian:
        if model.unknowns:
            raise InputError("ThreeDVar cannot estimate parameters. Use ek.ETKF() or ek.ExtendedKalmanFilter()")
        belief = super().start(model, members, lag, rng)
        self._background(model.size)
        return belief

    def _background(self, size: int) -> Spread:
        name = "background_sd" if self.background_cov is None else "background_cov"
        return Spread(compressed(stated_root(name, getattr(self, name), size).matrix(size)))

    def predict(
        self, model: StateSpace, belief: Gaussian, transition: Transition, rng: np.random.Generator
    ) -> Gaussian:
        background = self._background(model.size) if belief.gain is None else belief.gain.before
        mean = finite(transition.step(belief.mean[None])[0].copy())
        return Gaussian(mean, background, None, belief.gain, belief.memory)

    def promise(self, model: StateSpace) -> Verdict:
        reason = "3DVAR's sd follows from the background that it was given, and does not grow where data are missing."
        return Verdict("approximate", (reason,))

    @property
    def remedy(self) -> str:
        return "Give a larger background, or use ek.ETKF(), which works its covariance out."
