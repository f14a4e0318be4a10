"""`enkal status`."""

from enkal.cli.misfit import misfit_table
from enkal.cli.places import Places, shown
from enkal.cli.progress import Progress
from enkal.cli.report import Report, aligned

_LAST_ROUNDS, _ROUNDS_ACROSS = 8, 6
_HISTORY = {"round": "round", "runs": "runs so far", "failed": "failed", "chi_square": "median misfit"}


def status(study: Places) -> Report:
    progress = Progress(study)
    lines, data = progress.lines, progress.data
    if history := data.get("history"):
        rows = ([row[key] for key in _HISTORY] for row in history[-_LAST_ROUNDS:])
        lines += ["", aligned([list(_HISTORY.values()), *rows])]
    if "groups" in data:
        lines += ["", aligned(misfit_table(data["groups"], _ROUNDS_ACROSS))]
    if progress.conflict:
        lines += ["", f"But {shown(study.file)} has changed since: {progress.conflict}."]
    elif data["state"] == "stopped" and "method" in progress.identity:
        how = "repeat the call that made it" if study.file.is_dir() else f"{study.command('run')}, or ask and tell"
        lines += ["", f"To go on: {how}"]
    return Report("\n".join(lines), data)
