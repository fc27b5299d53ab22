"""The command. Heavy modules are imported inside the subcommands, so that `--help` is quick."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

import bayes_vs_mle
from bayes_vs_mle.cli.commands import app, list_
from bayes_vs_mle.cli.messages import explain, show_warning, tell


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Every failure is one line on standard error."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # These need no parsing, and loading Typer's validation would double their time.
    if quick := {"list": list_, "--version": _print_version}.get(" ".join(arguments)):
        quick()
        return 0
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            return app(arguments, prog_name="bayes-vs-mle", standalone_mode=False) or 0
        except Exception as error:
            if os.environ.get("BAYES_VS_MLE_TRACEBACK"):
                raise
            message, status = explain(error)
            tell("; ".join([f"error: {message}", *getattr(error, "__notes__", ())]))
            return status


def _print_version() -> None:
    print(f"bayes-vs-mle {bayes_vs_mle.__version__}")
