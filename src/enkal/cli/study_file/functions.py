"""A model that is a function in a Python file."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np

from enkal.cli.study_file.data.datasets import Dataset, split
from enkal.cli.study_file.priors import Fixed, fixed_digests
from enkal.cli.study_file.sections import Section, suggestion
from enkal.errors import FailedRunsError, InputError
from enkal.jobs import described, is_failure
from enkal.programs.files import digest


class FileFunction:
    """A function in a Python file, which each worker imports for itself. It runs in the TOML file's folder."""

    def __init__(self, section: Section, datasets: list[Dataset], vectorized: bool, fixed: Fixed) -> None:
        file, _, self._name = section.get("function", "text").rpartition(":")
        if not file.endswith(".py"):
            section.refuse('must be a file and a name in it, such as "model.py:simulate"', "function")
        self._folder, self._datasets, self._vectorized = section.file.parent, datasets, vectorized
        self._path = section.existing("function", file)
        others = {path: section.existing("files", path) for path in section.get("files", "a list of texts", default=[])}
        self._function: Any = None
        self._fixed = fixed
        with section.blamed("function"):
            self._load()
        imported = _modules_in(self._path.parent)
        self._digests = {
            f"file {name}": digest(path) for name, path in (imported | {file: self._path} | others).items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_function": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        os.chdir(self._folder)  # for good, as a worker's threads share one current folder
        self._load()

    def __call__(self, parameters: dict[str, Any], *seed: Any) -> Any:
        lead = np.shape(next(iter(parameters.values())))[: self._vectorized]
        fixed = {name: np.broadcast_to(value, lead + np.shape(value)).copy()[()] for name, value in self._fixed.items()}
        try:
            with chdir(self._folder):
                returned = self._function(fixed | parameters, *seed)
        except Exception as error:
            failure = described(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
            if self._vectorized:
                raise FailedRunsError(f"the vectorized model failed:\n{failure.details}") from None
            return failure
        if is_failure(returned) or not self._datasets:
            return returned
        if not isinstance(returned, Mapping) and len(self._datasets) == 1:
            returned = {self._datasets[0].name: returned}
        return split(self._datasets, returned) if isinstance(returned, Mapping) else returned

    def fingerprints(self) -> dict[str, str]:
        return {"function": self._name} | self._digests | fixed_digests(self._fixed)

    def _load(self) -> None:
        name = f"enkal_model_{self._path.stem}"
        spec = importlib.util.spec_from_file_location(name, self._path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(self._path.parent))
        try:
            with chdir(self._folder):
                # From the source, since a cached compilation can miss an edit made within the same second.
                exec(compile(self._path.read_bytes(), self._path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            inner = error.__traceback__ and error.__traceback__.tb_next
            details = "".join(traceback.format_exception(type(error), error, inner)).rstrip()
            raise InputError(f"{self._path.name} cannot be imported:\n{details}") from None
        self._function = getattr(module, self._name, None)
        if not callable(self._function):
            names = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
            raise InputError(f"{self._path.name} has no function {self._name!r}. {suggestion(self._name, names)}")


def _modules_in(folder: Path) -> dict[str, Path]:
    """The source files of the modules that have been imported from this folder."""
    found = {}
    for name, module in list(sys.modules.items()):
        stem = name.replace(".", "/")
        for file in (f"{stem}.py", f"{stem}/__init__.py"):
            if getattr(module, "__dict__", {}).get("__file__") == os.path.join(folder, file):
                found[file] = folder / file
    return found
