"""The [model] table of a study that refers to a control file, which states all but a few settings."""

from collections.abc import Collection, Mapping
from pathlib import Path

from enkal.cli.pest.program import PestProgram
from enkal.cli.pest.values import Assignment, Borrowed
from enkal.cli.study_file.models import ModelSettings
from enkal.cli.study_file.rules import fail_rules
from enkal.cli.study_file.sections import Section
from enkal.formats.pest.control import Control
from enkal.linalg.backend import Indices
from enkal.store.store import Store

_KEYS = ("timeout", "retries", "version", "links", "fail_if", "keep_folders")
_SECONDS_IN_A_MINUTE = 60


class PestModel(ModelSettings):
    def __init__(
        self,
        root: Section,
        control: Control,
        assignment: Assignment | Borrowed,
        places: Mapping[str, Indices],
        settings: Collection[Path],
        store: Path,
    ) -> None:
        self._read_calling(section := root.section("model").allow(*_KEYS))
        if self.timeout is None and (minutes := control.options.positive("overdue_giveup_minutes")):
            self.timeout = minutes * _SECONDS_IN_A_MINUTE
        self.forward = PestProgram(
            control,
            assignment,
            places,
            settings=settings,
            linked=[section.existing("links", path) for path in section.get("links", "a list of texts", default=[])],
            counted=Store(store).model(),
            fail_if=fail_rules(section),
            keep_folders=section.get("keep_folders", "true or false", default=False),
        )
