"""The rules under fail_if in [model]."""

from functools import partial

from enkal.cli.study_file.sections import Section, gathered
from enkal.cli.study_file.table_settings import FORMAT_KEYS, column_at, table_format
from enkal.programs.rules import FailIf

_KINDS = {"contains": "text", "lacks": "text", "after": "text", "above": "a number", "below": "a number"}


def fail_rules(model: Section) -> list[FailIf]:
    stated = model.get("fail_if", "a list", "a table", default=[])
    tables = [stated] if isinstance(stated, dict) else stated
    if not all(isinstance(table, dict) for table in tables):
        model.refuse('must be a list of rules, such as { file = "run.log", contains = "did not converge" }', "fail_if")
    rules = model.under("fail_if", {})
    return gathered(*(partial(_rule, rules.under(str(at), table)) for at, table in enumerate(tables, 1)))


def _rule(section: Section) -> FailIf:
    section.allow("file", "column", *_KINDS, *FORMAT_KEYS)
    stated = {key: section.get(key, kind) for key, kind in _KINDS.items() if key in section.content}
    with section.blamed():
        return FailIf(
            section.get("file", "text"), column_at(section, "column", None), **stated, **table_format(section)
        )
