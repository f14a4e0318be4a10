"""What a verdict says of the prior, whatever the method: conflict with the data, and what its form leaves out."""

from collections.abc import Collection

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
    losses = prior.truncation_losses(points[:: max(1, len(points) // _ENOUGH_DRAWS)])
    if not (notable := {key: loss for key, loss in losses.items() if loss > _NOTABLE_LOSS}):
        return verdict
    return stressed(
        verdict,
        f"The modes that {_names(notable)} leaves out would make the field's sd about "
        f"{np.sqrt(1 + max(notable.values())):.2g} times that of these draws. Keep more modes if you need its "
        "uncertainty point by point.",
    )


def with_range(verdict: Verdict, prior: Prior, ensemble: dict[str, Floats], failed: bool) -> Verdict:
    """`Draws` are updated in their own units, which can take them past zero or onto a bound."""
    clipped, unsigned = dict[str, float](), list[str]()
    for key, entry in prior.entries.items():
        if not isinstance(entry, Draws):
            continue
        if entry.bounds and (more := _on_bounds(ensemble[key], entry) - _on_bounds(entry.array, entry)) > 0.1:
            clipped[key] = more
        elif entry.positive and not entry.bounds and (failed or ensemble[key].min() <= 0):
            unsigned.append(key)
    if clipped:
        share = f"{'up to ' if len(clipped) > 1 else ''}{max(clipped.values()):.0%}"
        verdict = verdict.noting(
            f"The updates took {_names(clipped)} past its bounds in {share} of the members, which were clipped. "
            "Wider bounds, or a scale that needs none, would avoid that."
        )
    if unsigned:
        verdict = verdict.noting(
            f"Every realisation of {_names(unsigned)} is positive, but updated values need not be. If the model needs "
            "that, give their logarithms as the Draws, and take the exponential in the model."
        )
    return verdict


def _names(keys: Collection[str]) -> str:
    """So that a reason is given once, however many entries it holds for."""
    names = listing((entry_name("prior", key) for key in keys), len(keys))
    return names if len(keys) == 1 else f"each of {names}"


def _on_bounds(members: Floats, entry: Draws) -> float:
    """The share of the members that have a value on a bound."""
    assert entry.bounds is not None
    lower, upper = entry.bounds
    return float(np.mean([((row.ravel() <= lower) | (row.ravel() >= upper)).any() for row in members]))
