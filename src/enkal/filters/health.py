"""A verdict on a filter from its innovations alone, in constant memory."""

import math
from dataclasses import dataclass

import numpy as np

from enkal.core.verdict import Level, Verdict
from enkal.errors import counted
from enkal.filters.methods.method import Innovation
from enkal.filters.model.angles import Angles
from enkal.filters.model.sensor import DistributionSensor, Sensor
from enkal.linalg.backend import Floats, extremes, square_sum

_ALARM = 20.0
"""The log-odds for "the innovations have twice the predicted variance" at which the filter counts as lost."""

_ALL_CLEAR = 4.0
"""The log-odds the other way at which it counts as found again."""

_HALF_LOG_2 = math.log(2) / 2
_SURE = 3.0  # standard errors
_WILD = 6.0  # a Gaussian goes further once in 5e8 draws
_LEAST_DATA = 30
_FEW, _VERY_FEW = 20, 5  # effective members


@dataclass(slots=True)
class Health:
    """Running sums over the time steps that had data. `joint` says whether chi-square allows for their correlation."""

    joint: bool
    steps: int = 0
    data: int = 0
    freedom: float = 0.0
    chi_square: float = 0.0
    noise_share: float = 0.0
    inflation: float = 0.0
    wildest: float = _WILD
    wildest_time: int = -1
    previous: Floats | None = None
    products: float = 0.0
    squared_products: float = 0.0
    odds: float = 0.0
    rising_since: int = 0
    rising_steps: int = 0
    lost: bool = False
    lost_steps: int = 0
    first_lost: int = -1
    last_lost: int = -1
    few: int = 0
    very_few: int = 0
    least_size: float = math.inf
    least_size_time: int = 0
    first_vague_angle: int = -1
    _last_sd: tuple[Floats | None, float] = (None, 0.0)

    def add(self, time: int, innovation: Innovation, sensor: Sensor) -> None:
        residual, sd, chi_square, _, ranks, _, inflation = innovation
        if isinstance(sensor, DistributionSensor):
            from scipy.special import ndtri

            standardised, self._last_sd = ndtri(ranks), (None, 0.0)
        else:
            standardised = residual / sd
            if sd is not self._last_sd[0]:  # a settled Kalman filter repeats one array
                self._last_sd = sd, square_sum(sensor.sd / sd)
        self._count(time, sensor.size, chi_square, self._last_sd[1], inflation)
        if sensor.positions is not None:
            standardised = sensor.with_gaps(standardised, 0.0)
        previous, self.previous = self.previous, standardised
        # Chi-square is at least the square of any one value.
        if chi_square > _WILD * _WILD and (wildest := max(map(abs, extremes(standardised)))) > self.wildest:
            self.wildest, self.wildest_time = wildest, time
        if previous is not None and len(previous) == sensor.width:
            product = float(previous.dot(standardised))
            self.products += product
            self.squared_products += product * product

    def add_block(self, first_time: int, residuals: Floats, sds: Floats, chi_squares: Floats, noise_sd: Floats) -> None:
        """The same for consecutive time steps without inflation, which have NaN where a datum is missing."""
        if not (rows := np.flatnonzero(np.isfinite(chi_squares))).size:
            return
        times, standardised = first_time + rows, np.nan_to_num(residuals[rows] / sds[rows])
        counts, shares = np.isfinite(sds[rows]).sum(axis=1), np.nansum((noise_sd / sds[rows]) ** 2, axis=1)
        for figures in zip(*(each.tolist() for each in (times, counts, chi_squares[rows], shares)), strict=True):
            self._count(*figures)
        sizes = np.abs(standardised).max(axis=1)
        if sizes.max() > self.wildest:
            self.wildest, self.wildest_time = float(sizes.max()), int(times[sizes.argmax()])
        chain = standardised if self.previous is None else np.vstack([self.previous, standardised])
        products, self.previous = np.vecdot(chain[:-1], chain[1:]), standardised[-1]
        self.products += float(products.sum())
        self.squared_products += square_sum(products)

    def _count(self, time: int, data: int, chi_square: float, noise_share: float, inflation: float = 1.0) -> None:
        self.steps += 1
        self.data += data
        self.chi_square += chi_square
        self.inflation += inflation
        self.noise_share += noise_share
        worth = 1.0 if self.joint else _worth(data, data - noise_share)
        self.freedom += worth * data
        # Page's cumulative sum. A step adds at most a third of the alarm, so that one outlier cannot raise it.
        evidence = worth * (chi_square / 4 - data * _HALF_LOG_2)
        odds = self.odds = self.odds + (evidence if evidence < _ALARM / 3 else _ALARM / 3)
        self.rising_steps += 1
        if odds >= _ALARM:
            self.odds, self.lost, self.last_lost = _ALARM, True, time
            self.lost_steps, self.rising_steps = self.lost_steps + self.rising_steps, 0
            self.first_lost = self.rising_since if self.first_lost < 0 else self.first_lost
        elif odds <= (_ALARM - _ALL_CLEAR if self.lost else 0):
            self.odds, self.lost, self.rising_since, self.rising_steps = 0.0, False, time + 1, 0

    def add_weights(self, time: int, effective_size: float) -> None:
        self.few += effective_size < _FEW
        self.very_few += effective_size < _VERY_FEW
        if effective_size < self.least_size:
            self.least_size, self.least_size_time = effective_size, time

    def add_angles(self, time: int, angles: Angles, sd: Floats) -> None:
        """For a filter that takes the innovations for Gaussian."""
        if self.first_vague_angle < 0 and angles.any_vague(sd):
            self.first_vague_angle = time

    def verdict(self, promise: Verdict, remedy: str) -> Verdict:
        if self.first_vague_angle >= 0:
            reason = (
                f"An angle's innovation has an sd of over a tenth of a turn, first at time step "
                f"{self.first_vague_angle:,}, so the short way round may be the wrong one. Use ek.ParticleFilter()."
            )
            promise = Verdict("approximate", (reason, *(() if promise.level == "verified" else promise.reasons)))
        if not self.steps:
            return promise.lowered("approximate", "There were no data to check the filter against.")
        verdict = self._weights(self._persistence(self._size(promise, remedy), remedy), remedy)
        if self.wildest_time >= 0:
            reason = (
                f"The wildest value, at time step {self.wildest_time:,}, is {self.wildest:.3g} sd from its forecast."
            )
            verdict = verdict.lowered("approximate", f"{reason} If it is a mistake, mark it NaN.")
        if (inflation := self.inflation / self.steps) > 1.15:
            verdict = verdict.noting(
                f"Inflation averaged {inflation:.2f}, so it stands in for much error. A model_sd would describe that."
            )
        if verdict.level == "verified" and self.data < _LEAST_DATA:
            return verdict.lowered("approximate", f"{counted(self.data, 'value')} cannot check the model.")
        return verdict

    def _size(self, verdict: Verdict, remedy: str) -> Verdict:
        ratio = self.chi_square / self.data
        # Wilson and Hilferty: the cube root of chi-square is nearly normal.
        score = (ratio ** (1 / 3) - 1 + 2 / (9 * self.freedom)) * math.sqrt(4.5 * self.freedom)
        figure = f"Chi-square is {ratio:.3g} a datum overall, and should be 1."
        if self.lost:
            reason = (
                f"The filter has diverged, or the noise is understated: since time step {self.rising_since:,} its "
                f"forecasts have missed the data by far more than it expects. {figure} {remedy}"
            )
            return verdict.lowered("unreliable", reason)
        if self.lost_steps:
            level: Level = "unreliable" if self.lost_steps > self.steps / 10 else "approximate"
            span = f"for {counted(self.lost_steps, 'time step')} between {self.first_lost:,} and {self.last_lost:,}"
            reason = f"The filter lost the state {span}, and then found it again. Do not trust it there. {remedy}"
            verdict = verdict.lowered(level, reason)
        if score > _SURE and ratio > 1.1:
            reason = f"The forecasts miss the data by more than the filter expects. {figure} {remedy}"
            return verdict.lowered("unreliable" if ratio > 2 else "approximate", reason)
        if score < -_SURE and ratio < 0.9:
            reason = f"The forecasts are closer to the data than the filter expects. {figure}"
            return verdict.lowered("approximate", f"{reason} noise_sd, model_sd or the inflation may be too large.")
        return verdict.noting(f"The innovations are of the predicted size: chi-square is {ratio:.3g} a datum.")

    def _persistence(self, verdict: Verdict, remedy: str) -> Verdict:
        """An error that noise hides from chi-square still shows, since it lasts from one step to the next."""
        if not abs(self.products) > _SURE * math.sqrt(self.squared_products):
            return verdict
        correlation, claimed = self.products / self.chi_square, 1 - self.noise_share / self.data
        reason = f"Successive innovations have correlation {correlation:.2f}, and should have none"
        if correlation > max(0.1, 3 * claimed):
            cause = "the state's error is well above its sd, or the noise is correlated in time"
            return verdict.lowered("unreliable", f"{reason}: {cause}. {remedy}")
        if abs(correlation) > 0.05:
            cause = "follows the data too slowly" if correlation > 0 else "follows the noise"
            return verdict.lowered("approximate", f"{reason}: the filter {cause}.")
        return verdict

    def _weights(self, verdict: Verdict, remedy: str) -> Verdict:
        if not self.few:
            return verdict
        reason = (
            f"The weights collapsed onto under {_FEW} effective members at {counted(self.few, 'time step')}, and onto "
            f"{self.least_size:.1f} at time step {self.least_size_time:,}. {remedy}"
        )
        collapsed = self.few > self.steps / 4 or self.very_few > self.steps / 50
        return verdict.lowered("unreliable" if collapsed else "approximate", reason)


def _worth(count: int, shared: float) -> float:
    """The least share of `count` data that are in effect independent, if the forecast makes `shared` of their variance.

    It is Satterthwaite's approximation for the worst case, in which all of them have one forecast error.
    """
    return count / (count + shared * shared * (1 - 1 / count))
