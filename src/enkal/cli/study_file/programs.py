"""A model that is a command, with its [model.outputs] and [forecasts]."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from enkal.cli.study_file.datasets import FORMAT_KEYS, Dataset, column_at, columns_at, split, table_format
from enkal.cli.study_file.priors import Fixed, fixed_digests
from enkal.cli.study_file.sections import Section, gathered
from enkal.programs.files import text_digest
from enkal.programs.launcher import Shapes
from enkal.programs.outputs import Output, is_table
from enkal.programs.program import Program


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
            name: dict(zip(output.key_columns, zip(*output.keys, strict=True), strict=True))
            for name, output in self._forecasts().items()
            if len(output.keys) > 1
        }

    def _forecasts(self) -> dict[str, Output]:
        return {name: out for name, out in self.outputs.items() if all(name != each.name for each in self.datasets)}

    def _values(self, parameters: Any, seed: int | None) -> dict[str, Any]:
        return super()._values(self.fixed | parameters, seed)


def program(section: Section, forecasts: Section, datasets: list[Dataset] | None, fixed: Fixed) -> Program:
    outputs, templates, paths, command = gathered(
        partial(_outputs, section.section("outputs"), forecasts, datasets),
        partial(_templates, section.section("templates")),
        partial(_paths, section),
        partial(_command, section),
    )
    with section.blamed():
        made = DatasetProgram(
            command,
            outputs=outputs,
            templates=templates,
            json_input=section.get("json_input", "text", default=None),
            base=section.file.parent,
            keep_folders=section.get("keep_folders", "true or false", default=False),
            **paths,
        )
    made.datasets, made.fixed = datasets or [], fixed
    return made


def _command(section: Section) -> list[str]:
    if isinstance(section.content["command"], str):
        section.refuse('must be a list of words, such as ["./model", "input.txt"]; no shell reads it', "command")
    return section.get("command", "a list of texts")


def _paths(section: Section) -> dict[str, list[str]]:
    paths = {key: section.get(key, "a list of texts", default=[]) for key in ("files", "links")}
    gathered(*(partial(section.existing, key, path) for key, listed in paths.items() for path in listed))
    return paths


def _templates(templates: Section) -> dict[str, str]:
    for target in templates.content:
        if isinstance(templates.content[target], dict):
            templates.refuse('put a name with a dot in quotes, as in "input.txt" = "input.template"', target)
        templates.existing(target, templates.get(target, "text"))
    return templates.content


def _outputs(stated: Section, forecasts: Section, datasets: list[Dataset] | None) -> dict[str, Output]:
    if datasets == [] and not forecasts.content:
        forecasts.refuse("missing. A scenario names all of its outputs in this table")
    if datasets is not None:
        stated.allow(*(dataset.name for dataset in datasets))
    jobs = {dataset.name: partial(_output, stated, dataset.name, dataset) for dataset in datasets or ()}
    for name in forecasts.content:
        if not name or any(name in (dataset.name, *dataset.parts) for dataset in datasets or ()):
            forecasts.refuse("a forecast needs a name that the data do not have", name)
        jobs[name] = partial(_output, forecasts, name, None)
    return dict(zip(jobs, gathered(*jobs.values()), strict=True))


def _output(parent: Section, name: str, dataset: Dataset | None) -> Output:
    """By default an output's columns are named as the data's are."""
    given = parent.get(name, "text", "a table")
    section = parent.under(name, {"file": given} if isinstance(given, str) else given)
    section.allow("file", "column", "after", "whole_file", "keys" if dataset else "at", *FORMAT_KEYS)
    file, after = section.get("file", "text"), section.get("after", "text", default=None)
    whole = section.get("whole_file", "true or false", default=file.lower().endswith(".npy")) or after is not None
    column = column_at(section, "column", None if whole else dataset.column if dataset and is_table(file) else name)
    rows = _rows_of_data(section, dataset, bool(column) and is_table(file)) if dataset else _rows_at(section, column)
    with section.blamed():
        return Output(file, column, after=after, **rows, **table_format(section))


def _rows_of_data(section: Section, dataset: Dataset, keyed: bool) -> dict[str, Any]:
    columns = columns_at(section, "keys", list(dataset.keys) if keyed else [])
    if columns and len(columns) != len(dataset.keys):
        section.refuse(f"needs a column for each of the data's keys, which are {list(dataset.keys)}", "keys")
    gaps = np.flatnonzero(np.isnan(dataset.values)).tolist()
    return {"keys": dict(zip(columns, dataset.keys.values(), strict=False)), "optional": gaps}


def _rows_at(section: Section, column: Any) -> dict[str, Any]:
    positional = isinstance(column, int)
    at = {
        int(key) if positional and key.isdecimal() else key: each for key, each in section.section("at").content.items()
    }
    keys = {key: values for key, values in at.items() if isinstance(values, list)}
    return {"keys": keys, "where": {key: value for key, value in at.items() if key not in keys}}
