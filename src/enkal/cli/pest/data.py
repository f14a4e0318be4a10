"""A control file's observations as data with their noise, and as forecasts where they have no weight."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from enkal.cli.pest.grouping import FEW, grouped, unlike, within
from enkal.cli.study_file.data.datasets import Dataset
from enkal.errors import InputError, listing
from enkal.formats.pest.control import Control
from enkal.formats.pest.covariances import read_group_covariance, read_uncertainty, uncertainty_of
from enkal.linalg.backend import Flags, Floats, Indices
from enkal.problem.likelihoods.data_distribution import Unfrozen
from enkal.problem.likelihoods.noise import Noise
from enkal.problem.priors.copula import Block


@dataclass(frozen=True, eq=False)
class Group(Dataset):
    """The weighted observations of one group, or of several whose noise is correlated."""

    names: list[str]

    def labels(self) -> list[str]:
        return self.names


class PestData:
    """`places` has the observations' indices for each key of the data. `notes` are for the user."""

    def __init__(self, control: Control, allowed: Flags, *, best_fit: bool) -> None:
        """Only those that are `allowed` can count, whatever their weight.

        A best fit has the least phi, in which standard_deviation and obscov have no part.
        """
        self._control, self._given = control, control.observations
        given, self.notes, self.files = control.observations, list[str](), list[Path]()
        self.fitted = (given.weights > 0) & allowed
        from_weights = np.divide(1, given.weights, out=np.full(len(given.names), np.nan), where=self.fitted)
        self.sd, self._blocks = np.where(np.isnan(given.sd) | best_fit, from_weights, given.sd), list[Block]()
        self._read_covariances(None if best_fit else control.options.file("obscov"))
        if not self.fitted.any():
            raise InputError(f"{control.path.name} has no observation with a weight above zero, so nothing to fit")
        self.places = grouped(np.flatnonzero(self.fitted), given.groups, self._blocks)

    def datasets(self) -> list[Dataset]:
        given = self._given
        return [
            Group(key, key, given.values[at], {}, {key: np.arange(len(at))}, [given.names[each] for each in at])
            for key, at in self.places.items()
        ]

    def noise(self, key: str) -> Any:
        """The standard deviations of one key, or its covariance matrix."""
        at = self.places[key]
        if not (blocks := within(at, self._blocks)):
            return self.sd[at]
        correlation = np.eye(len(at))
        for block in blocks:
            correlation[np.ix_(block.indices, block.indices)] = block.correlation
        return correlation * self.sd[at] * self.sd[at][:, None]

    @property
    def is_correlated(self) -> bool:
        return bool(self._blocks)

    def has_inequality(self, key: str) -> bool:
        return bool((self._given.lower < self._given.upper)[self.places[key]].any())

    def inequality(self, key: str, sd: Any) -> Noise:
        """PEST's penalty: the usual one on how far an output lies beyond its limit, and none within it."""
        given, at = self._given, self.places[key]
        return Noise(_beyond_limits, sd=sd, data=given.values[at], lower=given.lower[at], upper=given.upper[at])

    def _read_covariances(self, path: Path | None) -> None:
        given, control = self._given, self._control
        weighted = np.flatnonzero(self.fitted)
        wanted = [given.names[at] for at in weighted]
        if path:
            stated = read_uncertainty(path, control.folder, wanted, given.names)
            if len(absent := weighted[np.isnan(stated.sd)]):
                self.fitted[absent] = False
                names = listing((given.names[at] for at in absent), len(absent))
                self.notes.append(f"{path.name} does not name {names}. As in PEST++, they have no weight.")
        else:
            files, matrices = control.group_covariances(), []
            for group, file in files.items():
                members = [name for name, own in zip(given.names, given.groups, strict=True) if own == group]
                matrices.append((file.name, read_group_covariance(file, members)))
            stated = uncertainty_of(matrices, wanted)._replace(files=list(files.values()))
        self.sd[weighted] = np.where(np.isnan(stated.sd), self.sd[weighted], stated.sd)
        self._blocks = [Block(weighted[block.indices], block.correlation) for block in stated.blocks]
        self.files += stated.files


def _beyond_limits(outputs: Floats, sd: Floats, data: Floats, lower: Floats, upper: Floats) -> Any:
    return Unfrozen(stats.norm, data + outputs - np.clip(outputs, lower, upper), sd)


def forecast_places(control: Control, fitted: Flags, taken: Collection[str]) -> dict[str, Indices]:
    """The outputs that are not fitted. Those that the option forecasts names, or all if they are few, stand alone."""
    given = control.observations
    others = np.flatnonzero(~fitted[: given.outputs])
    named = set(control.options.text("forecasts").lower().replace(",", " ").split())
    if unknown := sorted(named - set(given.names)):
        control.options.line("forecasts").refuse(f"the forecast {unknown[0]} is not an observation")
    alone = np.array([len(others) <= FEW or given.names[at] in named for at in others], bool)
    places = {unlike(given.names[at], taken, "output"): np.array(at) for at in others[alone]}
    for group, indices in grouped(others[~alone], given.groups).items():
        places[unlike(group, {*taken, *places}, "no weight")] = indices
    return places
