"""Lorenz's chaotic systems of 1963 and 1996, the standard tests of a filter."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from enkal.errors import InputError, positive_number
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import Floats, Indices
from enkal.linalg.storage.sizes import MOST_VARIABLES, checked_size


def lorenz63_step(
    states: Floats, interval: float = 0.25, sigma: Any = 10.0, rho: Any = 28.0, beta: Any = 8 / 3
) -> Floats:
    """(members, 3) states after `interval`, by Runge-Kutta steps of at most 0.01. A parameter may differ by member."""

    def rate(state: Floats) -> Floats:
        x, y, z = state
        return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])

    return _runge_kutta(rate, states, interval, 0.01)


def lorenz96_step(states: Floats, interval: float = 0.05, forcing: Any = 8.0) -> Floats:
    """(members, size) states after `interval`, by Runge-Kutta steps of at most 0.05. `forcing` may differ by member.

    The variables lie on a ring, and dx[i]/dt = (x[i + 1] - x[i - 2]) x[i - 1] - x[i] + forcing.
    """
    ring = _ring(states.shape[1])

    def rate(state: Floats) -> Floats:
        padded = state.take(ring, axis=0)
        change = padded[3:] - padded[:-3]
        change *= padded[1:-2]
        change -= state
        change += forcing
        return change

    return _runge_kutta(rate, states, interval, 0.05)


@lru_cache(maxsize=2)
def _ring(size: int) -> Indices:
    return np.arange(-2, size + 1) % size


def _runge_kutta(rate: Callable[[Floats], Floats], states: Floats, interval: float, longest: float) -> Floats:
    """The classical fourth-order method. `rate` gets a variable in each row, so that its slices are contiguous."""
    count = max(1, math.ceil(interval / longest - 1e-9))
    step, state = interval / count, states.T.copy()
    for _ in range(count):
        first = rate(state)
        second = rate(state + step / 2 * first)
        third = rate(state + step / 2 * second)
        second += third
        first += second
        first += second
        first += rate(state + step * third)
        state = state + step / 6 * first
    return state.T.copy()


def lorenz63(
    *, interval: float = 0.25, observed: Any = None, noise_sd: Any = 2**0.5, model_sd: Any = None
) -> StateSpace:
    """Lorenz (1963) with its classical parameters, starting near its attractor. `observed` lists the variables seen."""
    step = partial(lorenz63_step, interval=positive_number("interval", interval))
    return _model(step, lorenz63_step(np.ones((1, 3)), 2.0)[0], observed, noise_sd, model_sd, None)


def lorenz96(
    size: int = 40,
    *,
    forcing: float = 8.0,
    interval: float = 0.05,
    observed: Any = None,
    noise_sd: Any = 1.0,
    model_sd: Any = None,
) -> StateSpace:
    """Lorenz (1996), starting near its attractor, with coordinates on a ring. `observed` lists the variables seen."""
    size = checked_size("size", size, 4, MOST_VARIABLES)
    step = partial(lorenz96_step, interval=positive_number("interval", interval), forcing=forcing)
    start = lorenz96_step(forcing + np.random.default_rng(0).standard_normal((1, size)), 5.0, forcing)[0]
    return _model(step, start, observed, noise_sd, model_sd, size)


def _model(step: Any, start: Floats, observed: Any, noise_sd: Any, model_sd: Any, period: int | None) -> StateSpace:
    from scipy import stats

    places = np.arange(len(start))
    try:
        seen = (
            places
            if observed is None
            else np.atleast_1d(places[observed if isinstance(observed, slice) else np.asarray(observed)])
        )
    except IndexError:
        raise InputError(f"observed must list variables from 0 to {len(start) - 1}, not {observed!r}") from None
    return StateSpace(
        step,
        1.0 if observed is None else partial(np.take, indices=seen, axis=1),
        initial=stats.norm(start, 1.0),
        noise_sd=noise_sd,
        model_sd=model_sd,
        coords=places,
        observed_coords=seen,
        period=period,
    )
