"""One executor: work is shared among forked processes, fresh ones or a Dask cluster.

Forks inherit all that is built, so they come first. All three pools give the same replies, so that
callers need not know which one runs.
"""

import multiprocessing
import os
import signal
import sys
import threading
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import cache, partial
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
import joblib
import numpy as np
from joblib.externals.loky.process_executor import TerminatedWorkerError
from threadpoolctl import ThreadpoolController

from bayes_vs_mle.errors import InputError

# A job's result and its pickled warnings; None if it raised, as a user's exception may not pickle.
type _Reply = tuple[Any, bytes] | None
type _Replies = Generator[tuple[int, _Reply]]
type _Job = Callable[[Any], Any]
type _Pool = Callable[[_Job, list[tuple[int, Any]], int], _Replies]

_WORTH_FORKING_SECONDS, _WORTH_SPAWNING_SECONDS = 0.3, 12.0
_REPEATABILITY_SEEDS = 8
_CONNECT_SECONDS = 10
_MOST_ATTEMPTS = 3  # at an item whose worker dies
_thread_pools = cache(ThreadpoolController)  # Finding the libraries takes a while.
_WORKERS_DIE = (
    "worker processes died repeatedly on the same work: either the memory ran out, or a function "
    "of yours crashes or ends its process"
)

_received: dict[str, _Job] = {}  # in a worker that was not forked
_one_at_a_time = threading.Lock()  # PyTensor's graphs are not safe to build from several threads.


def is_worker() -> bool:
    """A process that is itself one of several has no spare core."""
    return multiprocessing.parent_process() is not None


def can_fork() -> bool:
    """macOS's libraries and JAX do not survive a fork, nor do locks that other threads hold."""
    is_main = threading.current_thread() is threading.main_thread() and not is_worker()
    return sys.platform == "linux" and is_main and "jax" not in sys.modules


def is_repeatable(draw: Callable[[np.random.Generator], Iterable[Any]]) -> bool:
    """Whether `draw` takes all its randomness from its argument. If it keeps a generator of its
    own, it must stay in one process: each copy would make the same draws."""

    def outcome(seed: int) -> list[bytes]:
        return [np.asarray(array).tobytes() for array in draw(np.random.default_rng(seed))]

    return all(outcome(seed) == outcome(seed) for seed in range(_REPEATABILITY_SEEDS))


def workers_for(seconds: float, picklable: bool = False) -> int:
    """How many processes work of this estimated length repays. Fresh ones need a pickled job."""
    can_spawn = picklable and seconds > _WORTH_SPAWNING_SECONDS and not is_worker()
    repays = can_spawn or (seconds > _WORTH_FORKING_SECONDS and can_fork())
    return joblib.cpu_count() if repays else 1


def shared_out[Item, Result](
    job: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int,
    *,
    ordered: bool = True,
    scheduler: Any = None,
) -> Generator[Result]:
    """`job` of each item, in order or as they finish. What else `job` changes may be lost.

    `scheduler` is a Dask address or client. A local job runs on one thread, so that its rounding
    does not depend on the number of workers.
    """
    with _thread_pools().limit(limits=1):
        if scheduler is not None:
            replies = _on_cluster(job, list(enumerate(items)), scheduler)
        elif min(workers, len(items)) > 1:
            replies = _with_retries(_forked if can_fork() else _spawned, job, items, workers)
        else:
            yield from map(job, items)
            return
        early: dict[int, _Reply] = {}
        turn, seen = 0, dict[Any, Any]()
        with closing(replies):
            for at, reply in replies:
                early[at] = reply
                while (due := turn if ordered else at) in early:
                    yield _result(job, items[due], early.pop(due), seen)
                    turn += 1


def _with_retries(pool: _Pool, job: _Job, items: Sequence[Any], workers: int) -> _Replies:
    """Each item's place and reply. Lost work never runs here, as it may be what kills."""
    waiting, failures = dict(enumerate(items)), Counter[int]()
    while waiting:
        try:
            with closing(pool(job, list(waiting.items()), min(workers, len(waiting)))) as replies:
                for at, reply in replies:
                    del waiting[at]
                    yield at, reply
        except TerminatedWorkerError:
            first = min(waiting, default=-1)
            failures[first] += 1
            if failures[first] == _MOST_ATTEMPTS:
                raise InputError(_WORKERS_DIE) from None
            if failures[first] == _MOST_ATTEMPTS - 1:
                workers = max(workers // 2, 1)  # They may be short of memory.


def _spawned(job: _Job, tasks: list[tuple[int, Any]], workers: int) -> _Replies:
    job = partial(_call_shipped, uuid.uuid4().hex, cloudpickle.dumps(job))
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        # Asked for one worker, joblib would use this process.
        parallel = joblib.Parallel(max(workers, 2), return_as="generator_unordered", batch_size=1)
        yield from parallel(joblib.delayed(_run)(job, *task) for task in tasks)


def _on_cluster(job: _Job, tasks: list[tuple[int, Any]], scheduler: Any) -> _Replies:
    """Dask itself reruns the work of a worker that is lost, and passes errors on."""
    try:
        from dask.distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise InputError("a scheduler needs Dask: pip install 'bayes-vs-mle[dask]'") from error
    client, futures, token = scheduler, {}, uuid.uuid4().hex
    try:
        if isinstance(scheduler, str):
            client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler}") from error
    try:
        # As a task, not scattered data, the job survives the loss of the worker that holds it.
        shipped = client.submit(bytes, cloudpickle.dumps(job), pure=False)
        futures = {client.submit(_call_shipped, token, shipped, x, pure=False): i for i, x in tasks}
        for future in as_completed(futures, loop=client.loop):
            yield futures[future], (future.result(), cloudpickle.dumps([]))
    except KilledWorker as error:
        raise InputError(_WORKERS_DIE) from error
    finally:
        client.cancel(list(futures))
        if client is not scheduler:
            client.close()


def _call_shipped(token: str, job: bytes, item: Any) -> Any:
    """A worker unpickles each job once, since that may build a model."""
    with _one_at_a_time:
        if token not in _received:
            _received.clear()
            _received[token] = cloudpickle.loads(job)
        return _received[token](item)


def _forked(job: _Job, tasks: list[tuple[int, Any]], workers: int) -> _Replies:
    """Each worker has its own pipe. The standard pools share one, and wait for ever if a worker
    is killed in the middle of a reply."""
    context = multiprocessing.get_context("fork")
    taken, processes = context.Value("q", 0), {}
    try:
        for _ in range(workers):
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_work, args=(job, tasks, taken, writer), daemon=True)
            with writer, warnings.catch_warnings():
                # Python warns of any other thread, such as a progress bar's or a notebook's.
                warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
                process.start()
            processes[reader] = process
        busy = list(processes)
        while busy:
            ready: list[Any] = wait(busy)
            for pipe in ready:
                try:
                    message = pipe.recv()
                except (EOFError, OSError) as error:
                    raise TerminatedWorkerError from error
                if message is None:
                    busy.remove(pipe)
                else:
                    yield message
    except BaseException:
        for process in processes.values():
            process.kill()
        raise
    finally:
        for reader, process in processes.items():
            process.join()
            reader.close()


def _work(job: _Job, tasks: list[tuple[int, Any]], taken: Any, pipe: Connection) -> None:
    """Reply to the next task that no worker has taken, and send None when there are no more."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    multiprocessing.current_process().daemon = False  # A job may start processes of its own.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    while True:
        with taken.get_lock():
            turn = taken.value
            taken.value += 1
        if turn >= len(tasks):
            break
        pipe.send(_run(job, *tasks[turn]))
    pipe.send(None)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(job: _Job, at: int, item: Any) -> tuple[int, _Reply]:
    with warnings.catch_warnings(record=True) as caught:
        try:
            result = job(item)
        except SystemExit:  # Passed on, it would end the parent too.
            os._exit(1)
        except Exception:
            return at, None
    warned = [(str(each.message), each.category, each.filename, each.lineno) for each in caught]
    return at, (result, cloudpickle.dumps(warned))


def _result(job: _Job, item: Any, reply: _Reply, seen: dict[Any, Any]) -> Any:
    if reply is None:  # Failing again here raises the error whole.
        return job(item)
    for text, kind, file, line in cloudpickle.loads(reply[1]):
        warnings.warn_explicit(text, kind, file, line, registry=seen)
    return reply[0]
