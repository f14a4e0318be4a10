"""`enkal predict`."""

from enkal.cli.conclusion import saved_result
from enkal.cli.export import names_of, statistics, write_csv, write_failures, write_numbers
from enkal.cli.places import Places, shown
from enkal.cli.report import Exit, Report, aligned
from enkal.cli.study_file import scenarios
from enkal.cli.study_file.study import outdated, set_aside, with_restart
from enkal.errors import InputError, counted, whole_number
from enkal.results.contents import named
from enkal.results.statistics import STATISTICS
from enkal.running.predict import Scenario
from enkal.running.workers.signals import termination_as_exit


def predict(study: Places, scenario: Places | None, draws: int, workers: int | None, restart: bool) -> Report:
    study, scenario = scenarios.named(study, scenario)
    file, result = scenarios.ScenarioFile(study, scenario), saved_result(study)
    if restart:
        set_aside(file.places.store)
    try:
        with file.root.blamed():
            runs = Scenario(result, file.model.calling(), whole_number("--draws", draws, 1), file.places.store)
        idle = not runs.waiting and runs.is_vouched_for(file.model.version)
        with runs.writing(), termination_as_exit(), file.workers.started(1 if idle else workers) as started:
            outputs = named(runs.finish(started, progress=True), "output")
    except InputError as error:
        command = scenario.predict(study) if scenario else study.command("predict")
        raise InputError(with_restart(error, command)) from None
    names, parameters, count = names_of(outputs, file.labels), runs.parameters, len(runs.chosen)
    summary = [[name, *row] for name, row in zip(names, statistics(*outputs.values()), strict=True)]
    (folder := file.places.results).mkdir(exist_ok=True)
    arrays = [runs.chosen, *parameters.values(), *outputs.values()]
    write_numbers(folder / "draws.csv", ["draw", *names_of(parameters, file.labels), *names], arrays)
    write_csv(folder / "summary.csv", ["name", *STATISTICS], summary)
    write_failures(folder, runs.failed)
    over = f"over {counted(count, 'posterior draw')}" if result.samples is not None else "at the best fit"
    lines = [f"{file.title} {over}", "", aligned([["", *STATISTICS], *summary])]
    lines += ["", f"The calibration's verdict: {result.verdict.level}"]
    lines += [f"But {shown(study.file)} has changed since: {conflict}."] if (conflict := outdated(study)) else []
    lines += [runs.failure_report()] if runs.failed else []
    lines += ["", f"Written to {shown(folder)}: {', '.join(sorted(path.name for path in folder.glob('*.csv')))}"]
    data = {
        "draws": count,
        "failed": len(runs.failed),
        "verdict": result.verdict.level,
        "summary": {name: dict(zip(STATISTICS, row, strict=True)) for name, *row in summary},
        "results": folder,
    }
    unreliable = result.verdict.level == "unreliable" or len(runs.failed) > count / 3
    return Report("\n".join(lines), data, Exit.UNRELIABLE if unreliable else Exit.OK)
