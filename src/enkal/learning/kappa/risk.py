"""The upper level of (7.1) of Weissmann (2020): the loss of the best fits to some pairs, as the weights vary."""

from contextlib import suppress

import numpy as np

from enkal.core.verdict import Verdict
from enkal.errors import InputError, counted
from enkal.learning.kappa.fits.linear import LinearFits, NotLinearError
from enkal.learning.kappa.fits.nonlinear import BLURRED, NonlinearFits
from enkal.learning.kappa.fits.searches import Searches
from enkal.learning.kappa.loss import Loss, LossSlopes
from enkal.learning.kappa.pairs import Pairs
from enkal.learning.kappa.runs import Runs
from enkal.learning.kappa.weights import Weights
from enkal.linalg.backend import Floats
from enkal.problem.problem import Problem

MOST_SCANNED = 50
"""Pairs, in the scan for a second minimum."""

_SCAN = np.arange(2.0, 29, 2)  # in log kappa, each way; a mode of a linear model takes about 4 to come or go
_NO_IMPLICIT = (
    'gradient="implicit" needs a linear model or a jacobian, with no bounds, constraints, unknown noise_sd or '
    'stochastic=True. Leave gradient out, or give "differences"'
)


class Risk:
    """It treats the model as linear for as long as every run bears that out.

    `history` has a row for each evaluation, and `path` the logarithms of its weights.
    """

    def __init__(
        self, problem: Problem, weights: Weights, loss: Loss, runs: Runs, gradient: str | None, members: int | None
    ) -> None:
        self.weights, self.runs = weights, runs
        self.history: list[dict[str, float]] = []
        self.path: list[Floats] = []
        self._problem, self._loss, self._gradient = problem, loss, gradient
        self._plain = not (problem.stochastic or problem.region or problem.likelihood.unknown_sds)
        self._exact = self._plain and problem.jacobian is not None and gradient != "differences"
        if gradient == "implicit" and not self._plain:
            raise InputError(_NO_IMPLICIT)
        self._nonlinear = NonlinearFits(problem, weights, loss, Searches(runs, members), not self._exact)
        self._linear: LinearFits | None = None
        self._checked = False

    @property
    def is_linear(self) -> bool:
        return self._linear is not None

    @property
    def shown_linear(self) -> bool:
        return self.is_linear and self._checked

    def probe(self) -> None:
        if self._plain:
            with suppress(NotLinearError):
                self._linear = LinearFits(
                    self._problem, self.weights, self._loss, self.runs, self._gradient == "differences"
                )

    def slopes(self, pairs: Pairs, logs: Floats) -> LossSlopes:
        """Without the pairs that could not be fitted."""
        try:
            found = self._linear.slopes(pairs, logs) if self._linear else None
        except NotLinearError:
            found = self._linear = None
        if found is None:
            if self._gradient == "implicit" and not self._exact:
                raise InputError(f"the model is not linear in the prior's normal scores, and {_NO_IMPLICIT}")
            found = self._nonlinear.slopes(pairs, logs)
        return found

    def rival(self, pairs: Pairs, logs: Floats) -> Floats | None:
        """The best weights in another valley of the mean loss, from a scan of each weight between its bounds.

        None if there is no other valley, or if the model is not linear, since the scan would then cost many runs.
        """
        found, least = None, np.inf
        for move in np.kron(np.r_[-_SCAN, _SCAN][:, None], np.eye(len(logs))):
            trial = logs + move
            if self._linear and (trial == self.weights.kept(trial)).all():
                with suppress(InputError, NotLinearError), np.errstate(all="ignore"):  # extreme weights may have no fit
                    slopes = self._linear.slopes(pairs, trial)
                    if slopes.gradients.mean(axis=0) @ move < 0 and slopes.losses.mean() < least:
                        found, least = trial, slopes.losses.mean()
        return found

    def confirmed(self, pairs: Pairs, logs: Floats) -> bool:
        """False if the model was taken for linear and is not at these pairs' fits, whose slopes are then void."""
        try:
            if self._linear:
                self._linear.confirm(pairs, logs)
        except NotLinearError:
            self._linear = None
            return False
        self._checked = True
        return True

    def record(self, pairs: Pairs, logs: Floats, found: LossSlopes) -> None:
        loss = float(found.losses.mean()) if len(found) else np.nan
        self.path.append(logs)
        self.history.append(
            {"pairs": len(found), "unfitted": len(pairs) - len(found), "loss": loss, "runs": self.runs.runs}
        )

    def judged(self, verdict: Verdict) -> Verdict:
        """With what the fits showed about the model."""
        runs, blur = self.runs, self._nonlinear.blur
        if self.shown_linear:
            verdict = verdict.noting(
                "The model is linear, as runs at the fits confirmed, so trial weights cost no runs."
            )
        if blur > BLURRED:
            verdict = verdict.lowered(
                "unreliable" if blur > 2 * BLURRED else "approximate",
                f"The model is rough: errors in the fits make up {min(blur, 1):.0%} of their change with kappa. "
                "Tighten the solver's tolerances.",
            )
        if runs.failures:
            verdict = verdict.noting(
                f"{len(runs.failures):,} of {counted(runs.runs, 'run')} failed, first with: {runs.failures[0].reason}. "
                "See result.failures."
            )
        return verdict
