"""Share work among the cores, by forking copies of this process that inherit all it has built."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

_WORTH_FORKING_SECONDS = 0.3

_inherited: Callable[[int], Any]


def is_worker() -> bool:
    """A process that is itself one of several has no spare core."""
    return multiprocessing.parent_process() is not None


def can_fork() -> bool:
    """macOS's libraries and JAX do not survive a fork."""
    return sys.platform == "linux" and not is_worker() and "jax" not in sys.modules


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
        others = set(multiprocessing.active_children())
        context = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(workers, context, _adopt, (lambda at: job(items[at]),)) as pool:
            try:
                with warnings.catch_warnings():
                    # Python warns of any other thread, such as a progress bar's or a notebook's.
                    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
                    chunk = 1 + len(items) // (100 * workers)
                    results = pool.map(_run, range(len(items)), chunksize=chunk)
                yield from results
            except BaseException:
                for child in set(multiprocessing.active_children()) - others:
                    child.kill()
                raise


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _adopt(job: Callable[[int], Any]) -> None:
    global _inherited
    _inherited = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    np.random.seed()  # noqa: NPY002  A user's simulator may draw from it.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run(at: int) -> Any:
    return _inherited(at)
