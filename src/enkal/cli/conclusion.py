"""A finished study: the files that it writes, and what it prints."""

import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from enkal.archive import replacing
from enkal.cli.export import names_of, statistics, write_csv, write_failures, write_numbers
from enkal.cli.pest import results as pest_results
from enkal.cli.pest.setup import PestSetup
from enkal.cli.places import Places, shown
from enkal.cli.report import Exit, Report, as_json
from enkal.cli.study_file.study import StudyFile
from enkal.cli.wording import in_study_terms
from enkal.errors import InputError, listing
from enkal.formats.keys.columns import key_text
from enkal.linalg.backend import Floats
from enkal.results import display
from enkal.results.contents import columns
from enkal.results.result import Result
from enkal.results.statistics import STATISTICS
from enkal.results.summary import blocks

_LIMITS = {-1: "<", 1: ">"}
_MOST_ROWS = 60
"""Of a table in the printed summary."""


def concluded(study: StudyFile, result: Result, realisations: pest_results.Realisations | None = None) -> Report:
    """Writes a study's results, and reports them. `realisations` are for a control file's ensemble files."""
    folder = study.places.results
    folder.mkdir(exist_ok=True)
    result, labels, stale = as_reported(result, study), study.labels, study.stale_forecasts()
    shutil.rmtree(study.places.explanation.parent, ignore_errors=True)  # it is that of an earlier result
    result.save(folder / "result.npz")
    forecasts = {name: array for name, array in result.predictions.items() if name not in result.data}
    if result.samples is None:
        (folder / "draws.csv").unlink(missing_ok=True)
        header, summary = ["estimate", "standard_error"], _best_fit(result, forecasts, labels)
    else:
        names, draws = names_of(result.samples | forecasts, labels), list((result.samples | forecasts).values())
        write_numbers(folder / "draws.csv", names, draws)
        header, summary = list(STATISTICS), dict(zip(names, statistics(*draws), strict=True))
    write_csv(folder / "summary.csv", ["name", *header], ([name, *row] for name, row in summary.items()))
    _write_fit(folder / "fit.csv", study, result)
    write_failures(folder, result.failures)
    data = {
        "done": True,
        "goal": result.goal,
        "method": result.method,
        "verdict": result.verdict.level,
        "reasons": list(result.verdict.reasons),
        "runs": result.runs,
        "rounds": result.rounds,
        "failed": len(result.failures),
        "seed": result.seed,
        "fit": vars(result.fit),
        "emulated": result.emulated,
        "summary": {name: dict(zip(header, row, strict=True)) for name, row in summary.items()},
        "forecast_keys": study.model.forecast_keys(),
        "results": folder,
    }
    lines = [display.as_text(labelled(_in_brief(result, study), labels))]
    if study.pest:
        remarks, figures = _pest_files(study, study.pest, realisations or pest_results.already_run(result))
        lines += ["", *remarks]
        data |= figures
    with replacing(folder / "summary.json") as file:
        file.write(as_json(data).encode())
    files = ", ".join(sorted(path.name for path in folder.glob("*.csv")))
    text = "\n".join([*lines, "", f"Written to {shown(folder)}: {files}"])
    if wanted := sorted(stale & study.model.forecasts().keys()):
        text += (
            f"\n\nThe fit stands, but its runs did not give {listing(wanted, len(wanted))} as it is now stated. "
            f"To run only the forecasts: {study.places.command('predict')}"
        )
    return Report(text, data, Exit.UNRELIABLE if result.verdict.level == "unreliable" else Exit.OK)


def as_reported(result: Result, study: StudyFile) -> Result:
    """Without forecasts that have changed since the runs, and with its reasons in the terms of the command line."""
    result = _without(result, study.stale_forecasts())
    return replace(result, verdict=replace(result.verdict, reasons=_reasons(result, study.labels)))


def saved_result(study: Places) -> Result:
    if not (path := study.results / "result.npz").exists():
        raise InputError(f"{shown(study.file)} has no result yet. First: {study.command('run')}")
    return Result.load(path)


def labelled(result: Result, labels: Mapping[str, str]) -> list[display.Block]:
    """The summary, with these labels in place of the names that they stand for."""

    def relabelled(title: str) -> str:
        name, bracket, remark = title.rpartition("]")
        return labels.get(name + bracket, name + bracket) + remark

    return [
        _shortened([[relabelled(title), *cells] for title, *cells in block]) if isinstance(block, list) else block
        for block in blocks(result)
    ]


def _shortened(table: display.Table) -> display.Table:
    if len(table) <= _MOST_ROWS:
        return table
    return [*table[:_MOST_ROWS], ["... and more, in summary.csv", *[""] * (len(table[0]) - 1)]]


def _in_brief(result: Result, study: StudyFile) -> Result:
    """The summary leaves out a control file's groups of outputs without weight, which are many."""
    return _without(result, {key for key, at in study.pest.places.items() if at.ndim}) if study.pest else result


def _pest_files(
    study: StudyFile, setup: PestSetup, realisations: pest_results.Realisations | None
) -> tuple[list[str], dict[str, Any]]:
    if written := pest_results.write(study.places.results, setup, realisations):
        return written
    needs = "PEST's own files of results need further runs of the model"
    return [f"{needs}. To make them, with room in any budget: {study.places.command('run')}"], {}


def _reasons(result: Result, labels: Mapping[str, str]) -> tuple[str, ...]:
    def renamed(text: str) -> str:
        for key in {name.rpartition("[")[0] for name in labels}:
            text = re.sub(rf"(?<!\w){re.escape(key)}\[[\d, ]+\]", lambda found: labels.get(found[0], found[0]), text)
        return text

    return tuple(in_study_terms(renamed(reason)) for reason in result.verdict.reasons)


def _without(result: Result, forecasts: set[str]) -> Result:
    """Without these forecasts, and what the verdict says of them."""
    forecasts -= result.data.keys()
    reasons = (
        each
        for each in result.verdict.reasons
        if not ("forecast" in each and any(repr(name) in each for name in forecasts))
    )
    predictions, fitted = (
        {name: array for name, array in (arrays or {}).items() if name not in forecasts}
        for arrays in (result.predictions, result.context.fitted)
    )
    verdict, context = replace(result.verdict, reasons=tuple(reasons)), replace(result.context, fitted=fitted)
    return replace(result, predictions=predictions, verdict=verdict, context=context) if forecasts else result


def _write_fit(path: Path, study: StudyFile, result: Result) -> None:
    """Each key has a column of its own, so that a spreadsheet can plot against it."""
    wanted = ("model",) if result.samples is None else STATISTICS  # an optimiser's spread means nothing
    keys = list(dict.fromkeys(key for each in study.datasets for key in each.keys))
    has_limits = any(each.sides is not None for each in study.datasets)

    def rows() -> Iterator[list[Any]]:
        for each in study.datasets:
            for at, (label, row) in enumerate(
                zip(each.labels(), statistics(each.joined(result.predictions)), strict=True)
            ):
                places = [_as_cell(each.keys[key][at]) if key in each.keys else None for key in keys]
                limit = [None if each.sides is None else _LIMITS.get(each.sides[at])] if has_limits else []
                yield [label, *places, *limit, each.values[at].item(), *row[: len(wanted)]]

    own = ["name", *(["limit"] if has_limits else []), "data", *wanted]
    titles = [f"key {key}" if isinstance(key, int) or key in own else key for key in keys]
    write_csv(path, [own[0], *titles, *own[1:]], rows())


def _as_cell(key: Any) -> float | str:
    return key if isinstance(key, float) else key_text(key)


def _best_fit(result: Result, forecasts: Mapping[str, Floats], labels: Mapping[str, str]) -> dict[str, list[float]]:
    values = result.estimate | {name: result.context.fitted[name] for name in forecasts}
    known = (result.prediction_errors or {}) | (result.standard_errors or {})
    errors = {name: [known.get(name, value * np.nan)] for name, value in values.items()}
    best = {name: [value] for name, value in values.items()}
    return dict(zip(names_of(best, labels), np.vstack([columns(best)[1], columns(errors)[1]]).T.tolist(), strict=True))
