"""Set up this checkout on first use, then run the command or the tests.

    python3 run.py run lasso --report lasso.html    any arguments of `bayes-vs-mle`
    python3 run.py test                             any further arguments go to pytest
    python3 run.py setup dev                        only install, with the named extras

Starts on Python 3.8 or newer, finds a Python that PyMC supports, and installs into .venv.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Iterator

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(BIN / "python")
STAMP = VENV / "installed.txt"
# Oldest first: compiled dependencies such as numba lag behind the newest Python.
VERSIONS = ("3.12", "3.13", "3.14")


def candidates() -> Iterator[list[str]]:
    """Commands that may start a recent Python, including ones installed but not activated."""
    yield [sys.executable]
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for version in VERSIONS:
        yield [f"python{version}"]
        yield ["py", f"-{version}"]
        for path in sorted(pyenv.glob(f"versions/{version}.*/bin/python")):
            yield [str(path)]
    if shutil.which("uv"):
        yield ["uv", "run", "--no-project", "--python", VERSIONS[0], "python"]


def is_recent(python: list[str]) -> bool:
    check = [*python, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"]
    try:
        return subprocess.run(check, capture_output=True).returncode == 0
    except OSError:
        return False


def succeeds(*command: str) -> bool:
    # Standard output is kept for results, which may be piped into a file.
    return subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode == 0


def create_environment() -> None:
    python = next(filter(is_recent, candidates()), None)
    if python is None:
        sys.exit("error: PyMC needs Python 3.12 or newer and none was found; install one and retry")
    if not succeeds(*python, "-m", "venv", "--clear", str(VENV)):
        shutil.rmtree(VENV, ignore_errors=True)
        sys.exit("error: could not create .venv; on Debian or Ubuntu, install python3-venv")


def install(extras: set[str]) -> None:
    target = f".[{','.join(sorted(extras))}]" if extras else "."
    pip = (PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    uv = (PYTHON, "-m", "uv", "pip", "install", "--quiet", "--python", PYTHON)
    # uv is several times faster, but only pip knows a mirror that is set in pip's configuration.
    # Without bytecode, every first import of PyMC takes seconds longer.
    with_uv = succeeds(*pip, "uv") and succeeds(*uv, "--compile-bytecode", "--editable", target)
    if not with_uv and not succeeds(*pip, "--editable", target):
        sys.exit("error: the installation failed; the installer's message is above")


def set_up(extras: set[str]) -> None:
    """Install unless .venv already holds these extras for this pyproject.toml in this folder."""
    digest = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not is_recent([PYTHON]):
        create_environment()
    installed_digest, *installed = STAMP.read_text("utf-8").split() if STAMP.exists() else [""]
    if installed_digest != digest or not extras.issubset(installed):
        print("Installing into .venv; this takes a minute or two, once.", file=sys.stderr)
        extras = extras.union(installed)
        install(extras)
        STAMP.write_text(" ".join([digest, *sorted(extras)]), "utf-8")


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["setup"]:
        set_up(set(arguments[1:]))
        return 0
    testing = arguments[:1] == ["test"]
    set_up({"test"} if testing else set())
    if testing:
        return subprocess.call([PYTHON, "-m", "pytest", "-n", "2", *arguments[1:]], cwd=ROOT)
    return subprocess.call([str(BIN / "bayes-vs-mle"), *arguments])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
