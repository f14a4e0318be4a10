"""NetCDF files, through xarray. A variable is a column, and its coordinates are the columns beside it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from enkal.errors import InputError, listing, optional
from enkal.formats.cells import plain
from enkal.formats.grid import Grid
from enkal.formats.source import Column, Source
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Floats, Indices

_BYTES_IN_A_CELL = 10
"""About what a value takes in a text table, so that one limit holds for both."""
_DEFAULT_FILL = 9.969209968386869e36
"""What NetCDF puts where a program wrote nothing, if the variable has no _FillValue."""


def array(source: Source) -> Floats:
    with _opened(source) as dataset:
        if not source.columns and len(dataset.data_vars) != 1:
            raise InputError(f"{source.name} holds the variables {list(dataset.data_vars)[:12]}; name one")
        variable = _variable(source, dataset, (source.columns or list(dataset.data_vars))[0])
        return _filled(variable.values.astype(float, casting="same_kind"))


def table(source: Source) -> Table:
    """It has a row for each of the variable's values."""
    xarray = optional("xarray", "netcdf")
    with _opened(source) as dataset:
        titles = list(dict.fromkeys(source.used))
        variables = [_variable(source, dataset, title) for title in titles]
        if not variables:
            raise InputError(f"{source.name} needs a column, which names one of {list(dataset.data_vars)[:12]}")
        sizes = {name: size for each in variables for name, size in each.sizes.items()}
        if not source.keys and sum(size > 1 for size in sizes.values()) > 1:
            raise InputError(f"{source.name}: {titles[0]!r} has the dimensions {list(sizes)}. Give those as keys")
        if not any(len(each.dims) == len(sizes) for each in variables):
            shapes = ", ".join(
                f"{title!r} has {list(each.dims)}" for title, each in zip(titles, variables, strict=True)
            )
            raise InputError(f"{source.name}: the dimensions do not go together: {shapes}")
        picked = _wanted_places(source, dict(zip(titles, variables, strict=True)))
        variables = [each.isel(picked, missing_dims="ignore") for each in variables]
        sizes |= {name: len(places) for name, places in picked.items()}
        count = int(np.prod(list(sizes.values()), dtype=float))
        source.refuse_if_too_large(count * len(titles) * _BYTES_IN_A_CELL)
        spread = (xarray.Variable(each.dims, _texts(source, each)).set_dims(sizes) for each in variables)
        columns = [each.transpose(*sizes).values.ravel() for each in spread]
    if not count:
        raise InputError(f"{source.name} has no values of {titles[0]!r}")
    grid = Grid.of_numbered(enumerate(zip(*columns, strict=True), 1))
    return Table(source, list(map(str, titles)), grid, row_word="value")


def _wanted_places(source: Source, variables: dict[Column, Any]) -> dict[str, Indices]:
    """Along each dimension that a key picks from, so that a few wells do not cost the reading of a whole grid."""
    wanted: dict[str, Any] = {}
    for key in source.keys:
        if source.is_wanted and variables[key].ndim == 1:
            (dimension,), cells = variables[key].dims, _texts(source, variables[key]).tolist()
            wanted[dimension] = wanted.get(dimension, True) & source.is_wanted(key, cells)
    # Where nothing matches, the other values are needed for the message.
    return {dimension: np.flatnonzero(places) for dimension, places in wanted.items() if places.any()}


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    """A column such as "forecast/head" names a group, in which the keys are looked up too."""
    xarray, classic = optional("xarray", "netcdf"), source.first_bytes().startswith(b"CDF")
    group = str(source.columns[0]).rpartition("/")[0] if source.columns else ""
    options: dict[str, Any] = {"engine": "scipy"}
    if not classic:
        optional("h5netcdf", "netcdf")
        options = {"engine": "h5netcdf", "group": group or None, "phony_dims": "access"}
    try:
        with xarray.open_dataset(source.path, decode_times=False, decode_timedelta=False, **options) as dataset:
            yield dataset
    except InputError:
        raise
    except (OSError, ValueError, TypeError, IndexError, KeyError) as error:
        raise InputError(f"{source.name} cannot be read as NetCDF: {str(error).strip().splitlines()[0]}") from None


def _variable(source: Source, dataset: Any, column: Column) -> Any:
    names = list(dict.fromkeys([*dataset.variables, *dataset.dims]))
    wanted = str(column).rpartition("/")[2]
    found = [wanted] if wanted in names else [name for name in names if plain(name) == plain(wanted)]
    if len(found) != 1:
        raise InputError(f"{source.name} has no variable {column!r}, only {listing(names, len(names), 12)}")
    if found[0] not in dataset.variables:
        raise InputError(f"{source.name} has no values for the dimension {column!r}, so that cannot be a key")
    return dataset.variables[found[0]]


def _filled(values: Any) -> Any:
    return np.where(values == _DEFAULT_FILL, np.nan, values)


def _texts(source: Source, variable: Any) -> Any:
    """Each value as a table's cell, with every digit, and empty if it is missing."""
    values = _times(variable) if " since " in str(variable.attrs.get("units")) else variable.values
    if values.dtype.kind == "f":
        values = _filled(values)
        texts = np.where(np.isnan(values), "", values.astype(str))
        return np.strings.replace(texts, ".", source.form.decimal or ".").astype(object) if texts.size else texts
    if values.dtype.kind == "M":  # days as floats leave nanoseconds of round-off
        rounded = (values + np.timedelta64(500, "us")).astype("datetime64[ms]")
        return np.where(np.isnat(values), "", rounded.astype(str)).astype(object)
    cells = [
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values.ravel().tolist()
    ]
    return np.array([cell.replace("\0", "") for cell in cells], object).reshape(values.shape)


def _times(variable: Any) -> Any:
    """Dates; or the numbers as they are, in a calendar or unit that xarray cannot turn into dates."""
    xarray = optional("xarray", "netcdf")
    with suppress(ValueError, OverflowError, ImportError):
        return xarray.decode_cf(xarray.Dataset({"values": variable}))["values"].values
    return variable.values
