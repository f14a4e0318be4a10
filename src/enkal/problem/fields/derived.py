"""Fields made from other fields: by an exponential, or by thresholds."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import special

from enkal.errors import InputError, positive_number
from enkal.linalg.backend import Floats, blocks, host_floats
from enkal.problem.fields.field import Field, Settings


class LogNormal(Field):
    """exp(field): always positive, as a conductivity is. Its median is exp of the field's mean."""

    def __init__(self, field: Field) -> None:
        (self.logarithm,) = _fields([field])
        self.where, self.shape, self.size = field.where, field.shape, field.size

    def values(self, coordinates: Floats) -> Floats:
        logs = self.logarithm.values(coordinates)
        return np.exp(np.clip(logs, -700, 700, out=logs), out=logs)

    def inferred(self, coordinates: Floats) -> dict[str, Floats]:
        return self.logarithm.inferred(coordinates)

    def truncation_loss(self, coordinates: Floats) -> float:
        return self.logarithm.truncation_loss(coordinates)

    def identity(self) -> Any:
        return ["LogNormal", self.logarithm.identity()]


class LevelSet(Field):
    """Phases with sharp edges, cut from smooth fields (Iglesias, Lu and Stuart 2016).

    With one field, phase i lies between thresholds i - 1 and i. With a list of fields and a threshold for each,
    phase i + 1 lies where field i is furthest above its threshold, and phase 0 where none is above. Any two phases
    can then touch.

    Args:
        field: A field, or a list of them.
        thresholds: In the field's units. Those of one field rise.
        values: What the model receives in each phase: one more than there are thresholds. A value may be a SciPy
            distribution, and is then inferred and reported as "value_<phase>".
        blur: Phases blend over about this much of the field's value, by a logistic curve. 0 gives a step.
    """

    def __init__(self, field: Field | Sequence[Field], *, thresholds: Any, values: Any, blur: float = 0.0) -> None:
        self.fields = _fields(field if isinstance(field, Sequence) else [field])
        self._thresholds = host_floats("thresholds", thresholds).ravel().copy()
        self._blur = positive_number("blur", blur, or_zero=True)
        count = len(self._thresholds)
        if not count or not np.isfinite(self._thresholds).all():
            raise InputError(f"thresholds must be one or more finite numbers, not {thresholds!r}")
        if len(self.fields) == 1 and (np.diff(self._thresholds) <= 0).any():
            raise InputError(f"the thresholds of one field must rise, unlike {thresholds!r}")
        if len(self.fields) not in (1, count):
            raise InputError(f"{len(self.fields)} fields need a threshold each; there are {count}")
        if not isinstance(values, Sequence | np.ndarray) or len(values) != count + 1:
            raise InputError(f"values must be a list of {count + 1}: one for each phase that the thresholds make")
        self._names = [f"value_{phase}" for phase in range(count + 1)]
        self._settings = Settings(dict(zip(self._names, values, strict=True)))
        edges = list(accumulate((part.size for part in self.fields), initial=self._settings.size))
        self._columns = [slice(*edge) for edge in pairwise(edges)]
        self.where, self.shape, self.size = self.fields[0].where, self.fields[0].shape, edges[-1]

    def values(self, coordinates: Floats) -> Floats:
        values = np.empty((len(coordinates), *self.shape))
        flat = values.reshape(len(values), -1)
        for rows in blocks(len(flat), flat.shape[1]):
            scores = coordinates[rows]
            levels = [part.values(scores[:, at]) for part, at in zip(self.fields, self._columns, strict=True)]
            excess = np.reshape(levels, (len(levels), len(scores), -1)) - self._thresholds[:, None, None]
            settings = self._settings.at(scores)
            flat[rows] = sum(
                share * settings[name] for name, share in zip(self._names, self._shares(excess), strict=True)
            )
        return values

    def _shares(self, excess: Floats) -> Floats:
        """How much of each phase there is, on the first axis, from the excess over each threshold."""
        if len(self.fields) == 1:
            above = special.expit(excess / self._blur) if self._blur else 1.0 * (excess > 0)
            return -np.diff(above, axis=0, prepend=1, append=0)
        claims = np.concatenate([np.zeros_like(excess[:1]), excess])
        if self._blur:
            return special.softmax(claims / self._blur, axis=0)
        return 1.0 * (claims.argmax(axis=0) == np.arange(len(claims))[:, None, None])

    def inferred(self, coordinates: Floats) -> dict[str, Floats]:
        settings = self._settings.inferred(coordinates)
        for phase, (part, at) in enumerate(zip(self.fields, self._columns, strict=True), 1):
            suffix = f"_{phase}" * (len(self.fields) > 1)
            settings |= {name + suffix: values for name, values in part.inferred(coordinates[:, at]).items()}
        return settings

    def identity(self) -> Any:
        parts = [part.identity() for part in self.fields]
        return ["LevelSet", parts, self._thresholds, self._settings.identity(), self._blur]


def _fields(fields: Sequence[Any]) -> list[Field]:
    if not fields or not all(isinstance(field, Field) for field in fields):
        raise InputError(f"field must be a random field, such as ek.Matern; found {[type(f).__name__ for f in fields]}")
    if len({field.shape for field in fields}) > 1:
        raise InputError(f"the fields must have one shape, not {[field.shape for field in fields]}")
    return list(fields)
