"""Gaussian noise, of a known covariance or with an unknown level for some blocks of the data."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.linalg.covariance import Covariance, joined
from enkal.linalg.noise import noise_covariance
from enkal.problem.layout import UNNAMED, entry_name
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.likelihoods.squares import SumsOfSquares
from enkal.problem.likelihoods.unknown_sd import UnknownSd
from enkal.problem.observations import Observations
from enkal.problem.priors.distributions import is_distribution


class GaussianLikelihood(Likelihood):
    """`argument` is "noise_sd" or "noise_cov", and `stated` is what the user gave for it."""

    free, is_least_squares = 0, True

    def __init__(self, observations: Observations, argument: str, stated: Any) -> None:
        self.observations, self.argument, self._stated = observations, argument, stated
        self.unknown_sds: list[UnknownSd] = []
        self.covariance = self._covariance()
        self.unknowns = {unknown.name: unknown.entry for unknown in self.unknown_sds}
        self.squares = SumsOfSquares.of(observations.size, self.unknown_sds)

    def _covariance(self) -> Covariance:
        parts: list[Covariance] = []
        for key, (value, mask) in self.observations.by_block(self.argument, self._stated).items():
            argument = entry_name(self.argument, key)
            if is_distribution(value):
                if self.argument != "noise_sd":
                    raise InputError(f"{argument} is a distribution. Give an unknown noise level as noise_sd")
                if not mask.any():
                    raise InputError(f"{argument} is unknown, but {entry_name('data', key)} has no finite value")
                start = sum(part.size for part in parts)
                columns = slice(start, start + int(mask.sum()))
                self.unknown_sds.append(UnknownSd(argument, f"{key or 'noise'}_sd", value, columns))
                value = self.unknown_sds[-1].reference
            parts.append(noise_covariance(argument, value, mask, self.observations.flat))
        return joined(parts)

    @cached_property
    def log_constant(self) -> float:
        # Each unknown sd was integrated over its normal score, whose density has a constant too.
        normal_densities = self.observations.size + len(self.unknown_sds)
        return -0.5 * float(normal_densities * np.log(2 * np.pi) + self.covariance.log_determinant())

    def log(self, outputs: Floats, scores: Floats | None = None) -> Floats:
        return self.squares.log(self.residuals(outputs)) + self.log_constant

    def residuals(self, outputs: Floats) -> Floats:
        return self.covariance.whiten(self.observations.observed(outputs) - self.observations.values)

    def draw_unknowns(self, outputs: Floats, scores: Floats | None, rng: np.random.Generator) -> dict[str, Floats]:
        return self.squares.draw_sds(self.residuals(outputs), rng) if self.unknown_sds else {}

    def standardised(self, outputs: Floats, unknowns: dict[str, Floats]) -> Floats:
        residuals = self.residuals(outputs)
        for unknown in self.unknown_sds:
            residuals[:, unknown.columns] *= unknown.reference / unknowns[unknown.name][:, None]
        return residuals

    def identity(self) -> Any:
        priors = (unknown.entry.identity() for unknown in self.unknown_sds)
        stated = self._stated if isinstance(self._stated, Mapping) else {UNNAMED: self._stated}
        keys = self.observations.layout.shapes if isinstance(self._stated, Mapping) else stated
        return {self.argument: {key: next(priors) if is_distribution(stated[key]) else stated[key] for key in keys}}
