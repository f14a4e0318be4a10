"""The outcome of filtering a series as plain data, which summaries and plots are made from."""

from dataclasses import dataclass

import numpy as np

from enkal.core.verdict import Verdict
from enkal.filters.tracks.estimates import Estimates
from enkal.linalg.backend import Floats, Indices
from enkal.linalg.storage.sizes import MOST_MEMBERS, checked_size
from enkal.problem.labels import Axis
from enkal.problem.layout import element_name


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TrackData(Estimates):
    """The attributes of a `Track`, which describes them."""

    log_likelihood: float
    verdict: Verdict
    innovations: Floats
    innovation_sd: Floats
    chi_square: Floats
    ranks: Floats
    effective_size: Floats
    inflation: Floats
    smoothed: Estimates | None
    forecast: Estimates | None
    method: str
    members: int | None
    seed: int
    times: Axis | None = None
    data_labels: Axis | None = None

    def variable_name(self, index: int) -> str:
        """Such as "state[2]" or "state[heading]"."""
        return element_name("state", self.mean.shape[1:], index, (self.state_labels,) if self.state_labels else ())

    def spread_and_error(self) -> tuple[Floats, Floats]:
        """For each datum, the root mean square over time of the expected innovation and of the real one.

        They agree if the filter's spread is right. This needs no truth; with one, compare `spread` with `rmse`.
        """
        counts = np.isfinite(self.innovations).sum(axis=0)
        with np.errstate(invalid="ignore"):
            spread, error = (np.nansum(part**2, axis=0) / counts for part in (self.innovation_sd, self.innovations))
        return np.sqrt(spread), np.sqrt(error)

    def rank_histogram(self, bins: int | None = None) -> Indices:
        """Counts of the observations by their rank among the members' simulated ones, lowest first.

        It is flat if the spread is right, U-shaped if that is too small, and lopsided if there is a bias. By default
        there is a bin for each rank, or 20 bins if there are over 100 members or none.
        """
        possible = None if self.members is None else self.members + 1
        if bins is None:
            bins = possible if possible and possible <= 101 else 20
        bins = checked_size("bins", bins, 2, MOST_MEMBERS + 1)
        ranks = self.ranks[np.isfinite(self.ranks)]
        if possible:  # spread each rank evenly over its share of the bins, which need not be a whole number of them
            ranks = (ranks * (possible - 1) + (np.arange(len(ranks)) * 0.618034 + 0.5) % 1 * 0.998 + 0.001) / possible
        return np.histogram(ranks.clip(0, 1), bins, (0, 1))[0]
