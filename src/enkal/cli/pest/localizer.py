"""A localiser of PESTPP-IES: how much each observation, or group of them, may move each parameter or group."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from enkal.errors import InputError, listing
from enkal.formats.pest.control import Control
from enkal.formats.pest.matrices import read_matrix
from enkal.linalg.backend import Flags, Floats, Indices

_ABSENT = -1


class Weights:
    """A taper as a function of its rows, so that one stated by groups is never written out in full."""

    def __init__(self, table: sparse.csr_array, parameters: Indices, data: Indices) -> None:
        self.table, self.parameters, self.data = table, parameters, data

    def __call__(self, rows: Indices) -> Floats:
        return self.table[self.parameters[rows]][:, self.data].toarray()

    def __repr__(self) -> str:
        return "the localiser"


class Localizer:
    """As in PEST++, a parameter that it does not name is never moved, and an observation has no weight."""

    def __init__(self, path: Path, control: Control) -> None:
        self.path, matrix = path, read_matrix(path)
        table = sparse.csr_array(matrix.values).T
        if not matrix.rows or table.min() < 0 or table.max() > 1:
            raise InputError(f"{path.name} must name its rows and columns, and hold weights from 0 to 1")
        parameters, observations = control.parameters, control.observations
        forgiving = control.options.flag("ies_localizer_forgive_missing")
        for titles, known in ((matrix.rows, observations), (matrix.columns, parameters)):
            if not forgiving and (unknown := sorted(set(titles) - {*known.names, *known.groups})):
                raise InputError(
                    f"{path.name} names {listing(unknown, len(unknown))}, which {control.path.name} does not. "
                    "Its rows must be observations or their groups, and its columns parameters or theirs"
                )
        self._parameters = _places(matrix.columns, parameters.names, parameters.groups)
        self._observations = _places(matrix.rows, observations.names, observations.groups)
        self.names_parameter: Flags = self._parameters != _ABSENT
        self.names_observation: Flags = self._observations != _ABSENT
        self.names_observation[observations.outputs :] = True
        # A last row serves the parameters that are absent, and a last column the prior information.
        columns = sparse.hstack([table, np.ones((table.shape[0], 1))])
        self._table = sparse.vstack([columns, sparse.csr_array((1, columns.shape[1]))], format="csr")

    def weights(self, parameters: Indices, data: Indices) -> Weights:
        """For a problem that holds these parameters and these observations, in this order."""
        return Weights(self._table, self._parameters[parameters], self._observations[data])


def _places(titles: Sequence[str], names: Sequence[str], groups: Sequence[str]) -> Indices:
    """Where each name stands among the titles, or else where its group does."""
    index = {title: at for at, title in enumerate(titles)}
    return np.array([index.get(name, index.get(group, _ABSENT)) for name, group in zip(names, groups, strict=True)])
