"""The exception raised for misuse, as opposed to a statistical failure."""

from numbers import Integral, Real


class InputError(ValueError):
    """The model, data or an argument cannot be used; the message names the cause."""


def check_level(level: object) -> float:
    """Return `level` as a float, or refuse it."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95; got {level!r}")
    return float(level)


def check_count(name: str, value: object, least: int = 0) -> int:
    """Return `value` as an int of at least `least`, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}; got {value!r}")
    return int(value)
