"""`enkal report`: a study's result so far as one web page, which loads nothing and runs no script."""

import json
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from enkal import __version__
from enkal.archive import replacing
from enkal.cli.conclusion import as_reported, labelled, saved_result
from enkal.cli.figures import Figures
from enkal.cli.misfit import misfit_table
from enkal.cli.pest.setup import PestSetup
from enkal.cli.places import Places, shown
from enkal.cli.progress import Progress
from enkal.cli.report import Exit, Report
from enkal.cli.study_file.data.datasets import Dataset, datasets, labels_of
from enkal.cli.study_file.study import StudyFile, load_study
from enkal.cli.wording import in_study_terms
from enkal.errors import InputError
from enkal.explaining.explain import explain
from enkal.explaining.explanation import Explanation
from enkal.explaining.sobol.result import Sensitivity
from enkal.explaining.sobol.rounds import identity_of
from enkal.results.display import as_html
from enkal.results.result import Result
from enkal.running.run import Run
from enkal.store.identity import model_fingerprints
from enkal.store.store import Store

_MOST_FAILURES, _MOST_ROUNDS = 100, 12


def report(study: Places) -> Report:
    progress = Progress(study)
    if progress.conflict:
        raise InputError(f"{shown(study.file)} has changed since its result: {progress.conflict}")
    unfinished = progress.data["state"] in ("running", "stopped") or (
        progress.is_started and "verdict" not in progress.data
    )
    if unfinished and progress.file:
        file = progress.file
        result, sets, keys, labels = _so_far(file), file.datasets, file.model.forecast_keys(), file.labels
    else:
        result, sets, keys, labels = _finished(study)
    figures, groups = Figures(), progress.data.get("groups", [])
    if result:
        figures.of_parameters(result)
        figures.of_data(result, sets)
        figures.of_forecasts(result, keys)
    figures.of_rounds(result, groups)
    explanation = _explanation(study, result, labels) if result and not unfinished else None
    indices = _sensitivity(study, progress.file)
    figures.of_answer("What the data tell", explanation)
    figures.of_answer("Sobol indices", indices)
    level = "unfinished" if unfinished or not result else result.verdict.level
    template = jinja2.Template(files("enkal.cli").joinpath("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        name=f"{study.file.parent.name}/{study.file.name}",
        level=level,
        progress=progress.lines if unfinished else [],
        result=result,
        verdict=result and as_html([result.verdict]),
        summary=result and as_html(labelled(result, labels)[:-1]),
        explanation=explanation and as_html(explanation.blocks()[1:]),
        indices=indices and as_html(indices.blocks()),
        misfit=groups and as_html([[list(map(str, row)) for row in misfit_table(groups, _MOST_ROUNDS)]]),
        figures=figures,
        failures=result.failures[:_MOST_FAILURES] if result else [],
        version=__version__,
    )
    study.results.mkdir(exist_ok=True)
    with replacing(path := study.results / "report.html") as stream:
        stream.write(page.encode(errors="replace"))
    text = f"Wrote {shown(path)}. The {'study' if unfinished else 'result'} is {level}."
    data = {"report": path, "verdict": level, "not_drawn": figures.left_out}
    return Report(text, data, Exit.UNRELIABLE if level == "unreliable" else Exit.OK)


def _explanation(study: Places, result: Result, labels: dict[str, str]) -> Explanation:
    """That of `enkal explain`, or else the part of it that takes no time."""
    if study.explanation.exists():
        return Explanation.load(study.explanation)
    found = explain(result, labels=labels)
    return replace(found, notes=list(map(in_study_terms, found.notes)))


def _sensitivity(study: Places, file: StudyFile | None) -> Sensitivity | None:
    """That of `enkal sensitivity`, unless the priors, the outputs or the model are known to have changed since."""
    places = study.sensitivity
    if not (path := places.results / "result.npz").exists():
        return None
    found = Sensitivity.load(path)
    if file:
        identity = identity_of(file.problem, found.seed, file.output_names())
        try:
            Store(places.store).admits(identity, model_fingerprints(file.model.forward, file.model.version))
        except InputError:
            return None
    return found


def _so_far(file: StudyFile) -> Result | None:
    """The answer from the rounds that the store's saved state has, if it has any."""
    with suppress(InputError, FileNotFoundError):
        options = file.options
        run = Run.load(
            file.places.store / "state.npz", file.problem, options["method"], regularization=options["regularization"]
        )
        return as_reported(run.result(), file)
    return None


def _finished(study: Places) -> tuple[Result, list[Dataset], dict[str, Any], dict[str, str]]:
    """The result with its data, its forecasts' keys and its labels. None of these needs the model to be there."""
    root, result = load_study(study), saved_result(study)
    setup = PestSetup(root) if "pest" in root.content else None
    sets = setup.data.datasets() if setup else datasets(root.section("data", required=True))[0]
    given = {part: each.values[rows] for each in sets for part, rows in each.parts.items()}
    if not all(np.array_equal(values, result.data.get(part, []), equal_nan=True) for part, values in given.items()):
        raise InputError(
            f"the data of {shown(study.file)} have changed since its result. First: {study.command('run')}"
        )
    keys = json.loads((study.results / "summary.json").read_bytes())["forecast_keys"]
    return result, sets, keys, setup.labels if setup else labels_of(keys)
