"""A model that is a command, with its [model.outputs] and [forecasts]."""

import glob
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from enkal.cli.places import Places
from enkal.cli.study_file.data.datasets import Dataset, split
from enkal.cli.study_file.priors import Fixed, fixed_digests
from enkal.cli.study_file.rules import fail_rules
from enkal.cli.study_file.sections import Section, gathered
from enkal.cli.study_file.table_settings import FORMAT_KEYS, column_at, columns_at, table_format
from enkal.formats.keys.columns import key_text
from enkal.programs.files import text_digest
from enkal.programs.launcher import Shapes
from enkal.programs.outputs import Output, is_table
from enkal.programs.program import Program
from enkal.store.store import Store

TIME_KEYS = {"start": ("a date", "text"), "time_unit": ("text",)}


class DatasetProgram(Program):
    """A program whose outputs are read whole and then dealt out to the parts of the data."""

    datasets: list[Dataset]
    fixed: Fixed

    def gives(self, data: Shapes) -> bool:
        return True

    def read(self, folder: Path, data: Shapes) -> Any:
        shapes = {each.name: each.values.shape for each in self.datasets}
        return split(self.datasets, super().read(folder, shapes if data else {}))

    def fingerprints(self) -> dict[str, str]:
        """Without a study's forecasts, on which its fit does not depend."""
        apart = {f"output settings for {name}" for name in self.forecast_digests()} if self.datasets else set()
        parts = super().fingerprints() | fixed_digests(self.fixed)
        return {name: digest for name, digest in parts.items() if name not in apart}

    def forecast_digests(self) -> dict[str, str]:
        return {name: text_digest(output.identity()) for name, output in self._forecasts().items()}

    def forecast_keys(self) -> dict[str, dict[Any, Any]]:
        return {
            name: {key: list(map(_plain, column.labels())) for key, column in output.keys.items()}
            for name, output in self._forecasts().items()
            if any(len(column) > 1 for column in output.keys.values())
        }

    def _forecasts(self) -> dict[str, Output]:
        return {name: out for name, out in self.outputs.items() if all(name != each.name for each in self.datasets)}

    def _values(self, parameters: Any, seed: int | None) -> dict[str, Any]:
        return super()._values(self.fixed | parameters, seed)


def _plain(key: Any) -> float | str:
    """As JSON can hold it."""
    return key if isinstance(key, float) else key_text(key)


def program(section: Section, forecasts: Section, datasets: list[Dataset] | None, fixed: Fixed) -> Program:
    outputs, templates, paths, command, rules = gathered(
        partial(_outputs, section, forecasts, datasets),
        partial(_templates, section.section("templates")),
        partial(_paths, section),
        partial(_command, section),
        partial(fail_rules, section),
    )
    with section.blamed():
        made = DatasetProgram(
            command,
            outputs=outputs,
            templates=templates,
            json_input=section.get("json_input", "text", default=None),
            folder=section.get("folder", "text", default=None),
            fail_if=rules,
            base=section.file.parent,
            keep_folders=section.get("keep_folders", "true or false", default=False),
            **paths,
        )
    made.datasets, made.fixed = datasets or [], fixed
    if made.folder:
        made.folder.disregard([section.file], Store(Places(section.file).store).model())
    return made


def _command(section: Section) -> list[Any]:
    if isinstance(section.content["command"], str):
        section.refuse('must be a list of words, such as ["./model", "input.txt"]; no shell reads it', "command")
    is_chain = any(isinstance(each, list) for each in section.get("command", "a list"))
    return section.get("command", "a list" if is_chain else "a list of texts")


def _paths(section: Section) -> dict[str, list[str]]:
    paths = {key: section.get(key, "a list of texts", default=[]) for key in ("files", "links")}
    plain = ((key, path) for key, listed in paths.items() for path in listed if glob.escape(path) == path)
    gathered(*(partial(section.existing, key, path) for key, path in plain))
    return paths


def _templates(templates: Section) -> dict[str, str]:
    for target in templates.content:
        if isinstance(templates.content[target], dict):
            templates.refuse('put a name with a dot in quotes, as in "input.txt" = "input.template"', target)
        templates.existing(target, templates.get(target, "text"))
    return templates.content


def _outputs(model: Section, forecasts: Section, datasets: list[Dataset] | None) -> dict[str, Output]:
    stated, time = model.section("outputs"), _model_time(model)
    if datasets == [] and not forecasts.content:
        forecasts.refuse("missing. A scenario names all of its outputs in this table")
    if datasets is not None:
        stated.allow(*(dataset.name for dataset in datasets))
    jobs = {dataset.name: partial(_output, stated, dataset.name, dataset, time) for dataset in datasets or ()}
    for name in forecasts.content:
        if not name or any(name in (dataset.name, *dataset.parts) for dataset in datasets or ()):
            forecasts.refuse("a forecast needs a name that the data do not have", name)
        jobs[name] = partial(_output, forecasts, name, None, time)
    return dict(zip(jobs, gathered(*jobs.values()), strict=True))


def _model_time(section: Section) -> dict[str, Any]:
    return {key: section.get(key, *kinds) for key, kinds in TIME_KEYS.items() if key in section.content}


def _output(parent: Section, name: str, dataset: Dataset | None, time: dict[str, Any]) -> Output:
    """By default an output's columns are named as the data's are."""
    given = parent.get(name, "text", "a table")
    section = parent.under(name, {"file": given} if isinstance(given, str) else given)
    section.allow(
        "file", "column", "after", "whole_file", "keys" if dataset else "at", "interpolate", *TIME_KEYS, *FORMAT_KEYS
    )
    file, after = section.get("file", "text"), section.get("after", "text", default=None)
    whole = section.get("whole_file", "true or false", default=file.lower().endswith(".npy")) or after is not None
    column = column_at(section, "column", None if whole else dataset.column if dataset and is_table(file) else name)
    rows = _rows_of_data(section, dataset, bool(column) and is_table(file)) if dataset else _rows_at(section, column)
    if rows["keys"] or rows.get("where"):
        rows |= time | _model_time(section)
    along = column_at(section, "interpolate", None)
    with section.blamed():
        return Output(file, column, after=after, interpolate=along, **rows, **table_format(section))


def _rows_of_data(section: Section, dataset: Dataset, keyed: bool) -> dict[str, Any]:
    columns = columns_at(section, "keys", list(dataset.key_columns) if keyed else [])
    if columns and len(columns) != len(dataset.key_columns):
        section.refuse(f"needs a column for each of the data's keys, which are {list(dataset.key_columns)}", "keys")
    gaps = np.flatnonzero(np.isnan(dataset.values)).tolist()
    return {"keys": dict(zip(columns, dataset.key_columns.values(), strict=False)), "optional": gaps}


def _rows_at(section: Section, column: Any) -> dict[str, Any]:
    positional = isinstance(column, int)
    at = {
        int(key) if positional and key.isdecimal() else key: each for key, each in section.section("at").content.items()
    }
    keys = {key: values for key, values in at.items() if isinstance(values, list)}
    return {"keys": keys, "where": {key: value for key, value in at.items() if key not in keys}}
