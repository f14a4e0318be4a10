"""Arguments, errors and exit statuses. A command's module is imported only when it is run, so --help is instant."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

from enkal import __version__
from enkal.cli.places import Places
from enkal.cli.report import Exit, Report, as_json
from enkal.cli.wording import in_study_terms
from enkal.errors import FailedRunsError, InputError

_INTERRUPTED = 130
_ABOUT = "Calibrate a model that you can run but cannot differentiate. Begin with: enkal init my-study"
_STATUSES = "Exit status: 0 success, 1 failure, 2 bad input, 3 the result is unreliable, 129, 130 or 143 stopped."


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="enkal", description=_ABOUT, epilog=_STATUSES, allow_abbrev=False)
    top.add_argument("--version", action="version", version=f"enkal {__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", dest="command")

    def command(name: str, about: str, **study: Any) -> Any:
        one = commands.add_parser(name, help=about, description=about, epilog=_STATUSES, allow_abbrev=False)
        if name != "init":
            study = {
                "nargs": "?",
                "default": "problem.toml",
                "help": "a study file (default: problem.toml) or NAME.pst",
            } | study
            one.add_argument("study", type=_study, metavar="PROBLEM", **study)
        one.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
        return one.add_argument

    workers = {"type": int, "metavar": "N", "help": "make N runs at a time on this machine, whatever the file says"}
    add = command("init", "write a small study that works as it is, or a study file that refers to a control file")
    add("folder", type=_path, metavar="DIR", help="where to write it, or NAME.pst for NAME.toml beside that")
    restart = {"action": "store_true", "help": "set the stored runs aside, and start afresh"}
    budget = {"type": int, "metavar": "N", "help": "the budget of model runs, whatever the file says"}
    scenario = {"type": _study, "nargs": "?", "metavar": "SCENARIO"}
    add = command("check", "validate a study, try its model, and show the outputs beside the data")
    add("scenario", **scenario, help="check this scenario instead")
    add("--no-run", action="store_true", help="only validate")
    add = command("run", "sample or optimise, going on from wherever the study was stopped")
    add("--workers", **workers)
    add("--max-runs", **budget)
    add("--goal", choices=["sample", "optimize"], help="for a control file: a posterior (default) or a best fit")
    add("--restart", **restart)
    command("status", "say how far a study has come, even while it is running", help="the study, or any store's folder")
    command("report", "write one web page with a study's verdict, summary, figures and failed runs")
    add = command("ask", "write the runs that are needed next, as a CSV file or as folders for a job array")
    add("--folders", action="store_true", help="write a folder for each run, and a script for a job array")
    add = command("tell", "take the outputs from a filled-in CSV file, or from the folders that have finished")
    add("outputs", type=_path, nargs="?", metavar="CSV", help="the file from ask, filled in (default: the folders)")
    add("--failed", type=int, nargs="+", default=[], metavar="ID", help="give these runs up as failed")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the CSV file's decimal mark, if it is ambiguous")
    add = command("predict", "run a scenario over the study's posterior")
    add("scenario", **scenario, help="a TOML file with a [model] and its [forecasts] (default: the study's own)")
    add("--draws", type=int, default=100, metavar="N", help="how many posterior draws to run (default: 100)")
    add("--workers", **workers)
    add("--restart", **restart)
    command("explain", "say which parameters the data determine and which data matter, without running the model")
    add = command("sensitivity", "find Sobol indices of the outputs over the prior, from runs of its own")
    add("--workers", **workers)
    add("--max-runs", **budget)
    add("--restart", **restart)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars((top := parser()).parse_args(arguments))
    if (name := options.pop("command")) is None:
        top.print_help()
        return Exit.BAD_INPUT
    wants_json = options.pop("json")
    with _only_the_report_on_stdout():
        report = _attempt(name, options)
    if "error" in report.data:
        print(f"enkal: {report.text}", file=sys.stderr)
    if wants_json or "error" not in report.data:
        text = as_json(report.data) if wants_json else report.text
        encoding = sys.stdout.encoding or "utf-8"
        try:
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        except BrokenPipeError:  # the reader, such as head, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(report.status)


def _attempt(name: str, options: dict[str, Any]) -> Report:
    again = (
        " Finished runs are kept, and the same command goes on." if name in ("run", "predict", "sensitivity") else ""
    )
    status: int
    try:
        return _command(name, options)(**options)
    except (InputError, ModuleNotFoundError) as error:
        message, status = in_study_terms(str(error)), Exit.BAD_INPUT
    except FailedRunsError as error:
        message, status = str(error), Exit.FAILURE
    except CancelledError:
        message, status = f"the connection to the cluster was lost.{again}", Exit.FAILURE
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror or error
        message, status = f"{str(cause).rstrip('.')}.{again}", Exit.FAILURE
    except KeyboardInterrupt:
        message, status = f"stopped.{again}", _INTERRUPTED
    except SystemExit as error:  # from SIGTERM, or from a Python model
        if isinstance(error.code, int) and error.code > 128:
            message, status = f"stopped.{again}", error.code
        else:
            message, status = f"the model called sys.exit({error.code!r}), where it should raise.{again}", Exit.FAILURE
    return Report(message, {"error": message}, status)


def _command(name: str, options: dict[str, Any]) -> Callable[..., Report]:
    """A control file has a check of its own, at its initial values."""
    is_pest = name == "check" and import_module("enkal.cli.study_file.study").refers_to_pest(options["study"])
    return getattr(import_module("enkal.cli.pest.check" if is_pest else f"enkal.cli.commands.{name}"), name)


@contextmanager
def _only_the_report_on_stdout() -> Iterator[None]:
    """What a Python model prints, here or in a worker, goes to standard error."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _path(text: str) -> Path:
    return Path(os.path.abspath(text))


def _study(text: str) -> Places:
    path = _path(text)
    return Places(path / "problem.toml" if path.is_dir() and not (path / "study.json").exists() else path)
