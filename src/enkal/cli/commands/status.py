"""`enkal status`. It reads the store and changes nothing, so it works while a study is running."""

import json
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from enkal.cli.places import Places, shown
from enkal.cli.report import Report, aligned
from enkal.cli.study_file.study import load_study, outdated
from enkal.errors import counted
from enkal.programs.process import has_ended, is_running
from enkal.store.store import Folders, Store

_LAST_ROUNDS = 8
_HISTORY = {"round": "round", "runs": "runs so far", "failed": "failed", "chi_square": "median misfit"}


def status(study: Places) -> Report:
    store = Store(study.store)
    identity, running, state = store.identity(), store.in_use, store.saved_state()
    if not identity:
        load_study(study)
        return Report(
            f"{shown(study.file)} has not been started. Next: {study.command('run')}", {"state": "not started"}
        )
    data = _counts(state or {}, store)
    history = (state or {}).get("history", [])
    ended = bool(state and state.get("state", {}).get("done")) or store.result_file.exists()
    with suppress(OSError, ValueError, KeyError):
        if (summary := json.loads((study.results / "summary.json").read_bytes()))["runs"] == data["runs"]:
            data |= {"verdict": summary["verdict"], "reasons": summary["reasons"]}
    data["state"] = "running" if running else "finished" if ended else "out of runs" if "verdict" in data else "stopped"
    if "purpose" in identity and not running:  # any number of draws may be asked of a prediction
        data["state"] = identity["purpose"]
    data |= {"method": identity.get("method"), "round": len(history) + (not ended), "history": history}
    lines = [f"{shown(study.file)}: {data['state']}" + f"; the result is {data.get('verdict')}" * ("verdict" in data)]
    lines += data.get("reasons", [])[:1]
    lines.append(f"{counted(data['runs'], 'run')} so far, {data['failed']:,} of them failed")
    if data["runs"]:
        lines[-1] += f"; the last ended {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(store.last_written))}"
    if not ended and "method" in identity:
        lines.append(f"Round {data['round']}: {data['round_finished']:,} of {data['round_runs']:,} runs are in")
    if data["folders_running"] or (data["folders_finished"] and not running):
        lines.append(
            f"Run folders: {data['folders_running']:,} running, {data['folders_finished']:,} waiting to be taken in"
        )
    if data["last_failure"]:
        lines.append(f"Last failure: {data['last_failure']}")
    if history:
        lines += [
            "",
            aligned([list(_HISTORY.values()), *([row[key] for key in _HISTORY] for row in history[-_LAST_ROUNDS:])]),
        ]
    if conflict := outdated(study):
        data["store"] = conflict
        lines += ["", f"But {shown(study.file)} has changed since: {conflict}."]
    elif data["state"] == "stopped" and "method" in identity:
        how = "repeat the call that made it" if study.file.is_dir() else f"{study.command('run')}, or ask and tell"
        lines += ["", f"To go on: {how}"]
    return Report("\n".join(lines), data)


def _counts(state: dict[str, Any], store: Store) -> dict[str, Any]:
    """From the saved state, and from the runs that have ended since."""
    current = state.get("round", {"first_id": 0, "told": [], "errors": []})
    first, size, failures = current["first_id"], len(current["told"]), state.get("failures", [])
    told = {first + row for row, is_in in enumerate(current["told"]) if is_in}
    known, since = Counter(failure["id"] for failure in failures), {}
    for table in store.tables():
        for run_id, error in zip(table.ids.tolist(), table.errors, strict=True):
            known[run_id] -= 1
            if run_id >= first and run_id not in told and known[run_id] < 0:
                since[run_id] = error
    reasons = [failure["reason"] for failure in failures] + [error[1] for error in current["errors"]]
    reasons += [error[0] for error in since.values() if error]
    open_ids = set(range(first, first + size)) - told - since.keys()
    folders = Folders(store, [failure["id"] for failure in failures])
    existing = [folder for run_id in open_ids if (folder := folders.of(run_id)) and folder.exists()]
    return {
        "runs": state.get("runs", 0) + len(since),
        "failed": len(reasons),
        "last_failure": reasons[-1] if reasons else None,
        "round_runs": size,
        "round_finished": size - len(open_ids),
        "folders_running": sum(map(is_running, existing)),
        "folders_finished": sum(map(has_ended, existing)),
    }
