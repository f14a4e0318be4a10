"""The prior of a control file, as PEST++ forms it: from the bounds, from parcov, or from an ensemble."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from enkal.cli.pest.grouping import FEW, element_labels, grouped, unlike, within
from enkal.cli.pest.values import Assignment
from enkal.errors import InputError, counted, listing
from enkal.formats.pest.control import Control
from enkal.formats.pest.covariances import read_uncertainty
from enkal.formats.pest.matrices import read_matrix
from enkal.linalg.backend import Flags, Floats, Indices
from enkal.problem.priors.copula import Block, Copula
from enkal.problem.priors.distributions import Entry, Marginals
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.quantiles import CLOSED_FORMS

_SIGMA_RANGE = 4.0  # PEST++'s default for the number of standard deviations from one bound to the other
_WIDEST_STEP = 10.0  # as a factor on the initial value; PEST's usual FACPARMAX and RELPARMAX


class PestPrior:
    """A Gaussian in the parameters or, where they are log-transformed, in their decimal logarithms.

    One of `normal` and `ensemble` fills `entries`, for the parameters in `free`. `notes` are for the user.
    """

    def __init__(self, control: Control, free: Indices) -> None:
        self._control, self._parameters, self.free = control, control.parameters, free
        given = control.parameters
        self.entries: dict[str, Any] = {}
        self.places: dict[str, Indices] = {}
        self.held, self.notes, self.files = given.initial.copy(), list[str](), list[Path]()
        self._logarithms: set[str] = set()
        self.limits = given.limits(with_tied=control.options.flag("enforce_tied_bounds"))
        self.mean = self.transformed(given.initial)
        spread = self.transformed(given.upper) - self.transformed(given.lower)
        from_bounds = spread / (control.options.positive("par_sigma_range") or _SIGMA_RANGE)
        self.sd = np.where(np.isnan(given.sd), from_bounds, given.sd)
        self.blocks: list[Block] = []

    def transformed(self, values: Floats) -> Floats:
        """A value for each parameter, along the last axis, on the scale of its Gaussian."""
        return np.log10(values, out=values.astype(float), where=self._parameters.log & (values > 0))

    def assignment(self) -> Assignment:
        given = self._parameters
        return Assignment(self.places, frozenset(self._logarithms), self.held, given.parents, given.ratios)

    def initial(self) -> dict[str, Floats]:
        """The initial values, as the entries hold them."""
        return {
            key: np.log10(self.held[at]) if key in self._logarithms else self.held[at]
            for key, at in self.places.items()
        }

    def labels(self) -> dict[str, str]:
        """PEST's name for each value of the entries."""
        labels = element_labels(self.places, self._parameters.names)
        return {
            key: f"log10({name})" if key.rpartition("[")[0] in self._logarithms else name
            for key, name in labels.items()
        }

    def read_means(self) -> None:
        """Centres it on the column mean, as PESTPP-IES does where that is within the bounds."""
        given, free = self._parameters, self.free
        usable = (given.lower <= given.mean) & (given.mean <= given.upper)
        self.mean = self.transformed(np.where(usable, given.mean, given.initial))
        if len(outside := free[~usable[free] & ~np.isnan(given.mean[free])]):
            names = listing((given.names[at] for at in outside), len(outside))
            self.notes.append(f"The mean of {names} is outside the bounds. As in PEST++, PARVAL1 takes its place.")

    def read_covariance(self) -> None:
        if not (path := self._control.options.file("parcov")) or not len(self.free):
            return
        names = self._parameters.names
        stated = read_uncertainty(path, self._control.folder, [names[at] for at in self.free], names)
        if (known := ~np.isnan(stated.sd)).sum() == 0:
            self._control.options.line("parcov").refuse(f"{path.name} names none of the adjustable parameters")
        self.sd[self.free[known]] = stated.sd[known]
        self.blocks = [Block(self.free[block.indices], block.correlation) for block in stated.blocks]
        self.files += stated.files
        if len(rest := self.free[~known]):
            lacking = listing((names[at] for at in rest), len(rest))
            self.notes.append(f"{path.name} does not name {lacking}, whose prior is as it would be without parcov.")

    def as_scale_only(self) -> None:
        """For least squares, in which the prior only sets the size of the first steps. Bounds such as 1e10 set none."""
        given = self._parameters
        widest = np.where(given.log, np.log10(_WIDEST_STEP), _WIDEST_STEP * np.abs(given.initial))
        self.sd = np.where(widest > 0, np.minimum(self.sd, widest), self.sd)

    def normal(self, *, truncated: bool) -> None:
        """If `truncated`, each parameter's distribution is cut off at its bounds."""
        edges = [self.transformed(edge) for edge in self.limits] if truncated else None
        for key, indices in grouped(self.free, self._titles(), self.blocks).items():
            at = indices.reshape(()) if len(indices) == 1 and key == self._parameters.names[indices[0]] else indices
            entry: Entry = self._marginals(key, at, edges)
            if blocks := within(indices, self.blocks):
                entry = Copula(f"the covariance of {key}", entry, blocks)
            self._add(key, at, entry)

    def ensemble(self, path: Path, members: int | None, *, clipped: bool) -> None:
        """The first `members` realisations of a file, or all of them."""
        matrix, given = read_matrix(path), self._parameters
        values, names = matrix.dense(), matrix.columns
        if path.suffix.lower() == ".csv" and not self._control.options.flag("ies_csv_by_reals", default=True):
            values, names = values.T, matrix.rows
        columns = {name: at for at, name in enumerate(names)}
        if lacking := [given.names[at] for at in self.free if given.names[at] not in columns]:
            raise InputError(f"{path.name} has no realisations of {listing(lacking, len(lacking))}")
        if len(values := values[:members]) < 2:
            raise InputError(f"{path.name} gives {counted(len(values), 'realisation')}, and a prior needs at least 2")
        for at in np.flatnonzero(given.fixed):
            if given.names[at] in columns:
                self.held[at] = _one_value(path, given.names[at], values[:, columns[given.names[at]]])
        whole = np.tile(given.initial, (len(values), 1))
        whole[:, self.free] = values[:, [columns[given.names[at]] for at in self.free]]
        if clipped:
            whole[:, self.free] = np.clip(whole[:, self.free], *(edge[self.free] for edge in self.limits))
        for at in np.flatnonzero(given.log & (whole <= 0).any(axis=0)):
            raise InputError(f"{path.name}: {given.names[at]} is log-transformed, so its values must be above zero")
        self.files.append(path)
        self._add_draws(self.transformed(whole), clipped)

    def drawn(self, members: int, *, truncated: bool) -> None:
        """Realisations of `normal`, which are the same every time so that a study can be resumed."""
        before = set(self.entries)
        self.normal(truncated=truncated)
        whole, rng = np.tile(self._parameters.initial, (members, 1)), np.random.default_rng(0)
        for key in [key for key in self.entries if key not in before]:
            entry, scores = self.entries.pop(key), rng.standard_normal((members, self.places[key].size))
            whole[:, self.places.pop(key)] = entry.values(scores - scores.mean(axis=0))
        self._add_draws(self.transformed(whole), truncated)

    def _titles(self) -> Sequence[str]:
        return self._parameters.names if len(self.free) <= FEW else self._parameters.groups

    def _add(self, key: str, at: Indices, entry: Any) -> str:
        key = unlike(key, self.entries, "the rest")
        self.entries[key], self.places[key] = entry, at
        return key

    def _marginals(self, key: str, at: Indices, edges: list[Floats] | None) -> Marginals:
        mean, sd, log = self.mean[at], self.sd[at], self._parameters.log[at]
        support: Any = np.where(log, 0.0, -np.inf), np.inf
        cuts: list[Floats] = []
        if edges:
            support, cuts = [edge[at] for edge in self.limits], [(edge[at] - mean) / sd for edge in edges]
        identity = ["PEST", mean, sd, np.asarray(log, float), *cuts]
        return Marginals(f"the prior of {key}", partial(_quantile, mean, sd, log, cuts), support, identity)

    def _add_draws(self, transformed: Floats, clipped: bool) -> None:
        """Updates move them on this scale, so it is the one on which the problem holds them."""
        given, edges = self._parameters, [self.transformed(edge) for edge in self.limits]
        titles = [f"log10({title})" if log else title for title, log in zip(self._titles(), given.log, strict=True)]
        for key, indices in grouped(self.free, titles).items():
            at = indices.reshape(()) if len(self.free) <= FEW else indices
            key = self._add(
                key, at, Draws(transformed[:, at], bounds=[edge[at] for edge in edges] if clipped else None)
            )
            if given.log[indices[0]]:
                self._logarithms.add(key)


def _quantile(mean: Floats, sd: Floats, log: Flags, cuts: list[Floats], scores: Floats) -> Floats:
    values = mean + sd * (CLOSED_FORMS["truncnorm"](scores, *cuts) if cuts else scores)
    return np.where(log, 10.0**values, values)


def _one_value(path: Path, name: str, realisations: Floats) -> float:
    if np.ptp(realisations):
        raise InputError(
            f"{path.name} gives the fixed parameter {name} a different value in each realisation, which is not "
            "supported. Make it adjustable, and give it no weight in the localiser if the data are not to move it"
        )
    return float(realisations[0])
