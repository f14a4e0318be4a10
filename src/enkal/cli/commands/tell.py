"""`enkal tell`."""

from pathlib import Path

from enkal.cli import job_array, sheets
from enkal.cli.conclusion import concluded
from enkal.cli.places import Places, shown
from enkal.cli.report import Report
from enkal.cli.study_file.study import StudyFile
from enkal.errors import InputError, counted
from enkal.jobs import ModelError
from enkal.programs.program import Program


def tell(study: Places, outputs: Path | None, failed: list[int], decimal: str | None) -> Report:
    if (
        outputs is None and study.file.suffix.lower() != ".toml" and not study.is_control_file
    ):  # only the outputs were named
        study, outputs = Places(Path.cwd() / "problem.toml"), study.file
    file = StudyFile(study)
    file.require_rounds()
    if not study.store.exists():
        raise InputError(f"no runs have been asked for. First: {study.command('ask')}")
    run = file.open()
    with run.writing():
        if run.done:
            return concluded(file, run.result())
        before, number, batch = run.runs, len(run.history) + 1, run.ask()
        if unknown := set(failed) - set(batch.ids.tolist()):
            raise InputError(f"--failed: run {min(unknown)} is not waiting for outputs")
        repeated = 0
        if outputs:
            outcomes, repeated = sheets.read(outputs, file, run, decimal)
            run.record(list(outcomes), list(outcomes.values()))
        elif not failed or isinstance(file.problem.forward, Program):
            job_array.harvest(file, run)
        if given_up := sorted(set(failed) & set(run.waiting_ids.tolist())):
            run.record(given_up, ModelError("it was given up with --failed"))
        taken = run.runs - before
        failures = sum(not run.worked(run_id) for run_id in set(batch.ids.tolist()) - set(run.waiting_ids.tolist()))
        took = f"Took {counted(taken, 'run')}{f', of which {failures:,} failed' if failures else ''}."
        took += (
            f" Passed over {counted(repeated, 'row')} of {shown(outputs)} told before." if outputs and repeated else ""
        )
        data = {"taken": taken, "done": run.done}
        if run.done:
            report = concluded(file, run.result())
            return Report(f"{took}\n\n{report.text}", report.data | data, report.status)
    data |= {"round": len(run.history) + 1, "waiting": run.waiting}
    if data["round"] == number:
        return Report(f"{took} Round {number} still needs {run.waiting:,}.", data)
    return Report(
        f"{took} Round {number} is complete. Next: {study.command('ask')}{'' if outputs else ' --folders'}", data
    )
