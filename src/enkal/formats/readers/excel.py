"""Excel workbooks, through openpyxl."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Any
from xml.etree.ElementTree import ParseError

from enkal.errors import InputError, listing, optional
from enkal.formats.cells import plain
from enkal.formats.dates import duration_text
from enkal.formats.source import Source
from enkal.formats.tables.header import HEADER_WITHIN
from enkal.formats.tables.rows import table_of_rows
from enkal.formats.tables.table import Table


def table(source: Source) -> Table:
    openpyxl = optional("openpyxl", "excel")
    try:
        with zipfile.ZipFile(source.path) as archive:
            source.refuse_if_too_large(sum(part.file_size for part in archive.infolist()))
        with source.path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about styles and extensions, which hold no values
            books = [openpyxl.load_workbook(file, read_only=True, data_only=values) for values in (True, False)]
            with closing(books[0]), closing(books[1]):
                name = _sheet(source, *books)
                on_sheet = (
                    replace(source, name=f"{source.name}, sheet {name!r}") if len(books[0].worksheets) > 1 else source
                )
                return table_of_rows(on_sheet, _rows(source, books[0][name], books[1][name]))
    except InputError:
        raise
    except (zipfile.BadZipFile, ParseError, KeyError, ValueError, TypeError, OSError) as error:
        raise InputError(f"{source.name} cannot be read as an Excel workbook: {error}") from None


def _sheet(source: Source, values: Any, formulas: Any) -> str:
    """The one that is named, or else the only one that has the wanted columns."""
    names, stated = [sheet.title for sheet in values.worksheets], source.form.sheet
    if stated is not None:
        found = [name for name in names if plain(name) == plain(stated)]
        if not found:
            raise InputError(f"{source.name} has no sheet {stated!r}, only {listing(map(repr, names), len(names), 12)}")
        return found[0]
    wanted, scores = set(map(plain, source.names)), {}
    for name in names:
        top = list(islice(filter(any, _rows(source, values[name], formulas[name])), HEADER_WITHIN))
        scores[name] = max((len(wanted & set(map(plain, row))) for row in top), default=-1)
    best = [name for name in names if scores[name] == max(scores.values())]
    if len(best) > 1 and scores[best[0]] == len(wanted):
        raise InputError(
            f"{source.name} has such a table on the sheets {listing(map(repr, best), len(best))}. Set sheet"
        )
    return best[0]


def _rows(source: Source, values: Any, formulas: Any) -> Iterator[list[str]]:
    """A formula that was never calculated has no value, but must not pass for an empty cell."""
    values.reset_dimensions()  # some programs state a size that leaves rows out
    formulas.reset_dimensions()
    written = enumerate(formulas.iter_rows(values_only=True))
    for at, row in enumerate(values.iter_rows()):
        texts = [_text(cell.value, source.form.decimal or ".") for cell in row]
        if empty := [index for index, cell in enumerate(row) if cell.value is None and cell.data_type == "n"]:
            as_written = next(cells for other, cells in written if other == at)
            for index in empty:
                texts[index] = "" if as_written[index] is None else f"={str(as_written[index]).removeprefix('=')}"
        yield texts


def _text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    if isinstance(value, timedelta):
        return duration_text(value)
    return "" if value is None else str(value)
