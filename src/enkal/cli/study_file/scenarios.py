"""A scenario as its TOML file states it, or a study's own forecasts as one."""

from functools import partial

from enkal.cli.places import Places, shown
from enkal.cli.study_file import priors
from enkal.cli.study_file.clusters import Workers
from enkal.cli.study_file.models import ModelSettings
from enkal.cli.study_file.sections import Section, gathered
from enkal.cli.study_file.study import is_scenario, load_study
from enkal.errors import InputError


def named(first: Places, second: Places | None) -> tuple[Places, Places | None]:
    """The study and the scenario. One that is named alone belongs to the problem.toml beside it."""
    if second is None and is_scenario(Section.load(first.file)):
        return Places(first.file.with_name("problem.toml")), first
    return first, second


class ScenarioFile:
    """Its model also gets the values that the study holds fixed."""

    model: ModelSettings
    workers: Workers

    def __init__(self, study: Places, scenario: Places | None) -> None:
        root = load_study(study)
        fixed = priors.fixed(root)
        if scenario in (None, study):
            self.title, self.places = (
                f"The forecasts of {shown(study.file)}",
                Places(study.file.with_suffix(".forecasts.toml")),
            )
            if not root.section("forecasts").content:
                root.refuse("missing. Name a scenario, or give the study forecasts of its own", "forecasts")
            model = {key: value for key, value in root.section("model").content.items() if key != "outputs"}
            root = Section(root.file, (), root.content | {"model": model})
        elif scenario:
            self.title, self.places, root = shown(scenario.file), scenario, Section.load(scenario.file)
            if "parameters" in root.content:
                raise InputError(f"{self.title} is a study. A scenario has only a [model] and its [forecasts]")
            root.allow("model", "forecasts", "workers")
        self.root = root
        self.model, self.workers = gathered(partial(ModelSettings, root, [], fixed), partial(Workers, root))
        self.model.needed()
