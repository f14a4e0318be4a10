"""`enkal explain`."""

from dataclasses import replace
from typing import Any

from enkal.cli.conclusion import saved_result
from enkal.cli.export import write_csv
from enkal.cli.places import Places, shown
from enkal.cli.report import Exit, Report
from enkal.cli.study_file.study import StudyFile
from enkal.cli.wording import in_study_terms
from enkal.errors import InputError
from enkal.explaining.explain import explain as explained
from enkal.explaining.tables import TABLES


def explain(study: Places) -> Report:
    file, result = StudyFile(study), saved_result(study)
    if conflict := file.conflict():
        raise InputError(f"{shown(study.file)} has changed since its result: {conflict}")
    with file.questions.root.blamed("explain"):
        found = explained(result, file.problem, **file.questions.explain, store=study.store, labels=file.all_labels())
    found = replace(found, notes=list(map(in_study_terms, found.notes)))
    (folder := study.explanation.parent).mkdir(exist_ok=True)
    found.save(study.explanation)
    data: dict[str, Any] = {
        "verdict": found.level,
        "log_evidence": found.log_evidence,
        "notes": found.notes,
        "results": folder,
    }
    for name, (table, _) in TABLES.items():
        header, *rows = table(found)
        data[name] = [dict(zip(header, row, strict=True)) for row in rows]
        if rows:
            write_csv(folder / f"{name}.csv", header, rows)
        else:
            (folder / f"{name}.csv").unlink(missing_ok=True)
    text = f"{found}\n\nWritten to {shown(folder)}: {', '.join(f'{name}.csv' for name in TABLES if data[name])}"
    return Report(text, data, Exit.UNRELIABLE if found.level == "unreliable" else Exit.OK)
