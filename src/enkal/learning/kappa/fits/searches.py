"""Many best fits at once, each a `Run` of the default optimiser, with their rounds joined into one batch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from enkal.core.method import Study
from enkal.errors import FailedRunsError
from enkal.learning.kappa.runs import Runs
from enkal.linalg.backend import Floats
from enkal.optimizers.default import GaussNewton
from enkal.problem.problem import Problem
from enkal.running.run import Run

_CLOSER = 0.05  # a warm fit ends once the step that is left is this share of its first
_NEAR = 0.05  # and at most this many standard errors
_SMOOTH = 1e-4  # roughness, as a share of the noise
_MOST_WARM_ROUNDS = 15
_MOST_DOWN = 6  # fits in a row that fail outright


class PairFit(NamedTuple):
    """`sharp` says that the model is smooth there, and that the search closed in."""

    scores: Floats
    outputs: Floats
    sharp: bool


@dataclass(frozen=True, eq=False)
class _Warm(GaussNewton):
    """It starts at the scores `near`. Its tolerance is so fine that it never stays where it is."""

    tolerance: float = 1e-6
    starts: int | None = 1
    near: Floats = field(kw_only=True)

    def start(self, study: Study, rng: np.random.Generator) -> Any:
        return self.start_at(study, self.near, rng)


class _Search(Run):
    keeps_runs = False  # it never gives a result


class Searches:
    """All have one seed, so those that begin at one point share their first round."""

    def __init__(self, runs: Runs, members: int | None) -> None:
        self._runs, self._members = runs, members
        self._opening: dict[bytes, Floats] = {}
        self._down = 0

    def begun(self, problem: Problem, regularization: Any, near: Floats | None) -> Run:
        """Just as `optimize` would search, unless it starts `near` a fit that is known."""
        if near is not None and problem.region is not None:
            near = problem.region.projected(near[None])[0]
        method = GaussNewton() if near is None else _Warm(near=near)
        return _Search(problem, method, members=self._members, seed=self._runs.seed, regularization=regularization)

    def finished(self, searches: list[Run]) -> list[PairFit | None]:
        """None for a search that failed, or whose fit `optimize` would call unreliable."""
        going, failed = list(searches), set()
        while going := [run for run in going if run not in failed and not _ended(run)]:
            for run, outputs in zip(going, self._round(going), strict=True):
                try:
                    run.tell(run.waiting_ids, run.problem.observations.layout.split(outputs))
                except FailedRunsError:
                    failed.add(run)
        self._down = self._down + len(failed) if len(failed) == len(searches) else 0
        if self._down >= _MOST_DOWN:
            raise self._runs.gave_up()
        return [None if run in failed else _fit(run) for run in searches]

    def _round(self, going: list[Run]) -> list[Floats]:
        points = [run.state.points for run in going]
        keys = [
            str(index).encode() if run.history or run.problem.stochastic else each.tobytes()
            for index, (run, each) in enumerate(zip(going, points, strict=True))
        ]
        known = dict(self._opening)
        if wanted := {key: each for key, each in zip(keys, points, strict=True) if key not in known}:
            outputs = self._runs.outputs(np.vstack(list(wanted.values())))
            known |= zip(wanted, np.split(outputs, np.cumsum([len(each) for each in wanted.values()])), strict=False)
        for run, key in zip(going, keys, strict=True):
            if not (run.history or run.problem.stochastic or _is_warm(run) or self._runs.failed(known[key]).any()):
                self._opening = {key: known[key]}
        return [known[key] for key in keys]


def _is_warm(run: Run) -> bool:
    return isinstance(getattr(run.method, "method", run.method), _Warm)


def _closed_in(run: Run) -> bool:
    """The history's distance is the whole step that is left only if a round probes every direction."""
    if len(run.history) < 2 or run.study.members <= run.problem.prior.dimension:
        return False
    first, last = run.history[0], run.history[-1]
    left = np.hypot(last.get("distance", np.inf), last.get("doubt", np.inf))
    return bool(left <= min(_CLOSER * first.get("distance", 0), _NEAR))


def _ended(run: Run) -> bool:
    if run.done or not _is_warm(run):
        return run.done
    return len(run.history) >= _MOST_WARM_ROUNDS or _closed_in(run)


def _fit(run: Run) -> PairFit | None:
    answer = run.method.answer(run.study, run.state, np.random.default_rng(0))
    assert answer.best is not None
    assert answer.best_outputs is not None
    if answer.verdict.level == "unreliable" and not _is_warm(run):
        return None
    roughness = next((row["roughness"] for row in reversed(run.history) if "roughness" in row), np.inf)
    sharp = roughness < _SMOOTH and (_closed_in(run) or not _is_warm(run))
    return PairFit(run.problem.prior.scores(answer.best[None])[0], answer.best_outputs, sharp)
