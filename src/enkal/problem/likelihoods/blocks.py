"""From the `noise` that a user gives to calls of its distributions, with a name for each unknown."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.layout import UNNAMED, entry_name
from enkal.problem.likelihoods.autocorrelation import LATENT
from enkal.problem.likelihoods.data_distribution import DataDistribution
from enkal.problem.likelihoods.noise import Noise
from enkal.problem.observations import Observations
from enkal.problem.priors.distributions import Entry, is_distribution


@dataclass(frozen=True, eq=False)
class NoiseBlock:
    """One `Noise`, for the data of `key` or, if that is None, for all of dict data at once.

    `known` holds the values of its known settings, and `names` the name under which each other one is reported.
    """

    argument: str
    key: str | None
    noise: Noise
    known: dict[str, Floats]
    names: dict[str, str]

    def distributions(
        self, outputs: Mapping[str, Floats], unknowns: Mapping[str, Floats], shapes: Mapping[str, tuple[int, ...]]
    ) -> dict[str, DataDistribution]:
        """By the keys of the data, whose `shapes` these are."""
        members = len(next(iter(outputs.values())))
        axes = max(map(len, shapes.values())) if self.key is None else len(shapes[self.key])
        settings = self.known | {setting: _broadcastable(unknowns[name], axes) for setting, name in self.names.items()}
        with np.errstate(all="ignore"):  # parameters that are invalid give NaN, which is dealt with later
            returned = self.noise.distribution(outputs if self.key is None else outputs[self.key], **settings)
        if self.key is not None:
            return {self.key: DataDistribution(self.argument, returned, members)}
        if not isinstance(returned, Mapping) or not returned.keys() >= shapes.keys():
            raise InputError(f"{self.argument} must return a dict with a distribution for each of {list(shapes)}")
        return {key: DataDistribution(self.argument, returned[key], members) for key in shapes}


def _broadcastable(values: Floats, axes: int) -> Floats:
    return values.reshape(len(values), *[1] * (axes + 1 - values.ndim), *values.shape[1:])


def noise_blocks(observations: Observations, argument: str, stated: Any) -> tuple[list[NoiseBlock], dict[str, Any]]:
    """The blocks, and the priors of their unknowns by name.

    One `Noise` for all the data has one of each unknown. In a dict each key has its own, and a name that several
    keys use becomes "<key>_<name>".
    """
    keys = list(observations.layout.shapes)
    by_key: dict[str | None, Any]
    if isinstance(stated, Mapping):
        by_key = {key: value for key, (value, _) in observations.by_block(argument, stated).items()}
    elif isinstance(stated, Noise) and not (stated.is_elementwise or keys == [UNNAMED]):
        by_key = {None: stated}
    else:
        by_key = dict.fromkeys(keys, stated)
    noises = {key: value if isinstance(value, Noise) else Noise.gaussian(value) for key, value in by_key.items()}
    noises = {key: noise if key is None else noise.for_data(*observations.block(key)) for key, noise in noises.items()}
    uses = Counter(name for noise in noises.values() for name, value in noise.settings.items() if _is_prior(value))
    blocks, priors = [], {}
    for key, noise in noises.items():
        owner = key if isinstance(stated, Mapping) and key else UNNAMED
        label, known, names = entry_name(argument, owner), {}, {}
        for setting, value in noise.settings.items():
            if not _is_prior(value):
                name = f"{setting} of {label}"
                known[setting] = host_floats(name, value) if key is None else observations.per_datum(name, value, key)
                continue
            if setting == LATENT:
                names[setting] = f"{LATENT}{key}"
            elif not isinstance(by_key[key], Noise):  # a prior in place of a plain sd
                names[setting] = f"{owner or 'noise'}_sd"
            else:
                names[setting] = f"{owner}_{setting}" if owner and uses[setting] > 1 else setting
            priors[names[setting]] = value
        blocks.append(NoiseBlock(label, key, noise, known, names))
    return blocks, priors


def _is_prior(value: Any) -> bool:
    return is_distribution(value) or isinstance(value, Entry)
