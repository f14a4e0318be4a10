"""A program's command, or a chain of commands that are run in turn."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

from enkal.errors import InputError
from enkal.formats.templates import Template
from enkal.programs import files

_IN_TURN_WITHOUT_A_SHELL = """import json, subprocess, sys
for command in json.loads(sys.argv[1]):
    if status := subprocess.call(command):
        sys.exit(status)"""


class Command:
    """An executable, which is looked for in each of `folders` and then on the PATH, and its arguments."""

    def __init__(self, words: Sequence[Any], folders: Sequence[Path]) -> None:
        if not isinstance(words, list | tuple) or not all(isinstance(word, str | os.PathLike) for word in words):
            raise InputError(f"command must be a list of strings, or a list of such lists, not {words!r}")
        texts = list(map(os.fspath, words))
        if not texts or any("\0" in text for text in texts):
            raise InputError(f"command must name a program, as in ['./model', 'input.txt'], not {words!r}")
        home = next((folder for folder in folders if os.path.isfile(folder / texts[0])), folders[-1])
        self.executable = files.executable(texts[0], home)
        self.arguments = [Template(f"the argument {text!r}", text) for text in texts[1:]]

    def filled(self, values: Mapping[str, Any]) -> list[str]:
        return [str(self.executable), *(word.filled(values) for word in self.arguments)]


def commands_of(given: Any, folders: Sequence[Path]) -> list[Command]:
    is_chain = isinstance(given, list | tuple) and given and all(isinstance(each, list | tuple) for each in given)
    return [Command(words, folders) for words in (given if is_chain else [given])]


def in_turn(commands: list[list[str]]) -> list[str]:
    """One command that runs them all, and ends with the status of the first that fails."""
    if len(commands) == 1:
        return commands[0]
    if sys.platform == "win32":
        return [sys.executable, "-c", _IN_TURN_WITHOUT_A_SHELL, json.dumps(commands)]
    # The shell is given the words as its arguments, and so never reads one as syntax.
    references = (f'"${{{number}}}"' for number in count(1))
    script = " && ".join(" ".join(islice(references, len(words))) for words in commands)
    return ["/bin/sh", "-c", script, "enkal", *(word for words in commands for word in words)]
