"""Run a repeated experiment: plan the replicates, share them out, and collect the outcomes."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bayes_vs_mle.analysis.checkpoint import Checkpoint
from bayes_vs_mle.analysis.experiment import Bench, Outcome, digest
from bayes_vs_mle.analysis.information import information_bound
from bayes_vs_mle.analysis.workers import Batch, on_cluster, on_local_cores
from bayes_vs_mle.cores import is_repeatable
from bayes_vs_mle.errors import InputError, check_count
from bayes_vs_mle.results.replicates import Replicates

MOST_REPEATS = 1_000_000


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
        sharing = defaultdict(list)
        for number in range(repeats):
            sharing[digest(bench.replicate(number)[1])].append(number)
        fingerprint = _fingerprint(bench)
        simulates = bench.experiment.design in ("fixed", "prior")
        point = bench.replicate(0)[0]
        if simulates and not is_repeatable(lambda rng: bench.simulate(point, rng).values()):
            resources = replace(resources, workers=1)
    checkpoint = resources.checkpoint and Checkpoint(Path(resources.checkpoint), fingerprint)
    done = (
        {o["number"]: o for o in checkpoint.open() if o["number"] < repeats} if checkpoint else {}
    )
    waiting = [numbers for numbers in sharing.values() if not done.keys() >= set(numbers)]
    try:
        for outcomes in _outcomes(bench, waiting, len(sharing), resources):
            done.update((outcome["number"], outcome) for outcome in outcomes)
            if checkpoint:
                checkpoint.append(outcomes)
            report(len(done))
    except KeyboardInterrupt:
        if not checkpoint:
            folder = Path(tempfile.mkdtemp(prefix="bayes-vs-mle-"))
            checkpoint = Checkpoint(folder / "study.jsonl", fingerprint)
            checkpoint.open()
            checkpoint.append(done.values())
        raise StudyInterrupted(checkpoint.path, len(done)) from None
    with np.errstate(all="ignore"):
        return _collected(bench, [done[number] for number in range(repeats)])


def _fingerprint(bench: Bench) -> str:
    experiment = bench.experiment
    truth, data = bench.replicate(0)
    density = bench.density_for(data)
    heights = [
        density.value("posterior")(point)
        for point in (truth, density.start + 0.125 * ~density.blueprint.integer)
    ]
    options = experiment.options
    settings = (
        options.level,
        options.seed,
        options.interval,
        options.profile,
        options.latent,
        options.potentials,
    )
    text = repr(
        (settings, experiment.design, experiment.methods, list(experiment.rivals), bench.labels)
    )
    numbers = " ".join(f"{value:.8g}" for value in (*truth, *heights))
    return digest({text + numbers: np.zeros(0)}).hex()


def _outcomes(
    bench: Bench, waiting: list[list[int]], distinct: int, resources: Resources
) -> Iterator[list[Outcome]]:
    calls = 2000 if "posterior" in bench.experiment.methods else 200
    each = calls * (bench.density.cost.seconds + 1e-5)
    size = int(np.clip(0.4 / each, 1, max(len(waiting) // 16, 1)))
    batches: list[Batch] = [waiting[first : first + size] for first in range(0, len(waiting), size)]
    if resources.scheduler is not None:
        return on_cluster(bench, batches, distinct, resources.scheduler)
    return on_local_cores(bench, batches, distinct, resources.workers, each * len(waiting))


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
