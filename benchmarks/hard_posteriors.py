"""Posteriors that are awkward in different ways, and reference draws for them that owe nothing to enkal.

Every `forward` maps (members, parameters) to (members, data), and marks a failed run with NaN.
"""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats


@dataclass(frozen=True)
class Case:
    """`prior` has an array of parameters. If `informed` is given, the prior is standard normal and the model sees
    only the projection on its orthonormal columns, which makes an exact reference cheap in many dimensions."""

    forward: Any
    prior: Any
    data: Any
    noise_sd: Any
    informed: Any = None

    def scored(self, result):
        """The columns on which a result is compared with the reference."""
        along = [] if self.informed is None else [result.samples @ self.informed]
        return np.column_stack([result.samples, *along, *result.noise_sd.values()])


def normal(size, sd=1.0):
    return stats.norm(np.zeros(size), sd)


def noisy(forward, truth, sd, seed=0):
    clean = forward(np.array([truth], float))[0]
    return clean + sd * np.random.default_rng(seed).standard_normal(clean.shape)


def embedded(case, size):
    """The case turned into `size` dimensions, so that every parameter takes part."""
    basis = np.linalg.qr(np.random.default_rng(size).standard_normal((size, len(case.prior.mean()))))[0]
    return Case(lambda u: case.forward(u @ basis), normal(size), case.data, case.noise_sd, basis)


@np.errstate(over="ignore", invalid="ignore")  # a path that blows up is a failed run
def integrated(rate, state, dt, every, count):
    """Midpoint steps; the first component of the state after each `every` of them."""
    path = []
    for _ in range(count):
        for _ in range(every):
            state = state + dt * rate(state + dt / 2 * rate(state))
        path.append(state[0])
    return np.stack(path, axis=1)


def banana():
    return Case(lambda u: u[:, 1:] - 1.5 * u[:, :1] ** 2, normal(2), [-1.0], 0.05)


def ring():
    return Case(lambda u: np.hypot(u[:, :1], u[:, 1:]), normal(2), [1.5], 0.05)


def cauchy_tails():
    """The model saturates, so the posterior keeps a tail of the prior."""
    return Case(lambda u: np.tanh(u @ [[1, 0.5, 0], [0, 0.5, 1]]), stats.cauchy(np.zeros(2)), [0.8, 0.7, 0.2], 0.15)


def funnel():
    return Case(lambda u: np.exp(1.5 * u[:, :1]) * u[:, 1:], normal(6), [0.3, -0.5, 0.1, 0.9, -0.2], 0.4)


def four_modes():
    return Case(lambda u: u**2, stats.norm([0.3, -0.2], 1), [1.0, 2.0], 0.1)


def unequal_modes():
    """Three roots of a cubic, far apart beside their widths."""

    def forward(u):
        return np.c_[u[:, 0] ** 3 - 2 * u[:, 0], u[:, 1] + 0.5 * u[:, 0], u[:, 2] * np.exp(0.3 * u[:, 0])]

    return Case(forward, normal(3), [0.4, 0.2, 0.5], 0.05)


def swapped_decays():
    """Two exponentials that can trade places."""
    t = np.linspace(0.1, 6, 25)

    def forward(u):
        return u[:, :1] * np.exp(-u[:, 2:3] * t) + u[:, 1:2] * np.exp(-u[:, 3:] * t)

    return Case(
        forward, stats.lognorm(np.full(4, 0.9)), noisy(forward, [1, 1.5, 0.3, 2.5], 0.02), stats.halfnorm(0, 0.1)
    )


def frequency():
    """A sine of unknown frequency and phase, with side lobes as false optima."""
    t = np.linspace(0, 6, 30)

    def forward(u):
        return u[:, :1] * np.sin(u[:, 1:2] * t + u[:, 2:])

    prior = stats.uniform([0.2, 0.5, -1.5], [2, 5, 3])
    return Case(forward, prior, noisy(forward, [1, 4.1, 0.4], 0.3), stats.lognorm(1, scale=0.3))


def narrow_peak():
    """A spectral line that most prior draws put in the wrong place."""
    x = np.linspace(0, 10, 80)

    def forward(u):
        return u[:, :1] * np.exp(-0.5 * ((x - u[:, 1:2]) / u[:, 2:3]) ** 2) + u[:, 3:]

    prior = stats.uniform([0, 0, 0.1, -1], [3, 10, 1, 2])
    return Case(forward, prior, noisy(forward, [1.2, 7.3, 0.3, 0.1], 0.15), 0.15)


def excitable_cell():
    """FitzHugh and Nagumo's equations, whose oscillations give false optima."""

    def forward(u):
        a, b, c = u.T

        def rate(x):
            return np.stack([c * (x[0] - x[0] ** 3 / 3 + x[1]), -(x[0] - a + b * x[1]) / c])

        return integrated(rate, np.outer([-1.0, 1.0], np.ones(len(u))), 0.1, 5, 40)

    prior = stats.uniform([-0.8, -0.8, 0.7], [1.6, 1.6, 4.3])
    return Case(forward, prior, noisy(forward, [0.2, 0.2, 3], 0.3), stats.halfnorm())


def failing(where):
    def forward(u):
        return np.where(
            where(u)[:, None], np.nan, np.c_[u[:, 0] + 0.3 * u[:, 1] ** 2, u[:, 1] - u[:, 2], u.sum(axis=1)]
        )

    return Case(forward, normal(3), [0.6, 0.3, 0.8], 0.3)


def failing_edge():
    return failing(lambda u: u[:, 0] + 0.5 * u[:, 1] > 0.7)


def failing_hole():
    return failing(lambda u: np.hypot(u[:, 0] - 0.6, u[:, 1] - 0.4) < 0.3)


def jitter(u, size):
    """Standard normal numbers that are fixed by the parameters but look random."""
    keys = np.array([zlib.crc32(row.tobytes()) for row in np.ascontiguousarray(u)], float)
    return special.ndtri(np.clip(np.sin(keys[:, None] * (1 + np.arange(size) ** 0.5)) * 43758.5453 % 1, 1e-9, 1 - 1e-9))


def failing_at_random():
    return failing(lambda u: jitter(u, 1)[:, 0] > 1)


def kinks():
    x = np.linspace(0, 10, 21)

    def forward(u):
        return u[:, :1] + u[:, 1:2] * np.minimum(x, u[:, 3:]) + u[:, 2:3] * np.maximum(x - u[:, 3:], 0)

    return Case(forward, stats.norm([0, 0, 0, 5], [2, 1, 1, 2]), noisy(forward, [1, 0.6, -0.2, 4], 0.4), 0.4)


def jump():
    def forward(u):
        return np.c_[u[:, 0] + 0.6 * (u[:, 0] + u[:, 1] > 0.5), u[:, 1]]

    return Case(forward, normal(2), [0.6, 0.2], 0.3)


def rough():
    t = np.linspace(0.2, 3, 12)

    def smooth(u):
        return u[:, :1] * np.exp(-u[:, 1:] * t)

    data = noisy(smooth, [2, 0.7], 0.1)
    return Case(lambda u: smooth(u) + 0.02 * jitter(u, 12), stats.lognorm([0.7, 0.7]), data, 0.1)


def sharp():
    """Data that shrink the prior ten thousand times in each direction."""
    t = np.linspace(0, 4, 40)

    def forward(u):
        return u[:, :1] / (1 + np.exp(-u[:, 1:2] * (t - u[:, 2:])))

    return Case(forward, stats.lognorm([1, 1, 0.5]), noisy(forward, [3, 2, 1.8], 3e-4), 3e-4)


def far_from_the_prior():
    return Case(lambda u: np.c_[np.exp(0.4 * u[:, 0]), u[:, 1] * u[:, 0]], normal(2), [9.0, 2.0], 0.2)


def small_network():
    """Ten weights of a network with three hidden units, and all its symmetries."""
    x = np.linspace(-2, 2, 12)

    def forward(u):
        return u[:, 9:] + (u[:, :3, None] * np.tanh(u[:, 3:6, None] * x + u[:, 6:9, None])).sum(axis=1)

    return Case(forward, normal(10), np.sin(x), 0.3)


def decay_chain():
    """Twelve rates and amounts, most of them poorly determined."""
    t = np.geomspace(0.05, 20, 30)

    def forward(u):
        return np.log((u[:, :6, None] * np.exp(-u[:, 6:, None] * t)).sum(axis=1))

    medians = np.r_[np.ones(6), np.geomspace(0.03, 10, 6)]
    truth = medians * np.exp(0.5 * np.random.default_rng(3).standard_normal(12))
    return Case(forward, stats.lognorm(0.5, scale=medians), noisy(forward, truth, 0.03), 0.03)


def saturation():
    """A Hill curve seen only below its plateau: height and midpoint trade off along a long ridge."""
    dose = np.geomspace(0.1, 3, 12)

    def forward(u):
        return u[:, :1] / (1 + (u[:, 1:2] / dose) ** u[:, 2:3]) + u[:, 3:]

    prior = stats.lognorm([1.5, 1.5, 0.4, 1], scale=[5, 2, 1.2, 0.2])
    return Case(forward, prior, noisy(forward, [6, 5, 1.3, 0.3], 0.06), stats.halfnorm(scale=0.2))


def absorption():
    """A drug's level after one dose. Absorption and elimination can trade places, with unequal prior weight."""
    t = np.array([0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 24])

    def forward(u):
        rate_in, rate_out, volume = u[:, :1], u[:, 1:2], u[:, 2:]
        return 100 * rate_in / volume * t * np.exp(-rate_out * t) * special.exprel((rate_out - rate_in) * t)

    prior = stats.lognorm([1, 1, 1.2], scale=[0.6, 0.3, 12])
    return Case(forward, prior, noisy(forward, [0.9, 0.2, 20], 0.12), 0.12)


def three_decays():
    t = np.geomspace(0.05, 15, 20)

    def forward(u):
        return np.log((u[:, :3, None] * np.exp(-u[:, 3:, None] * t)).sum(axis=1))

    prior = stats.lognorm(0.8, scale=[1, 1, 1, 0.15, 0.6, 3])
    return Case(forward, prior, noisy(forward, [1.5, 0.6, 1, 0.1, 0.9, 2], 0.03), 0.03)


def buried_source():
    """Position, depth and strength of a source, from eight sensors on a line, which cannot tell left from right."""
    sensors = np.linspace(-2, 2, 8)

    def forward(u):
        depth = np.exp(0.5 * u[:, 2:3])
        return np.exp(u[:, 3:]) * depth / ((sensors - u[:, :1]) ** 2 + u[:, 1:2] ** 2 + depth**2) ** 1.5

    return Case(forward, stats.norm([0, 0.4, 0, 0], 1), noisy(forward, [0.7, 1, -0.3, 0.8], 0.02), 0.02)


def banana_in_20():
    return embedded(Case(banana().forward, normal(2), [-1.0], 0.2), 20)


def modes_in_30():
    return embedded(unequal_modes(), 30)


def products_in_50():
    def forward(u):
        return np.hstack([u + 0.3 * u * np.roll(u, 1, axis=1), np.sin(u)])

    return embedded(Case(forward, normal(8), noisy(forward, np.linspace(-1, 1, 8), 0.3), 0.3), 50)


def edge_in_15():
    return embedded(failing_edge(), 15)


CASES = {
    make.__name__: make
    for make in (
        *(banana, ring, cauchy_tails, funnel, four_modes, unequal_modes, swapped_decays, frequency, narrow_peak),
        *(excitable_cell, failing_edge, failing_hole, failing_at_random, kinks, jump, rough, sharp, far_from_the_prior),
        *(saturation, absorption, three_decays, buried_source),
        *(small_network, decay_chain, edge_in_15, banana_in_20, modes_in_30, products_in_50),
    )
}


def tempered(log_likelihood, size, particles, moves, rng):
    """Draws under a standard normal prior, and their log-likelihoods: slow tempering, differential-evolution moves."""
    z = rng.standard_normal((particles, size))
    log_l, power, scale = log_likelihood(z), 0.0, 0.5
    while power < 1:
        step = 1 - power
        while (w := np.exp(step * (log_l - log_l.max()))).sum() ** 2 < 0.5 * (log_l > -1e200).sum() * (w @ w):
            step *= 0.7
        power = min(power + step, 1.0) if step < 1 - power else 1.0
        kept = rng.choice(particles, particles, p=w / w.sum())
        z, log_l = z[kept], log_l[kept]
        for _ in range(moves * (4 if power == 1 else 1)):
            gain = np.where(rng.random((particles, 1)) < 0.15, 1, scale * np.exp(rng.normal(0, 0.8, (particles, 1))))
            new = z + gain * (z[rng.permutation(particles)] - z[rng.permutation(particles)])
            new_l = log_likelihood(new)
            taken = power * (new_l - log_l) + 0.5 * (z**2 - new**2).sum(axis=1) > np.log(rng.random(particles))
            z[taken], log_l[taken] = new[taken], new_l[taken]
            scale *= np.exp(taken.mean() - 0.3)
    return z, log_l


def reference(case, particles=30_000, moves=30):
    """Draws of the scored columns, from the model itself."""
    rng = np.random.default_rng(0)
    size = len(case.prior.mean()) if case.informed is None else case.informed.shape[1]
    unknown = hasattr(case.noise_sd, "ppf")

    def values(z):
        share = special.ndtr(np.clip(z, -8, 8))
        u = case.prior.ppf(share[:, :size]) if case.informed is None else z[:, :size] @ case.informed.T
        return u, case.noise_sd.ppf(share[:, -1]) if unknown else case.noise_sd

    def log_likelihood(z):
        u, sd = values(z)
        with np.errstate(all="ignore"):
            squares = np.square(case.forward(u) - case.data).sum(axis=1)
            return np.nan_to_num(-0.5 * squares / sd**2 - len(case.data) * np.log(sd), nan=-1e200, neginf=-1e200)

    z, _ = tempered(log_likelihood, size + unknown, particles, moves, rng)
    u, sd = values(z)
    columns = [u]
    if case.informed is not None:
        rest = rng.standard_normal(u.shape)
        columns = [u + rest - rest @ case.informed @ case.informed.T, z[:, :size]]
    return np.column_stack(columns + [sd] * unknown)
