"""Finished replicates on disk, one JSON line each, so that an interrupted study can go on."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bayes_vs_mle.analysis.experiment import Outcome
from bayes_vs_mle.errors import InputError

FORMAT_VERSION = 1
_KIND = "bayes-vs-mle study checkpoint"


class CheckpointError(InputError):
    """The checkpoint's file cannot be read or written."""


class Checkpoint:
    """`fingerprint` identifies the study, so that another's replicates are never mixed in."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        self.path = path
        self._header = {"kind": _KIND, "version": FORMAT_VERSION, "study": fingerprint}

    def open(self) -> list[Outcome]:
        """The replicates already in the file, which is started if it is new."""
        start = json.dumps(self._header).encode() + b"\n"
        with self._naming_failures():
            content = self.path.read_bytes() if self.path.exists() else b""
            if start.startswith(content):  # A full disk may have cut the header short.
                self.path.write_bytes(start)
                return []
        header, *outcomes = map(_parsed, content.splitlines())
        if header.get("kind") != _KIND:
            raise InputError(f"{self.path} is not a study's checkpoint; choose another path")
        if header.get("version") != FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer bayes-vs-mle; upgrade to go on")
        if header != self._header:
            raise InputError(
                f"{self.path} belongs to another model, simulator, truth, level or seed"
            )
        return [outcome for outcome in outcomes if "number" in outcome]

    def append(self, outcomes: Iterable[Outcome]) -> None:
        # The leading newline ends any line that a kill cut short; its replicate is run again.
        lines = "".join(f"\n{json.dumps(outcome)}" for outcome in outcomes)
        with self._naming_failures():
            self.path.stat()  # A deleted file must not start again without its header.
            with self.path.open("ab") as file:
                file.write(lines.encode())

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"cannot use {self.path} as a checkpoint: {error.strerror}"
            ) from error


def _parsed(line: bytes) -> Outcome:
    try:
        value = json.loads(line)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
