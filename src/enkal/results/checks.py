"""What a verdict says of failed runs, whatever the method."""

import re
from collections import Counter
from collections.abc import Sequence

from enkal.core.failures import Failure
from enkal.core.method import Answer
from enkal.core.verdict import Verdict

_MOST_KINDS = 3
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")


def stressed(verdict: Verdict, reason: str) -> Verdict:
    """With `reason` before all others, but for the one that explains a level under "verified"."""
    kept = int(verdict.level != "verified")
    return Verdict(verdict.level, (*verdict.reasons[:kept], reason, *verdict.reasons[kept:]))


def with_failures(answer: Answer, failures: Sequence[Failure], runs: int) -> Verdict:
    verdict = answer.verdict
    if not failures:
        return verdict
    reason = (
        f"{len(failures):,} of {runs:,} runs failed: {_by_kind(failures)}. The answer rests on the runs that worked, "
        "and avoids where the model fails as far as they show it. See result.failures."
    )
    if len(failures) > runs / 3 and not answer.failures_modelled:
        return verdict.lowered("unreliable", f"Too many failures: {reason}")
    return verdict.noting(reason)


def _by_kind(failures: Sequence[Failure]) -> str:
    """The commonest reasons with their counts. Those that differ only in their numbers are one kind."""
    kinds = [_NUMBER.sub("", failure.reason) for failure in failures]
    common = Counter(kinds).most_common(_MOST_KINDS)
    firsts = [(count, failures[kinds.index(kind)]) for kind, count in common]
    parts = [f"{count:,} like member {each.member} of round {each.round} ({each.reason})" for count, each in firsts]
    rest = len(failures) - sum(count for _, count in common)
    return ", ".join(parts + ([f"{rest:,} in other ways"] if rest else []))
