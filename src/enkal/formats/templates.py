"""Input files and command arguments, filled in with a run's parameters."""

from collections.abc import Mapping
from functools import cache, lru_cache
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
        from jinja2 import TemplateSyntaxError, meta, nodes

        try:
            tree = _environment("\n").parse(text)
            self.needed = meta.find_undeclared_variables(tree)
        except TemplateSyntaxError as error:
            raise InputError(f"{name}, line {error.lineno}: {error.message}") from None
        self._lines = {node.name: node.lineno for node in reversed(list(tree.find_all(nodes.Name)))}
        self.mentioned = set(self._lines)

    def check(self, values: Mapping[str, Any]) -> None:
        if unknown := sorted(self.needed - values.keys()):
            hint = ". The model must be stochastic to have a seed" * (unknown[0] == "seed")
            raise InputError(
                f"{self.name}, line {self._lines[unknown[0]]}: the placeholder {unknown[0]!r} is not a parameter. "
                f"They are {', '.join(values)}{hint}"
            )
        try:
            self.filled(values)
        except Exception as error:
            raise InputError(f"{self.name} cannot be filled in: {error}") from None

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
    return _environment("\r\n" if "\r\n" in text else "\n").from_string(text)


@cache
def _environment(line_end: Any) -> Any:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        newline_sequence=line_end,
        comment_start_string="{{#",  # input formats use {# for their own ends
        comment_end_string="#}}",
        finalize=lambda value: _spelled(value, line_end),
    )
    environment.filters["width"] = _in_width
    return environment


def _spelled(value: Any, line_end: str) -> Any:
    """An array as numbers between spaces, a row to a line. A number prints as the shortest text that is exact."""
    if not isinstance(value, list):
        return value
    gap = line_end if value and isinstance(value[0], list) else " "
    return gap.join(str(_spelled(item, line_end)) for item in value)


def _in_width(value: float, width: int) -> str:
    """As many digits as fit a fixed column, always with a decimal point, as Fortran's F and E formats need."""
    value = float(value)
    spellings = (
        text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
        for digits in range(17)
        for text in (f"{value:#.{digits}f}", f"{value:#.{digits}e}")
    )
    if not (fitting := [text for text in spellings if len(text) <= width]):
        raise ValueError(f"{value!r} does not fit in {width} characters")
    return min(fitting, key=lambda text: abs(float(text) - value)).rjust(width)
