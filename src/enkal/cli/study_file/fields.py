"""A random field in [parameters], on a model's grid or at points from a table."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from enkal.cli.study_file.arrays import columns_of
from enkal.cli.study_file.sections import REQUIRED, Section
from enkal.errors import positive_number, whole_number
from enkal.linalg.backend import Floats
from enkal.problem.fields.anisotropic import AnisotropicMatern
from enkal.problem.fields.derived import LevelSet, LogNormal
from enkal.problem.fields.field import Field

_SIDES = ("columns", "rows", "layers")  # along x, y and z
_SETTINGS = ("length", "angle", "smoothness", "modes", "variance_share", "thresholds", "values")
_MOST_CELLS = 10_000_000


def field(section: Section, distribution: Callable[[Section], Any]) -> Field:
    """`distribution` reads the prior of a setting that is to be inferred with the field."""
    is_log = bool(section.content.keys() & {"median", "log_sd"})
    centre, spread = ("median", "log_sd") if is_log else ("mean", "sd")
    if is_log and (other := sorted(section.content.keys() & {"mean", "sd"})):
        section.refuse("a field has a mean and an sd or, if it is lognormal, a median and a log_sd", other[0])
    is_grid = "points" not in section.content
    section.allow("prior", centre, spread, *_SETTINGS, *((*_SIDES, "spacing") if is_grid else ("points", "axes")))

    def setting(key: str, default: Any = REQUIRED) -> Any:
        given = section.get(key, "a number", "a table", default=default)
        return distribution(section.section(key)) if isinstance(given, dict) else _positive(section, key, given)

    points = _cells(section) if is_grid else _points(section)
    if isinstance(section.content.get("length"), list):
        lengths = _for_each_axis(section, "length", points.shape[-1])
        length, ratios = lengths[0], lengths / lengths[0]
    else:
        length, ratios = setting("length"), np.ones(points.shape[-1])
    angle, level = section.get("angle", "a number", default=0.0), section.get(centre, "a number")
    if not math.isfinite(angle) or (angle and np.ptp(ratios[:2]) == 0):
        section.refuse("turns the longer length, so length must be a list such as [500, 100]", "angle")
    with section.blamed():
        made: Field = AnisotropicMatern(
            points,
            ratios,
            angle,
            is_grid,
            length=length,
            sd=setting(spread),
            smoothness=setting("smoothness", 1.5),
            mean=math.log(_positive(section, centre, level)) if is_log else level,
            modes=section.get("modes", "a whole number", default=None),
            variance_share=section.get("variance_share", "a number", default=None),
        )
        made = LogNormal(made) if is_log else made
        return _phases(section, made, distribution) if section.content.keys() & {"thresholds", "values"} else made


def _positive(section: Section, key: str, value: Any) -> float:
    with section.blamed(key):
        return positive_number("it", value)


def _for_each_axis(section: Section, key: str, axes: int) -> Floats:
    given = section.get(key, "a number", "a list of numbers")
    if isinstance(given, list) and len(given) != axes:
        section.refuse(f"must be one number, or one for each of {', '.join('xyz'[:axes])}", key)
    return np.array([_positive(section, key, each) for each in np.broadcast_to(given, axes).tolist()])


def _cells(section: Section) -> Floats:
    """Their centres: (layers, rows, columns, axes). As in most models, row 1 is in the north and layer 1 on top."""
    sides = [key for key in _SIDES if key in section.content]
    if not sides or sides != list(_SIDES[: len(sides)]):
        section.refuse("a field lies on a grid of columns, rows and perhaps layers, or at the points of a table")
    with section.blamed():
        counts = [whole_number(key, section.get(key, "a whole number"), 2) for key in sides]
    if math.prod(counts) > _MOST_CELLS:
        section.refuse(f"has {math.prod(counts):,} cells, and the limit is {_MOST_CELLS:,}")
    spacing = _for_each_axis(section, "spacing", len(sides))
    x, *others = ((np.arange(count) + 0.5) * step for count, step in zip(counts, spacing, strict=True))
    descending = [along[::-1] for along in others[::-1]]
    return np.stack(np.meshgrid(*descending, x, indexing="ij")[::-1], axis=-1)


def _points(section: Section) -> Floats:
    stated = section.get("axes", "a list of texts", default=None)
    points = columns_of(section, "points", stated or ["x"], [] if stated else ["y", "z"])
    points = points.reshape(len(points), -1).astype(float)
    if not (1 <= points.shape[1] <= len(_SIDES) and np.isfinite(points).all()):
        section.refuse("needs one to three finite coordinates for each point", "points")
    return points


def _phases(section: Section, smooth: Field, distribution: Callable[[Section], Any]) -> Field:
    values = [
        distribution(section.under("values", each)) if isinstance(each, dict) else each
        for each in section.get("values", "a list")
    ]
    return LevelSet(smooth, thresholds=section.get("thresholds", "a number", "a list of numbers"), values=values)
