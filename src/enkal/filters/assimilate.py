"""A whole series in one call: the one time loop."""

from dataclasses import replace
from typing import Any

import numpy as np

from enkal.errors import InputError, counted
from enkal.filters.estimates import EstimateRows, Estimates
from enkal.filters.methods.extended import ExtendedKalmanFilter
from enkal.filters.methods.gaussian import Gaussian
from enkal.filters.methods.kalman import KalmanFilter
from enkal.filters.methods.method import FilterMethod, Innovation
from enkal.filters.methods.smoother import smoothed
from enkal.filters.observations import series
from enkal.filters.state_space import StateSpace
from enkal.filters.stream import Filter
from enkal.filters.track import Track
from enkal.linalg.backend import Floats
from enkal.linalg.storage.sizes import MOST_TIME_STEPS, checked_size


def assimilate(
    model: StateSpace,
    observations: Any,
    method: FilterMethod[Any] | None = None,
    *,
    members: int | None = None,
    seed: int | None = None,
    smooth: bool = False,
    lag: int = 0,
    forecast: int = 0,
    keep_ensembles: bool = False,
) -> Track:
    """Filters a series of observations.

    An exception that stops it, Ctrl-C included, carries the time steps that were finished as its attribute `track`.

    Args:
        model: The state, its step and how it is observed.
        observations: (times, data), or (times,) for one value a step. NaN means not observed. In a list, a row may be
            None, and rows may differ in length if `observe` varies.
        method: Such as `KalmanFilter()` or `ETKF()`. The default is the first if the model is linear, else the second.
        members: The ensemble's size.
        seed: The same seed gives the same track.
        smooth: For the Kalman filters: also estimate each state from all the data, as `track.smoothed`.
        lag: For ensemble methods: also estimate each state from the data up to `lag` steps later, as `track.smoothed`.
        forecast: The number of steps to predict past the last row, as `track.forecast`.
        keep_ensembles: Keep the members at every time step.
    """
    times, width, rows = series(observations)
    if not isinstance(smooth, bool | np.bool_):
        raise InputError(f"smooth must be True or False, not {smooth!r}. For a number of steps, give lag")
    running = Filter(model, method, members=members, seed=seed, lag=lag)
    kept = EstimateRows.numbers_each(running.model, running.belief, keep_ensembles)
    forecast = checked_size("forecast", forecast, 0, MOST_TIME_STEPS, kept)
    checked_size("the number of time steps", times, 1, MOST_TIME_STEPS, kept * (2 if smooth or lag else 1))
    if smooth and not isinstance(running.method, KalmanFilter | ExtendedKalmanFilter):
        raise InputError("smooth=True is for the Kalman filter and the extended one. Ensemble methods take a lag")
    if keep_ensembles and not running.method.has_members:
        raise InputError(f"{type(running.method).__name__} has no ensembles to keep")
    log = _Log(running, times, width, smooth, int(lag), keep_ensembles)
    try:
        with np.errstate(all="ignore"):
            for data, observed in rows:
                running.advance()
                predicted = running.belief
                log.write(predicted, None if data is None else running.condition(data, observed))
        track = log.track()
        return replace(track, forecast=running.forecast(forecast, keep_ensembles=keep_ensembles)) if forecast else track
    except BaseException as error:
        track = log.track()
        if log.done < times:
            reason = f"It stopped at time step {log.done:,} of {times:,}, with {type(error).__name__}."
            track = replace(track, verdict=track.verdict.lowered("unreliable", reason))
        vars(error)["track"] = track
        if log.done:
            error.add_note(f"enkal kept {counted(log.done, 'time step')} as this exception's `track`.")
        raise


class _Log:
    """All that `assimilate` keeps of a running filter."""

    def __init__(self, running: Filter, times: int, width: int, smooth: bool, lag: int, keep_ensembles: bool) -> None:
        self._filter, self._lag, self._width, self.done = running, lag, width, 0
        self._filtered = EstimateRows(running.model, times, keep_ensembles)
        self._smoothed = EstimateRows(running.model, times, keep_ensembles) if smooth or lag else None
        self._history: tuple[list[Floats], list[Gaussian]] | None = ([], []) if smooth else None
        self._last = running.belief
        self._residuals, self._sds, self._ranks = np.full((3, times, width), np.nan)
        self._chi_square, self._sizes, self._inflation = np.full((3, times), np.nan)

    def write(self, predicted: Any, innovation: Innovation | None) -> None:
        time, belief = self.done, self._filter.belief
        self._filtered.write(time, belief)
        if innovation is not None:
            residual, sd, chi_square, _, ranks, size, inflation = innovation
            at = time if len(sd) == self._width else (time, slice(len(sd)))
            self._residuals[at], self._sds[at] = residual, sd
            self._chi_square[time], self._sizes[time], self._inflation[time] = chi_square, size, inflation
            if ranks is not None:
                self._ranks[at] = ranks
        if self._history is not None:
            self._history[0].append(predicted.mean)
            self._history[1].append(belief)
        elif self._smoothed is not None and time >= self._lag:
            self._smoothed.write(time - self._lag, belief.earlier(self._lag))
        self._last, self.done = belief, time + 1

    def track(self) -> Track:
        running, done = self._filter, self.done
        residuals, sds, ranks = self._residuals[:done], self._sds[:done], self._ranks[:done]
        if not running.method.has_members:
            from scipy.special import ndtr

            ndtr(residuals / sds, out=ranks)
        return Track(
            **self._filtered.fields(done),
            log_likelihood=running.log_likelihood,
            verdict=running.verdict,
            innovations=residuals,
            innovation_sd=sds,
            chi_square=self._chi_square[:done],
            ranks=ranks,
            effective_size=self._sizes[:done],
            inflation=self._inflation[:done],
            smoothed=self._smooth(),
            forecast=None,
            method=repr(running.method),
            members=self._last.members.shape[0] if running.method.has_members else None,
            seed=running.seed,
        )

    def _smooth(self) -> Estimates | None:
        if self._smoothed is None or not self.done:
            return None
        if self._history is not None:
            latest_first: Any = smoothed(self._history[0], self._history[1][: self.done])
        else:
            latest_first = map(self._last.earlier, range(min(self._lag, self.done)))
        for back, belief in enumerate(latest_first, 1):
            self._smoothed.write(self.done - back, belief)
        return Estimates(**self._smoothed.fields(self.done))
