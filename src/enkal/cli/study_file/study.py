"""A study as its TOML file, or a control file of PEST, states it."""

import glob
import itertools
import json
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from enkal.archive import replacing
from enkal.cli.output_names import output_names
from enkal.cli.pest.model import PestModel
from enkal.cli.pest.setup import PestSetup
from enkal.cli.places import Places, shown
from enkal.cli.study_file import priors
from enkal.cli.study_file.clusters import Workers
from enkal.cli.study_file.data.datasets import Dataset, datasets, labels_of
from enkal.cli.study_file.methods import localized, run_options, stated_localization
from enkal.cli.study_file.models import ModelSettings
from enkal.cli.study_file.questions import Questions
from enkal.cli.study_file.sections import Section, gathered
from enkal.cli.study_file.special_priors import constraints
from enkal.core.run_table import Names
from enkal.errors import InputError, whole_number
from enkal.problem.layout import member
from enkal.problem.problem import Problem
from enkal.programs.program import Program
from enkal.running.asynchronous.run import run_for
from enkal.running.defaults import default_method
from enkal.running.run import Run
from enkal.samplers.large.method import LargeEmulated
from enkal.store.identity import as_text, model_fingerprints
from enkal.store.store import Store

_TABLES = ("parameters", "constraints", "data", "model", "forecasts", "method", "workers", "explain", "sensitivity")
_FORECASTS = "forecasts.json"


class StudyFile:
    """Reading it checks all that can be checked without running the model or opening the store."""

    prior: dict[str, Any]
    datasets: list[Dataset]
    model: ModelSettings
    workers: Workers
    options: dict[str, Any]

    def __init__(self, places: Places, goal: str | None = None) -> None:
        """`goal` is for a control file, which states none."""
        self.places, root = places, load_study(places, goal)
        self.pest = PestSetup(root) if "pest" in root.content else None
        arguments = self._from_control_file(self.pest) if self.pest else self._from_tables(root)
        self.labels = self.pest.labels if self.pest else labels_of(self.model.forecast_keys())
        """What a value such as `name[3]` is called in the results, if it has a name of its own."""
        self.questions, model = Questions(root, self.datasets), self.model
        with root.blamed():
            self.problem = Problem(
                model.forward,
                prior=self.prior,
                data={part: values for each in self.datasets for part, values in each.data().items()},
                vectorized=model.vectorized,
                stochastic=model.stochastic,
                version=model.version,
                **arguments,
            )
        if isinstance(model.forward, Program):
            with root.blamed("model"):
                model.forward.check(self.point(0), model.stochastic, {})
        with root.blamed("method"):
            if stated := stated_localization(root.section("method")) or (self.pest and self.pest.localization):
                self.options["method"] = localized(self.problem, self.options, **stated)
            self.unstarted = run = run_for(self.problem, **self.options)
        if self.pest and isinstance(run.method, LargeEmulated) and self.options["max_runs"] is None:
            self.options["max_runs"] = self.pest.budget(run.max_runs)
            run.max_runs = self.options["max_runs"] or run.max_runs

    def _from_tables(self, root: Section) -> dict[str, Any]:
        """Returns the arguments of `Problem` that state the noise and the bounds."""
        data: list[Any] = []
        _, (self.prior, bounds), limits, _, self.model, self.workers, self.options = gathered(
            partial(root.allow, *_TABLES),
            lambda: priors.parameters(root.section("parameters", required=True)),
            partial(constraints, root),
            lambda: data.extend(datasets(root.section("data", required=True))),
            lambda: ModelSettings(root, data[0] if data else None, priors.fixed(root)),
            partial(Workers, root),
            lambda: run_options(root.section("method")),
        )
        self.datasets, noise = data
        return noise | {"bounds": bounds, "constraints": limits}

    def _from_control_file(self, setup: PestSetup) -> dict[str, Any]:
        self.prior, self.options, self.datasets = setup.prior.entries, setup.options, setup.data.datasets()
        assignment, store = setup.prior.assignment(), self.places.store
        self.model = PestModel(setup.root, setup.control, assignment, setup.places, setup.files, store)
        self.workers = Workers(setup.root)
        return setup.noise() | {"bounds": setup.bounds}

    def all_labels(self) -> dict[str, str]:
        """`labels`, and those that the data have in fit.csv."""
        of_data: dict[str, str] = {}
        for each in self.datasets:
            names = each.labels()
            of_data |= {f"{part}[{at}]": names[row] for part, rows in each.parts.items() for at, row in enumerate(rows)}
        return of_data | self.labels

    def point(self, score: int) -> dict[str, Any]:
        """The parameters at one normal score: the prior's median for 0. Of realisations, the one with that index."""
        prior = self.problem.prior
        points = prior.initial(prior.members or 2, np.random.default_rng(0))[[score]]
        points[:, : prior.scored.size] = score
        return member(prior.values(points), 0)

    def identity(self) -> dict[str, Any]:
        """With the store's own seed and members, where the file states none."""
        stored = Store(self.places.store).identity()
        unstated = {key: stored[key] for key in ("seed", "members") if key in stored and self.options[key] is None}
        return self.unstarted.identity() | unstated

    def output_names(self) -> Names:
        if not self.pest:
            return output_names(self.model.forward, self.datasets)
        names = self.pest.control.observations.names
        return {key: [names[at] for at in np.ravel(places)] for key, places in self.pest.places.items()}

    def conflict(self) -> str | None:
        """Why the store cannot go on with the study as the file now states it, if that is so."""
        try:
            Store(self.places.store).admits(self.identity(), model_fingerprints(self.model.forward, self.model.version))
        except InputError as error:
            return with_restart(error, self.places.command("run"))
        return None

    def require_rounds(self) -> None:
        """For `ask` and `tell`."""
        if self.options["asynchronous"]:
            raise InputError(
                f"ask and tell go by whole rounds, but {shown(self.places.file)} sets asynchronous under [method]. "
                f"Take it out, or use {self.places.command('run')}"
            )

    def open(self, max_runs: int | None = None) -> Run:
        budget: dict[str, Any] = {} if max_runs is None else {"max_runs": whole_number("--max-runs", max_runs, 1)}
        try:
            options = self.options | budget
            run = run_for(self.problem, **options, store=self.places.store, output_names=self.output_names())
        except InputError as error:
            raise InputError(with_restart(error, self.places.command("run"))) from None
        run.restated = self.stale_forecasts()
        if not run.done:
            # Runs are about to be made with the forecasts as they now are, so a changed one is mixed for good.
            stale = self.stale_forecasts() if run.any_worked else set()
            digests = {name: digest for name, digest in self.model.forecasts().items() if name not in stale}
            with replacing(self.places.store / _FORECASTS) as file:
                file.write(json.dumps(digests | dict.fromkeys(stale)).encode())
        return run

    def stale_forecasts(self) -> set[str]:
        """Those that have been added, changed or removed since the store's runs were made."""
        with suppress(FileNotFoundError, ValueError):
            kept, now = json.loads((self.places.store / _FORECASTS).read_bytes()), self.model.forecasts()
            return {name for name in kept.keys() | now.keys() if kept.get(name, "") != now.get(name)}
        return set()


def is_scenario(root: Section) -> bool:
    return "model" in root.content and not root.content.keys() & {"parameters", "data", "method", "pest"}


def load(places: Places, goal: str | None = None) -> Section:
    """A control file stands for the TOML file that only refers to it. Its goal is by default that of its store."""
    if not places.is_control_file:
        if goal:
            raise InputError(
                f'--goal is for a control file. In {shown(places.file)}, write goal = "{goal}" under [method]'
            )
        return Section.load(places.file)
    if not places.file.is_file():
        raise InputError(f"{shown(places.file)} does not exist")
    if goal is None and Store(places.store).identity().get("method") == as_text(default_method("best fit")):
        goal = "optimize"
    return Section(places.file, (), {"pest": {"file": places.file.name}, "method": {"goal": goal or "sample"}})


def refers_to_pest(places: Places) -> bool:
    return "pest" in load(places).content


def load_study(places: Places, goal: str | None = None) -> Section:
    if is_scenario(root := load(places, goal)):
        raise InputError(
            f"{shown(places.file)} has no [parameters] or [data], so it is a scenario and not a study. "
            f"To run it: {places.command('predict')}"
        )
    return root


def outdated(places: Places) -> str | None:
    """`StudyFile.conflict`, for a command that also works where the model or the data are not to be had."""
    with suppress(InputError):
        return StudyFile(places).conflict()
    return None


def with_restart(error: InputError, command: str) -> str:
    """The message, with the commands that do what it advises."""
    text = str(error).replace("move that folder away to start afresh", f"start afresh with `{command} --restart`")
    text = text.replace("leave those runs out", f"start afresh with `{command} --restart`")
    return text.replace(
        "name a new store and give this one as reuse",
        f"go on from its runs with `{command}` (or ask, if there is no model)",
    )


def set_aside(store: Path) -> str:
    """Renames a store, so that its runs are kept and a study can start afresh. Returns the suffix that it gained."""
    suffixes = (f".old-{number}" for number in itertools.count(1))
    suffix = next(each for each in suffixes if not any(store.parent.glob(f"{glob.escape(store.stem)}.*{each}")))
    if (opened := Store(store)).folder.exists():
        if opened.in_use:
            raise InputError(f"{shown(store)} is in use by a study that is still going. Wait for it, or stop it")
        print(f"The old runs are now in {shown(store.rename(f'{store}{suffix}'))}", file=sys.stderr)
    return suffix
