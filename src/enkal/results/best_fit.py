"""What a result says of a best fit beside its values: standard errors, intervals, other minima and the likelihood."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from enkal.core.method import Answer
from enkal.linalg.backend import Floats
from enkal.problem.layout import Layout, Values, member
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.priors.prior import Prior
from enkal.problem.problem import Problem
from enkal.results.goodness import Fit

_ON_BOUND = 1e-9  # of a value's range under the prior


@dataclass(frozen=True, eq=False)
class Minimum:
    """One of `result.minima`. `estimate` is shaped like the prior, and so many `descents` ended there.

    The `objective` is what `optimize` minimises, so a difference in it is one in log-likelihood or log-posterior.
    """

    estimate: Values
    objective: float
    descents: int


def uncertainty_of(prior: Prior, answer: Answer, outputs: Layout) -> dict[str, Any]:
    """Those attributes of a result that an optimiser's report gives."""
    if (report := answer.report) is None:
        return {"standard_errors": _from_root(prior, answer)}
    errors = None if report.errors is None else member(prior.layout.split(report.errors[None]), 0)
    return {
        "standard_errors": errors | report.noise_errors if isinstance(errors, dict) else errors,
        "prediction_errors": None if report.output_errors is None else outputs.split(report.output_errors),
        "intervals": None if report.intervals is None else prior.layout.split(report.intervals),
        "minima": [
            Minimum(member(prior.values(each.point[None]), 0), each.objective, each.descents) for each in report.minima
        ],
    }


def _from_root(prior: Prior, answer: Answer) -> Values:
    if answer.best is None or answer.error_root is None:
        return None
    scores = prior.scores(answer.best[None])
    errors = np.linalg.norm(prior.changes(scores[0], answer.error_root), axis=0)
    if prior.bounds is not None:
        values = prior.flat(scores)[0]
        errors[np.minimum(values - prior.bounds[0], prior.bounds[1] - values) <= _ON_BOUND * prior.scales] = np.nan
    return member(prior.layout.split(errors[None]), 0)


def with_likelihood(fit: Fit, problem: Problem, answer: Answer) -> Fit:
    """With the log-likelihood of a best fit, and the information criteria of Akaike (1974) and Schwarz (1978)."""
    if answer.best is None or answer.best_outputs is None:
        return fit
    likelihood, (rows, lower, upper) = problem.likelihood, problem.constraints
    equalities = np.linalg.matrix_rank(rows[lower == upper]) if (lower == upper).any() else 0
    count = problem.prior.dimension - equalities + sum(each.size for each in likelihood.unknowns.values())
    value = _log_likelihood(problem, answer.best_outputs[None], answer.noise_unknowns)
    return replace(
        fit, log_likelihood=value, aic=float(2 * count - 2 * value), bic=float(count * math.log(fit.data) - 2 * value)
    )


def _log_likelihood(problem: Problem, outputs: Floats, unknowns: dict[str, Floats]) -> float:
    likelihood = problem.likelihood
    if isinstance(likelihood, NoiseLikelihood):
        whole = np.pad(outputs, ((0, 0), (0, likelihood.layout.size - outputs.shape[1])), constant_values=np.nan)
        return float(likelihood.terms_given(whole, unknowns).sum())
    squares = np.square(likelihood.standardised(outputs, unknowns)).sum()
    levels = sum(2 * each.count * np.log(unknowns[each.name][0] / each.reference) for each in likelihood.unknown_sds)
    volume = problem.observations.size * math.log(math.tau) + likelihood.covariance.log_determinant() + levels
    return -float(squares + volume) / 2
