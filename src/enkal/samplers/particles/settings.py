"""Checks of the settings that the particle systems share."""

from enkal.core.method import Study
from enkal.errors import InputError, positive_number

_MOST_PAIRED = 10_000  # a matrix of their pairs takes 800 MB


def check_optional_numbers(method: object, *names: str) -> None:
    for name in names:
        if (value := getattr(method, name)) is not None:
            object.__setattr__(method, name, positive_number(name, value))


def check_switches(method: object, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(method, name), bool):
            hint = ". The derivative itself goes in Problem(jacobian=...)" if callable(value) else ""
            raise InputError(f"{name} must be True or False, not {value!r}{hint}")


def check_pairs(method: object, study: Study) -> None:
    if study.members > _MOST_PAIRED:
        raise InputError(
            f"{method!r} compares all pairs, so members must be at most {_MOST_PAIRED:,}, not {study.members:,}"
        )
