"""The [explain] and [sensitivity] tables. Neither has any part in the calibration, so editing them costs no run."""

from typing import Any

import numpy as np

from enkal.cli.study_file.data.datasets import Dataset
from enkal.cli.study_file.sections import Section, gathered, suggestion
from enkal.formats.keys.columns import key_text
from enkal.linalg.backend import Flags

_NAMES = "text", "a list of texts"


class Questions:
    """`explain` and `sensitivity` are arguments of the functions of those names, and `root` is where they stand."""

    def __init__(self, root: Section, datasets: list[Dataset]) -> None:
        self.root = root
        self.explain, self.sensitivity = gathered(
            lambda: _explain(root.section("explain"), datasets), lambda: _sensitivity(root.section("sensitivity"))
        )


def _explain(section: Section, datasets: list[Dataset]) -> dict[str, Any]:
    section.allow("by", "groups", "planned")
    groups, planned = _groups(section), section.section("planned")
    if "by" in section.content:
        groups = _by_key(section, datasets) | (groups or {})
    return {"groups": groups, "planned": {name: planned.get(name, "a number") for name in planned.content}}


def _sensitivity(section: Section) -> dict[str, Any]:
    kinds = {"outputs": _NAMES, "log": _NAMES, "split": _NAMES, "tolerance": ("a number",)}
    kinds |= dict.fromkeys(("members", "max_runs", "seed"), ("a whole number",))
    section.allow("groups", *kinds)
    return {"groups": _groups(section)} | {
        key: section.get(key, *kinds[key]) for key in kinds if key in section.content
    }


def _groups(section: Section) -> dict[str, Any] | None:
    stated = section.section("groups")
    return {name: stated.get(name, *_NAMES) for name in stated.content} if "groups" in section.content else None


def _by_key(section: Section, datasets: list[Dataset]) -> dict[str, dict[str, Flags]]:
    """A group for each value of one key, such as each well, with its data from every set that has that key."""
    key, groups = section.get("by", "text"), dict[str, dict[str, Flags]]()
    if key not in (known := [str(name) for each in datasets for name in each.keys]):
        section.refuse(f"{key!r} is not among the keys of the data. {suggestion(key, set(known))}", "by")
    for each in datasets:
        for column in (values for name, values in each.keys.items() if str(name) == key):
            texts = np.array(list(map(key_text, column)))
            for text in dict.fromkeys(texts[np.isfinite(each.values)].tolist()):
                masks = {part: texts[rows] == text for part, rows in each.parts.items()}
                groups.setdefault(f"{key}={text}", {}).update(masks)
    return groups
