"""From one round's runs to the next round: learning, checking and mending."""

from dataclasses import replace

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Study
from enkal.linalg.backend import Flags
from enkal.problem.priors.latent import latent_of
from enkal.samplers.large.checks import FEWEST_CHECKED, LARGEST_SHIFT, PROBES, predicts_probes, weighting_shift
from enkal.samplers.large.kalman_steps import are_stranded, stepped
from enkal.samplers.large.learning import Refit
from enkal.samplers.large.mending import Mending
from enkal.samplers.large.noise import outputs_needed
from enkal.samplers.large.reach import latent_for
from enkal.samplers.large.schedule import LARGEST_ROUND, Schedule
from enkal.samplers.large.state import Drawn, LargeState, Training
from enkal.samplers.posterior import ENOUGH_DRAWS

_EMULATED_DRAWS, _MOST_EMULATED_SCORES = 1000, 2**24
"""Checked draws are made up to this many from the emulator, if there are no forecasts and they are not too large."""


def after_learning(study: Study, state: LargeState, outputs: Outputs, rng: np.random.Generator) -> LargeState:
    """Refits to the new runs. Then it finishes with checked draws, or mends these, or runs new ones."""
    size, before = len(state.points), state.learned
    proposed = before.proposed.part(slice(size)) if before else None
    noise_scores = proposed.noise_scores if proposed else np.zeros((size, study.likelihood.free))
    ran = Drawn(state.points.astype(np.float32), outputs.values, noise_scores).part(outputs.ok)
    state = _checked(study, replace(state, runs=state.runs + size), ran, outputs.ok)
    training, newest = _extended(study, state, ran)
    refit = Refit(study, training, newest, before, rng)
    learned = refit.learned()
    state = replace(state, training=training, earlier=None, learned=learned)
    schedule = Schedule(study, state.runs, learned.error)
    if state.checked:
        return _after_check(study, state, refit, outputs)
    is_last = learned.settled or schedule.left_to_learn < schedule.draws
    if proposed and is_last and size >= schedule.draws and schedule.left > 0:
        kept = outputs.ok[: schedule.draws_to_mend]
        draws = ran.part(slice(int(kept.sum())))
        mending = refit.mending(proposed.part(slice(len(kept))), draws, kept)
        return _mending_on(study, replace(state, draws=draws, mended=False), mending, rng)
    return _learning_on(state, schedule.next_round(learned.settled or learned.exact))


def after_mending(study: Study, state: LargeState, outputs: Outputs, rng: np.random.Generator) -> LargeState:
    mending, learned, draws = state.mending, state.learned, state.draws
    assert mending is not None
    assert learned is not None
    assert draws is not None
    noise = learned.noise(study.likelihood)
    judged, kept = mending.judged(
        state.points.astype(np.float32), outputs.ok, noise.residuals(outputs.values[outputs.ok])
    )
    values = draws.outputs.copy()
    values[mending.waiting[kept]] = outputs.values[kept]
    draws = replace(draws, points=judged.points, outputs=values)
    return _mending_on(study, replace(state, runs=state.runs + len(kept), draws=draws, mended=True), judged, rng)


def after_probing(study: Study, state: LargeState, outputs: Outputs) -> LargeState:
    assert state.learned is not None
    assert state.probed is not None
    noise = state.learned.noise(study.likelihood)
    predicted = predicts_probes(noise.residuals(outputs.values[outputs.ok]), state.probed[outputs.ok])
    runs = state.runs + len(state.points)
    return replace(state, runs=runs, probed=None, doubt="" if predicted else "unexplained", done=True)


def _extended(study: Study, state: LargeState, ran: Drawn) -> tuple[Training, Drawn]:
    """The training runs with these, and then with any from earlier studies. Also the last round of them.

    Earlier runs that are too few to show where the posterior lies count as a part of this round.
    """
    rounds, earlier = [ran], state.earlier
    if earlier and len(earlier) < len(ran):
        rounds = [earlier.joined(ran)]
    elif earlier:
        rounds += map(earlier.part, np.array_split(np.arange(len(earlier)), -(-len(earlier) // LARGEST_ROUND)))
    width, resolved = outputs_needed(study.likelihood), latent_for(study.problem).resolved
    training = state.training or Training(ran.points[:0, resolved], ran.outputs[:0, :width], np.empty(0, np.intp))
    for each in rounds:
        training = training.extended(each.points[:, resolved], each.outputs)
    return training, rounds[-1]


def _checked(study: Study, state: LargeState, ran: Drawn, ok: Flags) -> LargeState:
    """If these runs confirm the emulator that they were drawn from, they join any others that have just done so."""
    learned, shift = state.learned, np.inf
    has_density = not study.problem.prior.members  # no run can confirm a prior that was fitted to Draws
    if has_density and learned and learned.exact and learned.mixed and len(ran) >= FEWEST_CHECKED:
        noise = learned.noise(study.likelihood)
        promised = learned.proposed.outputs[: len(ok)][ok]
        real, emulated = (noise.log(noise.residuals(each), ran.noise_scores) for each in (ran.outputs, promised))
        # Every value is checked, since the model may respond to detail that a coarser grid hides from the emulator.
        shift = weighting_shift(real - emulated, latent_of(study.problem.prior).values(ran.points))
    if shift >= LARGEST_SHIFT:
        return replace(state, draws=state.draws if state.mended else ran, checked=0, shift=shift)
    if state.checked and state.draws:
        ran, shift = state.draws.joined(ran), max(shift, state.shift)
    return replace(state, draws=ran, checked=len(ran), shift=shift, mended=False)


def _after_check(study: Study, state: LargeState, refit: Refit, outputs: Outputs) -> LargeState:
    """Only real runs give forecasts, and only they keep out of a region where the model fails."""
    assert state.draws is not None
    schedule, wanted = Schedule(study, state.runs), min(_EMULATED_DRAWS, _MOST_EMULATED_SCORES // state.points.shape[1])
    only_data = outputs.values.shape[1] == study.problem.observations.size
    can_emulate = only_data and outputs.ok.all() and refit.posterior.exact and wanted >= ENOUGH_DRAWS
    if not can_emulate and state.checked < ENOUGH_DRAWS and schedule.left >= schedule.draws + PROBES:
        return _learning_on(state, schedule.draws)
    draws, doubt = state.draws, refit.doubt()
    if can_emulate and wanted > state.checked:
        state = replace(state, draws=refit.made_up(draws, wanted), emulated=True)
    if doubt:
        return replace(state, doubt=doubt, done=True)
    points, predicted = refit.probes()
    return replace(state, points=points, probed=predicted)


def _learning_on(state: LargeState, size: int) -> LargeState:
    assert state.learned is not None
    return replace(state, points=state.learned.proposed.points[:size].astype(float))


def _mending_on(study: Study, state: LargeState, mending: Mending, rng: np.random.Generator) -> LargeState:
    """If the budget cut the study short, the next round is one that it cannot hold, so that a larger one goes on."""
    learned = state.learned
    assert learned is not None
    schedule = Schedule(study, state.runs, learned.error)
    if len(mending.waiting):
        mending = replace(mending, waiting=mending.waiting[: schedule.left or None])
        trials = mending.trials(latent_for(study.problem), rng)
        return replace(state, mending=mending, points=trials.astype(float))
    state, size = replace(state, mending=None), max(schedule.draws, schedule.left + 1)
    if state.draws and are_stranded(study, state):
        return stepped(study, state, state.draws, np.ones(len(state.draws), bool), rng)
    if learned.settled or study.max_runs is None or size > min(len(learned.proposed), study.members):
        return replace(state, done=True)
    return _learning_on(state, size)
