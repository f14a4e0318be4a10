"""`enkal check`."""

from typing import Any

import numpy as np

from enkal.cli.export import names_of
from enkal.cli.places import Places, shown
from enkal.cli.report import Exit, Report, aligned
from enkal.cli.study_file import scenarios
from enkal.cli.study_file.data.datasets import labels_of
from enkal.cli.study_file.models import ModelSettings
from enkal.cli.study_file.study import StudyFile
from enkal.cli.trials import Trial, centres, probed, tried
from enkal.errors import FailedRunsError, counted, listing
from enkal.jobs import ModelError
from enkal.problem.layout import Layout
from enkal.programs.program import Program
from enkal.results.contents import columns


def check(study: Places, scenario: Places | None, no_run: bool) -> Report:
    study, scenario = scenarios.named(study, scenario)
    file = StudyFile(study)
    short, long = centres(file)
    names, centre = columns({name: [value] for name, value in short.items()})
    data: dict[str, Any] = {"parameters": dict(zip(names, centre[0].tolist(), strict=True))}
    if scenario:
        stated = scenarios.ScenarioFile(study, scenario)
        model, places, layout = stated.model, stated.places, Layout({}, "output")
        if isinstance(model.forward, Program):
            with stated.root.blamed("model"):
                model.forward.check(long, model.stochastic, {}, all_used=False)
        lines, then = [f"{shown(scenario.file)} is a valid scenario for {shown(study.file)}."], scenario.predict(study)
    else:
        model, places, layout = file.model, study, file.problem.observations.layout
        lines, then = _settings(file, data), study.command("run")
    if no_run or model.forward is None:
        return Report("\n".join(lines), data)
    at = listing((f"{name} = {value:.6g}" for name, value in data["parameters"].items()), len(names))
    trial = _first(model, layout, long, places, at)
    lines += ["", f"The model ran in {trial.seconds:.2g} s at the centre of the prior: {at}"]
    faults, doubts = list(trial.faults), list[str]()
    if not scenario:
        outputs = data["outputs"] = _beside_the_data(file, trial)
        rows = [[label, _datum(each), each["model"]] for label, each in outputs.items()]
        lines += ["", aligned([["", "data", "model"], *rows])]
        lacking = [
            f"{label} is {each['model']}"
            for label, each in outputs.items()
            if np.isfinite(each["data"]) and not np.isfinite(each["model"])
        ]
        found, doubts = (lacking[:5], doubts) if lacking else probed(file, trial)
        faults += found
    forecasts = dict(
        zip(
            names_of(trial.forecasts, labels_of(model.forecast_keys())),
            columns(trial.forecasts)[1][0].tolist(),
            strict=True,
        )
    )
    data |= {"seconds": trial.seconds, "forecasts": forecasts, "faults": faults, "doubts": doubts}
    lines += ["", aligned([["forecast", "model"], *forecasts.items()])] if forecasts else []
    if isinstance(model.forward, Program):
        lines += ["", f"Its folder is {shown(places.results / 'check')}"]
    lines += ["", *(f"Note: {doubt}" for doubt in doubts), *(f"Fault: {fault}" for fault in faults)]
    if not faults and "store" not in data:
        lines.append(f"Next: {then}")
    return Report("\n".join(lines).rstrip(), data, Exit.FAILURE if faults else Exit.OK)


def _settings(file: StudyFile, data: dict[str, Any]) -> list[str]:
    """Lines about the study, whose figures are added to `data`."""
    run, size = file.unstarted, file.problem.observations.size
    data |= {"data": size, "method": repr(run.method), "first_round": run.waiting, "max_runs": run.max_runs}
    data["job_script"] = file.workers.job_script()
    lines = [
        f"{shown(file.places.file)} is valid: {counted(len(data['parameters']), 'parameter')} and {size:,} data.",
        f"Method: {type(run.method).__name__}, with {run.waiting:,} runs in its first round "
        f"and at most {run.max_runs:,} in all.",
        f"Workers: {file.workers.describe()}.",
    ]
    if conflict := file.conflict():
        data["store"] = conflict
        lines.append(f"But it cannot be run yet: {conflict}.")
    if data["job_script"]:
        lines += ["", "Each job runs this script:", data["job_script"]]
    return lines


def _beside_the_data(file: StudyFile, trial: Trial) -> dict[str, dict[str, Any]]:
    """Each datum with the model's value, and with the sign < or > if it is only a limit."""
    fitted, outputs = file.problem.observations.layout.split(trial.fitted[0]), dict[str, dict[str, Any]]()
    for dataset in file.datasets:
        labels, values = dataset.labels(), dataset.joined(fitted).tolist()
        for label, datum, value in zip(labels, dataset.values.tolist(), values, strict=True):
            outputs[label] = {"data": datum, "model": value}
        if dataset.sides is not None:
            for row in np.flatnonzero(dataset.sides).tolist():
                outputs[labels[row]]["limit"] = "<" if dataset.sides[row] < 0 else ">"
    return outputs


def _datum(output: dict[str, Any]) -> float | str:
    return f"{output['limit']}{output['data']:.6g}" if "limit" in output else output["data"]


def _first(model: ModelSettings, layout: Layout, parameters: dict[str, Any], places: Places, at: str) -> Trial:
    try:
        return tried(model, layout, parameters, places.results / "check")
    except ModelError as error:
        hints = (
            (
                "\nIf the program lacks a file there, list it under files in [model]. "
                "If it reads fixed columns, write {{ name | width(10) }} in its template."
            )
            if error.reason.startswith("the program ")
            else ""
        )
        raise FailedRunsError(f"the model failed at the centre of the prior ({at}): {error}{hints}") from None
