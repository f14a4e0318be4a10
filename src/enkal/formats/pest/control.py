"""A control file, classic or of version 2, with the templates and instructions that it names."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from enkal.errors import InputError
from enkal.formats.cells import parsed
from enkal.formats.pest.instructions import InstructionFile
from enkal.formats.pest.lines import Line, located
from enkal.formats.pest.observations import read_observations
from enkal.formats.pest.options import Options
from enkal.formats.pest.parameters import read_parameters
from enkal.formats.pest.sections import Row, Sections, row_of
from enkal.formats.pest.templates import TemplateFile, narrowest

_PAIR = ("pest_file", "model_file")
_NOPTMAX_LINE = 6  # of the control data, from 0
_FIRST_WORD = 64  # bytes that are enough to hold "pif", whatever comes before it


class Pair(NamedTuple):
    """A template or instruction file, and its model's file."""

    pest_file: Path
    model_file: Path


class Control:
    """All that a control file states, checked against its templates and instructions.

    `regularized` is PEST's regularization mode, in which `target` is the phi that the measurements should reach.
    `ignored` names options of PEST++ that are to be passed over.
    """

    def __init__(self, path: Path, ignored: Collection[str] = ()) -> None:
        self.path, self.folder = path, Path(os.path.abspath(path.parent))
        self.sections = sections = Sections(path)
        self.options = Options(sections, ignored)
        self.regularized = self._mode().startswith("regul")
        self.parameters = read_parameters(sections, self.options)
        self.observations = read_observations(sections, self.parameters)
        self.commands = self._commands()
        inputs, outputs = self._pairs()
        self.root = Path(os.path.commonpath([self.folder, *(each.model_file.parent for each in inputs + outputs)]))
        """The folder that holds the control file and all that a run writes. The model's files are named from it."""
        self.templates = {self._within(each.model_file): TemplateFile(each.pest_file) for each in inputs}
        separators = self.options.text("additional_ins_delimiters")
        self.instructions = [
            (self._within(each.model_file), InstructionFile(each.pest_file, separators)) for each in outputs
        ]
        self.spaces = narrowest(list(self.templates.values()))
        self.files = [path, *sections.tables, *(each.pest_file for each in inputs + outputs)]
        """PEST's own files, as against the model's."""
        self._check_parameters()
        self._check_observations()

    def target(self) -> float | None:
        """PHIMLIM: the phi that the measurements should reach in regularization mode."""
        for line in self.sections.lines("regularization")[:1]:
            return line.real("PHIMLIM", line.words()[0])
        return self.options.positive("phimlim")

    def iterations(self) -> int:
        """NOPTMAX, which is 0 or less where PEST is only to try the model."""
        for line in self.sections.lines("control data")[_NOPTMAX_LINE:][:1]:
            return int(line.real("NOPTMAX", line.words()[0]))
        text = self.options.text("noptmax")
        return int(self.options.line("noptmax").real("NOPTMAX", text)) if text else 0

    def group_covariances(self) -> dict[str, Path]:
        """The covariance file of each observation group that has one. A number beside a group is PEST's GTARG."""
        found = {}
        for line in self.sections.lines("observation groups"):
            group, *rest = line.words()
            if rest and parsed(rest[-1]) is None:
                found[group.lower()] = line.existing(self.folder, rest[-1])
        return found

    def _mode(self) -> str:
        if classic := self.sections.lines("control data"):
            line, mode = classic[0], row_of(classic[0], ("rstfle", "pestmode"), 2).text("pestmode").lower()
        elif mode := self.options.text("pestmode").lower():
            line = self.options.line("pestmode")
        if mode and not mode.startswith(("estimation", "regul")):
            line.refuse(f"PESTMODE {mode} is not supported. It must be estimation or regularization")
        return mode

    def _commands(self) -> list[Line]:
        """All, to be run in turn; or only the first, if DERCOM shows that the others are for derivatives."""
        if not (lines := self.sections.lines("model command line")):
            raise self.sections.missing("model command line")
        return lines[:1] if (self.parameters.commands[self.parameters.adjustable] > 1).any() else lines

    def _pairs(self) -> tuple[list[Pair], list[Pair]]:
        inputs, outputs = (
            [row_of(line, _PAIR, 2) for line in self.sections.lines(title)] + self.sections.external(title, _PAIR, {})
            for title in ("model input", "model output")
        )
        for line in self.sections.lines("model input/output"):
            row = row_of(line, _PAIR, 2)
            with self._pair(row).pest_file.open("rb") as file:
                start = file.read(_FIRST_WORD).lower().partition(b"\n")[0]
            (outputs if b"pif" in start or b"jif" in start else inputs).append(row)
        for title, rows in {"model input": inputs, "model output": outputs}.items():
            if not rows:
                raise self.sections.missing(title)
        written: dict[Path, Pair] = {}
        for row in inputs:
            if written.setdefault((pair := self._pair(row)).model_file, pair) != pair:
                row.line.refuse(f"{pair.model_file.name} is written from two templates")
        return list(written.values()), list(map(self._pair, outputs))

    def _pair(self, row: Row) -> Pair:
        name = row.text("model_file")
        if Path(name).is_absolute() or name[1:2] == ":" or os.path.isdir(path := located(self.folder, name)):
            row.line.refuse(
                f"each run has its own copy of the model's folder, so {name} must be a file's relative path"
            )
        return Pair(row.line.existing(self.folder, row.text("pest_file")), Path(os.path.abspath(path)))

    def _within(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _check_parameters(self) -> None:
        parameters, known = self.parameters, set(self.parameters.names)
        for name, space in self.spaces.items():
            if name not in known:
                space.line.refuse(f"{name} is not a parameter of {self.path.name}")
        if self.options.flag("check_tplins", default=True):
            written = {int(parameters.parents[at]) for at, name in enumerate(parameters.names) if name in self.spaces}
            for at in sorted(set(parameters.adjustable.tolist()) - written):
                parameters.lines[at].refuse(f"{parameters.names[at]} is in no template")
        if not len(parameters.adjustable):
            raise InputError(f"{self.path.name} has no adjustable parameter")

    def _check_observations(self) -> None:
        observations = self.observations
        unread = dict(zip(observations.names[: observations.outputs], observations.lines, strict=False))
        for _, file in self.instructions:
            for each in file.observations:
                if not unread.pop(each.text, None):
                    known = each.text in observations.names[: observations.outputs]
                    each.line.refuse(f"{each.text} is {'read twice' if known else f'not in {self.path.name}'}")
        for name, line in unread.items():
            line.refuse(f"no instruction file reads {name}")
