"""Numbers that follow a label in a program's listing, as in `MASS RECOVERY = 84.3 PERCENT`."""

import re
from unicodedata import normalize

import numpy as np

from enkal.errors import InputError
from enkal.formats.cells import parsed, why_no_number
from enkal.formats.source import Source

_WORD = re.compile(r"[^\s=:;]+")
_MEANT_AS_NUMBER = re.compile(r"[-+\u2212]?([.,]?\d|(nan|inf|infinity)$)|\*+$", re.I)


def phrase(label: str) -> re.Pattern[str]:
    """It finds the label as whole words, whatever their letter case and spacing."""
    words = normalize("NFC", label).split()
    before = r"(?<!\w)" if words[0][0].isalnum() else ""
    after = r"(?!\w)" if words[-1][-1].isalnum() else ""
    return re.compile(before + r"\s+".join(map(re.escape, words)) + after, re.I)


def numbers_after(source: Source, label: str) -> list[float]:
    """The first number after each mention of the label, on the same line."""
    pattern, form, values = phrase(label), source.form, []
    with source.opened() as file:
        for at, line in enumerate(file, 1):
            if at <= form.skip or not (mention := pattern.search(line := normalize("NFC", line))):
                continue
            following = (word.rstrip(",%") for word in _WORD.findall(line, mention.end()))
            text = next((word for word in following if _MEANT_AS_NUMBER.match(word) or form.is_no_data_text(word)), "")
            if text:
                values.append(_number(source, at, text))
    if not values:
        raise InputError(f"{source.name} has no line with a number after {label!r}")
    return values


def _number(source: Source, line: int, text: str) -> float:
    form, where = source.form, f"{source.name}, line {line}"
    value = parsed(text, form.decimal)
    if form.is_no_data_text(text) or (value is not None and form.is_no_data(np.array(value))):
        raise InputError(f"{where}: {text} is the no-data value")
    if value is None:
        raise InputError(f"{where}: {text[:40]!r} is not a number{why_no_number(text, form.decimal or '.')}")
    return value
