"""All that `assimilate` keeps of a running filter."""

from typing import Any

import numpy as np

from enkal.filters.methods.gaussian import Gaussian
from enkal.filters.methods.kalman_blocks import Block
from enkal.filters.methods.method import Innovation
from enkal.filters.methods.smoother import smoothed
from enkal.filters.observations import Series
from enkal.filters.stream import Filter
from enkal.filters.tracks.estimates import EstimateRows, Estimates
from enkal.filters.tracks.track import Track
from enkal.linalg.backend import Floats


class TrackLog:
    """`done` counts the time steps that have been written."""

    def __init__(self, running: Filter, series: Series, smooth: bool, lag: int, keep_ensembles: bool) -> None:
        times, width, self._times = len(series), series.width, series.times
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
            if len(sd) > self._width:  # labelled rows may each hold only some of the model's data
                self._widen(len(sd))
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

    def _widen(self, width: int) -> None:
        columns, self._width = ((0, 0), (0, width - self._width)), width
        self._residuals, self._sds, self._ranks = (
            np.pad(each, columns, constant_values=np.nan) for each in (self._residuals, self._sds, self._ranks)
        )

    def write_block(self, block: Block) -> None:
        steps = slice(self.done, self.done + len(block.means))
        self._filtered.write_moments(steps, block.means, block.sds)
        self._residuals[steps], self._sds[steps] = block.residuals, block.residual_sds
        self._chi_square[steps], has_data = block.chi_squares, np.isfinite(block.chi_squares)
        self._sizes[steps][has_data], self._inflation[steps][has_data] = np.inf, 1.0
        self._last, self.done = block.belief, steps.stop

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
            times=self._times and self._times[:done],
            data_labels=running.model.data_labels if running.model.steady_observe else None,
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
