"""Random problems with oscillating, narrow, multimodal and badly scaled models, for the tests of verdicts.

The true parameters are a draw of the prior. A model takes one point, or a column of members for each parameter.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import enkal as ek

NOISE_SPREAD = 2


def sine(rng, t):
    top = rng.uniform(15, 100)
    return [("flat", 0, 3), ("flat", 3, top), ("flat", -4, 4)], lambda b: b[0] * np.sin(b[1] * t + b[2])


def damped_wave(rng, t):
    ranges = [("log", 0.1, 10), ("log", 5, rng.uniform(30, 80)), ("log", 0.1, 5), ("normal", -2, 2)]
    return ranges, lambda b: b[0] * np.exp(-b[2] * t) * np.cos(b[1] * t) + b[3]


def two_waves(rng, t):
    ranges = [("flat", 0, 2), ("flat", 3, 20), ("flat", 0, 2), ("flat", 20, 45)]
    return ranges, lambda b: b[0] * np.sin(b[1] * t) + b[2] * np.cos(b[3] * t)


def narrow_peak(rng, t):
    ranges = [("log", 0.3, 10), ("flat", 0, 1), ("log", 0.01, 0.1), ("normal", -1, 1)]
    return ranges, lambda b: b[0] * np.exp(-0.5 * ((t - b[1]) / b[2]) ** 2) + b[3]


def narrow_step(rng, t):
    ranges = [("normal", -3, 3), ("flat", 0, 1), ("log", 0.005, 0.2), ("normal", -1, 1)]
    return ranges, lambda b: b[0] * special.expit((t - b[1]) / b[2]) + b[3] * t


def two_peaks(rng, t):
    ranges = [("lognormal", 0.3, 5), ("flat", 0, 1), ("log", 0.03, 0.3)] * 2
    return ranges, lambda b: sum(b[i] / (1 + ((t - b[i + 1]) / b[i + 2]) ** 2) for i in (0, 3))


def network(rng, t):
    size = rng.integers(2, 7)
    inner, outer = rng.standard_normal((size, 2 * size)), np.cos(np.outer(rng.uniform(0, 20, 2 * size), t))
    phases = rng.uniform(0, 7, 2 * size)
    return [("normal", -2, 2)] * size, lambda b: np.sin(np.hstack(b) @ inner * 1.5 / np.sqrt(size) + phases) @ outer


def exponentials(rng, t):
    ranges = [("log", 1e-2, 1e2), ("log", 1e-1, 1e2)] * 2
    return ranges, lambda b: b[0] * np.exp(-b[1] * t) + b[2] * np.exp(-b[3] * t)


def dose_response(rng, t):
    doses, ranges = 10 ** (4 * t - 2), [("log", 1e-4, 1e4), ("log", 1e-3, 1e3), ("flat", 0.5, 4)]
    return ranges, lambda b: b[0] / (1 + (b[1] / doses) ** b[2])


def arrhenius(rng, t):
    kelvin = 300 + rng.uniform(10, 100) * t
    return [("log", 1e2, 1e14), ("flat", 2e3, 1.2e4)], lambda b: b[0] * np.exp(-b[1] / kelvin)


KINDS = {
    "oscillating": [sine, damped_wave, two_waves],
    "narrow": [narrow_peak, narrow_step],
    "multimodal": [two_peaks, network],
    "badly scaled": [exponentials, dose_response, arrhenius],
}


def prior_of(family, lower, upper):
    """A distribution, and its values as a quick function of normal scores. Normal ranges are two sds each way."""
    if family == "flat":
        return stats.uniform(lower, upper - lower), lambda z: lower + (upper - lower) * special.ndtr(z)
    if family == "log":
        return stats.loguniform(lower, upper), lambda z: lower * (upper / lower) ** special.ndtr(z)
    if family == "normal":
        mean, sd = (lower + upper) / 2, (upper - lower) / 4
        return stats.norm(mean, sd), lambda z: mean + sd * z
    median, spread = np.sqrt(lower * upper), np.log(upper / lower) / 4
    return stats.lognorm(spread, scale=median), lambda z: median * np.exp(spread * z)


@dataclass
class RandomProblem:
    """If the noise is not `known`, its prior is log-normal about `sd`, with the factor e^2 as its spread."""

    kind: str
    name: str
    model: Callable
    priors: list
    truth: np.ndarray
    data: np.ndarray
    sd: float
    known: bool
    weight: float

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng([seed, 1])
        kind = list(KINDS)[seed % len(KINDS)]
        family = rng.choice(KINDS[kind])
        ranges, model = family(rng, np.sort(rng.random(rng.integers(20, 100))))
        priors, truth = [prior_of(*each) for each in ranges], rng.standard_normal(len(ranges))
        clean = model(np.array([value(z) for (_, value), z in zip(priors, truth, strict=True)]))
        sd = clean.std() * 10 ** rng.uniform(-2.5, 0)
        data = clean + sd * rng.standard_normal(len(clean))
        return cls(kind, family.__name__, model, priors, truth, data, sd, rng.random() < 0.5, float(rng.random() < 0.5))

    def problem(self):
        prior = {f"b{index}": each for index, (each, _) in enumerate(self.priors)}
        noise = self.sd if self.known else stats.lognorm(NOISE_SPREAD, scale=self.sd)
        return ek.Problem(lambda p: self.model(np.array([*p.values()])), prior=prior, data=self.data, noise_sd=noise)

    def values(self, scores):
        """The parameters, a row for each, from their normal scores."""
        return np.array([value(z) for (_, value), z in zip(self.priors, scores, strict=True)])

    def residuals(self, scores):
        return (self.model(self.values(scores)) - self.data) / self.sd
