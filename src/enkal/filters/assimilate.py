"""A whole series in one call: the one time loop."""

from dataclasses import replace
from typing import Any

import numpy as np

from enkal.core.verdict import Verdict
from enkal.errors import InputError, counted
from enkal.filters.methods.extended import ExtendedKalmanFilter
from enkal.filters.methods.kalman import KalmanFilter
from enkal.filters.methods.method import FilterMethod
from enkal.filters.model.labels import in_time_order
from enkal.filters.model.state_space import StateSpace
from enkal.filters.observations import Series, read_series
from enkal.filters.stream import Filter
from enkal.filters.track_log import TrackLog
from enkal.filters.tracks.estimates import EstimateRows
from enkal.filters.tracks.track import Track
from enkal.linalg.backend import Floats
from enkal.linalg.storage.sizes import MOST_TIME_STEPS, checked_size

_FIRST_STEPS = 8
"""They are taken one at a time, since a vague initial state needs the care of the stepwise filter."""

_SETTLING = 64
"""After this many time steps without a gap, the gain may settle, and single steps then cost less than blocks."""

_BLOCK_NUMBERS, _SHORTEST_BLOCK, _LONGEST_BLOCK = 2**17, 8, 1024
"""The covariances of a block of time steps should stay in a core's cache."""


def assimilate(
    model: StateSpace,
    observations: Any,
    method: FilterMethod[Any] | None = None,
    *,
    inputs: Any = None,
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
            None, and rows may differ in length if `observe` varies. Labels of pandas and xarray objects are matched
            with those of the model's parts.
        method: Such as `KalmanFilter()` or `ETKF()`. The default is the first if the model is linear, else the
            second, and `ParticleFilter()` if the model has a `noise`.
        inputs: For a model with a `control`: (times, inputs), with further rows for any forecast. Row t acts in the
            step that leads to time step t.
        members: The ensemble's size.
        seed: The same seed gives the same track.
        smooth: For the Kalman filters: also estimate each state from all the data, as `track.smoothed`.
        lag: For ensemble methods: also estimate each state from the data up to `lag` steps later, as `track.smoothed`.
        forecast: The number of steps to predict past the last row, as `track.forecast`.
        keep_ensembles: Keep the members at every time step.
    """
    running = Filter(model, method, members=members, seed=seed, lag=lag)
    series = read_series(observations, model.data_labels)
    running.model = model.for_series(series.labels, series.times)
    _check_options(running, smooth, keep_ensembles)
    times, kept = len(series), EstimateRows.numbers_each(model, running.belief, keep_ensembles)
    forecast = checked_size("forecast", forecast, 0, MOST_TIME_STEPS, kept)
    checked_size("the number of time steps", times, 1, MOST_TIME_STEPS, kept * (2 if smooth or lag else 1))
    inputs = model.checked_inputs(in_time_order("inputs", inputs, series.times), times + forecast)
    log = TrackLog(running, series, smooth, int(lag), keep_ensembles)
    try:
        with np.errstate(all="ignore"):
            _filter_all(running, series, inputs, log, in_blocks=not smooth)
        track = log.track()
        track = replace(track, verdict=_with_uneven_times(track.verdict, series, model))
        if not forecast:
            return track
        later = None if inputs is None else inputs[times:]
        return replace(track, forecast=running.forecast(forecast, inputs=later, keep_ensembles=keep_ensembles))
    except BaseException as error:
        track = log.track()
        if log.done < times:
            reason = f"It stopped at time step {log.done:,} of {times:,}, with {type(error).__name__}."
            track = replace(track, verdict=track.verdict.lowered("unreliable", reason))
        vars(error)["track"] = track
        if log.done:
            error.add_note(f"enkal kept {counted(log.done, 'time step')} as this exception's `track`.")
        raise


def _check_options(running: Filter, smooth: Any, keep_ensembles: bool) -> None:
    if not isinstance(smooth, bool | np.bool_):
        raise InputError(f"smooth must be True or False, not {smooth!r}. For a number of steps, give lag")
    if smooth and not isinstance(running.method, KalmanFilter | ExtendedKalmanFilter):
        raise InputError("smooth=True is for the Kalman filter and the extended one. Ensemble methods take a lag")
    if keep_ensembles and not running.method.has_members:
        raise InputError(f"{type(running.method).__name__} has no ensembles to keep")


def _filter_all(running: Filter, series: Series, inputs: Floats | None, log: TrackLog, *, in_blocks: bool) -> None:
    length = np.clip(_BLOCK_NUMBERS // (running.model.size + series.width) ** 2, _SHORTEST_BLOCK, _LONGEST_BLOCK)
    while (start := log.done) < len(series):
        steps = slice(start, min(start + int(length) if start else _FIRST_STEPS, len(series)))
        recent = slice(max(start - _SETTLING, 0), steps.stop)
        if in_blocks and start and series.table is not None and np.isnan(series.table[recent]).any():
            block = running.take_block(series.table[steps], None if inputs is None else inputs[steps])
            if block is not None:
                log.write_block(block)
                continue
        rows = series.rows[steps] if series.table is None else series.observations(steps)
        for time, row in enumerate(rows, start):
            running.advance(None if inputs is None else inputs[time : time + 1])
            predicted = running.belief
            data, observed = running.checked(row) if series.table is None else row
            log.write(predicted, None if data is None else running.condition(data, observed))


def _with_uneven_times(verdict: Verdict, series: Series, model: StateSpace) -> Verdict:
    if not model.steady_transition or series.times is None or (row := series.first_uneven_time()) is None:
        return verdict
    reason = (
        f"The times are uneven, as before {series.times.text(row)}, yet each row was taken as one step of the model. "
        "If steps are missing, add rows of NaN, as .asfreq() does."
    )
    return verdict.lowered("approximate", reason)
