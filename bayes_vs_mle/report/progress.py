"""Progress on a terminal, and silence elsewhere."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)

_REFRESH_SECONDS = 0.25

# A process that is forked in the middle of a refresh inherits the locks of Rich and of the stream,
# but not the thread that would release them. So every fork, whoever makes it, waits for this lock.
_drawing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_drawing.acquire, after_in_parent=_drawing.release, after_in_child=_drawing.release
    )


@contextmanager
def progress_bar(wanted: bool | None, title: str, total: int) -> Iterator[Callable[..., None]]:
    """Yields `update(completed, title=None)`. `wanted=None` shows the bar on a terminal only."""
    if not (sys.stderr.isatty() if wanted is None else wanted):
        yield lambda *_: None
        return
    console = Console(stderr=True)
    bar = Progress(
        SpinnerColumn("line" if console.options.ascii_only else "dots"),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(title, total=total)
    with bar, _refreshing(bar):
        yield lambda completed, title=None: bar.update(task, completed=completed, description=title)


@contextmanager
def _refreshing(bar: Progress) -> Iterator[None]:
    finished = threading.Event()

    def refresh() -> None:
        while not finished.wait(_REFRESH_SECONDS):
            with _drawing:
                bar.refresh()

    thread = threading.Thread(target=refresh, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
