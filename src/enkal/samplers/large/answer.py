"""The draws and their verdict, whether or not the sampler has finished."""

import numpy as np

from enkal.core.method import Answer, Study
from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats
from enkal.problem.priors.fitted import FittedPrior
from enkal.samplers.large.noise import redrawn_scores
from enkal.samplers.large.state import Drawn, LargeState, Learned
from enkal.samplers.posterior import drawn

_TYPICAL, _WORST_TENTH = 1.5, 3.0
"""Real runs of the draws speak against them if their misfit is this many times what posterior draws should have."""

_FEW_DATA = 3.0
"""It is added to each misfit, so that their ratio means something for a handful of data too."""

_MOVING = 0.5
"""In posterior sds. If the last round moved the mean further, the runs have not reached the posterior."""

_NARROWED = (
    "The emulator found no slopes that hold across the prior, as when unknowns of either sign are multiplied. Ensemble "
    "Kalman steps moved the draws towards the data instead, which leaves them too alike. A prior that fixes the signs "
    "may help."
)

_DOUBTS = {
    "unmixed": "the chains on the emulator did not forget where they began, so they may lie in separate modes",
    "unexplained": "the emulator does not follow the model over the whole prior, so there may be a mode that it lacks",
    "other mode": "chains that began afresh from the prior ended elsewhere, so there may be another mode",
}


def large_answer(study: Study, state: LargeState, rng: np.random.Generator) -> Answer:
    draws, learned = state.draws, state.learned
    assert draws is not None
    points = draws.points.astype(float)
    if learned is None:
        verdict = Verdict("unreliable", ("No new runs have been made, so these are the earlier runs that fit best.",))
        return drawn(study, points, draws.outputs, verdict, rng, draws.noise_scores)
    if learned.drift == np.inf:
        return _first_guess(study, learned.proposed, draws.outputs, rng)
    noise = learned.noise(study.likelihood)
    residuals, scores = noise.residuals(draws.outputs), draws.noise_scores
    if not state.checked:  # the draws have moved since their scores were drawn
        scores = redrawn_scores(noise, residuals, scores, rng)
    misfits = learned.working.misfits(residuals[: state.checked or None])
    typical, worst_tenth = np.quantile(misfits, [0.5, 0.9]).tolist()
    fit = (
        f"Real runs of {len(misfits):,} draws have a median chi-square of {typical:.4g} for {residuals.shape[1]:,} "
        f"data, and nine in ten are under {worst_tenth:.4g}. Posterior draws should have about "
        f"{learned.promised_misfit:.4g}."
    )
    expected = learned.promised_misfit + _FEW_DATA
    if state.checked:
        verdict = _checked(state).noting(fit)
    elif state.narrowed:
        verdict = Verdict("unreliable", (_NARROWED, fit))
    elif typical + _FEW_DATA > _TYPICAL * expected or worst_tenth + _FEW_DATA > _WORST_TENTH * expected:
        verdict = Verdict("unreliable", (f"The draws do not fit the data as they should. {fit}", _progress(learned)))
    elif learned.drift > _MOVING:
        verdict = Verdict("unreliable", (f"The runs are still closing in on the posterior. {_progress(learned)}", fit))
    else:
        verdict = Verdict("approximate", (fit, _progress(learned)))
    if isinstance(prior := study.problem.prior, FittedPrior):
        verdict = verdict.noting(_of_draws(prior))
    figures = {"draws_chi_square": typical, "drift": learned.drift, "emulator_error": learned.error**0.5}
    return drawn(
        study,
        points,
        draws.outputs,
        verdict,
        rng,
        scores,
        emulated=state.emulated,
        diagnostics=figures,
        failures_modelled=bool(state.checked),
    )


def _first_guess(study: Study, proposed: Drawn, ran: Floats, rng: np.random.Generator) -> Answer:
    """The first emulator's draws, since the only runs are the prior's."""
    proposed, positions = proposed.part(slice(study.members)), study.problem.observations.positions
    outputs = ran[np.arange(len(proposed)) % len(ran)]
    outputs[:, positions] = proposed.outputs[:, positions]
    reason = "Only the prior has been run, so these draws are a first guess, and any forecasts are still the prior's."
    points = proposed.points.astype(float)
    return drawn(study, points, outputs, Verdict("unreliable", (reason,)), rng, proposed.noise_scores, emulated=True)


def _checked(state: LargeState) -> Verdict:
    reason = (
        f"Checked against {state.checked:,} fresh runs: weighting by the real model would move no marginal by more "
        f"than {max(state.shift, 0.01):.2f} sd."
    )
    if not state.done:
        return Verdict("approximate", (f"{reason} No search for other modes has been made yet.",))
    if state.doubt:
        return Verdict("approximate", (f"{reason} But {_DOUBTS[state.doubt]}.",))
    return Verdict("verified", (reason,))


def _progress(learned: Learned) -> str:
    gain = "More runs would lessen it only slowly." if learned.settled else "More runs would lessen it."
    return (
        f"The emulator errs by {learned.error**0.5:.2g} times the noise, and no fresh runs have confirmed it. The last "
        f"round that it learned from moved the mean by {learned.drift:.2g} posterior sd, and an error of once or twice "
        f"that is likely to remain. {gain}"
    )


def _of_draws(prior: FittedPrior) -> str:
    how = "tapered where they could be chance" if prior.tapered else "untapered, since no taper predicted them better"
    return (
        f"The prior is a Gaussian with the mean and spread of the {prior.members:,} Draws, and with their "
        f"correlations, {how}. Its own sampling error comes on top, and only more realisations would lessen that."
    )
