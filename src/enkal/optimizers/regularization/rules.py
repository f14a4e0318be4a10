"""Rules that adapt the weight of the prior, kappa, during a search (Weissmann 2020, 2.1.2 and 5.3)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import optimize

from enkal.core.method import Study
from enkal.errors import InputError, positive_number
from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.optimizers.regularization.data_perturbed import DataPerturbed

_FASTEST = 10.0  # the most by which a rule changes an ensemble's kappa in a round


@dataclass(frozen=True, eq=False)
class Members:
    """An ensemble before a Kalman step of length `step`, with the linear model that it gives at its mean."""

    scores: Floats
    residuals: Floats
    local: Quadratic
    step: float


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """kappa starts at `initial`, and stays between `lower` and `upper`."""

    initial: float = 1.0
    lower: float = 1e-6
    upper: float = 1e6

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, positive_number(name, value))
        if not self.lower <= self.initial <= self.upper:
            raise InputError(f"initial is {self.initial:g}, outside lower {self.lower:g} and upper {self.upper:g}")

    @abstractmethod
    def for_members(self, members: Members, rng: np.random.Generator) -> float:
        """The next kappa for an ensemble. The present one is in its linear model's objective."""

    def kept(self, weight: float) -> float:
        return min(max(weight, self.lower), self.upper)


class PointRule(Rule):
    """A rule that needs only one point and the slopes there."""

    @abstractmethod
    def for_point(self, local: Quadratic) -> float: ...

    def for_members(self, members: Members, rng: np.random.Generator) -> float:
        weight = members.local.objective.regularization
        return min(max(self.for_point(members.local), weight / _FASTEST), weight * _FASTEST)


@dataclass(frozen=True, kw_only=True)
class Morozov(PointRule):
    """Morozov's discrepancy principle (2.10): the kappa whose best fit misses the data by `tau` times the noise.

    That is a chi-square of tau^2 times the number of data. Each round solves for it on the linear model.
    """

    tau: float = 1.0

    def for_point(self, local: Quadratic) -> float:
        model = local.model

        def excess(log_weight: float) -> float:
            fitted = model.residual + model.change(local.reweighted(math.exp(log_weight)).step(0.0))
            return float(local.objective.misfit(fitted)) - self.tau**2 * len(fitted)

        least, most = math.log(self.lower), math.log(self.upper)
        if excess(least) >= 0:
            return self.lower
        return self.upper if excess(most) <= 0 else math.exp(optimize.brentq(excess, least, most))


@dataclass(frozen=True, kw_only=True)
class Hierarchical(PointRule):
    """Algorithm 9: kappa is one over the mean squared score, its best value under a uniform prior on its range.

    It can run to `upper`, since a fit that shrinks towards the prior's median asks for a yet larger kappa.
    """

    def for_point(self, local: Quadratic) -> float:
        return self._of(local.model.centre)

    def for_members(self, members: Members, rng: np.random.Generator) -> float:
        return self._of(members.scores)

    def _of(self, scores: Floats) -> float:
        return self.kept(1 / max(float(np.mean(scores**2)), 1e-300))


class Bilevel(Rule):
    """Algorithm 7: the members serve as truths, and kappa takes a step towards recovering them from noisy data.

    The loss (5.13) is the error of the Tikhonov solution of the linear model, measured in scores.
    """

    def for_members(self, members: Members, rng: np.random.Generator) -> float:
        local = members.local
        truths = members.scores @ local.axes.T
        seen = local.gains * (local.gains * truths + rng.standard_normal(truths.shape))
        return _descended(
            self, local.objective.regularization, lambda k: _mean_square(seen / (local.gains**2 + k) - truths)
        )


class SmallestUpdate(Rule):
    """Algorithm 8: kappa takes a step towards making the members' next update (5.2) shortest, measured in scores.

    As in (5.6) only the data are perturbed. kappa comes to rest as the updates shrink.
    """

    def for_members(self, members: Members, rng: np.random.Generator) -> float:
        noise = rng.standard_normal(members.residuals.shape) / math.sqrt(members.step)

        def loss(weight: float) -> float:
            analysis = Analysis(np.hstack([members.residuals, math.sqrt(weight) * members.scores]), members.step)
            unperturbed = analysis.transform("unperturbed", members.step, rng)
            update = DataPerturbed(analysis, unperturbed, members.residuals, noise, members.step)
            return _mean_square(update.apply(members.scores) - members.scores)

        return _descended(self, members.local.objective.regularization, loss, members.scores.shape[1])


def _mean_square(errors: Floats) -> float:
    return float(np.vdot(errors, errors)) / len(errors)


def _descended(rule: Rule, weight: float, loss: Callable[[float], float], scale: float | None = None) -> float:
    """A gradient step with Armijo's rule (Remark 5.3.1), in log kappa. It first tries the slope over `scale`, which
    is the loss itself unless given.
    """
    here = loss(weight)
    if not here > 0:
        return weight
    slope = (loss(weight * (1 + 1e-4)) - here) / 1e-4
    for rate in 0.5 ** np.arange(12) / max(scale or 0, here):
        trial = rule.kept(weight * min(max(math.exp(min(-rate * slope, 100)), 1 / _FASTEST), _FASTEST))
        if loss(trial) <= here + 1e-4 * slope * math.log(trial / weight):
            return trial
    return weight


_RULES: dict[str, type[Rule]] = {rule.__name__: rule for rule in (Morozov, Hierarchical, Bilevel, SmallestUpdate)}


def as_setting(regularization: Any) -> float | dict[str, Any]:
    """A number or a rule as the plain data that a study keeps. Such data are accepted too."""
    if isinstance(regularization, dict) and regularization.get("rule") in _RULES:
        regularization = _restored(regularization)
    if type(regularization) in _RULES.values():
        return {"rule": type(regularization).__name__} | vars(regularization)
    if not isinstance(regularization, Real):
        raise InputError(f"regularization must be a number, or a rule such as ek.Morozov(), not {regularization!r}")
    return positive_number("regularization", regularization, or_zero=True)


def _restored(setting: dict[str, Any]) -> Rule:
    return _RULES[setting["rule"]](**{name: value for name, value in setting.items() if name != "rule"})


def rule_of(study: Study) -> Rule | None:
    return _restored(study.regularization) if isinstance(study.regularization, dict) else None


def first_weight(study: Study) -> float:
    return study.regularization["initial"] if isinstance(study.regularization, dict) else study.regularization
