"""Digests of a Python model: its code, the values that the code can reach, and the files that those name."""

import dis
import hashlib
import math
import os
import secrets
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from enkal.programs.files import is_code

CODE, STATE, FILES = "Python code", "Python state", "Python files"
_MOST_VALUES, _MOST_NUMBERS, _PIECE = 200_000, 10**7, 2**16
_LONGEST_PATH = 1000


def function_digests(forward: Any) -> dict[str, str]:
    """Three digests, which are the same in every process. None depends on comments, or on code that is never named.

    `CODE` covers code, literals, a module's constants, any float or array, and scripts and executables. `STATE` covers
    what may be mere bookkeeping: lists, and the counters, switches and texts that an object, a dict or a closure holds.
    `FILES` covers the other files that are named. For a model that cannot be taken apart, they never match.
    """
    with suppress(Exception):  # looking into an object can run any code of its own
        return _digests(forward)
    return {part: secrets.token_hex() for part in (CODE, STATE, FILES)}


def _digests(forward: Any) -> dict[str, str]:
    digests = {part: hashlib.sha256() for part in (CODE, STATE, FILES)}
    seen: dict[int, Any] = {}
    todo: list[tuple[Any, str, str]] = [
        (forward, CODE, CODE)
    ]  # a value, its part, and its part if it is an int or such
    for _ in range(_MOST_VALUES):
        if not todo:
            return {part: digest.hexdigest()[:24] for part, digest in digests.items()}
        value, part, if_plain = todo.pop()
        if value is None or isinstance(value, int | str | bytes | os.PathLike):
            digests[if_plain].update(ascii(value).encode())
            if stamp := _stamp(value):
                digests[part if is_code(value) else FILES].update(stamp)
        elif (numbers := _numbers(value)) is not None:
            digests[part].update(numbers.encode())
        elif id(value) not in seen:
            seen[id(value)] = value  # holding it keeps its id from being used again
            named = (
                value if isinstance(value, type | FunctionType) or type(value).__module__ == "builtins" else type(value)
            )
            digests[if_plain].update(ascii(getattr(named, "__name__", type(value).__name__)).encode())
            part = STATE if isinstance(value, list | set) else part
            todo += [(held, part, part if fixed else STATE) for held, fixed in _held(value, if_plain == CODE)]
    raise OverflowError


def _numbers(value: Any) -> str | None:
    if isinstance(value, float | complex | np.generic | range | slice):
        return repr(value)
    if not hasattr(type(value), "__array__"):
        return None
    shape = tuple(getattr(value, "shape", ()))
    if (step := math.prod(shape) // _MOST_NUMBERS) and not isinstance(value, np.ndarray):
        return None  # it may be a file, or not yet computed
    array, digest, span = np.asarray(value), hashlib.sha256(), _PIECE * (step + 1)
    for start in range(0, array.size, span):
        piece = array.flat[start : start + span : step + 1]
        digest.update(repr(piece.tolist()).encode() if array.dtype.hasobject else piece.tobytes())
    return f"{shape} {digest.hexdigest()}"


def _stamp(value: Any) -> bytes:
    if isinstance(value, str | os.PathLike) and len(str(value)) < _LONGEST_PATH and os.path.isfile(value):
        return repr((os.path.getsize(value), os.path.getmtime(value))).encode()
    return b""


def _held(value: Any, fixed: bool) -> Iterator[tuple[Any, bool]]:
    """What a value holds, and whether each is fixed as code is."""
    if isinstance(value, FunctionType):
        yield from _reached(value)
    elif isinstance(value, CodeType):
        yield from ((each, True) for each in (value.co_code, *value.co_names, *value.co_consts))
    elif isinstance(value, MethodType):
        yield from [(value.__func__, True), (value.__self__, True)]
    elif isinstance(value, partial):
        yield from ((each, True) for each in (value.func, value.args, *value.keywords.items()))
    elif isinstance(value, property):
        yield value.fget, True
    elif isinstance(value, type):
        for kind in (kind for kind in value.__mro__ if _is_own(sys.modules.get(kind.__module__))):
            # Python adds names of this form as it goes, such as when an instance is first pickled.
            yield from ((each, True) for name, each in vars(kind).items() if callable(each) or name[:2] != "__")
    elif isinstance(value, tuple | list):
        yield from ((each, fixed) for each in value)
    elif isinstance(value, set | frozenset):
        yield from ((each, fixed) for each in sorted(value, key=repr))
    elif isinstance(value, Mapping):
        yield from ((each, False) for item in value.items() for each in item)
    elif not isinstance(value, ModuleType):
        yield type(value), True
        slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
        yield getattr(value, "__dict__", slots), False
        yield getattr(value, "__wrapped__", None) if callable(value) else None, True


def _reached(function: FunctionType) -> Iterator[tuple[Any, bool]]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            yield cell.cell_contents, False
    if not _is_own(sys.modules.get(function.__module__)):
        return
    yield (function.__code__, function.__defaults__, *(function.__kwdefaults__ or {}).items()), True
    steps = list(_instructions(function.__code__))
    names = dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname)
    assigned = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    found = {name: function.__globals__[name] for name in names if name in read and name in function.__globals__}
    yield from ((value, name not in assigned) for name, value in found.items())
    for module in (value for value in found.values() if isinstance(value, ModuleType) and _is_own(value)):
        yield from ((vars(module)[name], True) for name in names if name in vars(module))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _is_own(module: ModuleType | None) -> bool:
    """Whether it is the user's, and not an installed library."""
    if module is None or module.__name__ == "__main__":
        return True
    return bool(file := getattr(module, "__file__", None)) and not str(file).startswith(_libraries())


@cache
def _libraries() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
