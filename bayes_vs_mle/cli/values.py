"""Read the values that are typed after an option."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from bayes_vs_mle.errors import InputError

_TRUTHS = {"true": True, "false": False}


def pairs(option: str, texts: Iterable[str] | None) -> dict[str, str]:
    """`name=text` arguments by name."""
    found: dict[str, str] = {}
    for text in texts or ():
        # A label may have any character inside its brackets.
        match = re.fullmatch(r"\s*([^=\[]+?(?:\[.*?\])?)\s*=(.*)", text, re.DOTALL)
        if match is None:
            raise InputError(f"{option} takes NAME=VALUE; got {text!r}")
        if match[1] in found:
            raise InputError(f"{option} gives {match[1]} twice")
        found[match[1]] = match[2].strip()
    return found


def settings(option: str, texts: Iterable[str] | None) -> dict[str, Any]:
    return {name: value(option, text) for name, text in pairs(option, texts).items()}


def value(option: str, text: str) -> Any:
    """A number, true or false, a word, a list of those with commas, or nested lists in brackets."""
    if text.startswith("["):
        try:
            return json.loads(text)
        except ValueError:
            raise InputError(f"{option}: {text!r} is not a list such as [[1, 0], [0, 1]]") from None
    if re.search(r"\d,0\d", text):
        raise InputError(
            f"{option}: commas separate values, so write {text!r} with a decimal point and no "
            "thousands separator"
        )
    parts = [_scalar(part) for part in names(text)]
    return parts[0] if len(parts) == 1 else parts


def values(option: str, text: str) -> list[Any]:
    found = value(option, text)
    if found == []:
        raise InputError(f"{option} needs at least one value")
    found = found if isinstance(found, list) else [found]
    if len(set(map(repr, found))) < len(found):
        raise InputError(f"{option} lists a value twice")
    return found


def axis(option: str, text: str) -> tuple[str, list[Any]]:
    """The name and the values of `name=v1,v2`."""
    ((name, listed),) = pairs(option, [text]).items()
    return name, values(option, listed)


def names(text: str) -> list[str]:
    """Split at the commas that are not inside a label's brackets."""
    return [part.strip() for part in re.split(r",(?![^\[]*\])", text)] if text.strip() else []


def _scalar(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return _TRUTHS.get(text.lower(), text)
