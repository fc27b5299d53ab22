"""Plan a repeated experiment from its options, and keep its progress through an interruption."""

import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from typer import Exit

from bayes_vs_mle import study
from bayes_vs_mle.analysis.repeat import StudyInterrupted
from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.cli import values
from bayes_vs_mle.cli.messages import tell
from bayes_vs_mle.cli.options import Machines
from bayes_vs_mle.errors import InputError, check_count
from bayes_vs_mle.solve import Target


@dataclass(frozen=True)
class Plan:
    """The options of `repeat`, as they were typed."""

    truth: list[str] | None
    repeats: int
    sizes: str | None
    along: str | None

    def carry_out(self, target: Target, **arguments: Any) -> study.Study | study.StudySeries:
        truth = self._truth()
        if self.sizes is None and self.along is None:
            return study.repeat(target, truth=truth, repeats=self.repeats, **arguments)
        if isinstance(truth, str):
            raise InputError("--sizes and --along need a fixed truth, not --truth prior")
        arguments |= {"truth": truth, "repeats": self.repeats}
        if self.along is None:
            sizes = values.values("--sizes", self.sizes or "")
            sizes = [check_count("each of --sizes", size, 1) for size in sizes]
            return study.error_curve(_resizable(target), sizes, **arguments)
        if self.sizes is not None:
            raise InputError("give --sizes or --along, not both")
        return study.coverage_curve(target, *values.axis("--along", self.along), **arguments)

    def _truth(self) -> Mapping[str, Any] | Literal["prior"]:
        if self.truth == ["prior"]:
            return "prior"
        if "prior" in (self.truth or ()):
            raise InputError("--truth prior draws every parameter, so it takes no other --truth")
        return values.settings("--truth", None if self.truth == ["fitted"] else self.truth)


def _resizable(target: Target) -> Any:
    if not isinstance(target, Problem) or "size" not in target.accepts:
        raise InputError("--sizes needs a problem, or a function, that takes a `size`")
    return target if target.sized else lambda size: target.with_inputs(size=size)


@contextmanager
def resumable(machines: Machines) -> Iterator[dict[str, Any]]:
    """Yields the keywords that say where to run. There is always a checkpoint to go on from."""
    folder = Path(tempfile.mkdtemp(prefix="bayes-vs-mle-"))
    path, keep = (machines.checkpoint or folder / "study.jsonl").expanduser(), False
    how = "again" if machines.checkpoint else f"with --checkpoint {shlex.quote(str(path))}"
    try:
        yield {"workers": machines.workers, "scheduler": machines.scheduler, "checkpoint": path}
    except StudyInterrupted as stop:
        keep = machines.checkpoint is None
        tell(f"interrupted after {stop.finished:,} replicates; to go on, run the command {how}")
        raise Exit(130) from None
    except Exception as error:
        # A checkpoint's first line is its header.
        if keep := any(file.read_bytes().count(b"\n") > 1 for file in folder.iterdir()):
            error.add_note(f"to go on, run the command {how}")
        raise
    finally:
        if not keep:
            shutil.rmtree(folder)
