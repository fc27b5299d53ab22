"""What the command says on standard error, in the terms of its own options."""

import re
import sys
import traceback
from pathlib import Path
from typing import Any

import typer

from bayes_vs_mle.errors import InputError

USER_MODULE = "bayes_vs_mle_user_model"
_LONGEST = 500
_OPTIONS = {
    r"potentials=\{'([^']*)': '(\w+)'\}": r"--potential \1=\2",
    r"with_effects\(\)": "--effects",
    r"latent=\[(.*?)\]": lambda match: "--latent " + match[1].replace("'", "").replace(", ", ","),
    r"reml=True": "--reml",
    r"(start|truth)=\{\.\.\.\}": r"--\1 NAME=VALUE",
    r"decimal=('[.,]')": r"--decimal \1",
    r"kind='(\w+)'": r"--bootstrap \1",
    r"pass simulator=f": "give a Problem with simulator=f",
    r"as (\S+)=HEADER, or set \1 itself": r"with --column \1=HEADER, or give --set \1=VALUE",
}


def in_command_terms(message: str) -> str:
    """`message` with the library's keywords turned into the options that stand for them."""
    for keyword, option in _OPTIONS.items():
        message = re.sub(keyword, option, message)  # type: ignore[call-overload]
    return message


def tell(message: str) -> None:
    line = "".join(char for char in " ".join(message.split()) if char.isprintable())
    print(line, file=sys.stderr)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"warning: {message}")


def explain(error: Exception) -> tuple[str, int]:
    """The cause, and the exit status: 2 for bad input, 1 for anything else."""
    if isinstance(error, typer.TyperException):
        return getattr(error, "format_message", error.__str__)(), 2
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == USER_MODULE
    ]
    if isinstance(error, InputError):
        return "".join(places[-1:]) + in_command_terms(str(error)), 2
    cause = f"{type(error).__name__}: {error}"[:_LONGEST]
    if places:
        return places[-1] + cause, 2
    return f"{cause} (set BAYES_VS_MLE_TRACEBACK=1 to see where)", 1
