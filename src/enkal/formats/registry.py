"""The file formats that data and outputs may have. A new one is a module in `readers` and a line in `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from enkal.errors import InputError
from enkal.formats.source import Source
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Floats


@dataclass(frozen=True)
class Format:
    """A kind of file, and the module in `formats.readers` that reads it. That has one or both of these functions.

    `table(source)` reads columns, whose rows can be matched by keys. It serves data and outputs. `array(source)` reads
    an output's numbers in their order and shape, where no keys are given. Each raises `InputError` for a bad file.

    Args:
        module: Its name. It is imported when a file of this kind is first read.
        suffixes: How the names of such files end, in lower case.
        signatures: First bytes by which such a file is known under any name.
    """

    module: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()

    @property
    def table(self) -> Callable[[Source], Table] | None:
        return self._reader("table")

    @property
    def array(self) -> Callable[[Source], Floats] | None:
        return self._reader("array")

    def _reader(self, name: str) -> Any:
        return getattr(import_module(f"enkal.formats.readers.{self.module}"), name, None)


TEXT = Format("text", ())
FORMATS = (
    Format("excel", (".xlsx", ".xlsm")),
    Format("netcdf", (".nc", ".nc4", ".cdf"), signatures=(b"CDF\x01", b"CDF\x02", b"\x89HDF")),
    Format("json_file", (".json",)),
    Format("npy", (".npy",)),
)

_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "a workbook in Excel's old format, or one with a password",
    b"PK\x03\x04": "a ZIP archive, or a spreadsheet that is not named .xlsx",
    b"\x1f\x8b": "compressed with gzip",
    b"%PDF": "a PDF document",
    b"PAR1": "a Parquet table",
    b"SQLite format": "an SQLite database",
    b"MATLAB 5.0 MAT": "a MATLAB file",
    b"CDF\x05": "NetCDF's 64-bit data variant",
}
"""Binary files that people take for tables, by their first bytes."""


def format_named(file: str) -> Format:
    return next((each for each in FORMATS if file.lower().endswith(each.suffixes)), TEXT)


def format_of(source: Source) -> Format:
    """By the file's name, or else by its first bytes. What is nothing else is text."""
    found, first = format_named(source.path.name), source.first_bytes()
    if found is not TEXT:
        return found
    for signature, kind in _NOT_READ.items():
        if first.startswith(signature):
            raise InputError(f"{source.name} is a binary file: {kind}. Save it as UTF-8 CSV, .xlsx or NetCDF")
    return next((each for each in FORMATS if first.startswith(each.signatures)), TEXT)


def read_table(source: Source) -> Table:
    if not (reader := format_of(source).table):
        raise InputError(f"{source.name} holds no table with rows and columns. Save it as CSV")
    return reader(source)
