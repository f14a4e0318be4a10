"""The bootstrap particle filter, which weighs its members and assumes nothing about the distribution's shape."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from enkal.core.verdict import Verdict
from enkal.core.weights import RESAMPLINGS, Resampling, effective_size, resample
from enkal.errors import InputError, one_of, positive_number
from enkal.filters.methods.members import Comparison, EnsembleFilter, Members, moments
from enkal.filters.methods.method import Innovation
from enkal.filters.model.operators import BlowUpError, Transition
from enkal.filters.model.sensor import DistributionSensor, Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import Floats, equal_weights, is_foreign, square_sum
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
    takes_any_noise: ClassVar[bool] = True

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
        if isinstance(sensor, DistributionSensor):
            weights, innovation = _by_distribution(belief, sensor, data, rng)
        else:
            weights, innovation = _by_gaussian(belief, sensor, data, rng)
        # The best member that still has weight sets the scale, so that the weights cannot all underflow.
        best = float(
            weights.max() if belief.weights is None else weights.max(where=belief.weights > 0, initial=-np.inf)
        )
        if not math.isfinite(best):
            raise BlowUpError(
                f"the observation {data} is impossible for every member, or has no finite density. Check it against "
                "the noise's range, and that observe gives valid values, such as positive means for counts"
            )
        weights -= best
        np.exp(np.minimum(weights, 0, out=weights), out=weights)
        weights *= 1 / len(weights) if belief.weights is None else belief.weights
        total = float(weights.sum())
        weights /= total
        log_likelihood = innovation.log_likelihood + best + math.log(total)
        innovation = innovation._replace(log_likelihood=log_likelihood, effective_size=effective_size(weights))
        members = belief.members if model.angles is None else model.angles.gathered(belief.members, weights)
        past = (
            belief.past if model.angles is None else tuple(model.angles.gathered(each, weights) for each in belief.past)
        )
        return Members(members, weights, past, belief.lag, belief.memory), innovation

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


def _by_gaussian(belief: Members, sensor: Sensor, data: Floats, rng: np.random.Generator) -> tuple[Floats, Innovation]:
    """Each member's log-likelihood, less a constant that the innovation holds as its own."""
    if sensor.exact is not None:
        raise InputError("no particle can match a measurement without noise. Use a Kalman filter, such as ek.ETKF()")
    seen = Comparison(belief.members, belief.weights, sensor, data, rng, singly=True)
    logs = np.einsum("ij,ij->i", seen.whitened, seen.whitened)
    logs *= -0.5
    return logs, Innovation(seen.residual, seen.sd, seen.separately(), sensor.log_density(0.0, 0.0), seen.ranks)


def _by_distribution(
    belief: Members, sensor: DistributionSensor, data: Floats, rng: np.random.Generator
) -> tuple[Floats, Innovation]:
    """The same for any noise. A member for which the distribution is not defined gets no weight.

    Chi-square is that of the ranks' normal scores, with ties broken at random, so it is right for counts too.
    """
    from scipy.special import ndtri

    outputs = sensor.observe(belief.members)
    sensor.present(outputs)  # checks their number
    complete = data if sensor.positions is None else sensor.with_gaps(data, 0.0)
    if sensor.angles is not None:
        outputs = complete + sensor.angles.shortest(outputs - complete)
    distribution = sensor.distribution(outputs)
    logs = sensor.present(distribution.log_density(complete)).sum(axis=1)
    errors = sensor.present(distribution.draw((sensor.width,), rng)) - data
    errors = errors if sensor.present_angles is None else sensor.present_angles.shortest(errors)
    valid = np.isfinite(errors).all(axis=1)
    weights = (equal_weights(len(logs)) if belief.weights is None else belief.weights)[valid]
    errors, weights = errors[valid], weights / weights.sum()
    mean, sd = moments(errors, weights)
    ranks = weights @ (errors < 0) + rng.random(len(data)) * (weights @ (errors == 0))
    ranks = ranks.clip(0.5 / len(logs), 1 - 0.5 / len(logs))
    return np.where(np.isnan(logs), -np.inf, logs), Innovation(-mean, sd, square_sum(ndtri(ranks)), 0.0, ranks)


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
