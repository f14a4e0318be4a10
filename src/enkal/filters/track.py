"""The outcome of filtering a series, as plain data."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from enkal import archive
from enkal.core.verdict import Verdict
from enkal.errors import InputError, counted, optional
from enkal.filters import plots
from enkal.filters.estimates import Estimates
from enkal.linalg.backend import Floats, Indices
from enkal.linalg.storage.sizes import MOST_MEMBERS, checked_size
from enkal.problem.layout import by_name, element_name
from enkal.results.contents import columns, named
from enkal.results.display import Block, as_html, as_text
from enkal.results.plots.canvas import drawn

_MOST_ROWS = 8


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Track(Estimates):
    """What `assimilate` returns. Row t of `mean` and `sd` uses the observations up to and including row t.

    Diagnostics are NaN where there were no data.

    Attributes:
        log_likelihood: The log-density of all the observations.
        verdict: How far to trust the track, judged without knowing the truth.
        innovations: (times, data), each observation minus its forecast.
        innovation_sd: (times, data), the standard deviation that the filter expected of them, noise included.
        chi_square: (times,), the squared standardised innovation. It averages the number of data if all is well.
        ranks: (times, data), the share of simulated observations that lie below the real one.
        effective_size: (times,), the number of equally weighted members that the weighted ones are worth.
        inflation: (times,), the factor by which the forecast's spread was widened.
        smoothed: The estimates that use later data too, if `smooth` or `lag` was given.
        forecast: The estimates past the last observation, if `forecast` was given.
        method: The method and its settings, as text.
        members: None for a method that has none.
        seed: Repeats the track. It was drawn if none was given.
    """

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

    def summary(self) -> str:
        """The last estimate with its spread, the fit to the data and the verdict."""
        return as_text(self._blocks())

    def plot(self, truth: Any = None) -> Any:
        """One Matplotlib figure of the states, any parameters, and the checks of the spread."""
        return plots.overview(self, truth)

    def plot_states(self, variables: Any = None, *, truth: Any = None, ax: Any = None) -> Any:
        """The state's variables with these indices over time. By default all, as maps if there are over four."""
        return drawn(plots.state_panels(self, variables, truth), ax)

    def plot_innovations(self, *, ax: Any = None) -> Any:
        """Over time, the forecasts' error over the error that the filter expected. It should stay near 1."""
        return drawn([partial(plots.innovations, self)], ax)

    def plot_ranks(self, bins: int | None = None, *, ax: Any = None) -> Any:
        """The `rank_histogram`."""
        return drawn([partial(plots.ranks, self, bins)], ax)

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each time step, and columns (name, "mean" or "sd")."""
        pandas, parts = optional("pandas", "export"), {}
        for kind, state, parameters in ("mean", self.mean, self.parameter_mean), ("sd", self.sd, self.parameter_sd):
            names, table = columns({"state": state} | ({} if parameters is None else named(parameters, "parameter")))
            parts[kind] = pandas.DataFrame(table, columns=names)
        return pandas.concat(parts, axis=1).swaplevel(axis=1)[names].rename_axis("time step")

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def _blocks(self) -> list[Block]:
        members = f" with {counted(self.members, 'member')}" if self.members else ""
        data = counted(int(np.isfinite(self.innovations).sum()), "observed value")
        lines: list[Block] = [
            f"Track by {self.method.partition('(')[0]}{members}: {counted(len(self.mean), 'time step')}, {data}"
        ]
        if len(self.mean):
            rows = [("at the last step", "mean", "sd"), *_rows("state", self.mean[-1], self.sd[-1])]
            if self.parameter_mean is not None:
                sds = by_name("parameters", self.parameter_sd)
                for key, means in by_name("parameters", self.parameter_mean).items():
                    rows += _rows(key or "parameter", means[-1], sds[key][-1])
            lines += ["", list(map(list, rows))]
        return [*lines, "", f"Log-likelihood: {self.log_likelihood:.2f}", self.verdict]

    def save(self, path: archive.PathLike) -> None:
        """Writes one file of plain data, which `ek.load` reads."""
        parts = {name: part and vars(part) for name, part in (("smoothed", self.smoothed), ("forecast", self.forecast))}
        archive.write(path, "track", vars(self) | parts | {"verdict": asdict(self.verdict)})

    @classmethod
    def load(cls, path: archive.PathLike) -> "Track":
        saved = archive.read(path, "track")
        try:
            saved |= {name: saved[name] and Estimates(**saved[name]) for name in ("smoothed", "forecast")}
            saved["verdict"] = Verdict.restored(saved["verdict"])
            return cls(**saved)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error})") from error

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<Track: {self.verdict.level}, {counted(len(self.mean), 'time step')}; print it for a summary>"


def _rows(name: str, mean: Floats, sd: Floats) -> list[tuple[str, str, str]]:
    rows = [
        (element_name(name, mean.shape, index), f"{mean.flat[index]:.6g}", f"{sd.flat[index]:.3g}")
        for index in range(min(mean.size, _MOST_ROWS))
    ]
    return rows + [(f"... {mean.size - len(rows):,} more", "", "")] * (len(rows) < mean.size)
