"""Numbers that follow a label in a program's listing, as in `MASS RECOVERY = 84.3 PERCENT`."""

import re
from pathlib import Path

from enkal.errors import InputError
from enkal.formats.cells import TableFormat, parsed, why_no_number

_WORD = re.compile(r"[^\s=:;]+")
_MEANT_AS_NUMBER = re.compile(r"[-+\u2212]?([.,]?\d|(nan|inf|infinity)$)|\*+$", re.I)


def numbers_after(path: Path, name: str, label: str, form: TableFormat) -> list[float]:
    """The first number after each mention of the label, on the same line."""
    words = r"\s+".join(map(re.escape, label.split()))
    whole = r"(?<!\w)" * label.strip()[0].isalnum() + words + r"(?!\w)" * label.strip()[-1].isalnum()
    pattern, values = re.compile(whole, re.I), []
    for at, line in enumerate(form.lines(path, name)[form.skip :], form.skip + 1):
        if not (mention := pattern.search(line)):
            continue
        following = (word.rstrip(",%") for word in _WORD.findall(line, mention.end()))
        if (text := next((word for word in following if _MEANT_AS_NUMBER.match(word) or word in form.marks), "")) == "":
            continue
        if (value := parsed(text, form.decimal)) in form.marks or text in form.marks:
            raise InputError(f"{name}, line {at}: {text} is the no-data value")
        if value is None:
            why = why_no_number(text, form.decimal or ".")
            raise InputError(f"{name}, line {at}: {text[:40]!r} is not a number{why}")
        values.append(value)
    if not values:
        raise InputError(f"{name} has no line with a number after {label!r}")
    return values
