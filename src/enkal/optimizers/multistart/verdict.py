"""How far the lowest end of a search can be trusted, in words."""

import numpy as np

from enkal.core.verdict import Verdict
from enkal.errors import counted, listing
from enkal.linalg.backend import Flags
from enkal.optimizers.gauss_newton.setting import Setting
from enkal.optimizers.multistart.evidence import needs_no_rival, starts_lacking, support
from enkal.optimizers.multistart.minima import Minimum, best_of
from enkal.optimizers.reasons import PLATEAU, UNFINISHED
from enkal.optimizers.starts import at_edges

_NOTABLE = 1e-3  # roughness, as a share of the noise

_NO_MINIMUM = {
    "unfinished": UNFINISHED,
    "stalled": "Stalled: no step lowers the misfit, yet the slopes do not show a minimum. The model may jump or fail "
    "near here, or the best fit may lie at infinity. Check the model here, or try a regularization above 0.",
    "too rough": "Stalled: the model is too rough to place the best fit within a standard error, or the data do not "
    "determine it. Tighten the solver's tolerances, or try a regularization above 0.",
    "unconfirmed": "Stalled: runs a few standard errors from the fit do not bear out its slopes. The model is too "
    "rough for how much it bends here. Tighten the solver's tolerances, or try a regularization above 0.",
    "subspace": "Stalled: no block of parameters improves the fit by itself, but there are too few members to show "
    "that this is a minimum. Use more members than parameters, or at least twice as many as the data inform.",
}


def verdict_on(setting: Setting, minima: list[Minimum], on_bound: Flags, undetermined: Flags, alone: bool) -> Verdict:
    """The flags are for each value of the parameters. The descent was `alone` if there could be no other."""
    best, problem = minima[best_of(minima)], setting.study.problem

    def names(flags: Flags) -> str:
        return listing(map(problem.prior.layout.label, np.flatnonzero(flags).tolist()), int(flags.sum()))

    notes = []
    if undetermined.any():
        notes.append(
            f"The data do not determine {names(undetermined)} within the prior's range, so other values fit about as "
            "well. A regularization above 0 picks those nearest the prior."
        )
    if edges := at_edges(problem, setting.space.scores(best.point.coordinates)):
        notes.append(f"The fit lies at the edge of the prior's support for {edges}.")
    if on_bound.any() and names(on_bound) != edges:
        notes.append(f"The fit lies on a bound of {names(on_bound)}.")
    if (ties := sum(each.converged and each.ties_with(best) for each in minima)) > 1 and not undetermined.any():
        notes.append(f"{ties} minima fit equally well. See result.minima.")
    if best.roughness > _NOTABLE:
        notes.append(
            f"The model is rough: its outputs were measured to jitter by {best.roughness:.2g} times the noise."
        )
    if not best.converged:
        outcome = "stalled" if best.outcome in ("too rough", "unconfirmed") and not best.roughness else best.outcome
        return Verdict("unreliable", (_NO_MINIMUM[outcome], *notes))
    if undetermined.all() and best.poor:
        return Verdict("unreliable", (PLATEAU, *notes[1:]))
    found = f"Converged to within about {best.accuracy:.1g} standard errors of a minimum."
    if not best.accuracy:
        found = "Converged, and the model meets the data to within its own round-off."
    starts = sum(each.independent for each in minima)
    agreed = f"{support(minima)} of {counted(starts, 'start')} led to it"
    if needs_no_rival(setting, best) or (alone and not best.poor):
        return Verdict("verified", (f"{found} The noise explains what is left, so no fit can be much better.", *notes))
    if not starts_lacking(setting, minima):
        return Verdict("verified", (f"{found} {agreed}.", *notes))
    advice = "Check the model and the noise." if alone else "Narrow the prior, or give more starts."
    return Verdict("approximate", (f"{found} Only {agreed}, so a better one may lie elsewhere. {advice}", *notes))
