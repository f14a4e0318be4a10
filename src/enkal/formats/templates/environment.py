"""A sandbox of Jinja2 in which arithmetic is that of arrays, only numbers and text are written, and work is limited."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from jinja2 import StrictUndefined, meta, nodes
from jinja2.runtime import Context, Macro
from jinja2.sandbox import SandboxedEnvironment

from enkal.formats.templates import arithmetic, limits
from enkal.formats.templates.filters import array_filters
from enkal.formats.templates.spelling import Formatted, check_format, spelled
from enkal.formats.templates.syntax import MathematicalParser, Rewriter, function_name

_PADDING_METHODS = ("center", "expandtabs", "ljust", "rjust", "zfill")


class CompiledTemplate:
    """`lines` has the first line of each name in the text, and `needed` the names that the text does not define."""

    def __init__(self, text: str) -> None:
        environment = _environment("\r\n" if "\r\n" in text else "\n")
        tree = MathematicalParser(environment, text).parse()
        Rewriter(tree, environment.functions).visit(tree)
        tree.set_environment(environment)
        self.needed = meta.find_undeclared_variables(tree)
        names = [node for node in tree.find_all(nodes.Name) if node.name not in environment.globals]
        self.lines = {node.name: node.lineno for node in reversed(names)}
        self._template = environment.from_string(tree)

    def render(self, values: Mapping[str, Any]) -> str:
        pieces, length = [], 0
        with limits.counting():
            for piece in self._template.generate(values):
                pieces.append(piece)
                if (length := length + len(piece)) > limits.MOST_CHARACTERS:
                    limits.check_length(length)
        return "".join(pieces)


class _Environment(SandboxedEnvironment):
    intercepted_binops = frozenset(arithmetic.BINARY)
    intercepted_unops = frozenset(arithmetic.UNARY)

    def __init__(self, line_end: Any) -> None:
        super().__init__(
            undefined=StrictUndefined,
            keep_trailing_newline=True,
            newline_sequence=line_end,
            comment_start_string="{{#",  # input formats use {# for their own ends
            comment_end_string="#}}",
            finalize=lambda value: spelled(value, line_end),
            optimized=False,  # nothing is worked out before the limits apply
        )
        self.filters = array_filters(self.filters, line_end)
        kept = {name: self.globals[name] for name in ("cycler", "dict", "joiner", "namespace")}
        self.functions = kept | arithmetic.FUNCTIONS | {"range": range}
        internal = {
            "loop_over": limits.loop_over,
            "slice": slice,
            "concatenate": lambda *values: limits.joined("", [spelled(value, line_end) for value in values]),
        }
        self.globals = {function_name(name): function for name, function in (self.functions | internal).items()}

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return arithmetic.binary(operator, left, right)

    def call_unop(self, context: Context, operator: str, arg: Any) -> Any:
        return arithmetic.unary(operator, arg)

    def getitem(self, obj: Any, argument: Any) -> Any:
        """Also k[i, j] and k[:, j]."""
        if not (isinstance(obj, list) and isinstance(argument, tuple)):
            return super().getitem(obj, argument)
        if all(isinstance(index, int) for index in argument):
            for index in argument:
                obj = super().getitem(obj, index)
            return obj
        limits.spend((array := np.array(obj, object)).size)
        return array[argument].tolist()

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if (formatter := super().wrap_str_format(value)) is None:
            return None

        def checked(*values: Any, **named: Any) -> str:
            check_format(value.__self__, [*values, *named.values()])
            return Formatted(formatter(*values, **named))

        return checked

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if getattr(function, "__name__", "") in _PADDING_METHODS:
            limits.check_width(*arguments)
        with limits.calling():
            result = super().call(context, function, *arguments, **options)
        limits.check_size(result)
        limits.check_size(getattr(function, "__self__", None))  # a list may have extended itself
        return Formatted(result) if isinstance(function, Macro) and any(map(str.isdigit, result)) else result


@cache
def _environment(line_end: str) -> _Environment:
    return _Environment(line_end)
