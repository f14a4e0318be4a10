"""Twin experiments: a made-up truth and its observations, on which a filter can be scored."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import chosen_seed
from enkal.filters.operators import blown_up
from enkal.filters.state_space import StateSpace
from enkal.filters.stream import dated, generator
from enkal.linalg.backend import Floats, namespace, square_sum, standard_normal, to_host, widest
from enkal.linalg.storage.sizes import MOST_TIME_STEPS, checked_size
from enkal.problem.layout import Values


@dataclass(frozen=True, eq=False)
class Twin:
    """`truth` is (times, state) and `observations` is (times, data). `parameters` has the true ones at each time."""

    truth: Floats
    observations: Any
    parameters: Values = None


def twin(model: StateSpace, times: int, *, seed: int | None = None) -> Twin:
    """Draws a state from `initial`, and any parameters from their prior, and runs the model with all its noise.

    If `observe` gives a different number of values at different times, `observations` is a list of rows.
    """
    rng = generator(chosen_seed(seed), "twin")
    state = model.initial.draw(1, rng)
    state = state[(row := int(rng.integers(state.shape[0]))) : row + 1, :]
    state = namespace(state).concat([state, standard_normal(rng, (1, model.unknowns), state)], axis=1)
    times = checked_size("times", times, 1, MOST_TIME_STEPS, state.shape[1])
    truth, rows, sensor = np.empty((times, state.shape[1])), [], None
    for time in range(len(truth)):
        try:
            with np.errstate(all="ignore"):
                state = model.transition(time).moved(state, rng)
                outputs = widest(model.observer(time)(state))
            if not math.isfinite(square_sum(state) + square_sum(outputs)):
                raise blown_up("the truth", state)
            if sensor is None or not model.steady_sensor:
                sensor = model.sensor(time, np.ones(outputs.shape[1], bool), outputs)
        except Exception as error:
            dated(error, time)
            raise
        truth[time] = to_host(state)[0]
        rows.append(to_host(outputs + sensor.noise.colour(standard_normal(rng, outputs.shape, outputs)))[0])
    observations = np.array(rows) if len({len(row) for row in rows}) == 1 else rows
    parameters = model.parameters and model.parameters.values(truth[:, model.size :])
    return Twin(truth[:, : model.size], observations, parameters)
