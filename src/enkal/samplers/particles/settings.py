"""Checks of the settings that the particle systems share."""

from enkal.core.method import Study
from enkal.errors import InputError, positive_number

_MOST_PAIRED = 10_000


def check_optional_numbers(method: object, *names: str) -> None:
    for name in names:
        if (value := getattr(method, name)) is not None:
            object.__setattr__(method, name, positive_number(name, value))


def check_switches(method: object, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(method, name), bool):
            hint = ". The derivative itself goes in Problem(jacobian=...)" * callable(value)
            raise InputError(f"{name} must be True or False, not {value!r}{hint}")


def check_pairs(method: object, study: Study) -> None:
    if study.members > _MOST_PAIRED:
        raise InputError(
            f"{method!r} compares all pairs, so members must be at most {_MOST_PAIRED:,}, not {study.members:,}"
        )


def check_form(method: object) -> None:
    """Of the settings that the deterministic systems share."""
    check_switches(method, "jacobian", "preconditioned")
    check_optional_numbers(method, "time")
    if not vars(method)["preconditioned"] and not vars(method)["jacobian"]:
        raise InputError("preconditioned=False needs jacobian=True: only the preconditioned form is gradient-free")
