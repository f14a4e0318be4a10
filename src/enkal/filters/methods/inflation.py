"""Ways to widen a filter's spread, which small ensembles, nonlinearity and model error all make too small.

They act only at time steps that have data, so a forecast is the model's own.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from enkal.core.inflation import AdditiveInflation
from enkal.errors import positive_number
from enkal.linalg.backend import Floats, Indices
from enkal.linalg.gram import Signal

Memory: TypeAlias = dict[str, Any]
"""What inflation carries from one analysis to the next. Its "factor" multiplies the next forecast's anomalies."""


@dataclass(frozen=True)
class RelaxationToPrior:
    """After each analysis, gives each variable back `share` of the standard deviation that it lost.

    This is relaxation to prior spread (Whitaker and Hamill 2012).
    """

    share: float = 0.5

    def __post_init__(self) -> None:
        positive_number("share", self.share, or_zero=True)

    def factor(self, before: Floats, after: Floats) -> Floats:
        return 1 + self.share * np.divide(before - after, after, out=np.zeros_like(after), where=after > 0)


@dataclass(frozen=True)
class AdaptiveInflation:
    """Multiplicative inflation, steered by the innovations so far. It starts at 1, and stays near 1 if not needed.

    After each analysis, `surprise` is the derivative of the observation's log-likelihood with respect to the scale of
    the forecast covariance, divided by its own standard deviation. It has mean 0 and variance 1 if the spread is
    right, however small that is beside the noise. The logarithm of the next factor is a running sum of surprises,
    which learns a lasting shortfall, plus a fading sum, which answers a sudden one. `LETKF` does this at each point.

    A variable that the data say nothing about must not swell for ever. So unless the last few analyses narrowed it by
    more than chance correlations would, it gets back at most what analyses have taken from it.
    Widening a parameter that does not drift would make it forget, so that gets back only what chance takes on average.
    """

    _LASTING: ClassVar[float] = 0.001  # what a surprise of 1 adds to the running sum
    _SUDDEN: ClassVar[float] = 0.01  # and to the fading one
    _FADE: ClassVar[float] = 0.8
    _OUTLIER: ClassVar[float] = 8.0  # no surprise counts for more
    _MOST: ClassVar[float] = 0.7  # the running sum at most doubles the spread
    _FIRST: ClassVar[float] = 0.03  # the running sum at an alarm: about what the surprises that raised it add up to
    _WEIGHT: ClassVar[float] = 0.35  # of a surprise in the evidence: the best for spotting one of about 1
    _ALARM: ClassVar[float] = 10.0  # the log-odds that a right spread reaches in under 1 of 22,000 time steps

    def learned_if_needed(self, memory: Memory, before: Floats, after: Floats, signal: Signal) -> Memory:
        """`learned` for a filter without members, from when the evidence calls for inflation until none is left.

        The evidence is Page's cumulative sum of w surprise - w^2 / (2 - 2 sqrt(2) w), whose exponential has a mean
        of at most 1 if the spread is right. A step adds at most a third of the alarm, so one outlier cannot raise it.
        """
        if "lasting" in memory:
            memory = self.learned(memory, before, after, signal, np.inf)
            return memory if memory["lasting"] > 0 else {}
        weight = self._WEIGHT
        step = min(weight * _surprise(signal) - weight**2 / (2 - 8**0.5 * weight), self._ALARM / 3)
        if (evidence := max(memory.get("evidence", 0.0) + step, 0.0)) < self._ALARM:
            return {"evidence": evidence}
        return self.learned({"lasting": self._FIRST}, before, after, signal, np.inf)

    def learned(
        self,
        memory: Memory,
        before: Floats,
        after: Floats,
        signal: Signal,
        members: float,
        constants: Indices | None = None,
    ) -> Memory:
        """`before` and `after` are the standard deviations on each side of the analysis, the first one inflated."""
        _, degrees, pull_sd = signal
        surprise = np.minimum(_surprise(signal), self._OUTLIER)
        lasting = np.minimum(np.maximum(memory.get("lasting", 0.0) + self._LASTING * surprise, 0.0), self._MOST)
        sudden = self._FADE * memory.get("sudden", 0.0) + self._SUDDEN * surprise
        wanted = np.maximum(lasting + sudden, 0.0)
        narrowed = np.log(before / after)
        narrowed[~np.isfinite(narrowed)] = 0  # of a variable without spread
        owed = memory.get("owed", 0.0) + narrowed
        # An unrelated variable loses degrees / J of its variance by chance. This allows five standard deviations more.
        chance = (degrees + 5 * pull_sd) / (2 * min(members, 50)) + 1e-12
        informed = self._FADE * memory.get("informed", 0.0) + (narrowed - chance)
        given = np.where(informed > 0, wanted, np.minimum(np.maximum(owed, 0.0), wanted))
        if constants is not None and len(constants):
            given[constants] = np.minimum(np.maximum(owed, 0.0), degrees / (2 * (members - 1)))[constants]
        sums = {"lasting": lasting, "sudden": sudden, "owed": owed - given, "informed": informed}
        return sums | {"factor": np.exp(given)}


def _surprise(signal: Signal) -> Any:
    return (signal.pull - signal.degrees) / (signal.pull_sd + 1e-11)


Inflation: TypeAlias = float | AdaptiveInflation | AdditiveInflation | RelaxationToPrior


def factor_of(inflation: Inflation, memory: Memory) -> Any:
    """What multiplies the forecast's anomalies: a number, one for each variable, or None."""
    if isinstance(inflation, AdaptiveInflation | AdditiveInflation | RelaxationToPrior):
        return memory.get("factor")
    return None if inflation == 1 else float(inflation)


def average(factor: Any) -> float:
    return 1.0 if factor is None else factor if type(factor) is float else float(factor.sum()) / len(factor)
