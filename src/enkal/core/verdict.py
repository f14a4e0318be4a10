"""How far an answer can be trusted."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from enkal.errors import one_of

Level = Literal["verified", "approximate", "unreliable"]


@dataclass(frozen=True)
class Verdict:
    """`level` is "verified", "approximate" or "unreliable". Each of `reasons` says why, and what to do next."""

    level: Level
    reasons: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        one_of("a verdict's level", self.level, get_args(Level))

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Verdict":
        return cls(saved["level"], tuple(saved["reasons"]))

    def lowered(self, level: Level, reason: str) -> "Verdict":
        """This verdict, at most `level`. A reason that lowers it comes first."""
        order = get_args(Level)
        if order.index(level) > order.index(self.level):
            return Verdict(level, (reason, *self.reasons))
        return self.noting(reason)

    def noting(self, *reasons: str) -> "Verdict":
        return Verdict(self.level, self.reasons + reasons)

    def __str__(self) -> str:
        return "\n".join([self.level, *(f"- {reason}" for reason in self.reasons)])
