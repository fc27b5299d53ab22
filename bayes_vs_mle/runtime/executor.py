"""Share work among the cores, if possible by forking, so that workers inherit all that is built."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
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

_WORTH_FORKING_SECONDS = 0.3
_MOST_ATTEMPTS = 3  # at an item whose worker dies
WORKERS_DIE = (
    "worker processes died repeatedly on the same work: either the memory ran out, or a function "
    "of yours crashes or ends its process"
)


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

    return all(outcome(seed) == outcome(seed) for seed in range(8))


def workers_for(seconds: float) -> int:
    """How many processes work that is estimated to take this long repays."""
    return joblib.cpu_count() if seconds > _WORTH_FORKING_SECONDS and can_fork() else 1


def shared_out[Item, Result](
    job: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Iterator[Result]:
    """`job` of each item, in order. Results are pickled, and what else `job` changes may be lost.

    Every job runs on one thread, so that its rounding does not depend on the number of workers.
    """
    workers = min(workers, len(items))
    with _thread_pools().limit(limits=1):
        if workers < 2:
            yield from map(job, items)
            return
        early: dict[int, _Reply] = {}
        turn, seen = 0, dict[Any, Any]()
        with closing(_with_retries(_forked, job, items, workers)) as replies:
            for at, reply in replies:
                early[at] = reply
                while turn in early:
                    yield _result(job, items[turn], early.pop(turn), seen)
                    turn += 1


def as_finished[Item, Result](
    job: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Generator[Result]:
    """As `shared_out`, in any order. Where forking is unsafe, fresh processes get `job` pickled."""
    workers = min(workers, len(items))
    if workers < 2:
        yield from shared_out(job, items, 1)
        return
    seen: dict[Any, Any] = {}
    replies = _with_retries(_forked if can_fork() else _spawned, job, items, workers)
    with _thread_pools().limit(limits=1), closing(replies):
        for at, reply in replies:
            yield _result(job, items[at], reply, seen)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _with_retries(
    pool: Callable[[_Job, list[tuple[int, Any]], int], _Replies],
    job: _Job,
    items: Sequence[Any],
    workers: int,
) -> _Replies:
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
                raise InputError(WORKERS_DIE) from None
            if failures[first] == _MOST_ATTEMPTS - 1:
                workers = max(workers // 2, 1)  # They may be short of memory.


def _spawned(job: _Job, tasks: list[tuple[int, Any]], workers: int) -> _Replies:
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        # Asked for one worker, joblib would use this process.
        parallel = joblib.Parallel(max(workers, 2), return_as="generator_unordered", batch_size=1)
        yield from parallel(joblib.delayed(_run)(job, *task) for task in tasks)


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
