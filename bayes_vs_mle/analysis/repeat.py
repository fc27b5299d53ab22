"""Run a repeated experiment: plan the replicates, share them out, and collect the outcomes."""

import os
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bayes_vs_mle.analysis.checkpoint import Checkpoint, CheckpointError
from bayes_vs_mle.analysis.experiment import Bench, Outcome, digest
from bayes_vs_mle.analysis.information import information_bound
from bayes_vs_mle.analysis.resume import checksum, has_other_data, has_other_fits, renew_rivals
from bayes_vs_mle.errors import InputError, check_count
from bayes_vs_mle.results.replicates import Replicates
from bayes_vs_mle.runtime import can_fork, is_repeatable, shared_out, workers_for

MOST_REPEATS = 1_000_000
_SAMPLING_CALLS, _FITTING_CALLS, _CALL_SECONDS = 2000, 200, 1e-5  # for one replicate, estimated
_BATCH_SECONDS, _FEWEST_BATCHES = 0.4, 16


@dataclass(frozen=True)
class Resources:
    """Where a study runs and where it keeps its progress. None of this changes its result."""

    workers: int | None = None
    scheduler: Any = None
    checkpoint: str | os.PathLike[str] | None = None


class StudyInterrupted(KeyboardInterrupt):
    """Raised on Ctrl-C. Pass `checkpoint` to the same call to go on from where it stopped."""

    def __init__(self, checkpoint: Path, finished: int) -> None:
        super().__init__(f"interrupted; {finished:,} finished replicates are kept in {checkpoint}")
        self.checkpoint, self.finished = checkpoint, finished


def run_study(
    bench: Bench, repeats: int, resources: Resources, report: Callable[[int], None] = lambda _: None
) -> Replicates:
    """`report` is told the number of finished replicates as it grows."""
    if check_count("repeats", repeats, 1) > MOST_REPEATS:
        raise InputError(f"repeats is limited to {MOST_REPEATS:,}; got {repeats:,}")
    if resources.workers is not None:
        check_count("workers", resources.workers, 1)
    with np.errstate(all="ignore"):
        bench.confirm()
        sharing, checksums = defaultdict(list), []
        for number in range(repeats):
            data = bench.replicate(number)[1]
            sharing[digest(data)].append(number)
            checksums.append(checksum(data))
        fingerprint = _fingerprint(bench)
        repeatable = _is_repeatable(bench)
        checkpoint, done = None, {}
        if resources.checkpoint:
            checkpoint = Checkpoint(Path(resources.checkpoint), fingerprint)
            done = {o["number"]: o for o in checkpoint.open() if o["number"] < repeats}
            if repeatable and (has_other_data(done, checksums) or has_other_fits(bench, done)):
                raise InputError(
                    f"{checkpoint.path} holds replicates of another simulator, which gave other "
                    "data; restore that simulator, or choose another checkpoint"
                )
            renew_rivals(bench, done, list(sharing.values()))
    resources = resources if repeatable else replace(resources, workers=1)
    waiting = [numbers for numbers in sharing.values() if not done.keys() >= set(numbers)]
    try:
        with closing(_outcomes(bench, waiting, len(sharing), resources)) as batches:
            for batch in batches:
                outcomes = {o["number"]: o | {"data": checksums[o["number"]]} for o in batch}
                done |= outcomes
                if checkpoint:
                    checkpoint.append(outcomes.values())
                report(len(done))
    except KeyboardInterrupt:
        kept = checkpoint or _temporary_checkpoint(fingerprint, done.values())
        raise StudyInterrupted(kept.path, len(done)) from None
    except Exception as error:
        if done:
            error.add_note(_keep(done.values(), checkpoint, fingerprint, error))
        raise
    with np.errstate(all="ignore"):
        return _collected(bench, [done[number] for number in range(repeats)])


def _is_repeatable(bench: Bench) -> bool:
    if bench.experiment.design not in ("fixed", "prior"):
        return True
    point = bench.replicate(0)[0]
    return is_repeatable(lambda rng: bench.simulate(point, rng).values())


def _keep(
    done: Collection[Outcome], checkpoint: Checkpoint | None, fingerprint: str, error: Exception
) -> str:
    """Leave the finished replicates on disk after `error`, and say where."""
    try:
        if checkpoint is None or isinstance(error, CheckpointError):
            checkpoint = _temporary_checkpoint(fingerprint, done)
    except (OSError, CheckpointError) as failure:
        if checkpoint is None:
            return f"the finished replicates could not be kept: {failure}"
        return f"the replicates that were written before this are kept in {checkpoint.path}"
    return f"{len(done):,} finished replicates are kept in the checkpoint {checkpoint.path}"


def _temporary_checkpoint(fingerprint: str, done: Collection[Outcome]) -> Checkpoint:
    folder = Path(tempfile.mkdtemp(prefix="bayes-vs-mle-"))
    checkpoint = Checkpoint(folder / "study.jsonl", fingerprint)
    try:
        checkpoint.open()
        checkpoint.append(done)
    except CheckpointError:
        shutil.rmtree(folder)
        raise
    return checkpoint


def _fingerprint(bench: Bench) -> str:
    experiment = bench.experiment
    truth, data = bench.replicate(0)
    density = bench.density_for(data)
    values = [
        density.value("posterior")(point)
        for point in (truth, density.initial + 0.125 * ~density.integer)
    ]
    options = experiment.options
    settings = (
        options.level,
        options.seed,
        options.interval,
        *[options.ess] * (options.ess is not None),
        *[options.integration] * (options.integration != "auto"),
        *["reml"] * options.reml,
        options.profile,
        options.latent,
        options.potentials,
    )
    text = repr(
        (settings, experiment.design, experiment.methods, list(experiment.rivals), bench.labels)
    )
    numbers = " ".join(f"{value:.8g}" for value in (*truth, *values))
    return digest({text + numbers: np.zeros(0)}).hex()


def _outcomes(
    bench: Bench, waiting: list[list[int]], distinct: int, resources: Resources
) -> Generator[list[Outcome]]:
    calls = _SAMPLING_CALLS if "posterior" in bench.experiment.methods else _FITTING_CALLS
    each = calls * (bench.density.seconds + _CALL_SECONDS)
    size = int(np.clip(_BATCH_SECONDS / each, 1, max(len(waiting) // _FEWEST_BATCHES, 1)))
    batches = [waiting[first : first + size] for first in range(0, len(waiting), size)]
    job, scheduler = partial(run_batch, bench, distinct), resources.scheduler
    workers = resources.workers or workers_for(each * len(waiting), picklable=True)
    # The first batch builds and compiles what the forks then inherit.
    here = int(scheduler is None and can_fork())
    yield from shared_out(job, batches[:here], 1)
    yield from shared_out(job, batches[here:], workers, ordered=False, scheduler=scheduler)


def run_batch(bench: Bench, distinct: int, batch: Sequence[Sequence[int]]) -> list[Outcome]:
    with np.errstate(all="ignore"):
        return [outcome for numbers in batch for outcome in bench.run(numbers, distinct)]


def _collected(bench: Bench, outcomes: list[Outcome]) -> Replicates:
    options = bench.experiment.options
    return Replicates(
        bench.experiment.design,
        options.level,
        options.seed,
        bench.labels,
        np.array([outcome["truth"] for outcome in outcomes]),
        {
            name: np.array([o["estimates"][name] for o in outcomes])
            for name in outcomes[0]["estimates"]
        },
        np.array([outcome["ranks"] for outcome in outcomes], dtype=float),
        dict(Counter(finding for outcome in outcomes for finding in outcome["findings"])),
        information_bound(bench),
    )
