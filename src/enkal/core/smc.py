"""What every sequential Monte Carlo sampler does at a stage: temper, reweigh, resample, and test its moves."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from enkal.core.verdict import Verdict
from enkal.core.weights import Resampling, effective_size, normalised, resample, tempering_step
from enkal.linalg.backend import Flags, Floats, Indices


@dataclass(frozen=True, eq=False)
class TemperingStage:
    """`log_gain` is the log of the mean weight. `variance` is that of `log_gain`, if the particles are independent."""

    temperature: float
    rows: Indices
    log_gain: float
    variance: float


def next_stage(
    log_likelihood: Floats,
    temperature: float,
    rng: np.random.Generator,
    scheme: Resampling = "systematic",
    *,
    kept: float = 0.5,
    final_count: int | None = None,
) -> TemperingStage:
    """The weights are exp(-h Phi), for the longest step h in temperature that leaves a share `kept` effective.

    A share of 0 goes straight to the posterior. On reaching it, `final_count` particles are drawn in place of as many.
    """
    count, left = len(log_likelihood), 1 - temperature
    step = tempering_step(log_likelihood, left, kept * np.count_nonzero(np.isfinite(log_likelihood)))
    weights, last = normalised(step * log_likelihood), step == left
    return TemperingStage(
        temperature=1.0 if last else temperature + step,
        rows=np.sort(resample(weights, final_count if last and final_count else count, rng, scheme)),
        log_gain=float(special.logsumexp(step * log_likelihood) - np.log(count)),
        variance=max(1 / effective_size(weights) - 1 / count, 0),
    )


def metropolis(proposed: Floats, current: Floats, rng: np.random.Generator) -> Flags:
    """Which proposals are accepted, with probability exp(`proposed` - `current`). Either may be minus infinity."""
    return proposed > current - rng.standard_exponential(len(current))


def correlations(before: Floats, after: Floats) -> Floats:
    """Of each column with itself after some moves. It is NaN for a column that is constant in either."""
    old, new = before - before.mean(axis=0), after - after.mean(axis=0)
    varied = (np.ptp(before, axis=0) > 0) & (np.ptp(after, axis=0) > 0)
    scales = np.linalg.norm(old, axis=0) * np.linalg.norm(new, axis=0)
    return (old * new).sum(axis=0) / np.where(varied, scales, np.nan)


def unfinished(temperature: float | None) -> Verdict:
    """For draws on the way from the prior, at a temperature that may not be known."""
    share = "part" if temperature is None else f"{temperature:.2g}"
    reason = f"Only {share} of the data's weight has been applied, so the draws are too like the prior."
    return Verdict("unreliable", (reason,))
