"""Share work among the cores, by forking copies of this process that inherit all it has built."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

import cloudpickle
import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

_WORTH_FORKING_SECONDS = 0.3

_inherited: Callable[[int], Any]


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
        context = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(workers, context, _adopt, (lambda at: job(items[at]),)) as pool:
            try:
                with warnings.catch_warnings():
                    # Python warns of any other thread, such as a progress bar's or a notebook's.
                    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
                    chunk = 1 + len(items) // (100 * workers)
                    replies = pool.map(_run, range(len(items)), chunksize=chunk)
                seen: dict[Any, Any] = {}
                for item, reply in zip(items, replies, strict=True):
                    if reply is None:  # Failing again here raises the error whole.
                        yield job(item)
                        continue
                    for text, kind, file, line in cloudpickle.loads(reply[1]):
                        warnings.warn_explicit(text, kind, file, line, registry=seen)
                    yield reply[0]
            except BaseException:
                for process in pool._processes.values():  # Python 3.14 calls this `kill_workers`.
                    process.kill()
                raise


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _adopt(job: Callable[[int], Any]) -> None:
    global _inherited
    _inherited = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(at: int) -> tuple[Any, bytes] | None:
    """A job's result and warnings; None if it raised, as a user's exception may not pickle."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            result = _inherited(at)
        except Exception:
            return None
    warned = [(str(each.message), each.category, each.filename, each.lineno) for each in caught]
    return result, cloudpickle.dumps(warned)
