"""Whether a saved study is the one that is being resumed."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.problem.fingerprint import fingerprint

VERSION = "model version"

_LEGIBLE = ("method", "members", "seed", "regularization", VERSION)
_READING = ("output settings", "observations or prior information")
_NOT_IN_FORMAT_1 = ("labels",)


def as_text(value: Any) -> str:
    """A method with its settings, as text that is the same in every process."""
    if dataclasses.is_dataclass(value):
        # Without the defaults, so that a later version with one more setting knows the study.
        given = {field.name: as_text(getattr(value, field.name)) for field in dataclasses.fields(value) if field.init}
        defaults = {field.name: as_text(field.default) for field in dataclasses.fields(value)}
        settings = (f"{name}={text}" for name, text in given.items() if text != defaults[name])
        return f"{type(value).__name__}({', '.join(settings)})"
    if hasattr(value, "tocsr"):
        (matrix := value.tocsr().tocoo(copy=True)).sum_duplicates()
        return f"sparse {matrix.shape} {as_text([*matrix.coords, matrix.data])}"
    if hasattr(value, "__array__") and not isinstance(value, np.generic | type):
        return f"array {fingerprint(value)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_text, value))}]"
    if isinstance(value, Mapping):
        return as_text(list(value.items()))
    if value is None or isinstance(value, str | int | float | np.generic):
        return repr(value.item() if isinstance(value, np.generic) else value)
    return getattr(value, "__qualname__", None) or type(value).__name__ + as_text(getattr(value, "__dict__", {}))


def model_fingerprints(forward: Any, version: str | None) -> dict[str, str]:
    """Digests of the parts of a model that can name them, as a `Program` does, and its version if that is stated."""
    digests = forward.fingerprints() if hasattr(forward, "fingerprints") else {}
    return digests if version is None else digests | {VERSION: version}


def model_differences(stored: Mapping[str, str], wanted: Mapping[str, str], *, reading: bool = True) -> list[str]:
    """Digests are compared if both have some, and so are versions. Ask and tell, for one, knows neither.

    Without `reading`, the parts that only say which outputs are read do not count. They change with the data.
    """
    apart = (VERSION,) if reading else (VERSION, *_READING)
    digests = [{part: each[part] for part in each if not part.startswith(apart)} for each in (stored, wanted)]
    versions = [{part: each[part] for part in each if part == VERSION} for each in (stored, wanted)]
    return [part for pair in (digests, versions) if all(pair) for part in differences(*pair)]


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """The parts in which two identities differ, for a message."""
    if stored.get("purpose") != wanted.get("purpose"):
        return [f"purpose (it was {stored.get('purpose', 'a calibration')})"]
    return [
        _described(name, stored.get(name))
        for name in {**wanted, **stored}
        if stored.get(name) != wanted.get(name) and (name in stored or name not in _NOT_IN_FORMAT_1)
    ]


def _described(name: str, stored: Any) -> str:
    if name == "asynchronous":
        return f"timing (it was {'asynchronous' if stored else 'in rounds'})"
    return f"{name} (it was {stored})" if name in _LEGIBLE else name
