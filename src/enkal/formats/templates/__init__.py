"""Input files and command arguments, filled in with a run's parameters."""

import traceback
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from enkal.errors import InputError


class Template:
    """Jinja2 text, such as `k = {{ k }}`. `name` is what a message calls it."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.mentioned: set[str] = set()
        self.needed: set[str] = set()
        """The names that it mentions and does not define."""
        self._plain = "{{" not in text and "{%" not in text
        if self._plain:
            return
        from jinja2 import TemplateSyntaxError

        try:
            compiled = _compiled(text)
        except TemplateSyntaxError as error:
            advice = ". Write a power as **" if "'^'" in str(error.message) else ""
            raise InputError(f"{name}, line {error.lineno}: {error.message}{advice}") from None
        except (RecursionError, SyntaxError, ValueError):  # Python's own limits, met while compiling
            raise InputError(f"{name} has an expression or a number that is too long, or too many levels") from None
        self.needed, self._lines = compiled.needed, compiled.lines
        self.mentioned = set(self._lines)

    def check(self, values: Mapping[str, Any]) -> None:
        if unknown := sorted(self.needed - values.keys()):
            hint = ". The model must be stochastic to have a seed" if unknown[0] == "seed" else ""
            raise InputError(
                f"{self.name}, line {self._lines[unknown[0]]}: the placeholder {unknown[0]!r} is not a parameter. "
                f"They are {', '.join(values)}{hint}"
            )
        try:
            self.filled(values)
        except Exception as error:
            raise InputError(f"{self.name} cannot be filled in{_line_of(error)}: {error}") from None

    def filled(self, values: Mapping[str, Any]) -> str:
        return self.text if self._plain else _compiled(self.text).render(values)


def placeholders(parameters: Any, seed: int | None) -> dict[str, Any]:
    """Plain Python numbers and lists by name. A prior that is one array is called `parameters`."""
    named = parameters if isinstance(parameters, Mapping) else {"parameters": parameters}
    values = {name: np.asarray(value).tolist() for name, value in named.items()}
    if seed is not None and "seed" in values:
        raise InputError("a stochastic program gets its seed as 'seed', so no parameter can have that name")
    return values if seed is None else values | {"seed": seed}


@lru_cache(maxsize=256)
def _compiled(text: str) -> Any:
    """Compiled templates cannot be pickled, so each process makes its own."""
    from enkal.formats.templates.environment import CompiledTemplate

    return CompiledTemplate(text)


def _line_of(error: Exception) -> str:
    """Jinja2 puts the template's own lines into the traceback."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
    return f" at line {lines[-1]}" if lines else ""
