"""Whether chains have mixed: split R-hat and effective sample size (Vehtari et al. 2021).

A trace is (time, chains, features).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from enkal.linalg.backend import Floats, blocks

SHORTEST_TRACE = 8
_TAIL = 1.645  # the normal score of a 5% tail


@dataclass(frozen=True)
class Mixing:
    """The worst over all features. `apart` is how far one chain's mean lies from the rest, in standard deviations.

    R-hat alone would overlook one stray chain among hundreds, though its mode might hold most of the mass.
    """

    r_hat: float
    effective_size: float
    apart: float

    def within(self, r_hat: float) -> bool:
        return self.r_hat < r_hat and self.apart < 1

    def figures(self) -> dict[str, float]:
        return {"r_hat": self.r_hat, "effective_size": self.effective_size} if self.r_hat < np.inf else {}

    def __str__(self) -> str:
        stray = f", and one lies {self.apart:.1f} sd from the rest" if 1 <= self.apart < np.inf else ""
        return f"R-hat is {self.r_hat:.3f} and the effective sample size is {self.effective_size:,.0f}{stray}"


UNMIXED = Mixing(np.inf, 0.0, np.inf)


def mixing_of(trace: Floats, extra: Floats | None = None) -> Mixing:
    """Of the features' normal ranks, those ranks folded about the median, and both 5% tails.

    A feature of `trace` that never moves is stuck. `extra` (time, chains) is one more, which may be constant.
    """
    if len(trace) < SHORTEST_TRACE or not np.ptp(trace, axis=(0, 1)).all():
        return UNMIXED
    time, chains, features = trace.shape
    parts = [trace[:, :, block] for block in blocks(features, time * chains)]
    worst = []
    for part in parts if extra is None else [*parts, extra[:, :, None]]:
        levels = (stats.rankdata(part.reshape(time * chains, -1), axis=0).reshape(part.shape) - 0.5) / (time * chains)
        normal = special.ndtri(levels)
        both = np.concatenate([normal, special.ndtri(np.abs(2 * levels - 1) + 0.5 / (time * chains))], axis=2)
        size = effective_size(np.concatenate([both, normal < -_TAIL, normal > _TAIL], axis=2))
        worst.append((r_hat(both), -size, np.abs(both.mean(axis=0) - both.mean(axis=(0, 1))).max()))
    ratio, size, apart = np.max(worst, axis=0).tolist()
    return Mixing(ratio, -size, apart)


def r_hat(trace: Floats) -> float:
    """The largest split R-hat of the features as they are. Constant features do not count."""
    halves = _halves(trace)
    within, total = _variances(halves)
    with np.errstate(divide="ignore"):
        return float(np.sqrt(total / within).max(initial=0)) or 1.0


def effective_size(trace: Floats) -> float:
    """The least effective size of the features, by Geyer's initial monotone sequence, and at most their count."""
    halves = _halves(trace)
    time, chains, _ = halves.shape
    within, total = _variances(halves)
    spectrum = np.fft.rfft(halves - halves.mean(axis=0), 2 * time, axis=0)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), axis=0)[: time - time % 2] / time
    correlation = 1 - (within - covariance) / total
    correlation[0] = 1
    pairs = np.minimum.accumulate(np.maximum(correlation[::2] + correlation[1::2], 0), axis=0)
    return time * chains / float((2 * pairs.sum(axis=0) - 1).max(initial=1))


def _halves(trace: Floats) -> Floats:
    half = len(trace) // 2
    halves = np.concatenate([trace[-2 * half : -half], trace[-half:]], axis=1)
    return halves[:, :, (halves != halves[0, 0]).any(axis=(0, 1))]


def _variances(halves: Floats) -> tuple[Floats, Floats]:
    within = halves.var(axis=0, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / len(halves)) + halves.mean(axis=0).var(axis=0, ddof=1)
