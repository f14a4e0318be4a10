"""A progress bar on a terminal or in a notebook, and in a pipe silence or, if wanted, plain lines."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from enkal.errors import counted
from enkal.running.recorder import Recorder
from enkal.running.workers.idle import IdleWatch

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def progress_bar(run: Recorder, wanted: bool | None, idle: IdleWatch | None = None) -> Iterator[Callable[[], None]]:
    """Gives a function to call whenever `run` has moved on, which tells `idle` too."""
    with _display(run, wanted) as display:
        if wanted is False or idle is None:
            yield display
            return

        def show() -> None:
            display()
            idle.note(run.waiting)

        idle.note(run.waiting)
        yield show


@contextmanager
def _display(run: Recorder, wanted: bool | None) -> Iterator[Callable[[], None]]:
    """A study's length is unknown, so the bar is one round's."""
    in_notebook = "ipykernel" in sys.modules
    stream = sys.stdout if in_notebook else sys.stderr
    watched = in_notebook or (stream is not None and stream.isatty())
    if run.store and run.runs and wanted is not False:
        print(f"{counted(run.runs_at_hand, 'run')} came from the store {run.store.folder}", file=stream, flush=True)
    if not (watched if wanted is None else wanted):
        yield lambda: None
        return
    if not watched:
        yield _log(run)
        return
    from tqdm import tqdm

    def show() -> None:
        title, size, figures = run.progress()
        if not size:
            return
        if bar.desc != title:
            bar.desc, bar.total, bar.n, bar.last_print_n = title, size, 0, 0
        bar.set_postfix_str(", ".join(figures), refresh=False)
        bar.update(size - run.waiting - bar.n)

    layout = "{desc} |{bar:20}| {n}/{total} [{elapsed}{postfix}]"
    with tqdm(total=1, file=stream, leave=False, miniters=0, bar_format=layout) as bar:
        show()
        bar.refresh()
        yield show


def _log(run: Recorder) -> Callable[[], None]:
    due = 0.0

    def show() -> None:
        nonlocal due
        if time.monotonic() >= due and run.waiting:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            title, size, figures = run.progress()
            line = ", ".join([f"{title}: {run.waiting:,} of its {counted(size, 'run')} to go", *figures])
            print(line, file=sys.stderr, flush=True)

    show()
    return show
