"""The runs so far, in the form that the emulator is fitted to."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from enkal.emulator.interpolant import Frame
from enkal.emulator.metric import Scales
from enkal.linalg.backend import Flags, Floats
from enkal.problem.likelihoods.gaussian import Likelihood
from enkal.problem.problem import Problem
from enkal.samplers.emulated.emulator import Emulator, fit_emulator
from enkal.samplers.emulated.scatter import Scatter, pair_means
from enkal.samplers.emulated.state import EmulatedState
from enkal.samplers.posterior import log_prior


@dataclass(frozen=True, eq=False)
class Evidence:
    """`residuals` has a row for each of `points` that is `ok`. A stochastic model's pairs of runs count as one."""

    points: Floats
    ok: Flags
    residuals: Floats
    likelihood: Likelihood
    scatter: Scatter | None

    @classmethod
    def of(cls, problem: Problem, state: EmulatedState) -> "Evidence":
        assert state.values is not None
        observations, points, ok = problem.observations, state.tried, state.ok
        residuals = _rounded(observations.residuals(state.values))
        if not problem.stochastic:
            return cls(points, ok, residuals, Likelihood.of(observations), None)
        if len(ok) % 2:  # the last run's twin is still to come
            points, ok = np.vstack([points, points[-1:]]), np.append(ok, False)
        scatter = Scatter.of(ok, residuals, np.linalg.norm(_frame(state)(points), axis=1))
        points, ok, residuals = pair_means(points, ok, residuals)
        sds = None if state.cloud_sds is None else np.sqrt(np.mean(state.cloud_sds**2, axis=0))
        if sds is None:
            sds = np.array([unknown.reference for unknown in observations.unknown_sds])
        known = Likelihood((None,), np.ones((observations.size, 1)))
        return cls(points, ok, scatter.whiten(observations, residuals, sds), known, scatter)

    def log_density(self) -> Floats:
        """The true unnormalised log-posterior of each point."""
        log_density = np.full(len(self.points), -np.inf)
        log_density[self.ok] = log_prior(self.points[self.ok]) + self.likelihood.log(self.residuals)
        return log_density

    def first_blur(self) -> float:
        """The blur at which the data say about as much as the prior."""
        anomalies = self.residuals - np.median(self.residuals, axis=0)
        return float(np.median(np.vecdot(anomalies, anomalies))) / self.points.shape[1]

    def noise(self) -> float:
        """The least variance among the groups of data, judged by the runs that fit best."""
        best = np.argsort(-self.likelihood.log(self.residuals), kind="stable")[:3]
        return 1 / float(self.likelihood.precisions(self.residuals[best]).mean(axis=0).max())

    def fits_poorly(self) -> bool:
        """Whether no run fits the data of known noise as a correct model would."""
        if self.likelihood.groups[-1] is not None:
            return False
        least = self.likelihood.squares(self.residuals)[:, -1].min()
        return bool(special.chdtrc(self.likelihood.membership[:, -1].sum() + self.points.shape[1], least) < 1e-4)

    def emulator(self, state: EmulatedState, blur: float) -> Emulator:
        """Fitted for accuracy where the state's cloud lies."""
        starts = [Scales(metric, state.nugget) for metric in state.metrics]
        return fit_emulator(self.points, self.ok, self.residuals, self.likelihood.blurred(blur), _frame(state), starts)


def _frame(state: EmulatedState) -> Frame:
    dimension = state.tried.shape[1]
    return Frame.around(np.zeros(dimension), np.eye(dimension)) if state.cloud is None else Frame.of(state.cloud)


def _rounded(residuals: Floats) -> Floats:
    """To 32 bits. Sampling amplifies any difference, and this erases those that a change of units leaves."""
    fractions, exponents = np.frexp(residuals)
    return np.ldexp(np.round(fractions * 2**32), exponents - 32)
