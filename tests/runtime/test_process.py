"""Full disks, dying workers, forks, narrow encodings and what the package declares."""

import ast
import io
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
import tomllib
import warnings
import weakref
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from dask.distributed import Client

import bayes_vs_mle as bvm
from bayes_vs_mle.analysis import sweep
from bayes_vs_mle.report import progress
from bayes_vs_mle.runtime import executor

ROOT = Path(__file__).parents[2]
SOURCES = [*(ROOT / "bayes_vs_mle").rglob("*.py"), *(ROOT / "models").rglob("*.py")]
QUICK = {"truth": {"mu": 1.0}, "repeats": 32, "methods": ["map"], "workers": 1}
needs_fork = pytest.mark.skipif(not executor.can_fork(), reason="needs fork")


def normal_mean(name="mu"):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal(name, 0, 2), 1, observed=pm.Data("seen", [2.7, 0.6, 2.7, 3.2]))
    return model


@pytest.fixture(scope="module")
def result():
    return bvm.compare(normal_mean("ϕ≥0"))


@contextmanager
def disk_full_after(size):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


WRITERS = {
    "save": (lambda result, path: result.save(path), 50_000),
    "report": (lambda result, path: result.report(path), 20_000),
    "export": (lambda result, path: result.export("json", path), 100),
}


@pytest.mark.parametrize(("write", "room"), WRITERS.values(), ids=WRITERS)
def test_a_full_disk_leaves_the_old_file_whole_and_the_result_usable(result, tmp_path, write, room):
    path = tmp_path / "kept"
    path.write_bytes(b"old")
    with pytest.raises(bvm.InputError, match=r"cannot write .*kept"), disk_full_after(room):
        write(result, path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])
    write(result, path)
    assert path.stat().st_size > room


@pytest.mark.parametrize("room", [40, 2_000], ids=["in the header", "later"])
def test_a_study_goes_on_after_its_checkpoint_filled_the_disk(tmp_path, monkeypatch, room):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    path, model = tmp_path / "study.jsonl", normal_mean()
    whole = bvm.repeat(model, **QUICK).table()
    with pytest.raises(bvm.InputError, match="as a checkpoint"), disk_full_after(room):
        bvm.repeat(model, checkpoint=path, **QUICK)
    assert (path.stat().st_size, list(tmp_path.iterdir())) == (room, [path])
    assert bvm.repeat(model, checkpoint=path, **QUICK).table().equals(whole)


def dying(fatal, flag=None):
    """A job whose item 5 calls `fatal`: every time, or only until it has made the file `flag`."""

    def job(item):
        if item == 5 and not (flag and flag.exists()):
            if flag:
                flag.touch()
            fatal()
        return item * item

    return job


def kill():
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))


@needs_fork
def test_a_killed_workers_items_run_again(tmp_path):
    squares = list(executor.shared_out(dying(kill, tmp_path / "died"), range(12), 2))
    assert (squares, (tmp_path / "died").exists()) == ([n * n for n in range(12)], True)


@needs_fork
def test_a_worker_killed_in_the_middle_of_a_reply_is_replaced(tmp_path):
    def job(item):
        if item and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            time.sleep(0.1)
            threading.Timer(0.1, kill).start()
        return bytes(item * 1_000_000)

    replies = executor.shared_out(job, [0, 1], 2)
    next(replies)
    time.sleep(0.4)  # Nothing reads the pipe meanwhile, so the reply stops half way.
    assert list(map(len, replies)) == [1_000_000]


@needs_fork
@pytest.mark.parametrize("fatal", [kill, sys.exit, lambda: os._exit(0)])
def test_a_job_that_always_ends_its_process_gets_a_clear_error(fatal):
    with pytest.raises(bvm.InputError, match="worker processes died"):
        list(executor.shared_out(dying(fatal), range(12), 2))
    assert not [child for child in multiprocessing.active_children() if "Fork" in child.name]


def test_fresh_processes_are_replaced_and_given_up_on_likewise(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "can_fork", lambda: False)

    def fatal():
        os._exit(1)

    squares = executor.shared_out(dying(fatal, tmp_path / "died"), range(12), 2, ordered=False)
    assert (sorted(squares), (tmp_path / "died").exists()) == ([n * n for n in range(12)], True)
    with pytest.raises(bvm.InputError, match="worker processes died"):
        list(executor.shared_out(dying(fatal), [5, 5], 2, ordered=False))


class SlowTerminal(io.StringIO):
    """Like a real stream, it holds a lock while it writes."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def isatty(self):
        return True

    def write(self, text):
        with self.lock:
            time.sleep(0.005)
            return super().write(text)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_no_fork_inherits_a_lock_from_the_progress_bar(monkeypatch):
    terminal, stdout, statuses = SlowTerminal(), sys.stdout, []
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.001)
    with progress.progress_bar(True, "Working", 1):
        assert (sys.stdout, sys.stderr) == (stdout, terminal)
        for _ in range(15):
            time.sleep(0.003)
            if not (child := os.fork()):
                os._exit(terminal.lock.locked())
            statuses.append(os.waitpid(child, 0)[1])
    assert statuses == [0] * 15
    assert terminal.getvalue().count("Working") > 5


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1252", r"\u03d5>=0"), ("ascii", r"\u03d5>=0"), ("utf-8", "ϕ≥0")]
)
def test_a_result_prints_on_any_stream(result, monkeypatch, encoding, label):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    print(result, flush=True)
    text = stream.buffer.getvalue().decode(encoding)
    first, second = re.search(rf"^({re.escape(label)} +)MLE.*\n( +)MAP", text, re.M).groups()
    assert len(first) == len(second)


def test_a_large_sweep_holds_few_densities_and_refuses_a_bad_value_first(monkeypatch):
    densities, alive = weakref.WeakSet(), []

    def step(solver, value):
        alive.append(len(densities))
        return sweep.Step(value, {}, (), {}, {})

    def build(self, value, real=sweep._Builder.__call__):
        densities.add(density := real(self, value))
        return density

    monkeypatch.setattr(sweep, "_step", step)
    monkeypatch.setattr(sweep, "_MOST_UNCOLLECTED_ENTRIES", 250_000)
    monkeypatch.setattr(sweep._Builder, "__call__", build)
    monkeypatch.setattr(sweep, "workers_for", lambda _: 1)
    with pm.Model() as model:
        noise = pm.Data("noise", 1.0)
        pm.Laplace("y", pm.Normal("mu"), noise, observed=np.linspace(0, 1, 250_000))
    with pytest.raises(bvm.InputError, match="impossible"):
        bvm.sweep(model, "noise", [1.0, -1.0])
    assert not alive
    assert [step.value for step in bvm.sweep(model, "noise", [1, 2, 3]).steps] == [1, 2, 3]
    assert alive == [1, 1, 1]


@cache
def all_nodes():
    return [(path, node) for path in SOURCES for node in ast.walk(ast.parse(path.read_bytes()))]


def nodes(kind):
    return [(path, node) for path, node in all_nodes() if isinstance(node, kind)]


def test_every_third_party_import_is_declared():
    def canonical(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    declared = {*map(canonical, project["dependencies"] + extras["dask"] + extras["bambi"])}
    modules = [alias.name for _, node in nodes(ast.Import) for alias in node.names]
    modules += [node.module for _, node in nodes(ast.ImportFrom) if not node.level]
    foreign = {name.split(".")[0] for name in modules} - {"bayes_vs_mle", *sys.stdlib_module_names}
    assert "pymc" in foreign
    assert {canonical(name.replace("sklearn", "scikit-learn")) for name in foreign} <= declared


def test_every_text_file_is_opened_with_an_encoding():
    def is_careless(call):
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
        opens = name in ("open", "read_text", "write_text")
        return opens and not re.search(r"encoding=|'[rwa]b'|^checkpoint.open", ast.unparse(call))

    assert [f"{path.name}:{c.lineno}" for path, c in nodes(ast.Call) if is_careless(c)] == []


def test_the_credits_hold_the_notice_that_astromls_licence_asks_for():
    text = " ".join((ROOT / "models/data/CREDITS.md").read_text(encoding="utf-8").split())
    assert re.search("Jacob Vanderplas.*must retain the above copyright.*SUCH DAMAGE", text)


def test_fitting_needs_no_folder_for_compiled_code(tmp_path):
    """No folder can be made beneath a file, which stops even root as a read-only home would."""
    (tmp_path / "file").touch()
    script = """
from numba.core.caching import CacheImpl as cache
cache._locator_classes = [each for each in cache._locator_classes if "InTree" not in each.__name__]
import pymc as pm, pytensor, pytensor.tensor as pt, bayes_vs_mle as bvm
with pm.Model() as model:
    start, gain = pt.ones((), "float64"), pm.HalfNormal("gain")
    path = pytensor.scan(pt.mul, None, start, gain, n_steps=3, return_updates=False)
    pm.Normal("y", path, 0.1, observed=[0.5, 0.25, 0.125])
print(round(bvm.fit_mle(model)["gain"].value, 6))
"""
    closed = {"HOME": str(tmp_path / "file" / "home"), "PATH": os.environ["PATH"]}
    done = subprocess.run(
        [sys.executable, "-c", script], env=closed, capture_output=True, text=True
    )
    assert done.stdout.strip() == "0.5", done.stderr


@needs_fork
def test_shared_work_comes_back_in_order_and_errors_come_back_whole():
    class LocalError(Exception):
        pass

    def job(item):
        if item == "bad":
            raise LocalError("a bad item")
        if item == "odd":
            warnings.warn("an odd item", stacklevel=1)
        return item, os.getpid()

    items, processes = zip(*executor.shared_out(job, range(9), 2), strict=True)
    assert items == tuple(range(9))
    assert os.getpid() not in processes
    with pytest.warns(UserWarning, match="an odd item"):
        list(executor.shared_out(job, [1, "odd"], 2))
    with pytest.raises(LocalError, match="a bad item"):
        list(executor.shared_out(job, [1, "bad", 2], 2))
    assert not multiprocessing.active_children()


def test_an_error_on_a_cluster_is_raised_and_not_worked_around():
    def job(item):
        if threading.current_thread() is not threading.main_thread() and item == "missing":
            raise FileNotFoundError("only on the worker")
        return item

    with Client(processes=False, dashboard_address=None) as client:
        assert list(executor.shared_out(job, range(6), 1, scheduler=client)) == list(range(6))
        with pytest.raises(FileNotFoundError, match="only on the worker"):
            list(executor.shared_out(job, [1, "missing"], 1, scheduler=client))
