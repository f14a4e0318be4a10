"""The outcome of filtering a series, with the ways to show, export and save it."""

from functools import partial
from typing import Any

import numpy as np

from enkal import archive
from enkal.errors import counted, optional
from enkal.filters.tracks import plots
from enkal.filters.tracks.data import TrackData
from enkal.linalg.backend import Floats
from enkal.problem.labels import Axes
from enkal.problem.layout import by_name, element_name
from enkal.results.contents import columns, named
from enkal.results.display import Block, as_html, as_text
from enkal.results.plots.canvas import drawn

_MOST_ROWS = 8


class Track(TrackData):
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
        times: The labels of the observations' rows, if they had any.
        data_labels: Those of the columns of `innovations`.
    """

    def summary(self) -> str:
        """The last estimate with its spread, the fit to the data and the verdict."""
        return as_text(self._blocks())

    def plot(self, truth: Any = None) -> Any:
        """One Matplotlib figure of the states, any parameters, and the checks of the spread."""
        return plots.overview(self, truth)

    def plot_states(self, variables: Any = None, *, truth: Any = None, ax: Any = None) -> Any:
        """The variables with these indices or labels over time. By default all, as maps if there are over four."""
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
        frame = pandas.concat(parts, axis=1).swaplevel(axis=1)[names]
        if self.state_labels:
            frame = frame.rename(
                columns={names[at]: self.variable_name(at) for at in range(self.mean.shape[1])}, level=0
            )
        if self.times is None:
            return frame.rename_axis("time step")
        levels = [pandas.Index(labels, name=key or None) for key, labels in self.times.keys.items()]
        levels = [each.tz_localize("UTC") if (each.name or "") in self.times.zoned else each for each in levels]
        return frame.set_axis(levels[0] if len(levels) == 1 else pandas.MultiIndex.from_arrays(levels))

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def _blocks(self) -> list[Block]:
        members = f" with {counted(self.members, 'member')}" if self.members else ""
        data = counted(int(np.isfinite(self.innovations).sum()), "observed value")
        lines: list[Block] = [
            f"Track by {self.method.partition('(')[0]}{members}: {counted(len(self.mean), 'time step')}, {data}"
        ]
        if len(self.mean):
            title = f"at {self.times.text(len(self.mean) - 1)}" if self.times else "at the last step"
            axes = (self.state_labels,) if self.state_labels else ()
            rows = [(title, "mean", "sd"), *_rows("state", self.mean[-1], self.sd[-1], axes)]
            if self.parameter_mean is not None:
                sds = by_name("parameters", self.parameter_sd)
                for key, means in by_name("parameters", self.parameter_mean).items():
                    rows += _rows(key or "parameter", means[-1], sds[key][-1])
            lines += ["", list(map(list, rows))]
        return [*lines, "", f"Log-likelihood: {self.log_likelihood:.2f}", self.verdict]

    def save(self, path: archive.PathLike) -> None:
        """Writes one file of plain data, which `ek.load` reads."""
        archive.write(path, "track", vars(self))

    @classmethod
    def load(cls, path: archive.PathLike) -> "Track":
        saved = archive.read(path, "track")
        with archive.restoring(path):
            return archive.restored(cls, saved)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<Track: {self.verdict.level}, {counted(len(self.mean), 'time step')}; print it for a summary>"


def _rows(name: str, mean: Floats, sd: Floats, axes: Axes = ()) -> list[tuple[str, str, str]]:
    rows = [
        (element_name(name, mean.shape, index, axes), f"{mean.flat[index]:.6g}", f"{sd.flat[index]:.3g}")
        for index in range(min(mean.size, _MOST_ROWS))
    ]
    return rows + [(f"... {mean.size - len(rows):,} more", "", "")] * (len(rows) < mean.size)
