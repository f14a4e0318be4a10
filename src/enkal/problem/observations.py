"""The data with their noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.linalg.covariance import Covariance, joined
from enkal.linalg.noise import given_noise, noise_covariance, observed_mask
from enkal.problem.labelled_data import aligned_noise, read_data, read_like
from enkal.problem.layout import UNNAMED, Layout, by_name, entry_name
from enkal.problem.likelihoods.unknown_sd import UnknownSd
from enkal.problem.priors.distributions import is_distribution


class Observations:
    """The data as one flat vector, which a row of outputs starts with. Forecasts follow it there.

    Data that replace those laid out as `like` keep their order and their labels, if they have the same places.
    """

    def __init__(self, data: Any, noise_sd: Any, noise_cov: Any, like: Layout | None = None) -> None:
        self.layout, self.flat = read_data(data) if like is None else read_like(data, like)
        self._mask = observed_mask(self.flat)
        self.positions = np.flatnonzero(self._mask)
        """Where in a row of outputs the observed values lie."""
        self.size = len(self.positions)
        self.values = self.flat[self.positions]
        self._columns = slice(self.size) if self._mask.all() else self.positions
        self.stated_noise = given_noise(noise_sd, noise_cov)
        self.unknown_sds: list[UnknownSd] = []
        self._aligned_noise = aligned_noise(*self.stated_noise, self.layout)
        self.noise = self._covariance(self.stated_noise[0], self._aligned_noise)
        """With each unknown sd at its prior's median."""

    def _covariance(self, name: str, noise: Any) -> Covariance:
        masks = by_name("data", self.layout.split(self._mask))  # type: ignore[arg-type]
        if not isinstance(noise, Mapping):
            noise, masks = {UNNAMED: noise}, {UNNAMED: next(iter(masks.values())) if len(masks) == 1 else self._mask}
        elif set(noise) != set(masks):
            found = "is one array" if UNNAMED in masks else f"has the keys {list(masks)}"
            raise InputError(f"{name} has the keys {list(noise)}, but data {found}")
        parts: list[Covariance] = []
        for key, mask in masks.items():
            value, argument = noise[key], entry_name(name, key)
            if is_distribution(value):
                if name != "noise_sd":
                    raise InputError(f"{argument} is a distribution. Give an unknown noise level as noise_sd")
                start = sum(part.size for part in parts)
                if not mask.any():
                    raise InputError(f"{argument} is unknown, but {entry_name('data', key)} has no finite value")
                columns = slice(start, start + int(mask.sum()))
                self.unknown_sds.append(UnknownSd(argument, f"{key or 'noise'}_sd", value, columns))
                value = self.unknown_sds[-1].reference
            parts.append(noise_covariance(argument, value, mask, self.flat))
        return joined(parts)

    def observed(self, outputs: Floats) -> Floats:
        """The columns of `outputs` that have data."""
        return outputs[:, self._columns]

    def whitened(self, observed: Floats) -> Floats:
        """Those columns minus the data, in units of the noise, as a new array."""
        return self.noise.whiten(observed - self.values)

    def residuals(self, outputs: Floats) -> Floats:
        """The same, from whole rows of outputs."""
        return self.whitened(self.observed(outputs))

    def label(self, index: int) -> str:
        """The name of the observed value at `index`."""
        return self.layout.label(self.positions[index])

    def identity(self) -> dict[str, Any]:
        name, noise = self.stated_noise[0], self._aligned_noise
        priors = (unknown.entry.identity() for unknown in self.unknown_sds)
        stated = {key: noise[key] for key in self.layout.shapes} if isinstance(noise, Mapping) else {UNNAMED: noise}
        plain = {key: next(priors) if is_distribution(value) else value for key, value in stated.items()}
        return {"data": self.layout.split(self.flat), "noise": {name: plain}}
