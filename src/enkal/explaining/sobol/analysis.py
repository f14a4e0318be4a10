"""Round by round: check the last emulator on the new runs, and fit the next. It never calls the model."""

from dataclasses import dataclass

import numpy as np

from enkal.explaining.sobol.indices import Integration, Shares, cautious_square
from enkal.explaining.sobol.inputs import Coordinates
from enkal.explaining.sobol.surrogate import Surrogate
from enkal.linalg.backend import Flags, Floats, Indices
from enkal.problem.priors.prior import Prior

FEWEST_FRESH = 12
"""Fewer runs say too little of an emulator's error."""

_MOST_OWN, _MOST_EARLIER = 2000, 500
"""Runs to which the emulator is fitted, since the cost grows with their cube."""

_EARLIER_RELEVANCE = 0.1
"""Earlier runs may crowd around a posterior, where an emulator is far better than elsewhere."""

_MOST_SINGLY = 6
"""Up to so many outputs, or else arrays of them, each get length scales of their own."""

_USUALLY = 0.9
"""An output is left out if it is a number in under this share of the runs in which the most dependable one is."""

_SLIGHT = 0.08
"""The error of integration is brought down to this share of the tolerance, or of the emulator's error."""

_JITTER = 1e-13
"""An output that varies by less than this share of its size is constant but for round-off."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """The arrays have a last axis of outputs, and those of indices lead with (first order and total, groups).

    Attributes:
        shares, ends: The indices, and the lower and upper ends of their intervals.
        error: The root mean square error of the emulator that was checked, as a share of the output's sd.
        given, varies: Whether the runs gave each output, and whether it differs among them. Other figures are NaN.
        runs, fresh: How many of the runs over the prior worked, and how many of them checked the emulator.
    """

    shares: Floats
    ends: Floats
    mean: Floats
    sd: Floats
    kurtosis: Floats
    error: Floats
    given: Flags
    varies: Flags
    runs: int
    fresh: int

    @property
    def margins(self) -> Floats:
        """For each output, the furthest that an interval reaches from its index."""
        return np.abs(self.ends - self.shares).max(axis=(0, 1, 2))


def usable(values: Floats) -> tuple[Flags, Flags]:
    """The runs that worked, and the outputs that they gave."""
    counts = np.isfinite(values).sum(axis=0)
    given = (counts >= _USUALLY * counts.max(initial=0)) & (counts > 0)
    return np.asarray(np.isfinite(values[:, given]).all(axis=1) & given.any()), given


class Analysis:
    """`arrays` numbers the array to which each output belongs. `earlier` are the scores and outputs of reused runs."""

    def __init__(
        self,
        prior: Prior,
        groups: list[Indices],
        arrays: Indices,
        earlier: tuple[Floats, Floats],
        tolerance: float,
        rng: np.random.Generator,
    ) -> None:
        self._coordinates, self._arrays, self._tolerance = Coordinates(prior), arrays, tolerance
        self._integration = Integration(self._coordinates, groups, prior.size, rng)
        some = np.sort(rng.permutation(len(earlier[0]))[:_MOST_EARLIER])
        self._earlier = self._coordinates(earlier[0][some]), earlier[1][some]
        self._scores, self._values = np.empty((0, prior.size)), np.empty((0, len(arrays)))
        self._last: tuple[Surrogate, Shares, Flags] | None = None

    def after(self, scores: Floats, values: Floats) -> Estimate | None:
        """With one more round of runs over the prior. None while they are too few for an emulator."""
        known = len(self._scores)
        self._scores, self._values = np.vstack([self._scores, scores]), np.vstack([self._values, values])
        (ok, given), last = usable(self._values), self._last
        points, values = self._coordinates(self._scores[ok]), np.where(given, self._values[ok], 0)
        if last is None or not known:
            last = self._fitted(points[: ok[:known].sum()], values[: ok[:known].sum()], given)
        if not ok.any() or (fitted := self._fitted(points[-_MOST_OWN:], values[-_MOST_OWN:], given)) is None:
            return None
        surrogate, shares, _ = self._last = fitted
        varies, fresh = _varies(values), slice(int(ok[:known].sum()), None)
        ends: Floats = np.stack([np.zeros(shares.shares.shape), np.ones(shares.shares.shape)])
        square, checked = np.full(len(given), np.nan), 0
        if last and len(points[fresh]) >= FEWEST_FRESH and (last[2] >= given).all():
            old, old_shares, _ = last
            errors, own = values[fresh] - old(points[fresh]), values[-_MOST_OWN:]
            # The other two see what the fresh runs may miss: a feature that an older run met, and the prior's tails.
            left_out = np.mean((own - surrogate.left_out()[-len(own) :]) ** 2, axis=0)
            changed = np.mean((shares.values - old_shares.values) ** 2, axis=0)
            square, checked = np.max([cautious_square(errors), left_out, changed], axis=0), len(errors)
            ends = self._integration.intervals(old, old_shares, points[fresh], errors, square)
        total = np.clip(shares.shares[1], 0, 1)
        indices, blank = np.stack([np.clip(shares.shares[0], 0, total), total]), np.where(varies, 1, np.nan)
        with np.errstate(all="ignore"):
            error = np.sqrt(square / values.var(axis=0))
        return Estimate(
            shares=indices * blank,
            ends=np.stack([np.minimum(ends[0], indices), np.maximum(ends[1], indices)]) * blank,
            mean=np.where(given, shares.mean, np.nan),
            sd=np.where(given, np.sqrt(shares.variance), np.nan),
            kurtosis=shares.kurtosis * blank,
            error=error * blank,
            given=given,
            varies=varies,
            runs=len(points),
            fresh=checked,
        )

    def _fitted(self, points: Floats, values: Floats, given: Flags) -> tuple[Surrogate, Shares, Flags] | None:
        """To these runs and the earlier ones."""
        rows = np.isfinite(self._earlier[1][:, given]).all(axis=1)
        relevance = np.repeat([_EARLIER_RELEVANCE, 1], [rows.sum(), len(points)])
        points, values = (
            np.vstack([self._earlier[0][rows], points]),
            np.vstack([np.where(given, self._earlier[1][rows], 0), values]),
        )
        if len(points) < points.shape[1] + 4:  # a linear trend, and three runs from which to tell its error
            return None
        columns = np.flatnonzero(_varies(values))
        by_array = np.split(columns, np.flatnonzero(np.diff(self._arrays[columns])) + 1)
        parts = list(columns[:, None]) if len(columns) <= _MOST_SINGLY else by_array
        parts = parts if len(parts) <= _MOST_SINGLY else [np.concatenate(each) for each in _shared_out(by_array)]
        surrogate = Surrogate(points, values, relevance / relevance.max(), parts, self._last[0] if self._last else None)
        with np.errstate(all="ignore"):
            error = np.sqrt(np.average((values - surrogate.left_out()) ** 2, 0, relevance) / values.var(axis=0))
        precision = _SLIGHT * np.fmax(error, self._tolerance)
        return surrogate, self._integration.indices(surrogate, precision, surrogate.terms), given


def _shared_out(arrays: list[Indices]) -> list[list[Indices]]:
    """Neighbours are likely to be alike."""
    return [[arrays[at] for at in some] for some in np.array_split(np.arange(len(arrays)), _MOST_SINGLY)]


def _varies(values: Floats) -> Flags:
    return np.asarray(np.ptp(values, axis=0) > _JITTER * np.abs(values).max(axis=0))
