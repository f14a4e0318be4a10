"""`enkal check` for a control file: one run at the initial values, as PEST makes with NOPTMAX 0."""

from pathlib import Path
from typing import Any

import numpy as np

from enkal.cli.export import names_of
from enkal.cli.pest.results import in_order, phi_by_group
from enkal.cli.pest.setup import PestSetup
from enkal.cli.places import Places, shown
from enkal.cli.report import Exit, Report, aligned
from enkal.cli.study_file.models import ModelSettings
from enkal.cli.study_file.scenarios import ScenarioFile
from enkal.cli.study_file.study import StudyFile
from enkal.cli.trials import Trial, tried
from enkal.errors import FailedRunsError, listing
from enkal.jobs import ModelError
from enkal.linalg.backend import Floats
from enkal.problem.layout import Layout
from enkal.results.contents import columns

_FEWEST_DIGITS = 4
_NARROW = _FEWEST_DIGITS + len("-.")


def check(study: Places, scenario: Places | None, no_run: bool) -> Report:
    file = StudyFile(study)
    setup = file.pest
    assert setup is not None
    if scenario:
        return _scenario(file, setup, scenario, no_run)
    lines, data = _settings(file, setup)
    if no_run:
        return Report("\n".join(lines), data)
    folder, layout = study.results / "check", file.problem.observations.layout
    trial = _tried(file.model, layout, {}, folder)  # not prior.initial(), whose logarithms would round them
    outputs = in_order(setup, setup.prior.assignment().values({})[None], layout.split(trial.fitted) | trial.forecasts)[
        0
    ]
    lines += ["", f"The model ran in {trial.seconds:.2g} s at the initial values.", *_fit(setup, outputs, data)]
    names = setup.control.observations.names
    faults = [f"{names[at]} is {outputs[at]}" for at in np.flatnonzero(setup.data.fitted & ~np.isfinite(outputs))]
    data |= {"seconds": trial.seconds, "faults": faults}
    lines += ["", f"Its folder is {shown(folder)}", ""]
    if faults:
        lines.append(f"Fault: {listing(faults, len(faults))}")
    elif "store" not in data:
        lines.append(f"Next: {file.places.command('run')}")
    return Report("\n".join(lines).rstrip(), data, Exit.FAILURE if faults else Exit.OK)


def _settings(file: StudyFile, setup: PestSetup) -> tuple[list[str], dict[str, Any]]:
    given, run, initial = setup.control.parameters, file.unstarted, setup.prior.assignment().values({})
    fitted = setup.data.fitted
    forecasts = np.count_nonzero(~fitted[: setup.control.observations.outputs])
    data = {
        "parameters": {given.names[at]: initial[at] for at in given.adjustable},
        "data": int(fitted.sum()),
        "method": repr(run.method),
        "first_round": run.waiting,
        "max_runs": run.max_runs,
        "job_script": file.workers.job_script(),
        "notes": setup.remarks() + _narrow_spaces(setup),
    }
    lines = [
        f"{shown(file.places.file)} is valid.",
        f"Parameters: {len(given.adjustable):,} adjustable, {given.tied.sum():,} tied and {given.fixed.sum():,} fixed.",
        f"Observations: {fitted.sum():,} to fit, and {forecasts:,} to forecast.",
        f"Method: {type(run.method).__name__}, first round {run.waiting:,} runs, at most {run.max_runs:,} in all.",
        f"Workers: {file.workers.describe()}.",
        *setup.remarks(),
        *_narrow_spaces(setup),
    ]
    if conflict := file.conflict():
        data["store"] = conflict
        lines.append(f"But it cannot be run yet: {conflict}.")
    if script := file.workers.job_script():
        lines += ["", "Each job runs this script:", script]
    return lines, data


def _tried(model: ModelSettings, layout: Layout, parameters: dict[str, Any], folder: Path) -> Trial:
    try:
        return tried(model, layout, parameters, folder)
    except ModelError as error:
        raise FailedRunsError(f"the model failed at the initial values: {error}") from None


def _scenario(file: StudyFile, setup: PestSetup, scenario: Places, no_run: bool) -> Report:
    stated = ScenarioFile(file.places, scenario)
    text = f"{shown(scenario.file)} is a valid scenario for {shown(file.places.file)}."
    if no_run:
        return Report(text, {})
    trial = _tried(stated.model, Layout({}, "output"), setup.prior.initial(), stated.places.results / "check")
    forecasts = dict(
        zip(names_of(trial.forecasts, stated.labels), columns(trial.forecasts)[1][0].tolist(), strict=True)
    )
    lines = [text, "", aligned([["forecast", "model"], *forecasts.items()]), ""]
    lines += [f"Fault: {fault}" for fault in trial.faults] or [f"Next: {scenario.predict(file.places)}"]
    data = {"seconds": trial.seconds, "forecasts": forecasts, "faults": trial.faults}
    return Report("\n".join(lines), data, Exit.FAILURE if trial.faults else Exit.OK)


def _fit(setup: PestSetup, outputs: Floats, data: dict[str, Any]) -> list[str]:
    given, fitted = setup.control.observations, setup.data.fitted
    groups = {group: float(phi) for group, phi in phi_by_group(setup, outputs).items()}
    rows = list(zip(given.names, given.values.tolist(), outputs.tolist(), strict=True))
    data |= {"phi": sum(groups.values()), "phi_by_group": groups}
    data["outputs"] = {name: {"data": datum, "model": output} for name, datum, output in rows}
    data["forecasts"] = {given.names[at]: outputs[at] for at in np.flatnonzero(~fitted[: given.outputs])}
    lines = [f"Phi is {data['phi']:.6g}.", "", aligned([["group", "phi"], *groups.items()])]
    lines += ["", aligned([["", "data", "model"], *(rows[at] for at in np.flatnonzero(fitted))])]
    if alone := [(key, float(outputs[at])) for key, at in setup.places.items() if not at.ndim]:
        lines += ["", aligned([["forecast", "model"], *alone])]
    return lines


def _narrow_spaces(setup: PestSetup) -> list[str]:
    given, spaces = setup.control.parameters, setup.control.spaces
    names = [given.names[at] for at in given.adjustable]
    if narrow := [name for name in names if name in spaces and spaces[name].width < _NARROW]:
        return [
            f"The space for {listing(narrow, len(narrow))} may hold fewer than {_FEWEST_DIGITS} digits, so small "
            "changes will not reach the model. Widen it in the template if the model allows."
        ]
    return []
