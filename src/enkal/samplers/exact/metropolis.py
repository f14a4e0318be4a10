"""Three proposals for Metropolis-Hastings chains. All move in normal scores, whose prior is N(0, I)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.linalg.backend import Floats
from enkal.samplers.exact.chains import Chains, ChainState
from enkal.samplers.exact.warm_up import coloured


@dataclass(frozen=True)
class RandomWalk(Chains):
    """Random-walk Metropolis, with proposals N(theta, s^2 C) (Weissmann 2020, Example 2.2.29).

    The warm-up learns the step s, and the covariance C from the chains' own paths.

    Args:
        effective_size: Sampling goes on until the draws are worth this many independent ones.
    """

    acceptance = 0.25

    def move(self, state: ChainState, step_sizes: Floats | float, noise: Floats) -> tuple[Floats, Floats]:
        return state.members + step_sizes * coloured(noise, state.root), noise

    def log_ratio(self, state: ChainState, gradients: Any) -> Floats:
        return 0.5 * _fall(state.members, state.points)


@dataclass(frozen=True)
class PCN(Chains):
    """Preconditioned Crank-Nicolson, with proposals N(sqrt(1 - s^2) theta, s^2 I) (Weissmann 2020, Remark 2.2.30).

    They keep the prior, so only the likelihood is tested, and the step s does not shrink as a field is refined.
    It is as short as the best determined direction demands.

    Args:
        effective_size: Sampling goes on until the draws are worth this many independent ones.
    """

    acceptance = 0.25
    longest = 1.0
    learns_shape = False

    def move(self, state: ChainState, step_sizes: Floats | float, noise: Floats) -> tuple[Floats, Floats]:
        return (1 - step_sizes**2) ** 0.5 * state.members + step_sizes * noise, noise

    def log_ratio(self, state: ChainState, gradients: Any) -> None:
        return None


@dataclass(frozen=True)
class MALA(Chains):
    """The Metropolis-adjusted Langevin algorithm, which needs `Problem.jacobian`.

    A proposal is an Euler step of the Langevin dynamics (Weissmann 2020, 6.1), N(theta + s^2 C g / 2, s^2 C), where g
    is the log-posterior's gradient. The warm-up learns s and C. A wrong Jacobian only slows it down.

    Args:
        effective_size: Sampling goes on until the draws are worth this many independent ones.
    """

    acceptance = 0.55
    uses_gradients = True

    def move(self, state: ChainState, step_sizes: Floats | float, noise: Floats) -> tuple[Floats, Floats]:
        increments = noise + _drift(state.gradients, state.root, step_sizes)
        return state.members + step_sizes * coloured(increments, state.root), increments

    def log_ratio(self, state: ChainState, gradients: Any) -> Floats:
        assert state.increments is not None
        back = state.increments + _drift(gradients, state.root, state.step_sizes)
        return 0.5 * (_fall(state.members, state.points) + _fall(state.noise, back))


def _fall(old: Any, new: Floats) -> Floats:
    """In each row's squared length."""
    return np.vecdot(old - new, old + new)


def _drift(gradients: Any, root: Floats, step_sizes: Any) -> Floats:
    """The drift in units of the noise. It is cut short on steep slopes, where every full step would overshoot."""
    slopes, most = coloured(gradients, root.T), 1 + 2 * gradients.shape[1] ** 0.5
    return slopes * np.minimum(0.5 * step_sizes, most * (np.vecdot(slopes, slopes)[:, None] + 1e-300) ** -0.5)
