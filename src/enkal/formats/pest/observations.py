"""The observations of a control file, and its prior information: equations that observe the parameters themselves."""

import re
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from enkal.formats.pest.lines import Line
from enkal.formats.pest.parameters import Parameters, indexed
from enkal.formats.pest.sections import Row, Sections, row_of
from enkal.linalg.backend import Flags, Floats

_COLUMNS = ("obsnme", "obsval", "weight", "obgnme")
_ALIASES = {"name": "obsnme", "value": "obsval", "group": "obgnme"}
_EQUATION_COLUMNS = ("pilbl", "equation", "weight", "obgnme")
_LESS, _GREATER = ("l_", "less", "<@"), ("g_", "greater", ">@")
_TERM = re.compile(r"\s*([+-]?)\s*([^\s*]+)\s*\*\s*(?:log\s*\(\s*([^\s()]+)\s*\)|(\S+))\s*", re.I)


@dataclass(frozen=True, eq=False)
class Observations:
    """The model's outputs in the order of the control file, and after them the equations of prior information.

    An output costs nothing from `lower` to `upper`. Both are its value, unless it is an inequality. `sd` is NaN where
    no standard_deviation is stated. `equations` has a row for each equation and a column for each parameter, and
    multiplies the decimal logarithms of those that are log-transformed.
    """

    names: list[str]
    groups: list[str]
    lines: list[Line]
    values: Floats
    lower: Floats
    upper: Floats
    weights: Floats
    sd: Floats
    equations: sparse.csr_array

    @property
    def outputs(self) -> int:
        """How many of them the model gives."""
        return len(self.names) - self.equations.shape[0]

    @property
    def regularizing(self) -> Flags:
        return np.array([group.startswith("regul") for group in self.groups])

    def residuals(self, outputs: Floats) -> Floats:
        """Measured minus modelled, as PEST has it, and zero where an inequality holds."""
        return np.clip(outputs, self.lower, self.upper) - outputs


def read_observations(sections: Sections, parameters: Parameters) -> Observations:
    rows = [row_of(line, _COLUMNS, len(_COLUMNS)) for line in sections.lines("observation data")]
    rows += sections.external("observation data", _COLUMNS, _ALIASES)
    if not rows:
        raise sections.missing("observation data")
    _refuse_other_problems(rows)
    stated = _equation_rows(sections)
    equations = _equations(stated, parameters)
    for row in stated:
        value = row.text("equation").partition("=")[2].strip()
        rows.append(Row(row.line, row.cells | {"obsnme": row.text("pilbl"), "obsval": value}))
    values, weights, sd = (
        np.array([row.real(column, default) for row in rows])
        for column, default in (("obsval", None), ("weight", None), ("standard_deviation", np.nan))
    )
    for at in np.flatnonzero((weights < 0) | ((sd <= 0) & (weights > 0))):
        rows[at].line.refuse("a weight cannot be negative, and a standard_deviation must be above zero")
    groups = [row.text("obgnme").lower() for row in rows]
    lower, upper = np.array(list(map(_limits, rows, groups, values.tolist()))).T
    lines = [row.line for row in rows]
    return Observations(list(indexed(rows, "obsnme")), groups, lines, values, lower, upper, weights, sd, equations)


def _refuse_other_problems(rows: list[Row]) -> None:
    """Columns of an external table with which PEST++ would solve something else."""
    for row in rows:
        if row.cells.get("cycle") != rows[0].cells.get("cycle"):
            row.line.refuse("the column cycle is not supported: enkal fits all of the data at once")
        if row.cells.get("drop_violations", "false").lower() not in ("false", "0", "0.0"):
            row.line.refuse("the column drop_violations is not supported. Give the inequality a high weight instead")


def _limits(row: Row, group: str, value: float) -> tuple[float, float]:
    if row.cells.keys() & {"greater_than", "less_than"}:
        lower, upper = row.real("greater_than", -np.inf), row.real("less_than", np.inf)
        return (lower, upper) if lower <= upper else row.line.refuse("greater_than is above less_than")
    return -np.inf if group.startswith(_LESS) else value, np.inf if group.startswith(_GREATER) else value


def _equation_rows(sections: Sections) -> list[Row]:
    whole: list[Line] = []
    for line in sections.lines("prior information"):
        if line.text.startswith("&") and whole:
            whole[-1] = whole[-1]._replace(text=f"{whole[-1].text} {line.text[1:]}")
        else:
            whole.append(line)
    rows = []
    for line in whole:
        label, *words = line.text.split()
        if len(words) < len(_EQUATION_COLUMNS) or len(line.text.partition("=")[2].split()) != 3:
            line.refuse("prior information is written as in: label 1.0 * a - 2.0 * log(b) = value weight group")
        rows.append(Row(line, dict(zip(_EQUATION_COLUMNS, (label, " ".join(words[:-2]), *words[-2:]), strict=True))))
    return rows + sections.external("prior information", _EQUATION_COLUMNS, {})


def _equations(rows: list[Row], parameters: Parameters) -> sparse.csr_array:
    index = {name: at for at, name in enumerate(parameters.names)}
    entries = [(at, *term) for at, row in enumerate(rows) for term in _terms(row, index, parameters)]
    equation, parameter, factor = np.reshape(entries, (-1, 3)).T
    return sparse.csr_array((factor, (equation.astype(int), parameter.astype(int))), (len(rows), len(index)))


def _terms(row: Row, index: dict[str, int], parameters: Parameters) -> list[tuple[int, float]]:
    """The index and the factor of each parameter on the left of an equation."""
    text, terms, at = row.text("equation").partition("=")[0], list[tuple[int, float]](), 0
    while at < len(text) or not terms:
        if not (found := _TERM.match(text, at)) or (terms and not found[1]):
            row.line.refuse(f"a term such as + 1.0 * name or - 1.0 * log(name) is expected at {text[at:][:40]!r}")
        sign, factor, logged, plain = found.groups()
        if (name := (logged or plain).lower()) not in index:
            row.line.refuse(f"{name} is not a parameter")
        if parameters.fixed[index[name]] or parameters.parents[index[name]] != index[name]:
            row.line.refuse(f"{name} is fixed or tied, so it can have no prior information")
        if bool(logged) != parameters.log[index[name]]:
            form = f"is not log-transformed, so write {name}" if logged else f"is log-transformed, so write log({name})"
            row.line.refuse(f"{name} {form}")
        terms.append((index[name], row.line.real("a factor", factor) * (-1 if sign == "-" else 1)))
        at = found.end()
    return terms
