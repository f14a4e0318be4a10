"""Estimating a state-space model's settings, such as its noise levels, by maximum likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from enkal.core.verdict import Verdict
from enkal.errors import FailedRunsError, InputError, chosen_seed, listing
from enkal.filters.assimilate import assimilate
from enkal.filters.methods.ensemble_kalman import ETKF
from enkal.filters.methods.method import FilterMethod
from enkal.filters.model.operators import BlowUpError
from enkal.filters.model.state_space import StateSpace
from enkal.filters.stream import default_method, generator
from enkal.filters.tracks.track import Track
from enkal.linalg.backend import Flags, Floats
from enkal.problem.layout import Values, member
from enkal.problem.priors.prior import Prior
from enkal.results.display import Block, as_html, as_text

MOST_SETTINGS = 20
"""The search and the standard errors each take a number of passes that grows with the square of this."""

_TRIALS_EACH, _DESCENTS = 10, 3
"""Draws of the prior for each setting, and from how many of the best the search starts."""

_EDGE = 7.0
"""The normal score at which the search ends. The prior has 1e-12 of its mass beyond it."""

_SAME = 1e-3
"""A difference in log-likelihood that is of no account."""

_RESOLUTION, _RANDOM_RESOLUTION = 1e-6, 1e-2
"""In normal scores: how closely the maximum is found, and the same if the filter draws random numbers."""

_DROP = 0.01
"""Curvature is measured over steps that lower the log-likelihood by about this, which is a seventh of an sd."""

_RANDOM_DROP = 2.0
"""The same for a filter whose log-likelihood is rough: over two sds."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StateSpaceFit:
    """What `fit_state_space` returns.

    Attributes:
        estimate: The settings of the highest likelihood, shaped like the prior.
        standard_errors: From the likelihood's curvature there. NaN for a setting that the data do not fix, or that
            lies at the edge of its range, as a variance of zero does.
        model: The model with those settings.
        track: Its track, with the `log_likelihood`.
        verdict: How far to trust the estimate and the track.
        passes: How often the series was filtered.
    """

    estimate: Values
    standard_errors: Values
    model: StateSpace
    track: Track
    verdict: Verdict
    passes: int
    _table: list[list[str]]

    def summary(self) -> str:
        """The settings with their standard errors, the log-likelihood and the verdict."""
        return as_text(self._blocks())

    def _blocks(self) -> list[Block]:
        title = f"Maximum likelihood by {self.track.method.partition('(')[0]}: {self.passes:,} passes"
        return [title, "", self._table, "", f"Log-likelihood: {self.track.log_likelihood:.2f}", self.verdict]

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<StateSpaceFit: {self.verdict.level}; print it for a summary>"


def fit_state_space(
    build: Callable[[Values], StateSpace],
    observations: Any,
    method: FilterMethod[Any] | None = None,
    *,
    prior: Any,
    inputs: Any = None,
    members: int | None = None,
    seed: int | None = None,
) -> StateSpaceFit:
    """Finds the settings with which a model makes the observations most likely.

    Args:
        build: From settings, shaped like `prior`, to a `StateSpace`. Any part of the model may depend on them.
        observations: As in `assimilate`, like `inputs` and `members`.
        method: By default that of `assimilate`, but without inflation, which would stand in for the model's noise.
        prior: A SciPy distribution or a dict of them. It gives each setting's range and where the search starts,
            and has no weight in the estimate.
        seed: Every pass uses the same random numbers.
    """
    if not callable(build):
        raise InputError(f"build must be a function from the settings to a StateSpace, not a {type(build).__name__}")
    settings, seed = Prior(prior), chosen_seed(seed)
    if settings.members or settings.size > MOST_SETTINGS:
        raise InputError(f"prior must be distributions of at most {MOST_SETTINGS} settings in all")
    passes = _Passes(build, settings, observations, method, {"inputs": inputs, "members": members, "seed": seed})
    trials = generator(seed, "settings").standard_normal((_TRIALS_EACH * settings.size, settings.size))
    costs = np.array([passes.cost(scores) for scores in trials])
    if not np.isfinite(costs).any():
        raise FailedRunsError(f"the filter failed at all {len(trials)} draws of the prior: {passes.failure}")
    order = np.argsort(costs)[: min(_DESCENTS, np.isfinite(costs).sum())]
    ends = sorted((_descent(passes, start) for start in trials[order]), key=lambda end: end[0])
    best = ends[0][1]
    root, undetermined = _error_root(passes, best)
    slopes = settings.changes(best, np.eye(settings.size))
    errors = np.where(slopes[undetermined].any(axis=0), np.nan, np.linalg.norm(root @ slopes, axis=0))
    track, values = passes.track(best), settings.flat(best[None])[0]
    names = [settings.layout.label(at) for at in range(len(values))]
    rows = [[name, f"{value:.6g}", f"{error:.3g}"] for name, value, error in zip(names, values, errors, strict=True)]
    loose = [name for name, error in zip(names, errors, strict=True) if np.isnan(error)]
    return StateSpaceFit(
        estimate=passes.settings(best),
        standard_errors=member(settings.layout.split(errors[None]), 0),
        model=passes.model(best),
        track=track,
        verdict=_verdict(track, [cost for cost, _ in ends], loose, passes.is_random),
        passes=passes.count,
        _table=[["", "estimate", "standard error"], *rows],
    )


class _Passes:
    """The filter as a function of the settings' normal scores."""

    def __init__(self, build: Any, prior: Prior, observations: Any, method: Any, options: dict[str, Any]) -> None:
        self._build, self._prior, self._observations, self._options = build, prior, observations, options
        self.count, self.failure = 0, ""
        if method is None:
            method = default_method(self.model(np.zeros(prior.size)), options["members"] is not None)
            method = ETKF(inflation=1, rotate=False) if isinstance(method, ETKF) else method
        self._method, self.is_random = method, getattr(method, "has_members", False)

    def settings(self, scores: Floats) -> Values:
        return member(self._prior.values(scores[None]), 0)

    def model(self, scores: Floats) -> StateSpace:
        if not isinstance(model := self._build(self.settings(scores)), StateSpace):
            raise InputError(f"build must return an ek.StateSpace, not a {type(model).__name__}")
        return model

    def track(self, scores: Floats) -> Track:
        self.count += 1
        return assimilate(self.model(scores), self._observations, self._method, **self._options)

    def cost(self, scores: Floats) -> float:
        """Minus the log-likelihood. Settings with which the filter blows up are ruled out."""
        try:
            return -self.track(scores).log_likelihood
        except BlowUpError as error:
            self.failure = str(error)
            return math.inf
        except InputError as error:
            error.add_note(f"The settings were {self.settings(scores)}. The prior must allow only valid ones.")
            raise


def _descent(passes: _Passes, start: Floats) -> tuple[float, Floats]:
    """By quadratic models in a trust region (Ragonneau 2022), which need no slopes and few passes."""
    from scipy.optimize import minimize

    options = {"final_tr_radius": _RANDOM_RESOLUTION if passes.is_random else _RESOLUTION}
    end = minimize(passes.cost, start, method="COBYQA", bounds=[(-_EDGE, _EDGE)] * len(start), options=options)
    return float(end.fun), end.x


def _error_root(passes: _Passes, best: Floats) -> tuple[Floats, Flags]:
    """R with R'R the scores' covariance, from central differences, and which scores have no maximum to measure."""
    least, drop = passes.cost(best), _RANDOM_DROP if passes.is_random else _DROP
    steps, rises = np.transpose([_step_along(passes, best, least, axis, drop) for axis in np.eye(len(best))])
    fixed, moves = np.flatnonzero(rises > 0), np.diag(steps)
    curvature = np.diag(2 * rises)
    for first, second in combinations(fixed, 2):
        both = moves[first] + moves[second]
        rise = (passes.cost(best + both) + passes.cost(best - both)) / 2 - least
        curvature[first, second] = curvature[second, first] = rise - rises[first] - rises[second]
    heights, axes = np.linalg.eigh(np.nan_to_num(curvature[np.ix_(fixed, fixed)], posinf=0))
    flat = heights < _SAME * drop
    undetermined = rises == 0
    undetermined[fixed] = (axes[:, flat] ** 2).sum(axis=1) > _SAME
    return (axes[:, ~flat] / np.sqrt(heights[~flat])).T @ moves[fixed], undetermined


def _step_along(passes: _Passes, best: Floats, least: float, axis: Floats, drop: float) -> tuple[float, float]:
    """A step that raises the cost by about `drop`, and that rise. It is 0 unless the cost rises on both sides."""
    step = 0.1
    for _ in range(8):
        sides = np.array([passes.cost(best + sign * step * axis) - least for sign in (-1, 1)])
        if drop / 4 < sides.mean() < 4 * drop:
            return step, sides.mean() if sides.min() > sides.mean() / 4 else 0.0
        step = min(step * np.clip(np.sqrt(drop / max(sides.mean(), drop / 100)), 0.1, 10), _EDGE)
    return step, 0.0


def _verdict(track: Track, costs: list[float], loose: list[str], is_random: bool) -> Verdict:
    verdict = track.verdict
    agreeing = sum(cost - costs[0] < _SAME for cost in costs)
    if is_random:
        reason = "The likelihood depends on the filter's random numbers. Another seed shows how far the estimate does."
        verdict = verdict.lowered("approximate", reason)
    elif agreeing < 2:
        reason = "The searches ended at different likelihoods, so a better one may lie elsewhere."
        verdict = verdict.lowered("approximate", reason)
    if loose:
        reason = (
            f"The data do not fix {listing(loose, len(loose))}, or the maximum lies at the edge of the prior's range, "
            "as for a variance of zero."
        )
        verdict = verdict.lowered("approximate", reason)
    return verdict
