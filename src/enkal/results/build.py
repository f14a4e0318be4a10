"""From a method's answer, in coordinates, to a result in the user's terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from enkal.core.failures import Failure
from enkal.core.method import Answer, Method, Study
from enkal.linalg.backend import Floats
from enkal.problem.layout import Layout, as_given, by_name, member
from enkal.problem.priors.angle import Angle
from enkal.results.best_fit import uncertainty_of, with_likelihood
from enkal.results.checks import with_failures
from enkal.results.context import context_of
from enkal.results.goodness import GoodnessOfFit
from enkal.results.prior_checks import with_conflict, with_range, with_truncation
from enkal.results.result import Result

_LARGE = 2**22
"""Numbers of which a second copy would show in the peak of memory."""


def build_result(
    study: Study,
    method: Method[Any],
    answer: Answer,
    *,
    outputs: Layout,
    runs: int,
    history: Sequence[dict[str, float]],
    failures: Sequence[Failure],
    seed: int,
) -> Result:
    prior, observations = study.problem.prior, study.problem.observations
    ensemble, shown = prior.values(answer.points), answer.points if answer.best is None else answer.best[None]
    goodness = GoodnessOfFit(study.likelihood, answer)
    verdict = with_range(with_failures(answer, failures, runs), prior, by_name("prior", ensemble), bool(failures))
    if answer.best is None:
        verdict = with_truncation(verdict, prior, answer.points)
    verdict = goodness.judged(with_conflict(verdict, study, answer), prior.dimension)
    levels = {name: answer.noise_unknowns[name].copy() for name in study.likelihood.unknowns}
    settings = prior.field_settings(shown)
    values = ensemble if answer.best is None else prior.values(shown)
    if isinstance(ensemble, dict):
        values = values | settings | levels
        ensemble = values if answer.best is None else ensemble
    if answer.best is None:
        estimate = as_given({key: _mean(prior.entries.get(key), array) for key, array in by_name("", values).items()})
    else:
        estimate, settings, levels = member(values, 0), member(settings, 0), member(levels, 0)
    # Emulated outputs were made for this answer. The model's own may be those in the method's state.
    predictions = answer.outputs if answer.emulated and answer.outputs.size > _LARGE else answer.outputs.copy()
    return Result(
        noise_sd=levels,
        field_settings=settings,
        estimate=estimate,
        **uncertainty_of(prior, answer, outputs),
        regularization=answer.regularization,
        ensemble=ensemble,
        predictions=Layout(outputs.shapes, "output", observations.layout.axes).as_stated(predictions),
        emulated=answer.emulated,
        data=observations.layout.as_stated(observations.flat.copy()),
        fit=with_likelihood(goodness.fit, study.problem, answer),
        diagnostics={name: float(value) for name, value in answer.diagnostics.items()},
        verdict=verdict,
        runs=runs,
        rounds=len(history),
        history=[dict(row) for row in history],
        failures=list(failures),
        goal=method.goal,
        method=repr(method),
        seed=seed,
        context=context_of(study.problem, answer, outputs, goodness.residuals, seed),
    )


def _mean(entry: object, draws: Floats) -> Floats:
    return entry.mean(draws) if isinstance(entry, Angle) else draws.mean(axis=0, dtype=np.float64)
