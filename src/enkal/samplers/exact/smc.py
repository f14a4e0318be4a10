"""Tempered sequential Monte Carlo with Metropolis moves (Del Moral, Doucet and Jasra 2006)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from enkal.core.failures import Outputs, least_survivors
from enkal.core.method import Answer, Diagnostics, Study
from enkal.core.smc import correlations, metropolis, next_stage, unfinished
from enkal.core.verdict import Verdict
from enkal.core.weights import RESAMPLINGS, Resampling
from enkal.errors import InputError, counted, one_of
from enkal.linalg.backend import Flags, Floats
from enkal.problem.problem import Problem
from enkal.samplers.exact import target
from enkal.samplers.exact.method import Exact, ExactState, exact_answer, for_model, step_size_changes
from enkal.samplers.exact.smc_moves import proposals
from enkal.samplers.posterior import log_prior, require

_FORGOTTEN = 0.2
"""A pass of moves ends once no feature of the particles correlates by more than this with its value before it."""

_MOST_SWEEPS = 100
_LAST_PASSES, _MOST_PASSES = 3, 20
_ENOUGH_PARTICLES = 1000  # to hold ten in a mode or tail with 1% of the mass
_ENOUGH_TO_START = 50
_ACCEPTANCE = 0.3
_JITTER = 0.5  # the sd of the log of each particle's step size
_STEP_SIZES, _INDEPENDENT_SHARES = (1e-12, 0.9), (0.1, 0.75)  # ranges, in which neither kind of move dies out


@dataclass(frozen=True, kw_only=True, eq=False)
class SMCState(ExactState):
    """`log_ratio` is the proposals' acceptance ratio without the likelihoods. Some are `independent` draws.

    At temperature 0 the points are instead the particles whose runs have yet to work.
    `origin` holds the particles' features when this pass of `sweeps` moves began. A temperature takes `passes`
    until the means have `settled`. `unsettled` counts those where they never did. `moments` holds the features' means
    and sds at the start of each of this temperature's passes.
    `highest` is the best log-posterior of a proposal, and `best` is that proposal. The likelihood times
    exp(`log_weights`) is an independent draw's importance weight. `weight_sums` holds the logs of the count, the sum
    and the sum of squares of those weights, since the search for modes.
    """

    log_ratio: Floats | None = None
    independent: Flags | None = None
    log_weights: Floats | None = None
    weight_sums: Floats | None = None
    origin: Floats | None = None
    moments: Floats | None = None
    temperature: float = 0.0
    step_size: float = 0.5
    independent_share: float = 0.5
    sweeps: int = 0
    passes: int = 0
    unsettled: int = 0
    settled: bool = False
    highest: float = -np.inf
    best: Floats
    log_evidence: float = 0.0
    evidence_variance: float = 0.0


@dataclass(frozen=True)
class SMC(Exact[SMCState]):
    """Particles go from the prior to the posterior through powers of the likelihood, chosen as it goes.

    At each power they are reweighed and resampled, and then take pCN steps about a mixture fitted to them until they
    have forgotten where they began. It is exact as the members grow, weighs separate modes, and estimates the
    evidence, which is `result.diagnostics["log_evidence"]`.

    Args:
        resampling: "systematic", "stratified", "residual" or "multinomial".
    """

    resampling: Resampling = "systematic"

    state_type = SMCState

    def __post_init__(self) -> None:
        one_of("resampling", self.resampling, RESAMPLINGS)

    def default_members(self, problem: Problem) -> int:
        return int(np.clip(80 * problem.prior.size, 2000, 8000)) if problem.prior.size <= 500 else 2000

    def default_max_runs(self, study: Study) -> int:
        return 2000 * study.members

    def runs_needed(self, state: SMCState) -> int:
        if state.outputs is None:
            return min(least_survivors(len(state.points)), _ENOUGH_TO_START)
        return super().runs_needed(state) if state.temperature else 0

    def start(self, study: Study, rng: np.random.Generator) -> SMCState:
        require(self, study)
        points = target.prior_draws(study, rng)
        unknown = np.full(study.members, -np.inf)
        return for_model(study, SMCState(points=points, members=points, best=points[0], log_likelihood=unknown))

    def sampled(
        self, study: Study, state: SMCState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[SMCState, Diagnostics]:
        proposed = target.log_likelihoods(study, state.points, outputs)
        # Draws from the search's modes find their peaks whether or not they hold any mass.
        if state.modes is None and (logs := proposed + log_prior(state.points)).max() > state.highest:
            state = replace(state, highest=float(logs.max()), best=state.points[logs.argmax()].copy())
        diagnostics = {"temperature": state.temperature}
        if state.temperature == 0:
            state = _filled(state, outputs, proposed)
            if (failed := np.isinf(state.log_likelihood)).all():
                raise InputError(
                    f"the noise gives the data no probability at any of {study.members:,} draws from the prior. "
                    "Use a noise with wider tails, or more members"
                )
            # Only a failure that repeats means zero likelihood. Chance ones would lower the evidence by their share.
            if not outputs.ok.all() and np.isfinite(proposed).any():
                return replace(state, points=state.members[failed]), diagnostics
            state = self._heated(state, rng)
        else:
            state, diagnostics["accepted"] = _tested(state, outputs, proposed, rng)
            state, diagnostics["memory"] = self._reviewed(state, rng)
        if state.temperature == 1 and not state.searched:
            return self.paused(study, state, state.best, rng), diagnostics
        return state if state.done else self.resumed(state, rng), diagnostics

    def resumed(self, state: SMCState, rng: np.random.Generator) -> SMCState:
        count = len(state.members)
        independent = rng.random(count) < state.independent_share
        step_sizes = np.minimum(state.step_size * np.exp(_JITTER * rng.standard_normal(count)), 1)
        points, log_ratio, log_weights = proposals(state.members, step_sizes, independent, state.mode_mixture(), rng)
        return replace(state, points=points, log_ratio=log_ratio, independent=independent, log_weights=log_weights)

    def _reviewed(self, state: SMCState, rng: np.random.Generator) -> tuple[SMCState, float]:
        """Ends the pass once the particles have forgotten its start. Also gives the correlation that remains."""
        assert state.origin is not None
        assert state.moments is not None
        features = _features(state)
        left = correlations(state.origin, features)
        # The misfit may be the same everywhere, but a coordinate that is has not moved.
        memory = 1.0 if np.isnan(left[:-2]).any() else float(np.nanmax(left))
        count, width = features.shape
        chance = np.sqrt(2 * np.log(2 * width) / count)  # the largest of so many correlations among independent draws
        mixed = memory < max(_FORGOTTEN, min(chance + 0.1, 0.5))
        if not mixed and state.sweeps < _MOST_SWEEPS:
            return state, memory
        # Mass can seep into a mode too slowly for one pass to show it, so the later half of the passes is compared.
        moments, passes = np.concatenate([state.moments, _moments(features)[None]]), state.passes + 1
        settled = bool(mixed and _shift(moments[passes // 2], moments[-1]) < 2**0.5 * (chance + 0.5 / count**0.5))
        state = replace(state, origin=features, moments=moments, sweeps=0, passes=passes, settled=settled)
        least = _LAST_PASSES if state.temperature == 1 else 1
        if mixed and state.passes < (least if settled else _MOST_PASSES):
            return state, memory
        state = replace(state, unsettled=state.unsettled + (not settled))
        return replace(state, done=True) if state.temperature == 1 else self._heated(state, rng), memory

    def _heated(self, state: SMCState, rng: np.random.Generator) -> SMCState:
        stage = next_stage(state.log_likelihood, state.temperature, rng, self.resampling)
        state = replace(
            state,
            **state.taken(stage.rows),
            temperature=stage.temperature,
            log_evidence=state.log_evidence + stage.log_gain,
            # Each pass leaves up to this correlation, which adds to the variance as in an autoregression.
            evidence_variance=state.evidence_variance + stage.variance * (1 + _FORGOTTEN) / (1 - _FORGOTTEN),
        )
        features = _features(state)
        return replace(state, origin=features, moments=_moments(features)[None], sweeps=0, passes=0)

    def answer(self, study: Study, state: SMCState, rng: np.random.Generator) -> Answer:
        assert state.outputs is not None
        figures = _evidence(study, state) if state.temperature == 1 else {}
        order = rng.permutation(study.members)  # neighbours share ancestors
        order = order[np.isfinite(state.log_likelihood[order])]
        return exact_answer(study, state, state.members[order], state.outputs[order], _verdict(state), figures, rng)


def _evidence(study: Study, state: SMCState) -> Diagnostics:
    """From the temperatures. They miss a mode that only the search found, and then the weights give clearly more."""
    estimate, sd = state.log_evidence, state.evidence_variance**0.5
    if state.weight_sums is not None and np.isfinite(state.weight_sums).all():
        count, total, squares = state.weight_sums.tolist()
        own, own_sd = total - count, max(np.exp(squares - 2 * total) - np.exp(-count), 0) ** 0.5
        if (region := study.problem.region) is not None:
            own, own_sd = own - np.log(region.mass), np.hypot(own_sd, region.mass_error)
        if own - estimate > 3 * np.hypot(sd, own_sd):
            estimate, sd = own, own_sd
    return {"log_evidence": estimate + target.log_constant(study), "log_evidence_sd": sd}


def _filled(state: SMCState, outputs: Outputs, found: Floats) -> SMCState:
    """The state with these runs of the prior's draws."""
    if state.outputs is None:
        return replace(state, outputs=outputs.values, log_likelihood=found)
    rows, values, log_likelihood = np.isinf(state.log_likelihood), state.outputs.copy(), state.log_likelihood.copy()
    values[rows], log_likelihood[rows] = outputs.values, found
    return replace(state, outputs=values, log_likelihood=log_likelihood)


def _tested(state: SMCState, outputs: Outputs, proposed: Floats, rng: np.random.Generator) -> tuple[SMCState, float]:
    """The state after the Metropolis test, with the next sweep's moves tuned, and the share that was accepted.

    Each kind of move gets a share in proportion to the correlation that it removes.
    """
    assert state.log_ratio is not None
    assert state.independent is not None
    independent, temperature = state.independent, state.temperature
    accepted = metropolis(temperature * proposed + state.log_ratio, temperature * state.log_likelihood, rng)
    of_draws, of_steps = (
        (accepted[kind].sum() + _ACCEPTANCE) / (kind.sum() + 1) for kind in (independent, ~independent)
    )
    growth = step_size_changes(accepted, outputs.ok, _ACCEPTANCE)[~independent]
    gain_of_steps = of_steps * (1 - np.sqrt(1 - state.step_size**2))
    share = of_draws / (of_draws + gain_of_steps) * min(10 * of_draws, 1)
    if state.modes is not None and state.log_weights is not None and independent.any():
        weights = (proposed + state.log_weights)[independent]
        sums = np.r_[np.log(len(weights)), special.logsumexp([weights, 2 * weights], axis=1)]
        state = replace(state, weight_sums=sums if state.weight_sums is None else np.logaddexp(state.weight_sums, sums))
    return replace(
        state,
        **state.accepting(accepted, outputs, proposed),
        step_size=float(np.clip(state.step_size * np.exp(2 * growth.sum() / (len(growth) + 1)), *_STEP_SIZES)),
        independent_share=float(np.clip(share, *_INDEPENDENT_SHARES)),
        sweeps=state.sweeps + 1,
    ), float(accepted.mean())


def _features(state: SMCState) -> Floats:
    """The coordinates, the misfit, and the density. In the last, even a few particles in a narrow mode stand out."""
    misfit = -state.temperature * state.log_likelihood
    logs = log_prior(state.members) - misfit
    return np.column_stack([state.members, misfit, np.exp(logs - logs.max())])


def _moments(features: Floats) -> Floats:
    """Their means, and their sds, which are 0 and not round-off for a constant one."""
    return np.array([features.mean(axis=0), features.std(axis=0) * (np.ptp(features, axis=0) > 0)])


def _shift(old: Floats, new: Floats) -> float:
    """The largest change of a mean, in sds. The density is too heavy-tailed for its mean to say anything."""
    changes, sds = np.abs(new[0] - old[0])[:-1], np.minimum(old[1], new[1])[:-1]
    return float((changes[sds > 0] / sds[sds > 0]).max(initial=0))


def _verdict(state: SMCState) -> Verdict:
    count, dimension = state.members.shape
    if state.temperature < 1:
        return unfinished(state.temperature)
    if not state.done:
        return Verdict("unreliable", ("The particles have all of the data's weight, but have not yet mixed.",))
    if not state.settled:
        reason = "The particles did not mix and settle at the posterior, so its shape and the evidence are in doubt."
        return Verdict("unreliable", (f"{reason} More members give the moves a better fit to it.",))
    verdict = Verdict(
        "verified", (f"The sampler is exact, and its {count:,} particles mixed and settled at the posterior.",)
    )
    if state.unsettled:
        verdict = verdict.lowered(
            "approximate",
            f"The particles did not settle at {counted(state.unsettled, 'temperature')} on the way, so a mode may "
            "have been lost, and the evidence is rougher than its sd says. Use more members.",
        )
    if count < _ENOUGH_PARTICLES:
        verdict = verdict.lowered(
            "approximate", f"{count} particles may miss a mode or a tail. Use {_ENOUGH_PARTICLES} or more."
        )
    gap = state.highest - float(state.log_posteriors().max())
    if gap > 3 + dimension**0.5:
        verdict = verdict.lowered(
            "unreliable",
            f"One run had a log-posterior {gap:.3g} above every particle's, so a narrow mode was missed. "
            "Use more members.",
        )
    return verdict
