"""What the default sampler remembers."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from enkal.core.method import State
from enkal.linalg.backend import Flags, Floats, Indices
from enkal.optimizers.multistart.search import SearchState
from enkal.samplers.emulated.check import Check

Suspicion = Literal["", "flat", "poor fit", "unresolved poor fit", "unresolved"]
"""The fit does not respond to the parameters; or it is worse than the known noise allows; or an unknown noise has
absorbed the data. "Unresolved" means that the model varies faster over the prior than the runs so far can follow."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Every run so far, whether it worked, and the outputs of those that did.

    A run whose chi-square is past `absurd_above` counts as failed, and `absurd` lists the rows of such runs.
    """

    points: Floats
    ok: Flags
    values: Floats
    absurd_above: float
    absurd: Indices

    def values_of(self, rows: Indices) -> Floats:
        """The outputs of runs that worked."""
        return self.values[np.cumsum(self.ok)[rows] - 1]


@dataclass(frozen=True, kw_only=True, eq=False)
class Approximation:
    """What the latest emulator gave.

    Attributes:
        stage: How many emulators there have been.
        inflation: The variance that is added to the noise while the emulator is coarse.
        least_variance: That of the noise itself, on the most precise group of data.
        exact_stages: How many there have been since the inflation reached zero.
        particles, unknowns: Draws from the emulated posterior, and the values of the noise's unknowns at them.
        metrics, nugget: Where the next search for length scales starts.
        drift: How far the particles lie from those of the stage before, in sds.
        quiet_stages: How many stages in a row have left the particles where they were.
        hidden: The mass that the emulator's error may hide outside the particles, relative to theirs.
        unexplored: The share of the local modes at which a good fit can be neither confirmed nor ruled out.
        open_tails: The same share among places just past the end of a marginal, for the tail where it is largest.
        mode_in_doubt: Whether a second mode may lie near a run that almost fits, or where one parameter alone differs.
        past_edge: The share of the particles that are expected to lie where the model fails.
        suspicion: What suggests a better fit where no run has been, if anything does.
    """

    stage: int
    inflation: float
    least_variance: float
    exact_stages: int
    particles: Floats
    unknowns: dict[str, Floats]
    metrics: Floats
    nugget: float
    drift: float
    quiet_stages: int
    hidden: float
    unexplored: float
    open_tails: float
    mode_in_doubt: bool
    past_edge: float
    suspicion: Suspicion


@dataclass(frozen=True, eq=False)
class FreshDraws:
    """Particles of emulators without inflation that were, or will be, run, so that they can check those emulators.

    Attributes:
        rows: Where they lie among the runs.
        stages: The stage whose emulator gave each.
        particles: Their parameters, and the scores of the noise's unknowns.
        log_densities: Their normalised density under that emulator.
        normalizer_errors: The standard error of the logarithm of the constant that normalised it.
        positions: Where each of their coordinates and that density lie among its particles, as normal scores.
        copies: How many copies of each mode the model's symmetry was then known to give.
    """

    rows: Indices
    stages: Indices
    particles: Floats
    log_densities: Floats
    normalizer_errors: Floats
    positions: Floats
    copies: Indices

    def joined(self, later: "FreshDraws") -> "FreshDraws":
        return FreshDraws(*map(np.concatenate, zip(vars(self).values(), vars(later).values(), strict=True)))


@dataclass(frozen=True, kw_only=True, eq=False)
class EmulatedState(State):
    """A stage is a planned set of runs and the refit after them. It takes one round unless `members` is small.

    Attributes:
        queue: The stage's points that come after `points`.
        check: The latest comparison of `draws` with their runs.
        outcome: Why the method has finished, if it has.
        resampled: If the outcome is "weighted", the rows of the runs that are the particles.
        descent, descent_rounds: The optimiser's state while it chooses the runs, and how many rounds it has chosen.
    """

    queue: Floats = field(default_factory=lambda: np.empty(0))
    runs: Runs | None = None
    approximation: Approximation | None = None
    draws: FreshDraws | None = None
    check: Check | None = None
    outcome: Literal["", "checked", "weighted", "stochastic", "stalled"] = ""
    resampled: Indices | None = None
    descent: SearchState | None = None
    descent_rounds: int = 0
