"""Plots of a track."""

from functools import partial
from typing import Any

import numpy as np

from enkal.errors import InputError, counted
from enkal.filters.tracks.data import TrackData
from enkal.linalg.backend import Floats
from enkal.results.contents import columns, named
from enkal.results.display import COLOURS
from enkal.results.plots import canvas
from enkal.results.plots.canvas import ANSWER, CONTRAST, DATA, PALETTE, PRIOR, Axes, Panel
from enkal.results.plots.series import date_ticks, plottable

_FEW = 4
_MOST_STEPS = 4000


def overview(track: TrackData, truth: Any) -> Any:
    panels: list[Panel] = [*state_panels(track, None, truth), *parameter_panels(track)[:_FEW]]
    panels.append(partial(innovations, track))
    if np.isfinite(track.ranks).any():
        panels.append(partial(ranks, track, None))
    title = f"Track of {counted(len(track.mean), 'time step')}: {track.verdict.level}"
    return canvas.overview(panels, title, COLOURS[track.verdict.level])


def state_panels(track: TrackData, variables: Any, truth: Any) -> list[Panel]:
    """A panel for each variable. Of many, by default: maps of them all, and the first."""
    size = track.mean.shape[1]
    if not len(track.mean):
        raise InputError("the track has no time steps to plot")
    if truth is not None:
        truth = track.checked_truth(truth)
    if variables is None and size > _FEW:
        maps = {"mean": (track.mean, "viridis"), "sd": (track.sd, "magma")}
        return [
            *(partial(_map, track, name, *each) for name, each in maps.items()),
            partial(_state, track, 0, truth, True),
        ]
    wanted = np.arange(size) if variables is None else np.ravel(variables)
    if wanted.dtype.kind == "U" and track.state_labels:
        names = next(iter(track.state_labels.keys.values())).tolist()
        wanted = np.array([names.index(name) for name in canvas.chosen(wanted.tolist(), names)])
    if not len(wanted) or wanted.dtype.kind not in "iu" or not ((-size <= wanted) & (wanted < size)).all():
        raise InputError(f"variables must be indices of the state, from 0 to {size - 1}, not {variables!r}")
    return [partial(_state, track, index % size, truth, not at) for at, index in enumerate(wanted.tolist())]


def parameter_panels(track: TrackData) -> list[Panel]:
    if track.parameter_mean is None:
        return []
    (names, means), (_, sds) = (
        columns(named(part, "parameter")) for part in (track.parameter_mean, track.parameter_sd)
    )
    return [
        partial(_parameter, track, *each) for each in zip(names[: canvas.MOST_PANELS], means.T, sds.T, strict=False)
    ]


def _times(track: TrackData) -> tuple[Any, str] | None:
    """The times of the rows and their title, if they can be an axis."""
    if track.times is None or len(track.times.keys) != 1 or len(track.mean) < 2:
        return None
    times, title = plottable(track.times, *track.times.keys)
    return (times, title) if times.dtype.kind in "iufM" else None


def _along_time(track: TrackData, steps: Any) -> Any:
    """Where these time steps lie. Past the last row, they go on at the usual interval."""
    if (found := _times(track)) is None:
        return steps
    times, last = found[0], len(track.mean) - 1
    return times[np.minimum(steps, last)] + np.maximum(steps - last, 0) * np.median(np.diff(times))


def _label_time(track: TrackData, ax: Axes) -> None:
    times, title = _times(track) or (np.arange(0), "time step")
    ax.set_xlabel(canvas.label(title))
    if times.dtype.kind == "M":
        date_ticks(ax)
    elif times.dtype.kind != "f":
        canvas.whole_ticks(ax.xaxis)


def _band(
    track: TrackData, ax: Axes, mean: Floats, sd: Floats, name: str, colour: str = ANSWER, first: int = 0
) -> None:
    at = canvas.thinned(len(mean), _MOST_STEPS)
    canvas.band(
        ax,
        _along_time(track, first + np.arange(len(mean))[at]),
        canvas.around(mean[at], sd[at]),
        f"{name}, 90%",
        colour,
    )
    _label_time(track, ax)


def _state(track: TrackData, index: int, truth: Floats | None, explained: bool, ax: Axes) -> None:
    parts = {"filter": (track, ANSWER, 0), "smoother": (track.smoothed, PALETTE[2], 0)}
    for name, (part, colour, first) in (parts | {"forecast": (track.forecast, CONTRAST, len(track.mean))}).items():
        if part is not None:
            _band(track, ax, part.mean[:, index], part.sd[:, index], name, colour, first)
    if truth is not None:
        ax.plot(
            _along_time(track, np.arange(len(truth))), truth[:, index], "--", color=DATA, linewidth=0.8, label="truth"
        )
    ax.set_ylabel(canvas.label(track.variable_name(index)))
    if explained:
        canvas.legend(ax)


def _parameter(track: TrackData, name: str, mean: Floats, sd: Floats, ax: Axes) -> None:
    _band(track, ax, mean, sd, "filter")
    ax.set_ylabel(canvas.label(name))


def _map(track: TrackData, name: str, values: Floats, colours: str, ax: Axes) -> None:
    # The first steps still have the initial spread, which would take up the whole range of colours.
    top = np.quantile(values[tuple(map(canvas.thinned, values.shape))], 0.99) if name == "sd" else None
    canvas.image(
        ax, _along_time(track, np.arange(len(values))), np.arange(values.shape[1]), values, cmap=colours, vmax=top
    )
    ax.set_ylabel("variable")
    _label_time(track, ax)
    ax.set_title(f"state: {name}", fontsize="medium")
    canvas.whole_ticks(ax.yaxis)


def innovations(track: TrackData, ax: Axes) -> None:
    """Averaged over windows of about 20 values or more, since a single one says little."""
    seen = np.isfinite(track.innovations) & (track.innovation_sd > 0)
    squares = np.divide(track.innovations, track.innovation_sd, out=np.zeros(seen.shape), where=seen) ** 2
    windows = int(np.clip(seen.sum() // 20, 1, min(100, len(seen))))
    edges = np.linspace(0, len(seen), windows + 1).astype(int)
    sums, counts = (np.add.reduceat(each.sum(axis=1), edges[:-1]) for each in (squares, seen))
    ratios = np.sqrt(sums / np.where(counts, counts, np.nan))
    ax.stairs(ratios, _along_time(track, edges), baseline=None, color=ANSWER, linewidth=1.3)
    ax.axhline(1, color=PRIOR, linestyle="--", label="right spread")
    _label_time(track, ax)
    ax.set(ylabel="forecast error / expected", ylim=(0, max(2, ax.get_ylim()[1])))
    canvas.legend(ax)


def ranks(track: TrackData, bins: int | None, ax: Axes) -> None:
    seen = int(np.isfinite(track.ranks).sum())
    counts = track.rank_histogram(bins)
    if bins is None and seen < 10 * len(counts):  # a bin for each rank would show only chance
        counts = track.rank_histogram(max(seen // 10, 4))
    ax.stairs(counts, np.linspace(0, 1, len(counts) + 1), fill=True, color=ANSWER, alpha=0.65)
    ax.axhline(counts.mean(), color=PRIOR, linestyle="--", label="right spread")
    ax.set(xlabel="rank of the data among the forecasts", ylabel="count", ylim=(0, 1.25 * max(counts.max(), 1)))
    canvas.legend(ax)
