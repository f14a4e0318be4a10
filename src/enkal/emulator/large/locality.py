"""Learning where each output's sensitivity lies, which does for the emulator what localisation does for a smoother.

The shared process gives the slope in each of p features the same prior variance a / p. Here output k has its own
variances v_k, so its linear kernel is X diag(v_k) X'. They are the squares of its slopes so far, averaged over
neighbours and scaled to a sum of a, and likewise for each modulator. Refitting with them sharpens the slopes, and
that is repeated for as long as it improves the prediction of runs that are held out (iterative reweighting:
Gorodnitsky and Rao 1997).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.emulator.large.features import Features
from enkal.emulator.large.process import Process
from enkal.linalg.backend import Floats, like
from enkal.linalg.regression import combined, conjugate_gradients, positive_inverse

_HELD_OUT = 0.3
"""The share of the newest round that judges the variances."""

_POOLED = 0.02
"""The share of an output's variances that is the mean over all outputs. It lets a slope that was missed come back."""

_GAIN = 0.97
"""Another pass is made while the last one cut the held-out error to this share."""

_BOOST = 10.0
"""Once the slopes are so well placed that the error has halved, the other terms may only get in the way. So a is
then tried this many times larger, and again."""

_SIGNIFICANT = 1.5
"""Standard errors by which the held-out runs must gain in the end. Variances that fit chance overstate the slopes."""

_ROUND_OFF = 1e-5
"""The noise that stands for the round-off of float32, as a share of a."""

_MOST_PASSES = 6
_TOLERANCE, _MOST_ITERATIONS = 1e-3, 30


@dataclass(frozen=True, eq=False)
class DenseFit:
    """`slopes` (factors, outputs, features), and each output's dual coefficients K^-1 y as a column.

    `errors` has a row for each run: its outputs less what the other runs predict of them.
    """

    slopes: Floats
    duals: Floats
    errors: Floats


def _modulated(process: Process, duals: Floats) -> Floats:
    """The first runs' `duals` times each factor, side by side."""
    return (process.factors[: len(duals), :, None] * duals[:, None]).reshape(len(duals), -1)


def _with_smooth(process: Process, features: Features, duals: Floats, slopes: Floats) -> Floats:
    """`slopes`, a row for each factor and output, as in `DenseFit` and with those of the term b u.u' added."""
    slopes = slopes.reshape(process.factors.shape[1], duals.shape[1], -1)
    slopes[0] += process.variances.smooth * (duals.T @ features.mode_scores[: len(duals)]) @ features.modes
    return slopes


def shared_fit(process: Process, features: Features) -> DenseFit:
    """With equal variances, and exact errors (Rasmussen and Williams 2006, 5.12)."""
    duals = process.precision @ process.runs.outputs
    variances = np.repeat(process.variances.linear, duals.shape[1]) / features.values.shape[1]
    slopes = _with_smooth(process, features, duals, combined(_modulated(process, duals) * variances, features.values))
    return DenseFit(slopes, duals, duals / process.precision.diagonal()[:, None])


@dataclass(frozen=True, eq=False)
class _Trial:
    """A fit to all but the held-out runs, whose `errors` these are. `boost` multiplies every a.

    `variances` has a row for each feature, and a column for each factor and output.
    """

    variances: Floats
    boost: float
    duals: Floats
    errors: Floats


class _Search:
    """Products with the features are in float32, which is twice as quick. A little more noise covers its round-off."""

    def __init__(self, process: Process, features: Features, neighbours: Any) -> None:
        self._process, self._features, self._neighbours = process, features, neighbours
        self._outputs, self._rest = process.runs.outputs, process.rest()
        self._kept = len(self._outputs) - max(round(_HELD_OUT * len(process.runs.newest)), 1)
        self._totals = np.repeat(process.variances.linear, self._outputs.shape[1])
        self._inverses: dict[float, Floats] = {}

    def shared(self) -> _Trial:
        variances = like(self._totals[None] / self._features.values.shape[1], self._features.values)
        return self._judged(variances, 1.0, self._near(1.0, self._kept) @ self._outputs[: self._kept])

    def reweighted(self, trial: _Trial, boost: float) -> _Trial:
        slopes = self._all_slopes(trial.variances, trial.duals)
        shares = self._neighbours @ (self._neighbours @ np.square(slopes.reshape(-1, slopes.shape[2]).T))
        shares /= shares.sum(axis=0) + np.finfo(np.float32).tiny
        shares = shares.reshape(-1, *slopes.shape[:2])
        shares[:, 1:] = (shares[:, 1:] + shares[:, :1]) / 2  # a slope is likely to change where it is large
        shares = (1 - _POOLED) * shares + _POOLED * shares.mean(axis=2, keepdims=True)
        variances = like(boost * self._totals, shares) * shares.reshape(len(shares), -1)
        return self._judged(variances, boost, self._solved(variances, boost, trial.duals * (trial.boost / boost)))

    def completed(self, trial: _Trial) -> DenseFit:
        """Fitted to every run. The shared formula gives the errors' pattern, and the held-out runs their size."""
        duals = self._solved(trial.variances, trial.boost, np.pad(trial.duals, ((0, len(trial.errors)), (0, 0))))
        pattern = duals / self._inverses[trial.boost].diagonal()[:, None]
        sizes = np.linalg.norm(pattern[self._kept :], axis=0) + np.finfo(np.float32).tiny
        slopes = self._all_slopes(trial.variances, duals).astype(float)
        return DenseFit(slopes, duals, pattern * (np.linalg.norm(trial.errors, axis=0) / sizes))

    def _slopes(self, variances: Floats, duals: Floats) -> Floats:
        """Shaped like `variances`."""
        values = self._features.values[: len(duals)]
        return variances * (values.T @ like(_modulated(self._process, duals), values))

    def _all_slopes(self, variances: Floats, duals: Floats) -> Floats:
        return _with_smooth(self._process, self._features, duals, self._slopes(variances, duals).T)

    def _predicted(self, variances: Floats, duals: Floats, rows: slice) -> Floats:
        """At the runs `rows`, from the first runs' `duals`."""
        factors = self._process.factors[rows]
        terms = (self._features.values[rows] @ self._slopes(variances, duals)).reshape(*factors.shape, -1)
        return np.einsum("nf,nfk->nk", factors, terms) + self._rest[rows, : len(duals)] @ duals

    def _judged(self, variances: Floats, boost: float, duals: Floats) -> _Trial:
        held_out = slice(self._kept, None)
        return _Trial(variances, boost, duals, self._outputs[held_out] - self._predicted(variances, duals, held_out))

    def _near(self, boost: float, count: int) -> Floats:
        """The inverse covariance of the first `count` runs with equal variances, as a Schur complement."""
        if boost not in self._inverses:
            jitter = self._jitter(boost) * np.eye(len(self._rest))
            self._inverses[boost] = positive_inverse(self._process.covariance(boost) + jitter)
        whole = self._inverses[boost]
        corner = whole[:count, count:]
        return whole[:count, :count] - corner @ np.linalg.solve(whole[count:, count:], corner.T)

    def _jitter(self, boost: float) -> float:
        return _ROUND_OFF * boost * self._process.variances.linear[0]

    def _solved(self, variances: Floats, boost: float, start: Floats) -> Floats:
        """(X diag(v_k) X' + the other terms)^-1 y_k for each output k, on as many runs as `start` has rows."""
        count = len(start)

        def product(duals: Floats) -> Floats:
            return self._predicted(variances, duals, slice(count)) + self._jitter(boost) * duals

        near = self._near(boost, count)
        return conjugate_gradients(product, self._outputs[:count], near, start, _TOLERANCE, _MOST_ITERATIONS)


@np.errstate(all="ignore")  # a trial that overflows has no finite error, and so loses
def local_fit(process: Process, features: Features, neighbours: Any) -> DenseFit | None:
    """None if no variances predict the held-out runs better than equal ones do."""
    search = _Search(process, features, neighbours)
    best = shared = search.shared()
    # Outputs count alike where their errors exceed the noise, and by their errors where those are smaller.
    weights = 1 / (np.mean(shared.errors**2, axis=0) + 1)

    def error(trial: _Trial) -> float:
        return float(np.mean(trial.errors**2, axis=0) @ weights)

    for _ in range(_MOST_PASSES):
        halved = error(best) < error(shared) / 2
        trial = search.reweighted(best, best.boost * _BOOST if halved else best.boost)
        ratio = error(trial) / error(best) if error(best) else 1.0
        if ratio < 1:
            best = trial
        if not ratio < _GAIN:
            break
    gains = (shared.errors**2 - best.errors**2) @ weights
    if not gains.mean() > _SIGNIFICANT * gains.std() / np.sqrt(len(gains)):
        return None
    fit = search.completed(best)
    return fit if np.isfinite(fit.slopes).all() else None
