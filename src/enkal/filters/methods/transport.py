"""The ensemble transform particle filter: conditioning by transport, which keeps the weights equal."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from enkal.errors import InputError, optional
from enkal.filters.methods.members import Members, moments
from enkal.filters.methods.method import Innovation
from enkal.filters.methods.particle import Particles
from enkal.filters.model.operators import Transition
from enkal.filters.model.sensor import Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import Floats, equal_weights

MOST_MEMBERS = 5_000


@dataclass(frozen=True, kw_only=True)
class ETPF(Particles):
    """The transport T of Stuart (2021), made by optimal transport as in Reich (2013). It needs the extra `transport`.

    Each member moves to the average of the members that the cheapest plan from equal weights to the likelihood's
    gives it. Distances are in standard deviations, so units do not matter. That keeps the weighted mean exactly, but
    averaging loses variance. With `restore_variance`, centred Gaussian draws put it back.
    """

    restore_variance: bool = True
    default_members: ClassVar[int] = 300

    def start(self, model: StateSpace, members: int | None, lag: int, rng: np.random.Generator) -> Members:
        _solver()
        belief = super().start(model, members, lag, rng)
        if len(belief.members) > MOST_MEMBERS:
            raise InputError(
                f"ETPF compares all pairs, and takes at most {MOST_MEMBERS:,} members. Use ek.ParticleFilter"
            )
        return belief

    def predict(self, model: StateSpace, belief: Members, transition: Transition, rng: np.random.Generator) -> Members:
        if belief.memory.get("transported"):
            belief = Members(belief.members, None, belief.past, belief.lag, {})
            belief = self._jittered(model, belief, transition, rng)
        return super().predict(model, belief, transition, rng)

    def update(
        self, model: StateSpace, belief: Members, sensor: Sensor, data: Floats, rng: np.random.Generator
    ) -> tuple[Members, Innovation]:
        from scipy.spatial.distance import cdist

        weighted, innovation = super().update(model, belief, sensor, data, rng)
        (mean, sd), count = moments(weighted.members), len(belief.members)
        varied = np.ptp(weighted.members, axis=0) > 0
        points = (weighted.members - mean)[:, varied] / sd[varied]
        plan = _solver()(
            equal_weights(count), weighted.weights, cdist(points, points, "sqeuclidean"), 10**9, center_dual=False
        )
        targets, sources = plan.nonzero()
        shares = plan[targets, sources]
        starts = np.searchsorted(targets, np.arange(count))  # every member is the target of some weight
        draws = rng.standard_normal((count, len(shares))) * np.sqrt(shares) if self.restore_variance else None

        def moved(members: Floats) -> Floats:
            offsets = members - members[0]
            result = np.add.reduceat((shares * count)[:, None] * offsets[sources], starts)
            if draws is not None:
                lost = draws @ (offsets[sources] - result[targets])
                result += lost - lost.mean(axis=0)
            return (result + members[0]).astype(members.dtype, copy=False)

        after = weighted.mapped(moved)
        after.memory = {"transported": True}
        return after, innovation


def _solver() -> Any:
    return optional("ot", "transport").emd
