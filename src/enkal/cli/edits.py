"""Going on after an edit to a study's data, noise, priors or method, from the runs of the study as it was."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from enkal.cli.places import Places, shown
from enkal.cli.study_file.study import StudyFile, set_aside, with_restart
from enkal.errors import InputError, counted
from enkal.running.asynchronous.run import run_for
from enkal.store.identity import differences, model_differences, model_fingerprints
from enkal.store.store import Store


@contextmanager
def following_edits(file: StudyFile) -> Iterator[None]:
    """Gives an edited study a new store that begins with the runs of the old one, which is kept with its results.

    If those runs then prove to be another model's, all is put back as it was.
    """
    places, changes = file.places, _changes(file)
    moved = _begin_anew(file, changes) if changes else None
    try:
        yield
    except InputError as error:
        if moved and not Store(places.store).tables():
            _put_back(places, moved)
        raise InputError(with_restart(error, places.command("run"))) from None


def _changes(file: StudyFile) -> list[str]:
    """What has been edited, if the store has runs and its model has not been."""
    store = Store(file.places.store)
    model = model_fingerprints(file.problem.forward, file.problem.version)
    if not store.identity() or store.in_use or model_differences(store.model(), model, reading=False):
        return []
    changes = differences(store.identity(), file.identity())
    return changes if changes and any(table.gave_numbers.any() for table in store.tables()) else []


def _begin_anew(file: StudyFile, changes: list[str]) -> str:
    """The new store is whole before the old one moves, so an interruption loses nothing. Returns the suffix."""
    places = file.places
    new = places.store.with_name(f".enkal-{places.store.name}")
    shutil.rmtree(new, ignore_errors=True)
    try:
        options: dict[str, Any] = file.options | {"max_runs": None, "seed": file.identity()["seed"]}
        options |= {"store": new, "reuse": places.store, "output_names": file.output_names()}
        reused = run_for(file.problem, **options).reused
        outcome = f"The study starts from {counted(reused or 0, 'stored run')}"
        if not reused:
            outcome = "The study starts afresh, as its method cannot learn from the stored runs"
    except InputError as error:
        shutil.rmtree(new, ignore_errors=True)
        outcome = f"The study starts afresh, as {error.args[0].partition('. ')[0]}"
    print(f"Changed since the last run: {', '.join(changes)}. {outcome}.", file=sys.stderr)
    suffix = set_aside(places.store)
    if places.results.exists():
        kept = places.results.rename(f"{places.results}{suffix}")
        print(f"The old results are now in {shown(kept)}", file=sys.stderr)
    if new.exists():
        new.rename(places.store)
    return suffix


def _put_back(places: Places, suffix: str) -> None:
    shutil.rmtree(places.store, ignore_errors=True)
    for folder in (places.store, places.results):
        if (old := folder.with_name(folder.name + suffix)).exists():
            old.rename(folder)
    print("The old runs and results are back in their places", file=sys.stderr)
