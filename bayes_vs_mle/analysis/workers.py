"""Run batches of replicates in this process, on local cores, or on a Dask cluster."""

import threading
import uuid
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

import cloudpickle
import joblib
import numpy as np

from bayes_vs_mle.analysis.experiment import Bench, Outcome
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.runtime import WORKERS_DIE, as_finished, can_fork, is_worker, workers_for

type Batch = Sequence[Sequence[int]]

_FRESH_START_SECONDS = 6.0  # for a worker that cannot be forked

_benches: dict[str, Bench] = {}
_one_at_a_time = threading.Lock()


def run_batch(bench: Bench, batch: Batch, distinct: int) -> list[Outcome]:
    with np.errstate(all="ignore"):
        return [outcome for numbers in batch for outcome in bench.run(numbers, distinct)]


def _run_elsewhere(token: str, experiment: bytes, batch: Batch, distinct: int) -> list[Outcome]:
    """Each worker builds the model once, and keeps it until the next study."""
    with _one_at_a_time:  # PyTensor's graphs are not safe to build from several threads.
        if token not in _benches:
            _benches.clear()
            _benches[token] = Bench(cloudpickle.loads(experiment))
        return run_batch(_benches[token], batch, distinct)


def on_local_cores(
    bench: Bench, batches: Sequence[Batch], distinct: int, workers: int | None, seconds: float
) -> Generator[list[Outcome]]:
    """By default on all cores, if work that is estimated at `seconds` repays starting them."""

    def here(batch: Batch) -> list[Outcome]:
        return run_batch(bench, batch, distinct)

    if workers is None:
        repays = seconds > 2 * _FRESH_START_SECONDS and not is_worker()
        workers = joblib.cpu_count() if repays else workers_for(seconds)
    if can_fork() or min(workers, len(batches)) < 2:
        # The first batch builds and compiles what the copies then inherit.
        yield from as_finished(here, batches[:1], 1)
        yield from as_finished(here, batches[1:], workers)
        return
    shipped = (uuid.uuid4().hex, cloudpickle.dumps(bench.experiment))
    yield from as_finished(partial(_run_elsewhere, *shipped, distinct=distinct), batches, workers)


def on_cluster(
    bench: Bench, batches: Sequence[Batch], distinct: int, scheduler: Any
) -> Generator[list[Outcome]]:
    """`scheduler` is an address or a client. Dask reruns the work of a worker that is lost."""
    try:
        from dask.distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise InputError("a scheduler needs Dask: pip install 'bayes-vs-mle[dask]'") from error
    try:
        client = (
            Client(scheduler, timeout=10, set_as_default=False)
            if isinstance(scheduler, str)
            else scheduler
        )
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler}") from error
    futures = []
    try:
        token = uuid.uuid4().hex
        # As a task, not scattered data, the model survives the loss of the worker that holds it.
        shipped = client.submit(bytes, cloudpickle.dumps(bench.experiment), pure=False)
        futures = [
            client.submit(_run_elsewhere, token, shipped, b, distinct, pure=False) for b in batches
        ]
        for future in as_completed(futures, loop=client.loop):
            yield future.result()
    except KilledWorker as error:
        raise InputError(WORKERS_DIE) from error
    finally:
        client.cancel(futures)
        if client is not scheduler:
            client.close()
