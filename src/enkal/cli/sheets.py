"""The CSV file of ask and tell: a row for each run, with its parameters and empty cells for its outputs."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from enkal.cli.export import as_cell, names_of, write_numbers
from enkal.cli.places import shown
from enkal.cli.study_file.data.datasets import split
from enkal.cli.study_file.sections import loose
from enkal.cli.study_file.study import StudyFile
from enkal.core.run_table import RunTable
from enkal.errors import InputError, listing
from enkal.formats.registry import read_table
from enkal.formats.source import Source, TableFormat
from enkal.formats.tables.table import Table
from enkal.jobs import ModelError
from enkal.linalg.backend import Floats, Indices
from enkal.results.contents import columns
from enkal.running.batch import Batch
from enkal.running.run import Run

_ID, _SEED = "run id", "run seed"
_AS_SHOWN = 0.01
"""A spreadsheet saves numbers as it shows them, which may be to three digits."""
_SHARE_OF_PRIOR_SD = 0.02
"""Rounding that is coarser would hide whether a row is this study's."""
_SINGLE_PRECISION = float(np.finfo(np.float32).eps)


def write(path: Path, file: StudyFile, batch: Batch) -> bool:
    """Whether it wrote the file. One that is there already may be half filled in, so it is never replaced."""
    if path.exists():
        table = _table(path, None)
        rows = _rows(table, file, batch, None)
        if missing := sorted(set(batch.ids.tolist()) - rows.keys()):
            raise InputError(
                f"{table.name} lacks the runs {listing(missing, len(missing))}. Move it away and ask again"
            )
        return False
    outputs = [label for dataset in file.datasets for label in dataset.labels()]
    first = np.c_[batch.ids, batch.seeds] if file.model.stochastic else batch.ids[:, None]
    header = [_ID, _SEED][: first.shape[1]] + names_of(batch.points, file.labels) + outputs
    write_numbers(path, header, [first, *batch.points.values(), np.full((len(batch), len(outputs)), np.nan)])
    return True


def read(path: Path, file: StudyFile, run: Run, decimal: str | None) -> tuple[dict[int, Any], int]:
    """The outcome of each waiting run whose row is filled in, and how many filled rows were told before."""
    if not path.is_file():
        raise InputError(f"{shown(path)} does not exist")
    table, batch = _table(path, decimal), run.ask()
    fitted = np.array([table.index(as_cell(label)) for each in file.datasets for label in each.labels()])
    table.used += fitted.tolist()
    rows, grid = _rows(table, file, batch, run), table.grid
    cells = {run_id: set(map(str.casefold, grid.texts(grid.positions(row, fitted)))) for run_id, row in rows.items()}
    filled = {run_id for run_id, texts in cells.items() if any(texts)}
    unobserved = np.concatenate([np.isnan(each.values) for each in file.datasets])
    ends = np.cumsum([len(each.values) for each in file.datasets])
    forecasts = _forecasts(table, file, batch)
    outcomes: dict[int, Any] = {}
    for run_id in sorted(filled & set(batch.ids.tolist())):
        if "failed" in cells[run_id]:
            outcomes[run_id] = ModelError("it was marked as failed")
            continue
        values = table.numbers(rows[run_id], fitted, missing_allowed=unobserved)
        outputs: dict[str, Any] = dict(
            zip((each.name for each in file.datasets), np.split(values, ends[:-1]), strict=True)
        )
        for name, indices in forecasts.items():
            if not np.isnan(values := table.numbers_or_nan(rows[run_id], indices)).all():
                values = table.numbers(rows[run_id], indices, missing_allowed=True)
                outputs.setdefault(name, values if table.header[indices[0]] != name else values[0])
        outcomes[run_id] = split(file.datasets, outputs)
    return outcomes, len(filled) - len(outcomes)


def _table(path: Path, decimal: str | None) -> Table:
    return read_table(Source(path, shown(path), TableFormat(decimal=decimal), [_ID], by_hand=True))


def _forecasts(table: Table, file: StudyFile, batch: Batch) -> dict[str, Indices]:
    """The columns that ask did not write, by their names without an index."""
    outputs = {
        table.index(label) for each in file.datasets for label in map(as_cell, each.labels()) if table.has(label)
    }
    known = {loose(name) for name in (_ID, _SEED, "", *map(as_cell, names_of(batch.points, file.labels)))}
    found: dict[str, list[int]] = {}
    for index, title in enumerate(table.header):
        if index not in outputs and loose(title) not in known:
            found.setdefault(re.sub(r"\[.*\]$", "", title), []).append(index)
    return {name: np.array(indices) for name, indices in found.items()}


def _rows(table: Table, file: StudyFile, batch: Batch, run: Run | None) -> dict[int, int]:
    """The row of each id. Any parameters beside it must be those that were asked for."""
    rows: dict[int, int] = {}
    for row, run_id in enumerate(table.numbers(table.rows, table.index(_ID)).tolist()):
        if not run_id.is_integer() or run_id < 0 or (run and run_id >= run.ids_issued):
            raise InputError(f"{table.where(row)}: no run {run_id:g} has been asked for")
        if rows.setdefault(int(run_id), row) != row:
            raise InputError(f"{table.where(row)}: run {run_id:g} is also on {table.line(rows[int(run_id)])}")
    _check_parameters(table, file, batch, rows, run.tables() if run and rows.keys() - set(batch.ids.tolist()) else [])
    return rows


def _check_parameters(table: Table, file: StudyFile, batch: Batch, rows: dict[int, int], told: list[RunTable]) -> None:
    """Nothing else in a sheet shows which study it belongs to."""
    names, points = names_of(batch.points, file.labels), columns(batch.points)[1]
    header = {loose(title): title for title in table.header} | {title: title for title in table.header}
    titles = [header.get(as_cell(name)) or header.get(loose(as_cell(name))) for name in names]
    if lacking := [name for name, title in zip(names, titles, strict=True) if not title]:
        _refuse_other_parameters(table, _forecasts(table, file, batch), lacking[0])
    named = {name: table.index(title) for name, title in zip(names, titles, strict=True) if title}
    table.used += named.values()
    below, above = (columns({name: [value] for name, value in file.point(score).items()})[1][0] for score in (-1, 1))
    spread, given = np.maximum(np.abs(above - below) / 2, points.std(axis=0)), np.array(list(map(bool, titles)))
    asked: dict[int, Floats] = {}
    for runs in told:
        asked |= zip(runs.ids.tolist(), columns({name: runs.parameters[name] for name in batch.points})[1], strict=True)
    asked |= zip(batch.ids.tolist(), points, strict=True)
    for run_id, row in rows.items():
        if run_id in asked and np.isfinite(asked[run_id]).all():
            _refuse_other_values(table, row, named, asked[run_id][given], spread[given], run_id)


def _refuse_other_parameters(table: Table, unknown: dict[str, Indices], lacking: str) -> None:
    """Parameters may be left out. But columns that ask did not write may then be another study's parameters."""
    if unknown:
        raise InputError(
            f"{table.name} has a column {next(iter(unknown))!r}, but none for the parameter {lacking!r}, so it may be "
            "another study's file. Keep the parameters in it, or move it away and ask again"
        )


def _refuse_other_values(
    table: Table, row: int, named: dict[str, int], asked: Floats, spread: Floats, run_id: int
) -> None:
    """Each parameter must be the one that was asked for, rounded to the digits that its cell has."""
    names, indices = list(named), np.array(list(named.values()), int)
    found = table.numbers(row, indices)
    for at in np.flatnonzero(found != asked).tolist():
        gap = abs(found[at] - asked[at])
        rounded = gap <= max(_last_digit(float(found[at])), _SINGLE_PRECISION * abs(asked[at]))
        if rounded and gap <= min(_AS_SHOWN * abs(asked[at]), _SHARE_OF_PRIOR_SD * spread[at]):
            continue
        cause = "The file is another study's, or its rows are mixed up"
        if rounded:
            cause = "That is too few digits to tell whether the file is this study's"
        raise InputError(
            f"{table.where(row)}: {names[at]} is {found[at]:.10g}, but run {run_id} was asked for at "
            f"{asked[at]:.10g}. {cause}. Mend it, or move it away and ask again"
        )


def _last_digit(number: float) -> float:
    """What a unit in its last digit that is not 0 is worth."""
    exponent = Decimal(repr(number)).normalize().as_tuple().exponent
    return 10.0**exponent if isinstance(exponent, int) else 0.0
