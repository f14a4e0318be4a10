"""The CSV file of ask and tell: a row for each run, with its parameters and empty cells for its outputs."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from enkal.cli.export import as_cell, names_of, write_numbers
from enkal.cli.places import shown
from enkal.cli.study_file.datasets import split
from enkal.cli.study_file.sections import loose
from enkal.cli.study_file.study import StudyFile
from enkal.errors import InputError, listing
from enkal.formats.cells import TableFormat
from enkal.formats.tables import Table
from enkal.jobs import ModelError
from enkal.results.contents import columns
from enkal.running.batch import Batch
from enkal.running.run import Run

_ID, _SEED = "run id", "run seed"
_AS_SHOWN = 0.01
"""A spreadsheet saves numbers as it shows them, which may be to three digits."""


def write(path: Path, file: StudyFile, batch: Batch) -> bool:
    """Whether it wrote the file. One that is there already may be half filled in, so it is never replaced."""
    if path.exists():
        table = _table(path, None)
        rows = _rows(table, batch, None)
        if missing := sorted(set(batch.ids.tolist()) - rows.keys()):
            raise InputError(
                f"{table.name} lacks the runs {listing(missing, len(missing))}. Move it away and ask again"
            )
        return False
    outputs = [label for dataset in file.datasets for label in dataset.labels()]
    first = np.c_[batch.ids, batch.seeds] if file.model.stochastic else batch.ids[:, None]
    header = [_ID, _SEED][: first.shape[1]] + names_of(batch.points) + outputs
    write_numbers(path, header, [first, *batch.points.values(), np.full((len(batch), len(outputs)), np.nan)])
    return True


def read(path: Path, file: StudyFile, run: Run, decimal: str | None) -> tuple[dict[int, Any], int]:
    """The outcome of each waiting run whose row is filled in, and how many filled rows were told before."""
    if not path.is_file():
        raise InputError(f"{shown(path)} does not exist")
    table, batch = _table(path, decimal), run.ask()
    at = {each.name: [table.index(as_cell(label)) for label in each.labels()] for each in file.datasets}
    fitted = [index for indices in at.values() for index in indices]
    known = {loose(name) for name in (_ID, _SEED, "", *map(as_cell, names_of(batch.points)))}
    forecasts: dict[str, list[int]] = {}
    for index in sorted(set(range(len(table.header))) - set(fitted)):
        if loose(table.header[index]) not in known:
            forecasts.setdefault(re.sub(r"\[.*\]$", "", table.header[index]), []).append(index)
    rows = _rows(table, batch, run)
    filled = {run_id: row for run_id, row in rows.items() if any(table.cell(row, index) for index in fitted)}
    outcomes: dict[int, Any] = {}
    for run_id in sorted(filled.keys() & set(batch.ids.tolist())):
        row = filled[run_id]
        if any(table.cell(row, index).casefold() == "failed" for index in fitted):
            outcomes[run_id] = ModelError("it was marked as failed")
            continue
        outputs: dict[str, Any] = {}
        for dataset in file.datasets:
            cells = zip(at[dataset.name], np.isnan(dataset.values).tolist(), strict=True)
            outputs[dataset.name] = [
                table.number(row, index, missing_allowed=unobserved) for index, unobserved in cells
            ]
        for name, indices in forecasts.items():
            values = [table.parsed(table.cell(row, index)) for index in indices]
            if None not in values:
                outputs.setdefault(name, values if table.header[indices[0]] != name else values[0])
        outcomes[run_id] = split(file.datasets, outputs)
    return outcomes, len(filled) - len(outcomes)


def _table(path: Path, decimal: str | None) -> Table:
    return Table(path, shown(path), TableFormat(decimal=decimal), [_ID])


def _rows(table: Table, batch: Batch, run: Run | None) -> dict[int, int]:
    """The row of each id. Any parameters beside it must be those that were asked for."""
    names, points = columns(batch.points)
    asked = dict(zip(batch.ids.tolist(), points, strict=True))
    header = {loose(title): title for title in table.header} | {title: title for title in table.header}
    titles = [header.get(as_cell(name)) or header.get(loose(as_cell(name))) for name in names]
    given = np.flatnonzero([bool(title) for title in titles])
    indices = [table.index(title) for title in titles if title]
    rows: dict[int, int] = {}
    for row in range(len(table.rows)):
        run_id = table.number(row, table.index(_ID), missing_allowed=False)
        if not run_id.is_integer() or run_id < 0 or (run and run_id >= run.ids_issued):
            raise InputError(f"{table.where(row)}: no run {run_id:g} has been asked for")
        if rows.setdefault(int(run_id), row) != row:
            raise InputError(f"{table.where(row)}: run {run_id:g} is also on line {table.lines[rows[int(run_id)]]}")
        if run_id not in asked:
            continue
        found, wanted = table.numbers([row], indices), asked[int(run_id)][given]
        close = np.abs(found - wanted) <= _AS_SHOWN * np.maximum(np.abs(found), np.abs(wanted))
        for at in np.flatnonzero(~(close & np.isfinite(found)))[:1]:
            raise InputError(
                f"{table.where(row)}: {names[given[at]]} is {found[at]:g}, but run {run_id:g} was asked for at "
                f"{wanted[at]:g}. The file is another study's, or its rows are mixed up. "
                "Mend it, or move it away and ask again"
            )
    return rows
