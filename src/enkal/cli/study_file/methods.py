"""The [method] table. Any method, part or rule that enkal exports is reached by its name, with its own settings."""

import dataclasses
from typing import Any

import enkal
from enkal.cli.study_file.arrays import stored_array
from enkal.cli.study_file.sections import Section
from enkal.core.method import Goal, Method
from enkal.optimizers.eki.method import EKI
from enkal.problem.problem import Problem
from enkal.running.defaults import default_method, study_for
from enkal.samplers.kalman.esmda import ESMDA

_GOALS = {"sample": "posterior", "optimize": "best fit", "optimise": "best fit"}
_OF_THE_RUN = ("goal", "members", "max_runs", "seed", "regularization", "asynchronous")


def run_options(section: Section) -> dict[str, Any]:
    """The arguments of `Run` that the table states."""
    options = {key: section.get(key, "a whole number", default=None) for key in ("members", "max_runs", "seed")}
    options["asynchronous"] = section.get("asynchronous", "true or false", default=False)
    goal = _GOALS.get(section.choice("goal", _GOALS, None))
    method = None
    if "name" in section.content:
        methods = {name: kind for name, kind in _exported().items() if issubclass(kind, Method)}
        method = _built(section, methods, *_OF_THE_RUN)
        if goal not in (None, method.goal):
            section.refuse(f"{type(method).__name__} finds a {method.goal}. Change the method or the goal", "goal")
        goal = method.goal
    else:
        section.allow("name", "localization", *_OF_THE_RUN)
    if goal != "best fit" and "regularization" in section.content:
        section.refuse('is for a best fit. Add goal = "optimize"', "regularization")
    weight = section.get("regularization", "a number", "a table", default=1.0) if goal == "best fit" else None
    return options | {"method": method, "regularization": _value(section, "regularization", weight)}


def stated_localization(section: Section) -> dict[str, Any]:
    """That of a table which names no method, as a setting; or nothing."""
    if "name" in section.content or "localization" not in section.content:
        return {}
    return {"localization": _value(section, "localization", section.content["localization"])}


def localized(problem: Problem, options: dict[str, Any], localization: Any) -> Method[Any] | None:
    """The method of these options with this localisation. A default that has none gives way to one that has."""
    goal: Goal = "posterior" if options["regularization"] is None else "best fit"
    method: Any = options["method"] or default_method(
        goal, study_for(problem, default_method(goal), options["members"], None)
    )
    if hasattr(method, "localization"):
        return dataclasses.replace(method, localization=localization)
    if localization is None:
        return options["method"]
    return ESMDA(localization=localization) if goal == "posterior" else EKI(localization=localization)


def _exported() -> dict[str, Any]:
    found = {name: getattr(enkal, name) for name in dir(enkal)}
    return {name: kind for name, kind in found.items() if isinstance(kind, type) and dataclasses.is_dataclass(kind)}


def _built(section: Section, kinds: dict[str, Any], *other_keys: str) -> Any:
    kind = kinds[section.choice("name", kinds)]
    fields = [field.name for field in dataclasses.fields(kind) if field.init]
    section.allow("name", *fields, *other_keys)
    settings = {key: _value(section, key, section.content[key]) for key in fields if key in section.content}
    with section.blamed():
        try:
            return kind(**settings)
        except (TypeError, ValueError) as error:
            section.refuse(str(error).replace(".__init__()", ""))


def _value(section: Section, key: str, value: Any) -> Any:
    if key in ("coords", "data_coords") and isinstance(value, str):
        return stored_array(section, key, "position")
    if key == "localization" and (value is False or isinstance(value, str)):
        if value in (False, "off"):
            return None
        return value if value in ("auto", "adaptive") else stored_array(section, key, "parameter")
    if isinstance(value, list):
        return tuple(_value(section, key, item) for item in value)
    if isinstance(value, dict) and ("name" in value or key == "regularization"):
        return _built(section.under(key, value), _exported())
    return value
