"""Where a study's files lie, and how a message names them."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple


class Places(NamedTuple):
    """A TOML file or a control file, and the folders that belong to it; or else a store by itself."""

    file: Path

    @property
    def store(self) -> Path:
        return self.file if self.file.is_dir() else self.file.with_suffix(".store")

    @property
    def results(self) -> Path:
        return self.file.with_suffix(".results")

    @property
    def explanation(self) -> Path:
        return self.results / "explanation" / "explanation.npz"

    @property
    def sensitivity(self) -> "Places":
        """Those of the study's sensitivity analysis, which outlives a change of data, noise or method."""
        return Places(self.file.with_suffix(".sensitivity.toml"))

    @property
    def is_control_file(self) -> bool:
        return self.file.suffix.lower() == ".pst"

    def command(self, name: str) -> str:
        """A command on this file, as the user would type it."""
        return f"enkal {name} {shlex.quote(shown(self.file))}".removesuffix(" problem.toml")

    def predict(self, study: "Places") -> str:
        """The command that runs this scenario over a study."""
        return f"{study.command('predict')} {shlex.quote(shown(self.file))}"


def shown(path: Path) -> str:
    """A path from the current folder, if it lies within it."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
