"""Metropolis-Hastings chains that run side by side: Algorithm 1 of Weissmann (2020)."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Study
from enkal.core.smc import metropolis
from enkal.core.verdict import Level, Verdict
from enkal.errors import counted, whole_number
from enkal.linalg.backend import Flags, Floats
from enkal.problem.problem import Problem
from enkal.samplers.exact import target
from enkal.samplers.exact.method import Exact, ExactState, changed, exact_answer, for_model, step_size_changes
from enkal.samplers.exact.warm_up import first_root, learned_root, stranded, tuned_scales
from enkal.samplers.gradients import log_posterior_gradients
from enkal.samplers.mixing import SHORTEST_TRACE, UNMIXED, Mixing, mixing_of, r_hat
from enkal.samplers.mixture import Mixture
from enkal.samplers.pool import PoolState, emptied, pooled, pooled_draws
from enkal.samplers.posterior import ENOUGH_DRAWS, log_prior, negligible, require

_WARM, _NEARLY_MIXED, _MIXED = 1.1, 1.05, 1.01
"""The R-hat that ends the warm-up, the one at which draws are of some use, and the one that ends the sampling."""

_LEAST_CHAINS = 16  # so many independent starts seldom all miss a mode that holds a fifth of the prior
_INDEPENDENT_EVERY = 10
_FIRST_RESTART = 100  # the shortest window that can tell a stranded chain from a slow one
_GROWTH = 1.25  # of the time between two looks at the chains
_JITTER = 0.3  # the sd of the log of the step size, since no one length suits every part of a posterior


@dataclass(frozen=True, kw_only=True, eq=False)
class ChainState(ExactState, PoolState):
    """Each proposal moves by `step_sizes` times `increments`, which come from the standard normal `noise`.

    The step sizes scatter around each chain's `scales`, and are one number after the warm-up. They are None for an
    independence move, which has an `independence_ratio` in place of the move's `log_ratio`. The pool is next looked at
    once it was offered `due` snapshots. `gradients` are those of the log-posterior, if the move uses them.
    """

    gradients: Floats | None = None
    noise: Floats | None = None
    increments: Floats | None = None
    step_sizes: Floats | float | None = None
    independence_ratio: Floats | None = None
    scales: Floats
    root: Floats
    restarted: Flags
    warm: bool = False
    due: int


@dataclass(frozen=True)
class Chains(Exact[ChainState]):
    """Each member is a chain that starts from its own prior draw. A failed run is a rejected proposal.

    The warm-up runs in windows of growing length, and adapts the steps until the chains agree. The steps are then
    fixed, and draws are kept until R-hat is below 1.01 and there are enough of them. Every tenth proposal is an
    independent draw, from the prior or from the modes that a search has found.
    """

    effective_size: int = 1000

    state_type = ChainState
    acceptance: ClassVar[float]
    """The share of proposals that the warm-up aims to have accepted."""
    longest: ClassVar[float] = 1e3
    learns_shape: ClassVar[bool] = True
    uses_gradients: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "effective_size", whole_number("effective_size", self.effective_size, 1))

    @abstractmethod
    def move(self, state: ChainState, step_sizes: Floats | float, noise: Floats) -> tuple[Floats, Floats]:
        """The proposals, and their increments: the noise plus any drift. `step_sizes` may be a column."""

    @abstractmethod
    def log_ratio(self, state: ChainState, gradients: Any) -> Floats | None:
        """The log of the acceptance ratio without the likelihoods, if there is more. `gradients` are the proposals'."""

    def default_members(self, problem: Problem) -> int:
        return 32

    def default_max_runs(self, study: Study) -> int:
        return 50_000 * study.members

    def runs_needed(self, state: ChainState) -> int:
        # Chains whose first runs fail draw again, so the model may fail on most of the prior.
        if state.outputs is None:
            return 1 if len(state.points) >= _LEAST_CHAINS else 2
        return super().runs_needed(state)

    def start(self, study: Study, rng: np.random.Generator) -> ChainState:
        require(self, study, jacobian=self.uses_gradients, pools=True)
        count, dimension = study.members, target.dimension(study)
        points = target.prior_draws(study, rng)
        state = ChainState(
            points=points,
            members=points,
            log_likelihood=np.full(count, -np.inf),
            scales=np.full(count, dimension**-0.5),
            root=first_root(dimension) if self.learns_shape else np.ones(dimension),
            restarted=np.zeros(count, bool),
            due=20 + 2 * min(dimension, 50),
        )
        return for_model(study, state)

    def sampled(
        self, study: Study, state: ChainState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[ChainState, Diagnostics]:
        accepted, now = self._tested(study, state, outputs, rng)
        diagnostics = {"accepted": int(np.count_nonzero(accepted)) / len(accepted)}
        if not state.warm and state.step_sizes is not None:
            change = step_size_changes(accepted, outputs.ok, self.acceptance) * (1 + state.offered / 10) ** -0.5
            scales = tuned_scales(state.scales, change, now["members"], now["log_likelihood"])
            now["scales"] = np.minimum(scales, self.longest)
        now |= pooled(state, now["members"], now["log_likelihood"], now["outputs"], self.effective_size)
        state = changed(state, **now)
        if state.offered == state.due:
            state, figures = self._checked(state) if state.warm else self._adapted(state, rng)
            diagnostics |= figures
            # The chains first get their chance to find modes by themselves.
            if not state.searched and (state.warm or state.due > _FIRST_RESTART):
                return self.paused(study, state, state.members[state.log_posteriors().argmax()], rng), diagnostics
        return self._proposing(state, rng), diagnostics

    def resumed(self, state: ChainState, rng: np.random.Generator) -> ChainState:
        """The warm-up goes on if the search has found anything but the one mode that the chains are in."""
        if state.warm and (modes := state.mode_mixture()):
            apart = modes.whitened(state.members)[0]
            if len(modes.means) > 1 or np.vecdot(apart, apart).min() > negligible(apart.shape[1]):
                state = replace(state, warm=False)
        return self._proposing(state, rng)

    def _proposing(self, state: ChainState, rng: np.random.Generator) -> ChainState:
        turn, wait = divmod(state.offered + 1, _INDEPENDENT_EVERY)
        if not wait:
            return _independent(state, state.mode_mixture() if turn % 2 else None, rng)
        noise = rng.standard_normal(state.members.shape)
        factor = math.exp(_JITTER * rng.standard_normal())
        if state.warm:
            step_sizes: Floats | float = min(state.scales.item(0) * factor, self.longest)
        else:
            step_sizes = np.minimum(state.scales[:, None] * factor, self.longest)
        points, increments = self.move(state, step_sizes, noise)
        if not state.warm:  # a chain that has yet to find where the model works goes on drawing from the prior
            points = np.where(np.isfinite(state.log_likelihood)[:, None], points, noise)
        return changed(state, points=points, noise=noise, increments=increments, step_sizes=step_sizes)

    def _tested(
        self, study: Study, state: ChainState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[Flags, dict[str, Any]]:
        """Which proposals are accepted, and the fields that change with them."""
        log_likelihood, gradients = target.log_likelihoods(study, state.points, outputs), None
        if self.uses_gradients:
            gradients = log_posterior_gradients(study, state.points, outputs)
        if state.outputs is None:
            first = {"outputs": outputs.values, "log_likelihood": log_likelihood, "gradients": gradients}
            return outputs.ok, first | {"members": state.points}
        log_ratio = state.independence_ratio if state.step_sizes is None else self.log_ratio(state, gradients)
        accepted = metropolis(
            log_likelihood if log_ratio is None else log_likelihood + log_ratio, state.log_likelihood, rng
        )
        if gradients is not None and state.gradients is not None:
            gradients = np.where(accepted[:, None], gradients, state.gradients)
        return accepted, state.accepting(accepted, outputs, log_likelihood) | {"gradients": gradients}

    def _adapted(self, state: ChainState, rng: np.random.Generator) -> tuple[ChainState, Diagnostics]:
        """The end of a window of the warm-up."""
        trace, scales, root = state.trace(), state.scales, state.root
        lost = stranded(trace, scales) if state.due >= _FIRST_RESTART else np.zeros(len(scales), bool)
        agreement = r_hat(trace) if np.isfinite(trace).all() else np.inf
        if agreement < _WARM and not lost.any():
            fixed = np.full(len(scales), np.median(scales))
            return replace(emptied(state), warm=True, scales=fixed, due=max(64, 2 * state.due)), {"r_hat": agreement}
        if self.learns_shape:
            root, narrower = learned_root(root, trace[len(trace) // 4 :, ~lost, :-1])
            scales = scales / narrower
        donors = np.arange(len(lost))
        donors[lost] = rng.choice(donors[~lost], np.count_nonzero(lost))
        state = replace(emptied(state), scales=scales, root=root, restarted=state.restarted | lost)
        figures = {"restarted": float(lost.sum())} | ({"r_hat": agreement} if agreement < np.inf else {})
        return replace(state, **state.taken(donors, "gradients", "scales"), due=int(_GROWTH * state.due)), figures

    def _checked(self, state: ChainState) -> tuple[ChainState, Diagnostics]:
        rough = r_hat(state.trace())  # far cheaper than the full test
        mixing = _mixing(state) if rough < _MIXED else Mixing(rough, 0, 0)
        done = mixing.within(_MIXED) and mixing.effective_size >= self.effective_size
        return replace(state, done=done, due=int(_GROWTH * state.due)), {"r_hat": mixing.r_hat}

    def answer(self, study: Study, state: ChainState, rng: np.random.Generator) -> Answer:
        assert state.outputs is not None
        if state.offered < SHORTEST_TRACE:
            ran = np.flatnonzero(np.isfinite(state.log_likelihood))
            ran = np.resize(ran, max(len(ran), 2))  # a result needs two draws
            points, outputs, mixing = state.members[ran], state.outputs[ran], UNMIXED
        else:
            (points, outputs), mixing = pooled_draws(state), _mixing(state)
        return exact_answer(study, state, points, outputs, _verdict(state, mixing, len(points)), mixing.figures(), rng)


def _independent(state: ChainState, modes: Mixture | None, rng: np.random.Generator) -> ChainState:
    """Proposals from the `modes`, unless all chains already sample the only one. Otherwise they are from the prior."""
    if modes is None or (state.warm and len(modes.means) == 1):
        return changed(state, points=rng.standard_normal(state.members.shape), step_sizes=None, independence_ratio=None)
    points = modes.draw(len(state.members), rng)
    new, old = (log_prior(at) - modes.log_density(at) for at in (points, state.members))
    return changed(state, points=points, step_sizes=None, independence_ratio=new - old)


def _mixing(state: ChainState) -> Mixing:
    trace = state.trace()
    return mixing_of(trace[:, :, :-1], trace[:, :, -1])


def _verdict(state: ChainState, mixing: Mixing, draws: int) -> Verdict:
    if not (state.warm and mixing.within(_WARM)):
        found = "" if mixing is UNMIXED else f": {mixing}"
        advice = "They need more runs, or they sit in separate modes, which ek.SMC() can weigh."
        return Verdict("unreliable", (f"The chains have not mixed{found}. {advice}",))
    if not state.done:
        level: Level = (
            "approximate" if mixing.within(_NEARLY_MIXED) and mixing.effective_size >= ENOUGH_DRAWS else "unreliable"
        )
        verdict = Verdict(level, (f"The chains stopped before they had passed their tests: {mixing}.",))
    else:
        verdict = Verdict("verified", (f"The sampler is exact, and its chains have mixed: {mixing}.",))
    if min(draws, mixing.effective_size) < ENOUGH_DRAWS:
        kept = f"{draws:,} draws, worth {min(draws, mixing.effective_size):,.0f} independent ones,"
        verdict = verdict.lowered("approximate", f"{kept} are too few to place quantiles; {ENOUGH_DRAWS} are needed.")
        if draws < ENOUGH_DRAWS <= mixing.effective_size:
            verdict = verdict.noting("The outputs are so many that the chains keep few draws. ek.SMC() keeps more.")
    restarted = int(np.count_nonzero(state.restarted))
    if restarted:
        verdict = verdict.noting(
            f"The warm-up restarted {counted(restarted, 'chain')} that had stalled where the posterior has no mass."
        )
    if (independent := len(state.restarted) - restarted) < _LEAST_CHAINS:
        verdict = verdict.lowered(
            "approximate",
            f"Only {counted(independent, 'chain')} came here from the prior unaided, and so few may all have missed "
            f"a mode. Use more members, so that at least {_LEAST_CHAINS} do, or ek.SMC().",
        )
    return verdict
