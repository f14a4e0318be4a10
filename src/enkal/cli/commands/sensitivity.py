"""`enkal sensitivity`."""

from dataclasses import replace

from enkal.cli.export import write_csv, write_failures
from enkal.cli.places import Places, shown
from enkal.cli.report import Exit, Report
from enkal.cli.study_file.study import StudyFile, set_aside, with_restart
from enkal.cli.wording import in_study_terms
from enkal.core.verdict import Verdict
from enkal.errors import InputError, whole_number
from enkal.explaining.sobol.job import begun, finished
from enkal.explaining.sobol.question import Question
from enkal.running.workers.signals import termination_as_exit


def sensitivity(study: Places, workers: int | None, max_runs: int | None, restart: bool) -> Report:
    file, places = StudyFile(study), study.sensitivity
    file.model.needed()
    options = dict(file.questions.sensitivity)
    if max_runs is not None:
        options["max_runs"] = whole_number("--max-runs", max_runs, 1)
    seed = options.pop("seed", file.options["seed"])
    with file.questions.root.blamed("sensitivity"):
        question = Question.of(file.problem, **options, labels=file.all_labels())
    if restart:
        set_aside(places.store)
    (saved := places.results / "result.npz").unlink(missing_ok=True)  # lest the report show an earlier answer
    try:
        rounds = begun(file.problem, question, seed, places.store, None, file.output_names())
        with rounds.writing(), termination_as_exit(), file.workers.started(workers) as started:
            calling = {"workers": started, "timeout": file.model.timeout, "retries": file.model.retries}
            found = finished(rounds, file.problem, progress=True, **calling)
    except InputError as error:
        raise InputError(with_restart(error, study.command("sensitivity"))) from None
    verdict = Verdict(found.verdict.level, tuple(map(in_study_terms, found.verdict.reasons)))
    found = replace(found, verdict=verdict)
    places.results.mkdir(exist_ok=True)
    found.save(saved)
    header, *rows = found.rows()
    write_csv(places.results / "indices.csv", header, rows)
    write_failures(places.results, found.failures)
    data = {
        "verdict": verdict.level,
        "reasons": list(verdict.reasons),
        "runs": found.runs,
        "failed": len(found.failures),
        "indices": [dict(zip(header, row, strict=True)) for row in rows],
        "results": places.results,
    }
    text = f"{found}\n\nWritten to {shown(places.results)}: indices.csv{', failures.csv' if found.failures else ''}"
    return Report(text, data, Exit.UNRELIABLE if verdict.level == "unreliable" else Exit.OK)
