"""What the sampler for large problems remembers."""

from dataclasses import dataclass

import numpy as np

from enkal.core.method import State
from enkal.emulator.large.fit import Settings
from enkal.linalg.backend import Flags, Floats, Indices
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.samplers.large.mending import Mending
from enkal.samplers.large.noise import NoiseView, noise_view
from enkal.samplers.large.target import Working


@dataclass(frozen=True, eq=False)
class Drawn:
    """Draws in the prior's scores, each with a row of `outputs` and of the scores of the noise's unknowns."""

    points: Floats
    outputs: Floats
    noise_scores: Floats

    def __len__(self) -> int:
        return len(self.points)

    def part(self, rows: Flags | Indices | slice) -> "Drawn":
        return Drawn(self.points[rows], self.outputs[rows], self.noise_scores[rows])

    def joined(self, other: "Drawn") -> "Drawn":
        return Drawn(*(np.vstack([mine, vars(other)[name]]) for name, mine in vars(self).items()))


@dataclass(frozen=True, eq=False)
class Training:
    """The runs that worked, oldest first, with the scores that are resolved and the outputs that the likelihood reads.

    `rounds` counts from 0.
    """

    points: Floats
    outputs: Floats
    rounds: Indices

    def extended(self, points: Floats, outputs: Floats) -> "Training":
        rounds = np.full(len(points), self.rounds[-1] + 1 if len(self.rounds) else 0)
        points = np.vstack([self.points, points], dtype=np.float32)
        outputs = np.vstack([self.outputs, outputs[:, : self.outputs.shape[1]]])
        return Training(points, outputs, np.append(self.rounds, rounds))


@dataclass(frozen=True, eq=False)
class Learned:
    """What the last fit left behind.

    Attributes:
        settings: Where the next fit starts.
        viewpoint, viewpoint_scores: The outputs and the noise's scores from which the residuals were measured.
        working: The Gaussian that stood in for their likelihood.
        proposed: Fresh draws from the emulated posterior, with the outputs that it promises for them.
        exact, mixed: Whether those follow the true likelihood of the emulator's outputs, and their chains mixed.
        offered: How many fits so far have been `exact`, and so have offered draws to check.
        mean: The emulated posterior's mean, in the prior's scores.
        settled: Whether more learning would change little.
        drift: How far the last round moved that mean, in posterior sds, as a root mean square over the latent values.
        error: The emulator's mean square error for each datum, in units of the noise.
        promised_misfit: The median misfit, by `working`, that posterior draws should have.
    """

    settings: Settings
    viewpoint: Floats
    viewpoint_scores: Floats
    working: Working
    proposed: Drawn
    exact: bool
    mixed: bool
    offered: int
    mean: Floats
    settled: bool
    drift: float
    error: float
    promised_misfit: float

    def noise(self, likelihood: Likelihood) -> NoiseView:
        """As that fit saw it."""
        return noise_view(likelihood, self.viewpoint, self.viewpoint_scores)


@dataclass(frozen=True, kw_only=True, eq=False)
class LargeState(State):
    """`points` are the first of `learned.proposed`, unless they move the draws or probe for other modes.

    Attributes:
        runs: How many runs have been made, failed ones included.
        earlier: Runs from other studies, the best fit last, until the first round is in.
        draws: The answer so far, which is real runs unless it is `emulated`. Once `mended`, only newly mended
            or checked draws replace them.
        checked, shift: How many of those are fresh runs that confirmed the emulator, and by how many sds weighting
            them by the real model could move a marginal.
        probed: The residuals that the emulator predicts at `points`, if those are the last probes for other modes.
        doubt: What stands in the way of calling them verified, as a key of the answer's reasons, or else "".
        kalman_time, narrowed: The sum of the Kalman steps that stranded draws have taken, and whether `draws` are
            their result.
    """

    runs: int = 0
    earlier: Drawn | None = None
    training: Training | None = None
    learned: Learned | None = None
    mending: Mending | None = None
    draws: Drawn | None = None
    emulated: bool = False
    mended: bool = False
    checked: int = 0
    shift: float = 0.0
    doubt: str = ""
    probed: Floats | None = None
    kalman_time: float = 0.0
    narrowed: bool = False
