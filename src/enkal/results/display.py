"""Lines, tables and verdicts, laid out as text or as HTML."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TypeAlias

from enkal.core.verdict import Verdict

Table: TypeAlias = list[list[str]]
"""Rows of cells. The first row is the header, and the first column holds names."""


@dataclass(frozen=True)
class Notes:
    """Sentences that are shown as a list."""

    sentences: Sequence[str]


Block: TypeAlias = str | Table | Verdict | Notes

COLOURS = {"verified": "#007a5a", "approximate": "#9a6700", "unreliable": "#c23b00"}
_WIDTH = 100


def as_text(blocks: Sequence[Block]) -> str:
    lines: list[str] = []
    for block in blocks:
        if isinstance(block, Verdict):
            lines += [f"Verdict: {block.level}", *map(_bullet, block.reasons)]
        elif isinstance(block, Notes):
            lines += map(_bullet, block.sentences)
        elif isinstance(block, str):
            lines.append(block)
        else:
            widths = [max(map(len, column)) for column in zip(*block, strict=True)]
            lines += [
                "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in block
            ]
    return "\n".join(lines)


def _bullet(sentence: str) -> str:
    return textwrap.fill(sentence, _WIDTH, initial_indent="- ", subsequent_indent="  ")


def as_html(blocks: Sequence[Block]) -> str:
    """All text is escaped. The classes keep a notebook from reading dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(_element(block) for block in blocks if block)}</div>'


def _element(block: Block) -> str:
    if isinstance(block, Verdict):
        level = f'<strong style="color:{COLOURS.get(block.level, "inherit")}">{escape(block.level)}</strong>'
        return f"<p>Verdict: {level}</p>{_element(Notes(block.reasons))}"
    if isinstance(block, Notes):
        return f"<ul>{''.join(f'<li>{escape(each)}</li>' for each in block.sentences)}</ul>"
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    header, *rows = ([escape(cell) for cell in row] for row in block)
    head = "".join(f'<th scope="col">{cell}</th>' for cell in header)
    body = "".join(
        f'<tr><th scope="row">{name}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>' for name, *cells in rows
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
