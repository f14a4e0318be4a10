"""A scenario as its TOML file or control file states it, or a study's own forecasts as one."""

from functools import partial

import numpy as np

from enkal.cli.pest.data import forecast_places
from enkal.cli.pest.grouping import element_labels
from enkal.cli.pest.model import PestModel
from enkal.cli.pest.setup import PestSetup, control_of
from enkal.cli.pest.values import Borrowed
from enkal.cli.places import Places, shown
from enkal.cli.study_file import priors
from enkal.cli.study_file.clusters import Workers
from enkal.cli.study_file.data.datasets import labels_of
from enkal.cli.study_file.models import ModelSettings
from enkal.cli.study_file.sections import Section, gathered
from enkal.cli.study_file.study import is_scenario, load, load_study
from enkal.errors import InputError


def named(first: Places, second: Places | None) -> tuple[Places, Places | None]:
    """The study and the scenario. One that is named alone belongs to the problem.toml beside it."""
    if second is None and is_scenario(load(first)):
        return Places(first.file.with_name("problem.toml")), first
    return first, second


class ScenarioFile:
    """Its model also gets the values that the study holds fixed."""

    model: ModelSettings
    workers: Workers
    labels: dict[str, str]

    def __init__(self, study: Places, scenario: Places | None) -> None:
        root, own = load_study(study), scenario in (None, study)
        self.title, self.places = (
            f"The forecasts of {shown(study.file)}",
            Places(study.file.with_suffix(".forecasts.toml")),
        )
        if scenario and not own:
            self.title, self.places = shown(scenario.file), scenario
        self.root = root if own else load(self.places)
        if "pest" in self.root.content:
            self._from_control_file(root, own)
            return
        if own:
            if not root.section("forecasts").content:
                root.refuse("missing. Name a scenario, or give the study forecasts of its own", "forecasts")
            model = {key: value for key, value in root.section("model").content.items() if key != "outputs"}
            self.root = Section(root.file, (), root.content | {"model": model})
        elif "parameters" in self.root.content:
            raise InputError(f"{self.title} is a study. A scenario has only a [model] and its [forecasts]")
        else:
            self.root.allow("model", "forecasts", "workers")
        self.model, self.workers = gathered(
            partial(ModelSettings, self.root, [], priors.fixed(root)), partial(Workers, self.root)
        )
        self.model.needed()
        self.labels = labels_of(self.model.forecast_keys())

    def _from_control_file(self, study: Section, own: bool) -> None:
        """All of its observations are forecasts, and its adjustable parameters take the study's values by name."""
        if "pest" not in study.content:
            raise InputError(f"{self.title} can be a scenario only for a study that is a control file too")
        setup = PestSetup(study)
        control = setup.control if own else control_of(self.root)
        assignment = Borrowed.of(setup.prior.assignment(), setup.control.parameters.names, control.parameters)
        if not len(assignment.sources):
            raise InputError(f"none of the adjustable parameters of {self.title} is in {setup.control.path.name}")
        places = forecast_places(control, np.zeros(control.observations.outputs, bool), setup.prior.entries)
        files = [self.root.file, *setup.files, *setup.control.files]
        self.model, self.workers = (
            PestModel(self.root, control, assignment, places, files, self.places.store),
            Workers(self.root),
        )
        self.labels = setup.prior.labels() | element_labels(places, control.observations.names)
