"""A model that is an executable: it reads input files in a folder of its own, and writes output files there."""

import glob
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import Any, TypeAlias

from enkal.errors import InputError, listing
from enkal.formats.templates import Template, placeholders
from enkal.jobs import Job, ModelError, described
from enkal.programs import files as sources
from enkal.programs.commands import commands_of, in_turn
from enkal.programs.folder import ModelFolder, is_enkals_own
from enkal.programs.launcher import Launcher, Shapes
from enkal.programs.outputs import Output, inside_folder
from enkal.programs.rules import FailIf

PathLike: TypeAlias = str | os.PathLike[str]


class Program:
    """An external program as a model. Pass it to `Problem` or `predict`, or call it with parameters.

    Args:
        command: The program and its arguments, as a list. No shell reads it. An argument may hold placeholders. One
            that names a file in `base` has that file copied into each run's folder. A list of such lists is a chain of
            commands, which stops at the first that fails.
        outputs: An `Output` or a file name; or, for dict data and forecasts, a dict of them.
        templates: Maps each input file to the template from which it is written, with `{{ name }}` for a parameter.
        json_input: An input file that holds all parameters as JSON. It is "parameters.json" if nothing else takes any.
        folder: A model's whole folder, of which each run's folder starts as a copy.
        files: Files and folders that are copied into each run's folder. A name may be a pattern, such as "*.dat".
        links: Large ones that the program only reads, which are linked and not copied.
        base: The folder from which relative paths start. By default the current one.
        fail_if: Rules that fail a run by what it wrote, although its exit status is 0.
        keep_folders: Whether to keep the folders of runs that worked. Those of failed runs are kept anyway: all in
            a store, and the first five in the temporary folder.
    """

    def __init__(
        self,
        command: Sequence[PathLike] | Sequence[Sequence[PathLike]],
        *,
        outputs: Output | str | Mapping[str, Output | str],
        templates: Mapping[str, PathLike] | None = None,
        json_input: str | None = None,
        folder: PathLike | None = None,
        files: Sequence[PathLike] = (),
        links: Sequence[PathLike] = (),
        base: PathLike = ".",
        fail_if: Sequence[FailIf] = (),
        keep_folders: bool = False,
    ) -> None:
        for name, value in {"files": files, "links": links}.items():
            if not isinstance(value, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in value):
                raise InputError(f"{name} must be a list of strings, not {value!r}")
        if not isinstance(templates, Mapping | None):
            raise InputError("templates must map each input file to its template, as in {'input.txt': 'input.tpl'}")
        self.base, self.keep_folders = Path(base).expanduser().absolute(), keep_folders
        if not isinstance(fail_if, list | tuple) or not all(isinstance(rule, FailIf) for rule in fail_if):
            raise InputError(f"fail_if must be a list of ek.FailIf, not {fail_if!r}")
        self.fail_if: Sequence[FailIf] = fail_if
        self._lone = not isinstance(outputs, Mapping)
        named = outputs if isinstance(outputs, Mapping) else {"": outputs}
        self.outputs = {name: out if isinstance(out, Output) else Output(out) for name, out in named.items()}
        home = None if folder is None else sources.existing("the folder", self.base, folder)
        if home and not home.is_dir():
            raise InputError(f"folder must be a folder, and {home} is a file")
        self._commands = commands_of(command, [home, self.base] if home else [self.base])
        self._templates = {
            inside_folder("an input file", target): self._template(source)
            for target, source in (templates or {}).items()
        }
        if json_input is None and not self._templates and not any(word.mentioned for word in self._arguments):
            json_input = "parameters.json"
        self._json = json_input and inside_folder("json_input", json_input)
        self._copied, self._linked = (dict(map(self._placed, self._expanded(paths))) for paths in (files, links))
        self._scripts: dict[str, Path] = {}
        for each in self._commands:
            self._find_files_among(each.arguments, home)
        self.folder = ModelFolder(home, left_out=[*self._written(), *self._copied, *self._linked]) if home else None
        for target in self._written():
            if any(PurePath(target).is_relative_to(link) for link in self._linked):
                raise InputError(f"{target} is written for each run, so it cannot be in links. Use files")

    @property
    def _arguments(self) -> list[Template]:
        return [word for command in self._commands for word in command.arguments]

    def __call__(self, parameters: Any, seed: int | None = None) -> Any:
        """The outputs of one run, in a temporary folder. Raises `ModelError` if it fails."""
        self.check(parameters, seed is not None, {}, all_used=False)
        if isinstance(outcome := Launcher(self, {})(Job(parameters, seed)), ModelError):
            raise outcome
        return outcome

    def check(self, parameters: Any, stochastic: bool, data: Shapes, *, all_used: bool = True) -> None:
        """Raises `InputError` unless the program fits a problem with such parameters and data."""
        values = self._values(parameters, 1 if stochastic else None)
        templates = [*self._templates.values(), *self._arguments]
        for template in templates:
            template.check(values)
        unused = [name for name in values if name != "seed" and all(name not in each.mentioned for each in templates)]
        if unused and all_used and not self._json:
            where = ", ".join(template.name for template in self._templates.values()) or "the command"
            raise InputError(f"no placeholder in {where} uses the parameter {listing(map(repr, unused), len(unused))}")
        if not self.gives(data):
            wanted = "one array" if "" in data else f"a dict with {list(data)}"
            raise InputError(f"data is {wanted}, so the program's outputs must be too")

    def gives(self, data: Shapes) -> bool:
        return data.keys() <= self.outputs.keys()

    def fingerprints(self) -> dict[str, str]:
        """A digest of each part, by the name that a message gives it. None depends on where the study lies."""
        words = [Path(word.text).name if word.text in self._scripts else word.text for word in self._arguments]
        lengths = [str(len(command.arguments)) for command in self._commands[1:]]
        parts = {"command": sources.text_digest(*words, *lengths, str(self._json))}
        for name, output in self.outputs.items():
            parts[f"output settings for {name}" if name else "output settings"] = sources.text_digest(output.identity())
        parts |= {f"template for {target}": sources.text_digest(each.text) for target, each in self._templates.items()}
        return parts | self._common_fingerprints()

    def _common_fingerprints(self) -> dict[str, str]:
        """Those of the files and the rules, which every kind of program has."""
        parts = {name: sources.digest(path) for name, path in self.sources().items()}
        if self.fail_if:
            parts["rules that fail a run"] = sources.text_digest(*(rule.identity() for rule in self.fail_if))
        return parts

    def sources(self) -> dict[str, Path]:
        """What is read again for each run."""
        first, *later = (command.executable for command in self._commands)
        named = {"executable": first} | {f"executable {number}": path for number, path in enumerate(later, 2)}
        named |= self.folder.sources() if self.folder else {}
        named |= {f"file {target}": path for target, path in (self._copied | self._linked).items()}
        return named | {f"file {path.name}": path for path in self._scripts.values()}

    def inputs(self, job: Job) -> tuple[list[str], dict[str, str]]:
        """A run's command, and the text of each of its input files."""
        values = self._values(job.parameters, job.seed)
        try:
            texts = {target: template.filled(values) for target, template in self._templates.items()}
            command = in_turn([each.filled(values) for each in self._commands])
        except Exception as error:  # an expression in a template can fail at some parameters only
            raise ModelError(f"the inputs cannot be filled in: {described(error).reason}") from None
        return command, texts | ({self._json: json.dumps(values, indent=1) + "\n"} if self._json else {})

    def fill(self, folder: Path, texts: Mapping[str, str]) -> None:
        """Puts all that a run needs into an empty folder."""
        if self.folder:
            self.folder.copy_into(folder)
        for target, source in self._copied.items():
            copy = partial(shutil.copytree, dirs_exist_ok=True) if source.is_dir() else shutil.copy
            copy(source, sources.made_room(folder, target))
        for target, source in self._linked.items():
            sources.made_room(folder, target).symlink_to(source)
        sources.write_inputs(folder, texts, self._written())

    def output_files(self) -> list[str]:
        """What a run must leave in its folder."""
        return [output.file for output in self.outputs.values()]

    def read(self, folder: Path, data: Shapes) -> Any:
        """Where there are data, a forecast that cannot be read fails no run: its error stands in its place."""
        for rule in self.fail_if:
            rule.check(folder)
        outputs: dict[str, Any] = {}
        for name, output in self.outputs.items():
            try:
                outputs[name] = output.read(folder, data.get(name))
            except InputError as error:
                if name in data or not data:
                    raise
                outputs[name] = error
        return outputs[""] if self._lone else outputs

    def _values(self, parameters: Any, seed: int | None) -> dict[str, Any]:
        return placeholders(parameters, seed)

    def _written(self) -> set[str]:
        """The files that each run must have afresh."""
        return {*self._templates, *self.output_files(), *(rule.file for rule in self.fail_if), self._json or ""} - {""}

    def _template(self, source: PathLike) -> Template:
        if not (path := sources.existing("the template", self.base, source)).is_file():
            raise InputError(f"the template {path} is not a file")
        return Template(os.fspath(source), path.read_bytes().decode("utf-8-sig", "surrogateescape"))

    def _expanded(self, paths: Sequence[PathLike]) -> Iterator[PathLike]:
        """Each pattern as what it matches, without what runs write and without enkal's own folders."""
        for given in paths:
            pattern = os.path.expanduser(given)
            if os.path.exists(self.base / pattern) or glob.escape(pattern) == pattern:
                yield given
                continue
            matches = map(Path, sorted(glob.glob(pattern, root_dir=self.base, recursive=True)))
            kept = [each for each in matches if each.as_posix() not in self._written() and not is_enkals_own(each)]
            if not kept:
                raise InputError(f"no file in {self.base} matches {pattern!r}")
            yield from kept

    def _placed(self, given: PathLike) -> tuple[str, Path]:
        """Where in a run's folder a file goes, and where it comes from."""
        source, path = sources.existing("the file", self.base, given), Path(given).expanduser()
        return inside_folder("a file to copy or link", path.name if path.anchor or ".." in path.parts else path), source

    def _find_files_among(self, arguments: list[Template], home: Path | None) -> None:
        for at, word in enumerate(arguments):
            path = Path(word.text)
            if path.as_posix() in self._written() | self._linked.keys() or not os.path.isfile(self.base / path):
                continue
            if not (path.anchor or ".." in path.parts):
                in_home = home and os.path.isfile(home / path)
                if not (in_home or any(path.is_relative_to(other) for other in self._copied | self._linked)):
                    self._copied[path.as_posix()] = self.base / path
                continue
            arguments[at] = Template(word.name, str(self.base / path))
            if sources.is_code(self.base / path):
                self._scripts[str(self.base / path)] = self.base / path
