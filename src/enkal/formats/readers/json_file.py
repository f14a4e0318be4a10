"""JSON files."""

import json
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.formats.source import Source
from enkal.linalg.backend import Floats


def array(source: Source) -> Floats:
    """A column is a key, with dots between nested ones."""
    source.refuse_if_too_large()
    try:
        found = json.loads(source.path.read_bytes())
        for key in source.names:
            found = _inside(found, key)
        if isinstance(found, dict):
            raise InputError(f"it holds the keys {list(found)[:12]}; name one")
        return np.array(found, float)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{source.name} cannot be read: {error}") from None


def _inside(found: Any, key: str) -> Any:
    """A value in nested objects, or in each of a list of them."""
    if isinstance(found, list):
        return [_inside(item, key) for item in found]
    if isinstance(found, dict) and key in found:
        return found[key]
    first, dot, rest = key.partition(".")
    if dot and isinstance(found, dict) and first in found:
        return _inside(found[first], rest)
    raise InputError(f"it has no key {key!r}" + (f", only {list(found)[:12]}" if isinstance(found, dict) else ""))
