"""`enkal init`."""

import json
import shlex
import shutil
import sys
from importlib.resources import files
from pathlib import Path

from enkal.cli.places import Places, shown
from enkal.cli.report import Report
from enkal.errors import InputError

_FILES = {
    "problem.toml": "the study: parameters, data, model and method",
    "data.csv": "the measurements",
    "model.py": "the model, a program that reads input.txt and writes output.csv",
    "input.template": "input.txt, with a placeholder for each parameter",
}


def init(folder: Path) -> Report:
    if Places(folder).is_control_file:
        return _for_control_file(Places(folder))
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{shown(folder)} is a file. Name a folder")
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise InputError(f"{shown(folder)} already has {', '.join(taken)}. Name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    python = next((name for name in ("python3", "python") if shutil.which(name)), sys.executable)
    for name in _FILES:
        text = (files("enkal.cli") / "example" / name).read_text("utf-8")
        (folder / name).write_text(text.replace('"python3"', json.dumps(python)), "utf-8")
    lines = [f"Wrote a study to {shown(folder)}:", *(f"  {name:16}{about}" for name, about in _FILES.items())]
    steps = ["enkal check", "enkal run"]
    if folder != Path.cwd():
        steps.insert(0, f"cd {shlex.quote(shown(folder))}")
    return Report(
        "\n".join([*lines, "", "Next:", *(f"  {step}" for step in steps)]), {"folder": folder, "files": list(_FILES)}
    )


def _for_control_file(control: Places) -> Report:
    """The study file has the control file's name, and so its store: runs that were made stay in use."""
    from enkal.cli.pest.study_text import study_text  # it loads SciPy, which a new example does not need

    if (study := Places(control.file.with_suffix(".toml"))).file.exists():
        raise InputError(f"{shown(study.file)} exists already. Edit it, or move it away")
    study.file.write_text(study_text(control), "utf-8", "backslashreplace")
    text = f"Wrote {shown(study.file)}, which refers to {control.file.name}. Next: {study.command('check')}"
    return Report(text, {"folder": study.file.parent, "files": [study.file.name]})
