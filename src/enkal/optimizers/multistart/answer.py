"""From the state of a search to its best fit, with standard errors, intervals and the other minima."""

from dataclasses import replace

import numpy as np

from enkal.core.best_fit import FitReport, LocalMinimum
from enkal.core.method import Answer
from enkal.linalg.backend import Flags, Floats
from enkal.optimizers.gauss_newton.setting import Setting
from enkal.optimizers.linearization.uncertainty import ON_BOUND
from enkal.optimizers.multistart.minima import Minimum, Slopes, best_of
from enkal.optimizers.multistart.profile import Profile
from enkal.optimizers.multistart.search import SearchState, is_alone
from enkal.optimizers.multistart.verdict import verdict_on
from enkal.problem.priors.distributions import Marginals

_STEP = 1e-3  # standard errors, for the slope of a noise's unknown in its score
_RANGE = 2.5  # prior sds: the width of a uniform prior. A larger standard error adds nothing to what the prior said


def answer_of(setting: Setting, state: SearchState) -> Answer:
    minima, problem = _with_unfinished(setting, state), setting.study.problem
    best = minima[best_of(minima)]
    point, slopes = setting.points(best.point.coordinates[None]), best.slopes
    on_bound, undetermined = np.zeros((2, problem.prior.layout.size), bool)
    ends = sorted((each for each in minima if each.converged), key=lambda each: (each is not best, each.cost))
    report = FitReport(
        [LocalMinimum(setting.points(each.point.coordinates[None])[0], each.cost / 2, each.hits) for each in ends]
    )
    if slopes is not None and slopes.uncertainty is not None:
        errors, on_bound, undetermined = _errors(setting, best.point.coordinates, slopes)
        report = replace(
            report,
            errors=errors,
            output_errors=_output_errors(slopes),
            noise_errors=_noise_errors(setting, best),
            intervals=_intervals(setting, best, state.profiles),
        )
    verdict = verdict_on(setting, minima, on_bound, undetermined, is_alone(setting))
    if state.profiles and state.done and any(np.isnan(each.limit) for each in state.profiles):
        verdict = verdict.noting("Some intervals lack an end: the fits near it failed, stalled or were too rough.")
    elif state.profiles and not state.done:
        verdict = verdict.noting("The intervals are unfinished. Raise max_runs to go on.")
    return Answer(
        points=point,
        outputs=best.point.outputs[None],
        emulated=False,
        verdict=verdict,
        best=point[0],
        best_outputs=best.point.outputs,
        noise_unknowns=setting.scoring.unknowns(best.point),
        scatter=_scatter(setting, best),
        error_root=slopes.uncertainty.root if slopes and slopes.uncertainty and setting.weight else None,
        report=report,
        regularization=setting.weight,
        failures_modelled=best.converged,
    )


def _scatter(setting: Setting, best: Minimum) -> Floats:
    """The roughness is relative to a fitted noise level, and an answer's scatter to the median of its prior."""
    sds = np.full(setting.study.problem.observations.size, best.roughness)
    for unknown, level in zip(setting.study.likelihood.unknown_sds, best.point.unknowns, strict=False):
        sds[unknown.columns] *= level / unknown.reference
    return sds**2


def _with_unfinished(setting: Setting, state: SearchState) -> list[Minimum]:
    """The ends, and where the best descent that is still going has got to if that is lower than they are."""
    going = [(each.iterate.best.cost, each) for each in state.descents if each.iterate is not None]
    if not going:
        return state.minima
    cost, descent = min(going, key=lambda pair: pair[0])
    if any(each.cost - each.margin <= cost for each in state.minima):
        return state.minima
    return [*state.minima, Minimum.at(setting, descent, setting.optimality(descent.iterate, descent.probing))]


def _errors(setting: Setting, centre: Floats, slopes: Slopes) -> tuple[Floats, Flags, Flags]:
    """For each value: its standard error, whether it lies on a bound, and whether the data leave it undetermined."""
    assert slopes.uncertainty is not None
    prior, root, flat = setting.space.prior, slopes.uncertainty.root, slopes.uncertainty.flat
    along = (
        prior.changes(centre, np.vstack([root, flat])) if len(root) + len(flat) else np.zeros((0, prior.layout.size))
    )
    lengths = np.linalg.norm(np.vstack([root, flat]), axis=1, keepdims=True)
    whole = np.linalg.norm(along / lengths, axis=0)
    errors = slopes.uncertainty.given(along[: len(root)], along[len(root) :], whole)
    on_bound = np.zeros(len(errors), bool)
    if prior.bounds is not None:
        values = prior.flat(centre[None])[0]
        on_bound = np.minimum(values - prior.bounds[0], prior.bounds[1] - values) <= ON_BOUND * whole.clip(
            _slopes(setting, centre)
        )
    undetermined = (errors > _RANGE * max(1, np.abs(centre).max()) * whole) & ~on_bound & (not setting.weight)
    errors[on_bound] = np.nan
    return errors, on_bound, undetermined


def _slopes(setting: Setting, centre: Floats) -> Floats:
    """How fast each value can change with the coordinates."""
    prior = setting.space.prior
    limited = [
        key
        for key, at in prior.layout.slices.items()
        if prior.bounds and np.isfinite(np.array(prior.bounds)[:, at]).any()
    ]
    return np.asarray(abs(prior.derivative(centre, limited)).sum(axis=1))


def _output_errors(slopes: Slopes) -> Floats | None:
    if slopes.outputs is None or slopes.uncertainty is None:
        return None
    with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
        return slopes.uncertainty.errors(slopes.outputs.basis.T @ slopes.outputs.slopes)


def _noise_errors(setting: Setting, best: Minimum) -> dict[str, Floats]:
    if best.slopes is None or best.slopes.noise_root is None or not best.slopes.noise_root.size:
        return {}
    likelihood, moves = setting.study.likelihood, best.slopes.noise_root
    steps = _STEP / np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1)
    ahead, behind = (likelihood.unknowns_at(best.point.unknowns + side * steps * moves) for side in (1, -1))
    changes = {name: (ahead[name] - behind[name]).T / (2 * steps.T[0]) for name in likelihood.unknowns}
    return {name: np.linalg.norm(change, axis=-1).T for name, change in changes.items()}


def _intervals(setting: Setting, best: Minimum, profiles: list[Profile]) -> Floats | None:
    """The lower and the upper end for each value, or NaN."""
    if not profiles:
        return None
    prior = setting.study.problem.prior
    ends, intervals = np.full((2, setting.dimension), np.nan), np.full((2, prior.layout.size), np.nan)
    for each in profiles:
        ends[int(each.direction > 0), each.axis] = each.limit
    scores = np.where(np.isinf(ends), ends, setting.space.scores(np.nan_to_num(ends, posinf=0, neginf=0)))
    for key, at in prior.scored.slices.items():
        if isinstance(entry := prior.entries[key], Marginals):
            values = entry.values(scores[:, at]).reshape(2, -1)
            values = np.where(np.abs(values) == np.finfo(float).max, np.copysign(np.inf, values), values)
            intervals[:, prior.layout.slices[key]] = np.where(np.isnan(ends[:, at]), np.nan, values)
    return intervals
