"""What the search found: modes for a sampler to propose from, and how far its verdict can rest on them."""

from dataclasses import dataclass

import numpy as np

from enkal.core.method import Study
from enkal.core.verdict import Level, Verdict
from enkal.linalg.backend import Floats, blocks
from enkal.problem.likelihoods.goodness import is_poor
from enkal.samplers.exact import target
from enkal.samplers.exact.search import MOST_SEARCHED, ModeSearch
from enkal.samplers.mixture import Mixture, floored
from enkal.samplers.posterior import ENOUGH_DRAWS, negligible

_MOST_PROPOSED = 8  # modes. Each takes its part of the independence moves
_MOST_UNVISITED, _FAR_TOO_MUCH = 0.02, 0.1  # of the mass, in modes without a draw
_LIGHTEST, _AS_HEAVY = 10.0, 2.0  # gaps in the log of the mass: that drops a mode, and that Laplace's error explains
_SAME_MODE = 2.0  # standard deviations
_SAME_LOG_POSTERIOR, _AGREED = 0.5, 3
_MOST_SINGLETONS, _FEWEST_DESCENTS = 0.15, 16


@dataclass(frozen=True, eq=False)
class Modes:
    """The modes by Laplace's approximation, heaviest first. There are none if each descent ended on a massless spike.

    `log_posterior` is that of the first, if it is about as heavy as what the sampler had found, or heavier.
    Of the `descents`, `singletons` ended at a value that hardly any other did. Their share estimates the chance that
    one more would end somewhere new.
    """

    shares: Floats
    means: Floats
    covariances: Floats
    log_posterior: float
    descents: int
    singletons: int

    @classmethod
    def of(cls, search: ModeSearch) -> "Modes | None":
        ran = np.isfinite(search.log_posteriors)
        if not ran.any():
            return None
        centres, logs, roots = search.centres[ran], search.log_posteriors[ran], search.roots[ran]
        variances = np.vecdot(roots, roots)
        masses, known = search.masses()[ran], -np.inf if search.known_mass is None else search.known_mass
        kept: list[int] = []
        uncovered = masses > max(masses.max(), known) - _LIGHTEST
        while uncovered.any():
            kept.append(heaviest := int(np.where(uncovered, masses, -np.inf).argmax()))
            apart = (centres - centres[heaviest]) @ roots[heaviest].T / variances[heaviest]
            uncovered &= np.vecdot(apart, apart) > _SAME_MODE**2
        alike = (np.abs(logs - logs[:, None]) < _SAME_LOG_POSTERIOR).sum(axis=1)
        covariances = floored(roots[kept].mT @ roots[kept], variances[kept].sum(axis=1)[:, None, None])
        first = float(logs[masses.argmax()]) if masses.max() > known - _AS_HEAVY else -np.inf
        shares = np.exp(masses[kept] - np.logaddexp.reduce(masses[kept]))
        return cls(shares, centres[kept], covariances, first, len(logs), int((alike < _AGREED).sum()))

    def mixture(self) -> Mixture | None:
        """The heaviest few, in equal parts."""
        count = min(len(self.means), _MOST_PROPOSED)
        return Mixture(np.full(count, 1 / count), self.means[:count], self.covariances[:count]) if count else None

    def unvisited(self, draws: Floats) -> float:
        """The share of the modes that no draw lies in. A mode that is far from Gaussian has the draws it best suits."""
        if len(self.means) < 2:
            return 0.0
        every, size = Mixture(self.shares, self.means, self.covariances), draws.shape[1]
        visited = np.zeros(len(self.means), bool)
        for block in blocks(len(draws), self.means.size):
            apart = every.whitened(draws[block])
            visited |= np.vecdot(apart, apart).min(axis=1) < negligible(size)
            visited[every.by_component(draws[block]).argmax(axis=0)] = True
        return float(self.shares[~visited].sum())


def with_search(
    verdict: Verdict, modes: Modes | None, study: Study, highest: float, draws: Floats, outputs: Floats
) -> Verdict:
    """For `draws` that have mixed, with these `outputs`. `highest` is the best of their log-posteriors.

    The worse the fit, the smaller the part of the prior that could outweigh it. So a poor fit needs a search that
    has stopped finding new modes.
    """
    size = draws.shape[1]
    if modes is not None and (gap := modes.log_posterior - highest) > negligible(size):
        reason = f"A search found a mode with a log-posterior {gap:.3g} above every draw's, which they never reached."
        return verdict.lowered("unreliable", f"{reason} Find it with ek.optimize, and centre the prior nearer to it.")
    if modes is not None and (lacking := modes.unvisited(draws)) > _MOST_UNVISITED:
        reason = f"A search found {len(modes.means)} modes, and no draw lies in some that seem to hold {lacking:.0%} of"
        advice = "Narrow the prior to the modes that matter, or remove the model's symmetries."
        level: Level = "unreliable" if lacking > _FAR_TOO_MUCH else "approximate"
        return verdict.lowered(level, f"{reason} the mass. {advice}")
    if modes is not None and modes.descents >= max(modes.singletons / _MOST_SINGLETONS, _FEWEST_DESCENTS):
        return verdict.noting(
            f"{modes.descents} descents from a widened prior found no mode that the draws lack. No test can rule out "
            "one so narrow that no slope leads to it."
        )
    if size > MOST_SEARCHED:
        why = f"no search for other modes is made above {MOST_SEARCHED} parameters"
    elif modes is None:
        why = "the search for other modes had no run that worked"
    else:
        why = (
            f"of the {modes.descents} descents from a widened prior that ran, {modes.singletons} ended each on its own"
        )
    if _poor(study, draws, outputs):
        reason = f"The fit is poor, so even a small mode that fits well would outweigh these draws, and {why}."
        return verdict.lowered("approximate", f"{reason} Check the noise and the model, or narrow the prior.")
    return verdict.noting(f"The fit is within the noise, but a narrow mode may have been missed: {why}.")


def _poor(study: Study, draws: Floats, outputs: Floats) -> bool:
    """Whether the noise cannot explain the misfit of even the best of some hundreds of the draws."""
    some = slice(None, None, max(1, len(outputs) // ENOUGH_DRAWS))
    residuals = target.standardised(study, draws[some], outputs[some])
    return is_poor(float(np.vecdot(residuals, residuals).min()), residuals.shape[1])
