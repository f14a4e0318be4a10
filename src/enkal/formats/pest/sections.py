"""A control file cut into its sections, whose rows lie in the file itself or in the external tables that it names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from enkal.errors import InputError, listing
from enkal.formats.pest.lines import Line, lines_of
from enkal.formats.pest.matrices import csv_rows

USED = (
    "control data",
    "control data keyword",
    "parameter data",
    "observation groups",
    "observation data",
    "model command line",
    "model input",
    "model output",
    "model input/output",
    "prior information",
    "regularization",
)
UNUSED = (
    "parameter groups",
    "singular value decomposition",
    "automatic user intervention",
    "svd assist",
    "lsqr",
    "sensitivity reuse",
    "derivatives command line",
    "predictive analysis",
    "pareto",
    "randomized jacobian",
    "simultaneous parameter increments",
    "rrf",
)
"""These only steer PEST's own algorithms."""

_EMPTY = ("", "nan")  # as pandas writes a missing value


class Row(NamedTuple):
    """One parameter, observation or pair of files, by PEST's names for its columns. An empty cell is left out."""

    line: Line
    cells: dict[str, str]

    def text(self, column: str) -> str:
        return self.cells.get(column) or self.line.refuse(f"{column.upper()} is missing")

    def real(self, column: str, default: float | None = None) -> float:
        if default is not None and column not in self.cells:
            return default
        return self.line.real(column.upper(), self.text(column))


class Sections:
    """`options` are the lines that begin with ++, and `tables` the external files that have been read."""

    def __init__(self, path: Path) -> None:
        self.path, self.options, self.tables = path, list[Line](), list[Path]()
        self._lines: dict[str, list[Line]] = {}
        first, *rest = lines_of(path) or [Line(path.name, 1, "")]
        if not first.text.lower().startswith("pcf"):
            first.refuse(f"a control file must begin with pcf, not {first.text[:40]!r}")
        section = None
        for line in rest:
            if line.text.startswith("++"):
                self.options.append(line)
            elif line.text.startswith("*"):
                section = self._lines.setdefault(_title(line), [])
            elif section is None:
                line.refuse("a section must begin here, such as * control data")
            else:
                section.append(line)

    def lines(self, title: str) -> list[Line]:
        return self._lines.get(title, [])

    def unused(self) -> list[str]:
        return [f"* {title}" for title in UNUSED if self.lines(title) or self.lines(f"{title} external")]

    def external(self, title: str, needed: Sequence[str], aliases: Mapping[str, str]) -> list[Row]:
        """The rows of all of a section's external tables."""
        rows = []
        for line in self.lines(f"{title} external"):
            name, *rest = line.words()
            settings = _settings(line, " ".join(rest).replace("=", " ").split())
            self.tables.append(line.existing(self.path.parent, name))
            separator = settings.get("sep")
            (header, titles), *body = csv_rows(self.tables[-1], " " if separator in ("w", "W") else separator)
            given = [each.lower() for each in titles]
            columns = [each if aliases.get(each) in given else aliases.get(each, each) for each in given]
            if lacking := [column for column in needed if column not in columns]:
                header.refuse(
                    f"the header lacks {listing(lacking, len(lacking))}. It must be the first line. If blanks separate "
                    f"the columns, write '{name} sep=w' in {line.file}"
                )
            empty = {*_EMPTY, settings.get("missing_values", "").lower()}
            for where, cells in body:
                if len(cells) != len(columns):
                    where.refuse(f"it has {len(cells)} cells, but the header has {len(columns)}")
                pairs = zip(columns, cells, strict=True)
                rows.append(Row(where, {column: cell for column, cell in pairs if cell.lower() not in empty}))
        return rows

    def missing(self, title: str) -> InputError:
        return InputError(f"{self.path.name} has no section * {title}, or that section is empty")


def row_of(line: Line, columns: Sequence[str], needed: int) -> Row:
    """A line of the control file itself, of which the first `needed` columns must be there."""
    if len(words := line.words()) < needed:
        line.refuse(f"it has {len(words)} items, but needs {' '.join(columns[:needed]).upper()}")
    return Row(line, dict(zip(columns, words, strict=False)))


def _title(line: Line) -> str:
    def letters(text: str) -> str:
        return re.sub(r"[^a-z]", "", text.lower()).replace("isation", "ization").replace("ised", "ized")

    for title in (*USED, *UNUSED):
        for form in (title, f"{title} external"):
            if letters(form) == letters(line.text):
                return form
    return line.refuse(f"the section {line.text[:60]!r} is not supported")


def _settings(line: Line, words: list[str]) -> dict[str, str]:
    settings = {key.lower().removesuffix("s"): value for key, value in zip(words[::2], words[1::2], strict=False)}
    if len(words) % 2 or settings.keys() - {"sep", "missing_value"} or len(settings.get("sep", ",")) != 1:
        line.refuse("only sep=CHARACTER and missing_values=TEXT may follow the name of an external file")
    return {"missing_values" if key == "missing_value" else key: value for key, value in settings.items()}
