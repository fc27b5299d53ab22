"""Write a file so that a failure leaves the old one whole."""

import os
import shutil
import tempfile
from os import PathLike
from pathlib import Path

from bayes_vs_mle.errors import InputError


def check_destination(path: str | PathLike[str]) -> Path:
    """The file that writing to `path` would replace, or an error that says why none can be."""
    try:
        # A link stays a link: what it points to is replaced.
        target = Path(path).expanduser().resolve()
        if target.exists() and not target.is_file():
            kind = "a folder" if target.is_dir() else "not an ordinary file"
            raise InputError(f"cannot write {path}: it is {kind}; give a file's name")
        if not target.parent.is_dir():
            raise InputError(f"cannot write {path}: the folder {Path(path).parent} does not exist")
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise _refusal(path, error) from error
    return target


def write_atomically(path: str | PathLike[str], content: str | memoryview) -> Path:
    """Fill a temporary file, which then takes the place of `path`. Text is written as UTF-8."""
    target = check_destination(path)
    try:
        # In a folder of its own, the draft gets the usual permissions, not a temporary file's.
        with tempfile.TemporaryDirectory(prefix=".bayes-vs-mle-", dir=target.parent) as folder:
            draft = Path(folder) / target.name
            with draft.open("wb") as file:
                file.write(
                    content.encode(errors="replace") if isinstance(content, str) else content
                )
                file.flush()
                os.fsync(file.fileno())  # A network disk may report only now that it is full.
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise _refusal(path, error) from error
    return Path(path).expanduser()


def _refusal(path: str | PathLike[str], error: OSError) -> InputError:
    return InputError(f"cannot write {path}: {error.strerror or error}")
