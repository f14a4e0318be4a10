"""The model of a control file, as a program: templates in, commands run, instructions out."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from enkal.cli.pest.commands import programs_on_path, shell_command
from enkal.cli.pest.values import Assignment, Borrowed
from enkal.formats.pest.control import Control
from enkal.formats.pest.lines import located
from enkal.formats.pest.templates import Speller
from enkal.jobs import Job, ModelError
from enkal.linalg.backend import Floats, Indices
from enkal.problem.fingerprint import fingerprint
from enkal.programs.files import text_digest, write_inputs
from enkal.programs.folder import ModelFolder
from enkal.programs.launcher import Shapes
from enkal.programs.program import Program
from enkal.programs.rules import FailIf

_EQUATIONS = ".enkal-prior-information"
"""The left sides of the equations, which are outputs too. They wait in the run's folder until the others are read."""
_PESTS_OWN = (".pst", ".jcb", ".jco", ".rns", ".rei", ".rmr")  # often large, and written by no model


class PestProgram(Program):
    """It gives the observations at `places`, by key, and runs in a copy of the model's folder.

    `settings` are further files that state the study, `linked` those that runs only read, and `counted` is as for
    `ModelFolder.disregard`.
    """

    def __init__(
        self,
        control: Control,
        assignment: Assignment | Borrowed,
        places: Mapping[str, Indices],
        *,
        settings: Collection[Path] = (),
        linked: Collection[Path] = (),
        counted: Collection[str] = (),
        fail_if: Sequence[FailIf] = (),
        keep_folders: bool = False,
    ) -> None:
        self.base, self.keep_folders, self._assignment, self._places = control.root, keep_folders, assignment, places
        self.fail_if = fail_if
        parameters, observations = control.parameters, control.observations
        self._command = shell_command(control.commands, control.folder, control.root)
        self._lines = [line.text for line in control.commands]
        self._programs = programs_on_path(control.commands, control.folder)
        self._templates_of, self._instructions = control.templates, control.instructions
        self._speller = Speller(
            parameters.names,
            control.spaces,
            exponent=not control.options.flag("tpl_force_decimal"),
            zeros=control.options.flag("fill_tpl_zeros"),
        )
        self._scale, self._offset, self._log = parameters.scale, parameters.offset, parameters.log
        self._equations = observations.equations
        index = {name: at for at, name in enumerate(observations.names)}
        self._order = np.argsort([index[each.text] for _, file in self._instructions for each in file.observations])
        pests_own = [path for path in control.folder.iterdir() if path.suffix.lower() in _PESTS_OWN]
        settings = [*control.files, *settings, *pests_own]
        self.folder: ModelFolder = ModelFolder(self.base, left_out=self._written(), linked=[*linked, *settings])
        self.folder.disregard(settings, counted)

    def check(self, parameters: Any, stochastic: bool, data: Shapes, *, all_used: bool = True) -> None:
        """Reading the control file has checked all of that."""

    def fingerprints(self) -> dict[str, str]:
        equations = self._equations.tocoo()
        parts = {
            "command": text_digest(*self._lines),
            "fixed or tied parameters, scales or offsets": fingerprint(
                [self._assignment.identity(), self._scale, self._offset]
            ),
            "observations or prior information": fingerprint(
                [dict(self._places), self._order, *equations.coords, equations.data]
            ),
            "parameters' names or formats": text_digest(*self._speller.identity()),
            "instructions": text_digest(*(name + file.text for name, file in self._instructions)),
        }
        parts |= {f"template for {name}": text_digest(file.text) for name, file in self._templates_of.items()}
        return parts | self._common_fingerprints()

    def sources(self) -> dict[str, Path]:
        return {f"program {name}": path for name, path in self._programs.items()} | self.folder.sources()

    def inputs(self, job: Job) -> tuple[list[str], dict[str, str]]:
        values = self._assignment.values(job.parameters)
        try:
            numbers = self._speller.numbers(values * self._scale + self._offset)
        except ValueError as error:
            raise ModelError(f"the inputs cannot be filled in: {error}") from None
        texts = {name: file.filled(numbers) for name, file in self._templates_of.items()}
        if self._equations.shape[0]:
            sides = self._equations @ np.log10(values, out=values, where=self._log)
            texts[_EQUATIONS] = json.dumps(sides.tolist())
        return self._command, texts

    def fill(self, folder: Path, texts: Mapping[str, str]) -> None:
        self.folder.copy_into(folder)
        write_inputs(folder, texts, self._written())

    def output_files(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._instructions))

    def read(self, folder: Path, data: Shapes) -> dict[str, Floats]:
        for rule in self.fail_if:
            rule.check(folder)
        values = [value for name, file in self._instructions for value in file.read(located(folder, name), name)]
        sides = json.loads((folder / _EQUATIONS).read_bytes()) if self._equations.shape[0] else []
        outputs = np.concatenate([np.array(values)[self._order], sides])
        return {key: outputs[at] for key, at in self._places.items()}

    def _written(self) -> set[str]:
        return {*self._templates_of, *self.output_files(), *(rule.file for rule in self.fail_if)}
