"""Rules that fail a run by what it wrote. A solver may give up, or lose mass, and still exit with status 0."""

from numbers import Real
from pathlib import Path, PurePath
from typing import Any
from unicodedata import normalize

import numpy as np

from enkal.errors import InputError
from enkal.formats.listings import phrase
from enkal.formats.source import Column
from enkal.programs.outputs import Output, is_text


class FailIf:
    """A condition on one of a run's files, for `Program(fail_if=[...])`. The run also fails if the file is missing.

    Args:
        file: Its path in the run's folder; "stdout.txt" is what the program printed.
        column: With a limit, where the values are, as for an `Output`.
        contains: Words that must not be on any line, whatever their letter case and spacing.
        lacks: Words that must be on some line.
        above: A limit that no value may exceed.
        below: One that no value may fall short of.
        output: What else an `Output` takes, such as `after="PERCENT DISCREPANCY"`.
    """

    def __init__(
        self,
        file: str | PurePath,
        column: Column | None = None,
        *,
        contains: str | None = None,
        lacks: str | None = None,
        above: float | None = None,
        below: float | None = None,
        **output: Any,
    ) -> None:
        self._output = Output(file, column, **output)
        self.file, self._contains, self._lacks, self._above, self._below = (
            self._output.file,
            contains,
            lacks,
            above,
            below,
        )
        self._what = output.get("after") or column or "a value"
        for name, words in {"contains": contains, "lacks": lacks}.items():
            if words is not None and not (isinstance(words, str) and words.strip() and is_text(self.file)):
                raise InputError(f"{name} must be words in a text file, not {words!r}")
        for name, limit in {"above": above, "below": below}.items():
            if limit is not None and (isinstance(limit, bool) or not isinstance(limit, Real) or np.isnan(limit)):
                raise InputError(f"{name} must be a number, not {limit!r}")
        self._has_limit = above is not None or below is not None
        if not (self._has_limit or contains or lacks):
            raise InputError("a rule needs contains, lacks, above or below")
        if not self._has_limit and (column or "after" in output):
            raise InputError("a rule that picks values needs a limit for them: above or below")
        if above is not None and below is not None and below > above:
            raise InputError(f"every value is above {above} or below {below}, so every run would fail")

    def identity(self) -> str:
        return repr((self._output.identity(), self._contains, self._lacks, self._above, self._below))

    def check(self, folder: Path) -> None:
        """Raises `InputError`, with the reason, if the run in this folder has failed."""
        if not (path := folder / self.file).is_file():
            raise InputError(f"the program wrote no {self.file}")
        if self._contains and (found := self._first_line_with(path, self._contains)):
            raise InputError(f"{self.file}, line {found[0]}, says: {found[1]}")
        if self._lacks and not self._first_line_with(path, self._lacks):
            raise InputError(f"{self.file} does not say {self._lacks!r}")
        if self._has_limit:
            values = self._output.read(folder)
            if np.isnan(values).any():
                raise InputError(f"{self.file}: {self._what} is NaN")
            if self._above is not None and (values > self._above).any():
                raise InputError(f"{self.file}: {self._what} is {values.max():g}, above the limit of {self._above:g}")
            if self._below is not None and (values < self._below).any():
                raise InputError(f"{self.file}: {self._what} is {values.min():g}, below the limit of {self._below:g}")

    def _first_line_with(self, path: Path, words: str) -> tuple[int, str] | None:
        """A stray byte elsewhere in a listing is no reason to fail a run."""
        pattern = phrase(words)
        with path.open(encoding=self._output.form.encoding, errors="replace") as file:
            for at, line in enumerate(file, 1):
                if pattern.search(normalize("NFC", line)):
                    return at, " ".join(line.split())[:200]
        return None
