"""The parameters of a control file: adjustable, fixed or tied."""

from dataclasses import dataclass

import numpy as np

from enkal.formats.pest.lines import Line
from enkal.formats.pest.options import Options
from enkal.formats.pest.sections import Row, Sections, row_of
from enkal.linalg.backend import Flags, Floats, Indices

_COLUMNS = ("parnme", "partrans", "parchglim", "parval1", "parlbnd", "parubnd", "pargp", "scale", "offset", "dercom")
_NEEDED = ("parnme", "partrans", "parval1", "parlbnd", "parubnd", "pargp")
_ALIASES = dict(zip(("name", "transform", "value", "lower_bound", "upper_bound", "group"), _NEEDED, strict=True))
_TRANSFORMS = ("log", "none", "fixed", "tied")


@dataclass(frozen=True, eq=False)
class Parameters:
    """A value for each, in the order of the control file and before scale and offset.

    `parents` has the index of the parameter that each follows, which is its own unless it is tied. `sd` is NaN where
    no standard_deviation is stated, and is that of the decimal logarithm where `log` holds. `commands` is DERCOM.
    `mean` is NaN where none is stated too, but is never a logarithm.
    """

    names: list[str]
    groups: list[str]
    lines: list[Line]
    log: Flags
    fixed: Flags
    parents: Indices
    initial: Floats
    lower: Floats
    upper: Floats
    scale: Floats
    offset: Floats
    mean: Floats
    sd: Floats
    commands: Floats

    @property
    def tied(self) -> Flags:
        return self.parents != np.arange(len(self.names))

    @property
    def adjustable(self) -> Indices:
        return np.flatnonzero(~self.fixed & ~self.tied)

    @property
    def ratios(self) -> Floats:
        """Of each value to its parent's."""
        return np.divide(self.initial, self.initial[self.parents], out=np.ones(len(self.names)), where=self.tied)

    def limits(self, with_tied: bool) -> tuple[Floats, Floats]:
        """The bounds, narrowed if need be so that tied parameters keep to their own."""
        lower, upper = self.lower.copy(), self.upper.copy()
        if with_tied:
            tied = self.tied & (self.ratios != 0)
            edges = np.sort(np.stack([lower, upper])[:, tied] / self.ratios[tied], axis=0)
            np.maximum.at(lower, self.parents[tied], edges[0])
            np.minimum.at(upper, self.parents[tied], edges[1])
            for at in self.adjustable[(lower >= upper)[self.adjustable]]:
                self.lines[at].refuse(
                    f"the bounds of the parameters that are tied to {self.names[at]} leave it no room"
                )
        return lower, upper


def read_parameters(sections: Sections, options: Options) -> Parameters:
    rows, ties = _rows(sections)
    index = indexed(rows, "parnme")
    transforms = np.array([row.text("partrans").lower() for row in rows])
    for at in np.flatnonzero(~np.isin(transforms, _TRANSFORMS)):
        rows[at].line.refuse(f"PARTRANS must be {', '.join(_TRANSFORMS)}, not {rows[at].cells['partrans']!r}")

    def column(name: str, default: float | None = None) -> Floats:
        return np.array([row.real(name, default) for row in rows])

    groups, parents = [row.text("pargp").lower() for row in rows], _parents(rows, ties, index, transforms)
    if options.flag("tie_by_group"):
        _tie_by_group(parents, groups, transforms)
    parameters = Parameters(
        names=list(index),
        groups=groups,
        lines=[row.line for row in rows],
        log=transforms == "log",
        fixed=transforms == "fixed",
        parents=parents,
        initial=column("parval1"),
        lower=column("parlbnd"),
        upper=column("parubnd"),
        scale=column("scale", 1.0),
        offset=column("offset", 0.0),
        mean=column("mean", np.nan),
        sd=column("standard_deviation", np.nan),
        commands=column("dercom", 1.0),
    )
    _check(parameters)
    return parameters


def indexed(rows: list[Row], column: str) -> dict[str, int]:
    """The place of each row by its name, which must be its own."""
    index: dict[str, int] = {}
    for at, row in enumerate(rows):
        if (first := index.setdefault(name := row.text(column).lower(), at)) != at:
            row.line.refuse(f"{name} is also on line {rows[first].line.number} of {rows[first].line.file}")
    return index


def _rows(sections: Sections) -> tuple[list[Row], list[Row]]:
    """Those that state a parameter, and those that name a tied one's parent."""
    rows, ties = [], []
    for line in sections.lines("parameter data"):
        if len(words := line.words()) == 2:
            ties.append(Row(line, dict(zip(("parnme", "partied"), words, strict=True))))
        elif "=" in words[1:2] or (len(words) < len(_NEEDED) and "=" in line.text):
            line.refuse("the secondary parameters of PEST_HP are not supported. Work them out in the model's script")
        else:
            rows.append(row_of(line, _COLUMNS, needed=len(_COLUMNS) - 1))
    rows += sections.external("parameter data", _NEEDED, _ALIASES)
    if not rows:
        raise sections.missing("parameter data")
    return rows, ties + [row for row in rows if "partied" in row.cells and row.text("partrans").lower() == "tied"]


def _parents(rows: list[Row], ties: list[Row], index: dict[str, int], transforms: np.ndarray) -> Indices:
    parents = np.arange(len(rows))
    for tie in ties:
        child, parent = tie.text("parnme").lower(), tie.text("partied").lower()
        if child not in index or transforms[index[child]] != "tied":
            tie.line.refuse(f"a line of two names ties the first to the second, but no parameter {child} is tied")
        if parent not in index or transforms[index[parent]] in ("fixed", "tied"):
            tie.line.refuse(f"{child} is tied to {parent}, which is not an adjustable parameter")
        if parents[index[child]] not in (index[child], index[parent]):
            tie.line.refuse(f"{child} is tied to two parameters")
        parents[index[child]] = index[parent]
    for at in np.flatnonzero((transforms == "tied") & (parents == np.arange(len(rows)))):
        rows[at].line.refuse(f"{rows[at].cells['parnme']} is tied, but nothing says to which parameter")
    return parents


def _tie_by_group(parents: Indices, groups: list[str], transforms: np.ndarray) -> None:
    """Ties each to the first of its group, leaving out those that are tied already or have others tied to them."""
    alone = np.bincount(parents, minlength=len(parents)) == 1
    firsts: dict[str, int] = {}
    for at in np.flatnonzero(alone & (transforms != "fixed")).tolist():
        parents[at] = firsts.setdefault(groups[at], at)


def _check(given: Parameters) -> None:
    adjustable = ~given.fixed & ~given.tied
    faults = {
        "has no room between its bounds. To hold it at one value, make it fixed": given.lower >= given.upper,
        "starts outside its bounds": (given.initial < given.lower) | (given.initial > given.upper),
        "is log-transformed, so its lower bound must be above zero": given.log & (given.lower <= 0),
        "has a SCALE of zero": given.scale == 0,
        "needs a standard_deviation above zero, or none": given.sd <= 0,
    }
    for problem, found in faults.items():
        for at in np.flatnonzero(found & adjustable):
            given.lines[at].refuse(f"{given.names[at]} {problem}")
    for at in np.flatnonzero(given.tied & (given.initial[given.parents] == 0)):
        given.lines[at].refuse(f"{given.names[at]} is tied to a parameter that starts at zero, so they have no ratio")
