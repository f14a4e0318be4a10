"""Which lines under a header are rows of values, and which are blank, comments, units or a footer."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest

import numpy as np

from enkal.errors import InputError
from enkal.formats.cells import COMMENT_MARKS, MISSING, has_number, is_number, plain
from enkal.formats.dates import looks_like_date, time_of_day
from enkal.formats.grid import Grid
from enkal.formats.source import Source
from enkal.formats.tables.header import HEADER_WITHIN, header_among, lack_of_header
from enkal.formats.tables.table import Table

_MOST_UNIT_ROWS = 3
"""Loggers write units, then a statistic such as Avg, and programs draw a rule."""
_MARKS = "".join(COMMENT_MARKS)
_SPREADSHEET_ERROR = re.compile(r"#[A-Z]+[/!?]")
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_NO_UNIT = re.compile(r"[-=_\u2013\u2014]*|name|id|text|string|label|units?:?|none", re.I)
_DIGITS_OF_A_UNIT = re.compile(r"^(1/|#/|10\^-?\d+)|(?<=/)10+|(?<=[^\W\d]|[\^)*])-?\d(?![\d.,])")


def table_of_rows(source: Source, rows: Iterable[Sequence[str]], titles: Sequence[str] = ()) -> Table:
    """From all of a sheet's rows, the header and whatever is above it included, unless it has `titles` apart."""
    numbered = ((line, row) for line, row in enumerate(rows, 1) if line > source.form.skip and any(row))
    head: list[tuple[int, Sequence[str]]] = [(0, titles)] if titles and source.names else []
    head += islice(numbered, HEADER_WITHIN)
    header_titles: list[str] = []
    if head and source.names:
        quoted = [";".join('"{}"'.format(cell.replace('"', '""')) for cell in row) for _, row in head]
        as_text = replace(source, form=replace(source.form, separator=";", widths=None))
        if not (header := header_among(as_text, quoted)):
            raise lack_of_header(as_text, quoted, " ".join(head[-1][1]).strip())
        header_titles, head = header.titles, head[header.at + 1 :]
    elif not head:
        raise InputError(f"{source.name} is empty")
    return only_values(Table(source, header_titles, Grid.of_numbered(chain(head, numbered)), row_word="row"))


def only_values(table: Table) -> Table:
    """The table without the lines that are no rows of values."""
    for others in (_blank, _repeated_headers, _comments, _units):
        if rows := others(table):
            table = table.without(rows)
    if table.source.by_hand and table.source.columns and table.header:
        _refuse_other_separators(table)
        table = table.without(rows) if (rows := _footer(table)) else table
    if not len(table):
        raise InputError(f"{table.name} has no rows of values")
    return table


def _blank(table: Table) -> list[int]:
    rows = table.grid.rows_beginning([""])
    return rows[table.grid.lengths(rows) == 0].tolist()


def _repeated_headers(table: Table) -> list[int]:
    """A program that writes pages repeats the header on each, and perhaps the units."""
    grid, header = table.grid, table.header or [""]
    alike = np.intersect1d(grid.rows_beginning(header[:1]), grid.rows_beginning(header[-1:], len(header) - 1), True)
    alike = alike[grid.lengths(alike) == len("".join(header))]
    repeats = [row for row in alike.tolist() if grid.row(row) == table.header]
    units = [grid.row(row) for row in _units(table)] if repeats else []
    under = [(row + at, cells) for row in repeats for at, cells in enumerate(units, 1)]
    return repeats + [row for row, cells in under if row < len(grid) and grid.row(row) == cells]


def _comments(table: Table) -> list[int]:
    """`#2,5,1.3` may be a row that was commented out, or one of the well #2. The first column often shows which."""
    grid, stated = table.grid, table.source.form.comment
    if stated == "":
        return []
    marks = COMMENT_MARKS if stated is None else (stated,)
    candidates = {row: grid.row(row) for row in grid.rows_beginning(marks).tolist()}
    marked = {
        row: cells
        for row, cells in candidates.items()
        if cells[0].startswith(marks) and not _SPREADSHEET_ERROR.match(cells[0])
    }
    doubtful = [] if stated else [row for row, cells in marked.items() if _may_be_a_row(table, row, cells)]
    if not doubtful:
        return list(marked)
    unmarked = np.delete(grid.firsts, list(marked))
    others = set(map(plain, set(grid.texts(unmarked))))
    if others and sum(map(_is_value, others)) > len(others) / 2:
        return list(marked)
    names = [row for row in doubtful if plain(marked[row][0].lstrip(_MARKS + " ")) not in others]
    picked_by_name = not table.source.by_hand and 0 in map(table.index, table.source.keys)
    if names and others and not picked_by_name:
        first = marked[names[0]][0]
        mark = next(mark for mark in marks if first.startswith(mark))
        raise InputError(
            f"{table.where(names[0])}: {first!r} could be a name, or begin a comment. "
            f'Set comment = "" for the first, or comment = "{mark}" for the second'
        )
    return sorted(marked.keys() - set(names))


def _may_be_a_row(table: Table, row: int, cells: list[str]) -> bool:
    """A # before a blank and a word always begins a comment. So does any mark that blanks set apart from a row."""
    if re.match(r"#+ +[^\d ]", cells[0]) or (table.separator == " " and not cells[0].strip(_MARKS)):
        return False
    return not table.misshapen[row] and len(cells) > max(table.used, default=0) and has_number(cells[1:])


def _units(table: Table) -> list[int]:
    if (stated := table.source.form.unit_rows) is not None:
        return list(range(min(stated, len(table))))
    top = [table.grid.row(row) for row in range(min(_MOST_UNIT_ROWS + 1, len(table)))] if table.header else []
    values = next(filter(has_number, top), None)
    count = 0
    while values and _holds_units(table, top[count], values):
        count += 1
    return list(range(count))


def _holds_units(table: Table, cells: list[str], values: list[str]) -> bool:
    """Whether there is a unit above each number of a row of `values`, and what is above its names is none of them."""
    if all(cell.casefold() in MISSING or table.source.form.is_no_data_text(cell) for cell in cells):
        return False
    if table.separator == " " and len(cells) != len(values):  # a column without a unit leaves no trace
        return all(map(_is_unit, cells)) and not all(cell.isalnum() for cell in cells)
    pairs = list(zip_longest(cells, values, fillvalue=""))
    keys = [pairs[index] for index in map(table.index, table.source.keys) if index < len(pairs)]
    lacks_its_key = any(cell and _is_value(value) for cell, value in keys)
    return all(
        _is_unit(cell) and (lacks_its_key or _is_value(value) or not value or _is_no_name(cell))
        for cell, value in pairs
    )


def _is_unit(cell: str) -> bool:
    if _BRACKETED.fullmatch(cell):
        return not is_number(cell[1:-1])
    return not re.search(r"\d|^[<>*#]|^=\w", _DIGITS_OF_A_UNIT.sub("", cell))


def _is_no_name(cell: str) -> bool:
    return bool(_BRACKETED.fullmatch(cell) or _NO_UNIT.fullmatch(cell))


def _is_value(cell: str) -> bool:
    return is_number(cell) or looks_like_date(cell) or time_of_day(cell) is not None


def _refuse_other_separators(table: Table) -> None:
    """A row that was typed with another separator ends early, and would pass for one without a value."""
    index = table.used[0]
    for row in np.flatnonzero(table.grid.counts <= index).tolist() if table.separator.strip(" ") else ():
        line = table.separator.join(table.grid.row(row))
        for separator in (";", "\t", ",", None):
            cells = line.split(separator)
            if index < len(cells) <= table.width and is_number(cells[index].strip()):
                raise InputError(
                    f"{table.where(row)}: this row does not have {table.separator!r} between its cells, as the header "
                    "has. Mend it, or put # and a blank before it"
                )


def _footer(table: Table) -> list[int]:
    """Last lines of plain text, such as the source of the data."""
    if table.used[0] == 0:
        return []
    row = len(table)
    while row and table.grid.counts[row - 1] == 1 and not re.search(r"^[-+]?\d", table.grid.row(row - 1)[0]):
        row -= 1
    return list(range(row, len(table)))
