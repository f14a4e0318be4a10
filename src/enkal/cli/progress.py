"""How far a study has come. It reads the store and changes nothing, so it works while a study is running."""

import json
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from enkal.cli.misfit import misfit_by_group
from enkal.cli.places import Places, shown
from enkal.cli.study_file.study import StudyFile, load_study
from enkal.errors import InputError, counted
from enkal.programs.process import has_ended, is_running
from enkal.store.store import Folders, Store


class Progress:
    """`lines` are for people and `data` for `--json`. `file` is None where the model or the data are not to be had."""

    def __init__(self, study: Places) -> None:
        self._study, self._store = study, Store(study.store)
        self.identity = self._store.identity()
        self.file: StudyFile | None = None
        self.conflict: str | None = None
        self.is_started = bool(self.identity)
        self.data: dict[str, Any] = {"state": "not started"}
        self.lines = [f"{shown(study.file)} has not been started. Next: {study.command('run')}"]
        if not self.is_started:
            load_study(study)
            return
        running, state = self._store.in_use, self._store.saved_state() or {}
        ended = bool(state.get("state", {}).get("done")) or self._store.result_file.exists()
        history = state.get("history", [])
        self.data = _counts(state, self._store) | {"method": self.identity.get("method"), "history": history}
        self.data["round"] = len(history) + (not ended)
        self._add_verdict()
        self.data["state"] = self._state(running, ended)
        self.lines = self._described(running, ended)
        with suppress(InputError):
            self.file = StudyFile(study)
            if conflict := self.file.conflict():
                self.conflict = self.data["store"] = conflict
            elif (groups := misfit_by_group(self.file.problem, self._store, history))[0]["chi_square"]:
                self.data["groups"] = groups

    def _add_verdict(self) -> None:
        """That of the written results, if no run has been made since."""
        with suppress(OSError, ValueError, KeyError):
            summary = json.loads((self._study.results / "summary.json").read_bytes())
            if summary["runs"] == self.data["runs"]:
                self.data |= {"verdict": summary["verdict"], "reasons": summary["reasons"]}

    def _state(self, running: bool, ended: bool) -> str:
        if running:
            return "running"
        if "purpose" in self.identity:  # any number of draws may be asked of a prediction
            return str(self.identity["purpose"])
        return "finished" if ended else "out of runs" if "verdict" in self.data else "stopped"

    def _described(self, running: bool, ended: bool) -> list[str]:
        data = self.data
        lines = [f"{shown(self._study.file)}: {data['state']}"]
        if "verdict" in data:
            lines = [f"{lines[0]}; the result is {data['verdict']}", *data["reasons"][:1]]
        lines.append(f"{counted(data['runs'], 'run')} so far, {data['failed']:,} of them failed")
        if data["runs"]:
            last = time.localtime(self._store.last_written)
            lines[-1] += f"; the last ended {time.strftime('%Y-%m-%d %H:%M:%S', last)}"
        if not ended and "method" in self.identity:
            lines.append(f"Round {data['round']}: {data['round_finished']:,} of {data['round_runs']:,} runs are in")
        if data["folders_running"] or (data["folders_finished"] and not running):
            lines.append(
                f"Run folders: {data['folders_running']:,} running, {data['folders_finished']:,} waiting to be taken in"
            )
        if data["last_failure"]:
            lines.append(f"Last failure: {data['last_failure']}")
        return lines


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
