"""Reading a TOML file so that every mistake in it is reported with its file and key."""

import datetime
import difflib
import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from enkal.cli.places import shown
from enkal.errors import InputError, listing

REQUIRED: Any = object()

_KINDS: dict[str, Any] = {
    "text": lambda value: isinstance(value, str),
    "true or false": lambda value: isinstance(value, bool),
    "a number": lambda value: type(value) in (int, float),
    "a whole number": lambda value: type(value) is int or (type(value) is float and value.is_integer()),
    "a list": lambda value: isinstance(value, list),
    "a list of texts": lambda value: isinstance(value, list) and all(isinstance(item, str) for item in value),
    "a list of numbers": lambda value: isinstance(value, list) and all(type(item) in (int, float) for item in value),
    "a date": lambda value: isinstance(value, datetime.date | datetime.time),
    "a table": lambda value: isinstance(value, dict),
}


class LocatedError(InputError):
    """An error whose message names its file and key already."""


class Section:
    """One table of a TOML file."""

    def __init__(self, file: Path, path: tuple[str, ...], content: dict[str, Any]) -> None:
        self.file, self._path, self.content = file, path, content

    @classmethod
    def load(cls, file: Path) -> "Section":
        if file.is_dir():
            raise InputError(f"{shown(file)} is a store. Only `enkal status` reads one without its TOML file")
        if not file.is_file():
            raise InputError(f"{shown(file)} does not exist. `enkal init DIR` writes a study to start from")
        try:
            return cls(file, (), tomllib.loads(file.read_text("utf-8-sig")))
        except UnicodeError:
            raise InputError(f"{shown(file)} is not UTF-8 text. Save it as that") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            hint = ". Put a path with backslashes in single quotes" if re.search(r"[Ee]scape|hex", str(error)) else ""
            raise InputError(f"{shown(file)} is not valid TOML: {error}{hint}") from None

    def allow(self, *keys: str) -> "Section":
        unknown = (key for key in self.content if key not in keys)
        gathered(*(partial(self.refuse, f"unknown key. {suggestion(key, keys)}", key) for key in unknown))
        return self

    def get(self, key: str, *kinds: str, default: Any = REQUIRED) -> Any:
        """The value, which must be of one of `kinds`."""
        if key not in self.content:
            if default is REQUIRED:
                self.refuse(f"missing. It must be {' or '.join(kinds)}", key)
            return default
        value = self.content[key]
        if not any(_KINDS[kind](value) for kind in kinds):
            self.refuse(f"must be {' or '.join(kinds)}, not {json.dumps(value, default=str)[:80]}", key)
        return int(value) if type(value) is float and "a number" not in kinds else value

    def choice(self, key: str, choices: Collection[str], default: Any = REQUIRED) -> Any:
        """One of `choices`, whatever its letter case, hyphens and spaces."""
        if key not in self.content and default is REQUIRED:
            self.refuse(f"missing. The choices are {listing(choices, len(choices), 30)}", key)
        if key not in self.content:
            return default
        given = self.get(key, "text")
        found = [choice for choice in choices if loose(choice) == loose(given)]
        return found[0] if found else self.refuse(f"{given!r} is unknown. {suggestion(given, choices)}", key)

    def section(self, key: str, *, required: bool = False) -> "Section":
        content = self.get(key, "a table", default={})
        if required and not content:
            self.refuse("missing or empty", key)
        return self.under(key, content)

    def under(self, key: str, content: dict[str, Any]) -> "Section":
        return Section(self.file, (*self._path, key), content)

    def existing(self, key: str, path: str) -> Path:
        """A path from the TOML file's folder."""
        if "\0" in path or not (found := self.file.parent / Path(path).expanduser()).exists():
            self.refuse(f"there is no file {path!r} in {self.file.parent}", key)
        return found

    def refuse(self, problem: str, *key: str) -> NoReturn:
        parts = (
            part if re.fullmatch(r"[\w-]+", part, re.A) else json.dumps(part, ensure_ascii=False)
            for part in self._path + key
        )
        raise LocatedError(": ".join(filter(None, [shown(self.file), ".".join(parts), problem]))) from None

    @contextmanager
    def blamed(self, *key: str) -> Iterator[None]:
        """Adds the file and the key to the library's own errors."""
        try:
            yield
        except LocatedError:
            raise
        except InputError as error:
            self.refuse(str(error), *key)
        except OSError as error:
            self.refuse(f"cannot read {error.filename}: {error.strerror}", *key)


def gathered(*jobs: Callable[[], Any]) -> list[Any]:
    """What each job returns. If some refuse their input, one error has a line for each."""
    found, faults = [], []
    for job in jobs:
        try:
            found.append(job())
        except LocatedError as error:
            faults.append(str(error))
    if faults:
        raise LocatedError("\n".join(dict.fromkeys(faults)))
    return found


def suggestion(given: str, choices: Collection[str]) -> str:
    by_plain = {loose(choice): choice for choice in choices}
    if close := difflib.get_close_matches(loose(given), by_plain, 1, 0.75):
        return f"Did you mean {by_plain[close[0]]!r}?"
    return f"The choices are {listing(choices, len(choices), 30) or 'none'}"


def loose(name: str) -> str:
    """Without letter case, hyphens, underscores and blanks."""
    return re.sub(r"[-_ ]", "", name).casefold()
