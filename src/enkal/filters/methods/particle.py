"""The bootstrap particle filter, which weighs its members and assumes nothing about the distribution's shape."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from enkal.core.verdict import Verdict
from enkal.core.weights import RESAMPLINGS, Resampling, effective_size, resample
from enkal.errors import InputError, one_of, positive_number
from enkal.filters.methods.members import Comparison, EnsembleFilter, Members
from enkal.filters.methods.method import Innovation
from enkal.filters.operators import Sensor, Transition
from enkal.filters.state_space import StateSpace
from enkal.linalg.backend import Floats, equal_weights, is_foreign
from enkal.linalg.small import compressed


@dataclass(frozen=True, kw_only=True)
class Particles(EnsembleFilter):
    """`jitter` parts the copies that equalising the weights makes, where the model's own noise would not.

    It is the share of the ensemble's standard deviation that is drawn anew, with the mean and covariance kept (Liu
    and West 2001). By default it is Silverman's bandwidth, and reaches only the parameters and a state that has no
    model noise. A number applies to everything.
    """

    jitter: float | None = None
    matches_moments: ClassVar[bool] = False
    joint_chi_square: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.jitter is not None and positive_number("jitter", self.jitter, or_zero=True) > 1:
            raise InputError(f"jitter must be at most 1, not {self.jitter!r}")

    def start(self, model: StateSpace, members: int | None, lag: int, rng: np.random.Generator) -> Members:
        if is_foreign(model.initial.ensemble):
            raise InputError(f"{type(self).__name__} needs a NumPy ensemble")
        return super().start(model, members, lag, rng)

    def update(
        self, model: StateSpace, belief: Members, sensor: Sensor, data: Floats, rng: np.random.Generator
    ) -> tuple[Members, Innovation]:
        """Bayes' rule on the members: the map L of Stuart (2021), (2.34) of Weissmann (2020)."""
        seen = Comparison(belief.members, belief.weights, sensor, data, rng)
        weights = np.einsum("ij,ij->i", seen.whitened, seen.whitened)
        # The best member that still has weight sets the scale, so that the weights cannot all underflow.
        least = float(
            weights.min() if belief.weights is None else weights.min(where=belief.weights > 0, initial=np.inf)
        )
        weights -= least
        weights *= -0.5
        np.exp(np.minimum(weights, 0, out=weights), out=weights)
        weights *= 1 / len(weights) if belief.weights is None else belief.weights
        total = float(weights.sum())
        weights /= total
        log_likelihood = sensor.log_density(least, 0.0) + math.log(total)
        size = effective_size(weights)
        innovation = Innovation(seen.residual, seen.sd, seen.separately(), log_likelihood, seen.ranks, size)
        return Members(belief.members, weights, belief.past, belief.lag, belief.memory), innovation

    def _jittered(
        self, model: StateSpace, belief: Members, transition: Transition, rng: np.random.Generator
    ) -> Members:
        """Of equally weighted members."""
        noise = transition.noise
        noisy = model.stochastic or noise.rows is not None or (noise.sd is not None and noise.sd[: model.size].any())
        start = model.size if self.jitter is None and noisy else 0
        columns = belief.members[:, start:]
        count, width = columns.shape
        if not width or self.jitter == 0:
            return belief
        share = self.jitter or min(1.0, (4 / (count * (width + 2))) ** (1 / (width + 4)))
        anomalies = columns - equal_weights(count) @ columns
        root = compressed(anomalies / math.sqrt(count))
        root *= np.copysign(1, root.diagonal())[:, None]
        members = belief.members.copy()
        members[:, start:] += (math.sqrt(1 - share**2) - 1) * anomalies
        members[:, start:] += share * rng.standard_normal((count, len(root))) @ root
        return Members(members, None, belief.past, belief.lag, belief.memory)

    def promise(self, model: StateSpace) -> Verdict:
        reason = "A particle filter is exact only in the limit of many members. Another seed shows its error."
        return Verdict("approximate", (reason,))

    @property
    def remedy(self) -> str:
        return "Try more members, a larger model_sd or jitter, or ek.ETKF(), which has no weights to collapse."


@dataclass(frozen=True, kw_only=True)
class ParticleFilter(Particles):
    """The map L S P of Stuart (2021): move the members, weigh them by the likelihood, and draw them again.

    They are resampled when their effective number falls below `threshold` times their number. That happens just
    before the next step, so that the track's figures come from the weighted members.
    """

    threshold: float = 0.5
    resampling: Resampling = "systematic"
    default_members: ClassVar[int] = 5_000

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("resampling", self.resampling, RESAMPLINGS)
        if positive_number("threshold", self.threshold, or_zero=True) > 1:
            raise InputError(f"threshold is a share of the members, at most 1, not {self.threshold!r}")

    def predict(self, model: StateSpace, belief: Members, transition: Transition, rng: np.random.Generator) -> Members:
        weights = belief.weights
        if weights is not None and effective_size(weights) < self.threshold * len(weights):
            chosen = resample(weights, len(weights), rng, self.resampling)
            belief = self._jittered(model, belief.mapped(lambda each: each.take(chosen, axis=0)), transition, rng)
        return super().predict(model, belief, transition, rng)
