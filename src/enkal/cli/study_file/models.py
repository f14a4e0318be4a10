"""The [model] table: a command or a Python function."""

from collections.abc import Callable
from typing import Any

from enkal.cli.study_file.data.datasets import Dataset
from enkal.cli.study_file.functions import FileFunction
from enkal.cli.study_file.priors import Fixed
from enkal.cli.study_file.programs import TIME_KEYS, DatasetProgram, program
from enkal.cli.study_file.sections import Section
from enkal.errors import positive_number, whole_number
from enkal.running.calling import Calling

_FOR_ANY = ("stochastic", "timeout", "retries", "files", "version")
_FOR_COMMAND = (
    "command",
    "outputs",
    "templates",
    "json_input",
    "folder",
    "links",
    "fail_if",
    "keep_folders",
    *TIME_KEYS,
)
_FOR_FUNCTION = ("function", "vectorized")
_ALLOWED = {"command": _FOR_COMMAND + _FOR_ANY, "function": _FOR_FUNCTION + _FOR_ANY, None: ("stochastic", "version")}


class ModelSettings:
    """`forward` is None for a study that is only asked and told. `datasets` is None if those could not be read."""

    forward: Callable[..., Any] | None = None

    def __init__(self, root: Section, datasets: list[Dataset] | None, fixed: Fixed) -> None:
        self._read_calling(section := root.section("model").allow(*_FOR_COMMAND, *_FOR_FUNCTION, *_FOR_ANY))
        kind = next((key for key in ("command", "function") if key in section.content), None)
        if stray := [key for key in section.content if key not in _ALLOWED[kind]]:
            section.refuse(f"does not go with {kind}" if kind else "needs a command or a function beside it", stray[0])
        if kind == "command":
            self.forward = program(section, root.section("forecasts"), datasets, fixed)
        elif root.section("forecasts").content:
            root.refuse("is for a command. Any other model just gives its forecasts beside its outputs", "forecasts")
        elif kind == "function":
            self.forward = FileFunction(section, datasets or [], self.vectorized, fixed)

    def _read_calling(self, section: Section) -> None:
        self.section = section
        self.stochastic: bool = section.get("stochastic", "true or false", default=False)
        self.vectorized: bool = section.get("vectorized", "true or false", default=False)
        self.version: str | None = section.get("version", "text", default=None)
        self.timeout: float | None = section.get("timeout", "a number", default=None)
        with section.blamed():
            self.retries = whole_number("retries", section.get("retries", "a whole number", default=0), 0)
            if self.timeout is not None:
                positive_number("timeout", self.timeout)

    def needed(self) -> Callable[..., Any]:
        return self.forward or self.section.refuse("needs a command or a function. Without one, use ask and tell")

    def calling(self) -> Calling:
        """For a scenario, which has no data."""
        settings: dict[str, Any] = {
            key: getattr(self, key) for key in ("vectorized", "stochastic", "version", "timeout", "retries")
        }
        return Calling(forward=self.needed(), **settings)

    def forecast_keys(self) -> dict[str, dict[Any, Any]]:
        """For each forecast of several rows that are picked by keys, the values of each key."""
        return self.forward.forecast_keys() if isinstance(self.forward, DatasetProgram) else {}

    def forecasts(self) -> dict[str, str]:
        """A digest of the settings of each forecast that the file states."""
        return self.forward.forecast_digests() if isinstance(self.forward, DatasetProgram) else {}
