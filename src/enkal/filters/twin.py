"""Twin experiments: a made-up truth and its observations, on which a filter can be scored."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import chosen_seed
from enkal.filters.model.operators import blown_up
from enkal.filters.model.state_space import StateSpace
from enkal.filters.stream import dated, generator
from enkal.linalg.backend import Floats, like, namespace, square_sum, standard_normal, to_host, widest
from enkal.linalg.storage.sizes import MOST_TIME_STEPS, checked_size
from enkal.problem.layout import Values


@dataclass(frozen=True, eq=False)
class Twin:
    """`truth` is (times, state) and `observations` is (times, data). `parameters` has the true ones at each time."""

    truth: Floats
    observations: Any
    parameters: Values = None


def twin(model: StateSpace, times: int, *, inputs: Any = None, seed: int | None = None) -> Twin:
    """Draws a state from `initial`, and any parameters from their prior, and runs the model with all its noise.

    If `observe` gives a different number of values at different times, `observations` is a list of rows.
    `inputs` are as in `assimilate`.
    """
    rng = generator(chosen_seed(seed), "twin")
    state = model.initial.draw(1, rng)
    state = state[(chosen := int(rng.integers(state.shape[0]))) : chosen + 1, :]
    state = namespace(state).concat([state, standard_normal(rng, (1, model.unknowns), state)], axis=1)
    times = checked_size("times", times, 1, MOST_TIME_STEPS, state.shape[1])
    inputs = model.checked_inputs(inputs, times)
    truth, rows, sensor = np.empty((times, state.shape[1])), [], None
    for time in range(len(truth)):
        try:
            with np.errstate(all="ignore"):
                state = model.transition(time).moved(state, rng)
                if inputs is not None:
                    state = state + like(
                        np.pad(model.pushes(time, inputs[time : time + 1]), ((0, 0), (0, model.unknowns))), state
                    )
                outputs = widest(model.observer(time)(state))
            if not math.isfinite(square_sum(state) + square_sum(outputs)):
                raise blown_up("the truth", state)
            if sensor is None or not model.steady_sensor:
                sensor = model.sensor(time, np.ones(outputs.shape[1], bool), outputs)
        except Exception as error:
            dated(error, time)
            raise
        truth[time] = to_host(state)[0]
        row = sensor.simulated(outputs, rng)[0]
        rows.append(row if sensor.angles is None else sensor.angles.wrapped(row))
    observations = np.array(rows) if len({len(row) for row in rows}) == 1 else rows
    parameters = model.parameters and model.parameters.values(truth[:, model.size :])
    truth = truth if model.angles is None else model.angles.wrapped(truth)
    return Twin(truth[:, : model.size], observations, parameters)
