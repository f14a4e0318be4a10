"""What a study file changes in a control file's problem: priors in [parameters], and noise in [data]."""

import math
from typing import Any

import numpy as np

from enkal.cli.pest.data import PestData
from enkal.cli.pest.priors import PestPrior
from enkal.cli.study_file import priors
from enkal.cli.study_file.sections import Section, suggestion
from enkal.errors import InputError, positive_number
from enkal.formats.pest.control import Control
from enkal.linalg.backend import Indices
from enkal.problem.likelihoods.noise import Noise
from enkal.problem.priors.distributions import is_distribution
from enkal.problem.priors.prior import Prior


class Overrides:
    """Each key of [parameters] is an adjustable parameter or a group. `free` are the parameters that none names."""

    def __init__(self, section: Section, control: Control) -> None:
        self._section, given = section, control.parameters
        alone = {given.names[at]: np.array(at) for at in given.adjustable} if section.content else {}
        named = {key.lower() for key in section.content}
        self._places: dict[str, Indices] = {}
        for key in section.content:
            group = [at for name, at in alone.items() if given.groups[at] == key.lower() and name not in named]
            if key.lower() not in alone and not group:
                known = {*alone, *(given.groups[at] for at in given.adjustable)}
                section.refuse(
                    f"is no adjustable parameter or group of {control.path.name}. {suggestion(key, known)}", key
                )
            self._places[key] = alone.get(key.lower(), np.array(group))
        self.free = np.setdiff1d(given.adjustable, [at for each in self._places.values() for at in each.ravel()])
        self._bounds: dict[str, list[float]] = {}

    def apply(self, prior: PestPrior) -> None:
        """A number holds its parameters there. A prior is of the parameters themselves, before scale and offset."""
        for key, at in self._places.items():
            if priors.is_fixed(stated := self._section.content[key]):
                prior.held[at] = stated
                continue
            entry, bounds = priors.parameter(self._section, key, size=at.size if at.ndim else None)
            with self._section.blamed(key):
                shape = Prior(entry).layout.shapes[""]
            if math.prod(shape) != at.size:
                self._section.refuse(f"has {math.prod(shape):,} values, for {at.size:,} adjustable parameters", key)
            prior.entries[key], prior.places[key] = entry, at.reshape(shape)
            if bounds:
                self._bounds[key] = bounds

    def bounds(self, prior: PestPrior) -> tuple[dict[str, Any], ...]:
        """For a best fit: those of the control file, unless [parameters] states others."""
        return tuple(
            {key: self._bounds[key][side] if key in self._bounds else edge[at] for key, at in prior.places.items()}
            for side, edge in enumerate(prior.limits)
        )


def stated_noise(section: Section, data: PestData) -> dict[str, Any]:
    """The argument of `Problem`. [data.GROUP] can replace a group's noise by one sd, or by a prior on it."""
    noise = {key: data.noise(key) for key in data.places}
    for key in section.content:
        if key.lower() not in noise:
            section.refuse(f"is no group of weighted observations. {suggestion(key, noise)}", key)
        group = section.section(key).allow("noise_sd")
        if isinstance(given := group.get("noise_sd", "a number", "a table"), dict):
            noise[key.lower()] = priors.distribution(group.section("noise_sd"))
        else:
            with group.blamed("noise_sd"):
                noise[key.lower()] = positive_number("it", given)
    noise |= {key: data.inequality(key, sd) for key, sd in noise.items() if data.has_inequality(key)}
    if not data.is_correlated:
        return {"noise": noise}
    if any(isinstance(value, Noise) or is_distribution(value) for value in noise.values()):
        raise InputError(
            f"{data.files[0].name} correlates the noise, which cannot go with inequalities or an unknown noise_sd"
        )
    return {"noise_cov": {key: value if np.ndim(value) == 2 else np.square(value) for key, value in noise.items()}}
