"""What a verdict says of the prior, whatever the method: conflict with the data, and what its form leaves out."""

import numpy as np
from scipy import special

from enkal.core.method import Answer, Study
from enkal.core.verdict import Verdict
from enkal.errors import listing
from enkal.linalg.backend import Floats
from enkal.linalg.storage.spill import mean_row
from enkal.optimizers.linearization.space import without_edges
from enkal.problem.layout import entry_name
from enkal.problem.likelihoods.goodness import RARE
from enkal.problem.priors.distributions import Marginals
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.prior import Prior
from enkal.results.checks import stressed

_NOTABLE_LOSS = 0.25  # of the variance that the draws have
_ENOUGH_DRAWS = 100


def with_conflict(verdict: Verdict, study: Study, answer: Answer) -> Verdict:
    prior = study.problem.prior
    centre = mean_row(answer.points) if answer.best is None else answer.best
    scores = prior.scores(centre[None])[0]
    if answer.report is not None:
        scores = without_edges(study.problem, scores)
    if answer.regularization:  # a lower weight stands for a wider prior
        scores = scores * min(answer.regularization, 1) ** 0.5
    named, of_draws = scores[: prior.scored.size], scores[prior.scored.size :]
    far = np.flatnonzero(np.abs(named) > -special.ndtri(RARE / 2 / max(len(named), 1)))
    far = far[np.argsort(-np.abs(named[far]))]
    if far.size:
        where = listing((f"{prior.scored.label(i)} ({named[i]:+.1f} sd)" for i in far.tolist()), far.size)
    elif scores.size and prior.tail_probability(scores) < RARE:
        where = "the estimate" + " (compared with the Draws)" * bool(of_draws.size)
    elif not (where := _improbable_noise(study, answer)):
        return verdict
    reason = f"The data conflict with the prior, which puts {where} far out in its tail. Check the prior and the units."
    return stressed(verdict, reason)


def _improbable_noise(study: Study, answer: Answer) -> str:
    for name, entry in study.likelihood.unknowns.items():
        if isinstance(entry, Marginals) and not entry.shape:
            value = float(np.median(answer.noise_unknowns[name]))
            least, most = entry.values(special.ndtri(np.array([[RARE], [1 - RARE]])))
            # A prior on a size, which reaches down to zero, is not meant to rule out small ones.
            if value > most or value < least < 0:
                return f"{name} = {value:.3g}"
    return ""


def with_truncation(verdict: Verdict, prior: Prior, points: Floats) -> Verdict:
    """The data mostly narrow a field's leading modes, so a small share of the prior can be much of the posterior."""
    for key, loss in prior.truncation_losses(points[:: max(1, len(points) // _ENOUGH_DRAWS)]).items():
        if loss > _NOTABLE_LOSS:
            verdict = stressed(
                verdict,
                f"The modes that {entry_name('prior', key)} leaves out would make the field's sd about "
                f"{np.sqrt(1 + loss):.2g} times that of these draws. Keep more modes if you need its uncertainty "
                "point by point.",
            )
    return verdict


def with_range(verdict: Verdict, prior: Prior, ensemble: dict[str, Floats], failed: bool) -> Verdict:
    """`Draws` are updated in their own units, which can take them past zero or onto a bound."""
    for key, entry in prior.entries.items():
        if not isinstance(entry, Draws):
            continue
        name = entry_name("prior", key)
        if entry.bounds and (more := _on_bounds(ensemble[key], entry) - _on_bounds(entry.array, entry)) > 0.1:
            verdict = verdict.noting(
                f"The updates took {name} past its bounds in {more:.0%} of the members, which were clipped. "
                "Draws on a scale that needs no bounds, such as logarithms, would avoid that."
            )
        elif entry.positive and not entry.bounds and (failed or ensemble[key].min() <= 0):
            verdict = verdict.noting(
                f"Every realisation of {name} is positive, but updated values need not be. If the model needs that, "
                "give their logarithms as the Draws, and take the exponential in the model."
            )
    return verdict


def _on_bounds(members: Floats, entry: Draws) -> float:
    """The share of the members that have a value on a bound."""
    assert entry.bounds is not None
    lower, upper = entry.bounds
    return float(np.mean([((row.ravel() <= lower) | (row.ravel() >= upper)).any() for row in members]))
