"""Finished replicates on disk, one JSON line each, so that an interrupted study can go on."""

import json
from collections.abc import Iterable
from pathlib import Path

from bayes_vs_mle.analysis.experiment import Outcome
from bayes_vs_mle.errors import InputError

FORMAT_VERSION = 1
_KIND = "bayes-vs-mle study checkpoint"


class Checkpoint:
    """`fingerprint` identifies the study, so that another's replicates are never mixed in."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        self.path = path
        self._header = {"kind": _KIND, "version": FORMAT_VERSION, "study": fingerprint}

    def open(self) -> list[Outcome]:
        """The replicates already in the file, which is started if it is new."""
        try:
            lines = self.path.read_bytes().splitlines() if self.path.exists() else []
            if not lines:
                self.path.write_text(json.dumps(self._header) + "\n")
                return []
        except OSError as error:
            raise InputError(f"cannot use {self.path} as a checkpoint: {error.strerror}") from error
        header, *outcomes = map(_parsed, lines)
        if header.get("kind") != _KIND:
            raise InputError(f"{self.path} is not a study's checkpoint; choose another path")
        if header.get("version") != FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer bayes-vs-mle; upgrade to go on")
        if header != self._header:
            raise InputError(f"{self.path} belongs to another model, truth, level or seed")
        return [outcome for outcome in outcomes if "number" in outcome]

    def append(self, outcomes: Iterable[Outcome]) -> None:
        # The leading newline ends any line that a kill cut short; its replicate is run again.
        with self.path.open("a") as file:
            file.write("".join(f"\n{json.dumps(outcome)}" for outcome in outcomes))


def _parsed(line: bytes) -> Outcome:
    try:
        value = json.loads(line)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
