"""PyMC's samplers behind one interface: starting points in, chains out."""

import ctypes
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
import nutpie
import pyarrow
import pymc as pm
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.sampling.parallel import ParallelSamplingError

from bayes_vs_mle.mcmc.geometry import LogDensity
from bayes_vs_mle.mcmc.nutpie_native import Native
from bayes_vs_mle.model import Density, black_box_model, model_with_data
from bayes_vs_mle.numerics import Matrix, Vector
from bayes_vs_mle.runtime import can_fork, shared_out, workers_for

CHAINS = 4
_STATISTICS = {
    "diverging": "diverging", "energy": "energy", "logp": "lp", "n_steps": "n_steps",
    "depth": "tree_depth", "step_size": "step_size", "mean_tree_accept": "acceptance_rate",
}  # fmt: skip


@dataclass(frozen=True)
class Chains:
    """`points` is (chain, draw, coordinate). `work` counts evaluations of the density."""

    points: np.ndarray
    statistics: Mapping[str, np.ndarray]
    work: int

    @property
    def divergences(self) -> int:
        return int(np.sum(self.statistics.get("diverging", 0)))

    def followed_by(self, more: "Chains") -> "Chains":
        statistics = {
            name: np.concatenate([values, more.statistics[name]], axis=1)
            for name, values in self.statistics.items()
        }
        points = np.concatenate([self.points, more.points], axis=1)
        return Chains(points, statistics, self.work + more.work)


@dataclass(frozen=True)
class Stride:
    """How NUTS moves. With `longest`, a bound on the step, it follows a normal density's orbits
    exactly, and only the posterior's departure from that costs accuracy."""

    accept: float
    longest: float | None = None
    depth: int = 10

    @property
    def is_truncated(self) -> bool:
        return self.longest is not None

    def settings(self) -> dict[str, Any]:
        common = {"target_accept": self.accept, "maxdepth": self.depth}
        if not self.is_truncated:
            return common
        steps = dict.fromkeys(("initial_step", "max_step_size"), self.longest)
        return {**common, **steps, "exact_normal_trajectory": True}


@dataclass(frozen=True)
class Tuning:
    """`most_calls` bounds each chain's work; a chain that reaches it is cut short."""

    draws: int
    tune: int
    stride: Stride
    most_calls: int
    low_rank: bool = False
    workers: int = 1


class _Chain:
    """The callbacks of one chain, which nutpie makes from a thread of its own."""

    def __init__(self, log_density: LogDensity, start: Vector, tuning: Tuning) -> None:
        self._log_density, self._start = log_density, start
        self._calls, self._most_calls = 0, tuning.most_calls
        self._draws_left = tuning.tune + tuning.draws
        self.error: Exception | None = None

    def log_density(self, point: Vector) -> tuple[float, Vector]:
        self._calls += 1
        if self._calls == 1:
            # Python would otherwise build and destroy the thread's state at every call, which
            # costs more than a small model's gradient.
            ctypes.pythonapi.PyGILState_Ensure()
            np.seterr(all="ignore")
        if self._calls > self._most_calls or self.error:
            return -inf, np.zeros(len(point))
        try:
            height, gradient = self._log_density(point)
        except Exception as error:  # nutpie would keep only its text.
            self.error = error
            return -inf, np.zeros(len(point))
        if self._calls < 4 and np.array_equal(point, self._start):
            # nutpie takes its first scales from this gradient, and the scales are already right.
            return height, np.where(point > 0, -1.0, 1.0)
        # nutpie aborts on a gradient of exactly zero; any fixed force leaves the draws exact.
        return height, gradient + 1e-100

    def record(self, point: Vector) -> dict[str, Vector]:
        self._draws_left -= 1
        if self._draws_left == 0:
            ctypes.pythonapi.PyGILState_Release(0)
        return {"point": point}


class NoStartError(Exception):
    """nutpie found no start with a finite gradient."""


def _python_chain(chain: _Chain, start: Vector) -> Any:
    return from_pyfunc(
        len(start),
        lambda: chain.log_density,
        lambda *_: chain.record,
        [np.dtype("float64")],
        [start.shape],
        ["point"],
        make_initial_point_fn=lambda _: start.copy(),
    )


def nuts(
    log_density: LogDensity | Native, starts: Matrix, tuning: Tuning, rng: np.random.Generator
) -> Chains:
    """nutpie's NUTS, one chain from each start."""
    seeds, tune = rng.integers(2**31, size=len(starts)).tolist(), tuning.tune

    def run(chain: int) -> dict[str, np.ndarray]:
        start, callbacks = starts[chain], None
        if isinstance(log_density, Native):
            model = log_density.chain(start, tuning.most_calls)
        else:
            callbacks = _Chain(log_density, start, tuning)
            model = _python_chain(callbacks, start)
        sampler = nutpie.sample(
            model,
            draws=tuning.draws,
            tune=tune,
            chains=1,
            cores=1,
            seed=seeds[chain],
            progress_bar=False,
            adaptation="low_rank" if tuning.low_rank else "diag",
            return_raw_trace=True,
            blocking=False,
            **tuning.stride.settings(),
        )
        try:
            (drawn,), (statistics,) = sampler.wait().get_arrow_trace()
        except KeyboardInterrupt:
            sampler.cancel()
            raise
        except RuntimeError as error:
            raise NoStartError from error
        finally:
            if callbacks and callbacks.error:
                raise callbacks.error
        points = _column(drawn, "point").reshape(-1, starts.shape[1])
        return {"point": points} | {new: _column(statistics, k) for k, new in _STATISTICS.items()}

    traces = list(shared_out(run, range(len(starts)), tuning.workers))
    work = np.array([trace["n_steps"] for trace in traces]).cumsum(axis=1)
    end = max(int((work < tuning.most_calls - 50).sum(axis=1).min()), tune + 20)
    columns = {name: np.array([trace[name][tune:end] for trace in traces]) for name in traces[0]}
    return Chains(columns.pop("point"), columns, int(work[:, -1].sum()))


def _column(batch: Any, name: str) -> np.ndarray:
    column = pyarrow.array(batch.column(name))
    return (column.flatten() if hasattr(column, "flatten") else column).to_numpy(False)


def slices(
    value: Callable[[Vector], float],
    starts: Matrix,
    draws: int,
    tune: int,
    rng: np.random.Generator,
) -> Chains:
    """PyMC's slice sampler, which needs no gradient and is not upset by walls or jumps."""
    generators, calls = rng.spawn(len(starts)), 0

    def counted(point: Vector) -> float:
        nonlocal calls
        calls += 1
        return value(point)

    model = black_box_model(counted, starts.shape[1])

    def run(chain: int) -> tuple[Matrix, int]:
        state, points, before = {"point": starts[chain]}, [], calls
        step = pm.Slice(
            w=3.0,
            model=model,
            initial_point=state,
            rng=generators[chain],
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
        step.logp = counted  # The same function, without the wrapper's overhead.
        for turn in range(tune + draws):
            step.tune = turn < tune
            state = step.step(state)[0]
            points.append(state["point"])
        return np.array(points[tune:]), calls - before

    workers = workers_for(3e-4 * starts.size * draws)
    chains, work = zip(*shared_out(run, range(len(starts)), workers), strict=True)
    return Chains(np.array(chains), {}, sum(work))


def compound(density: Density, start: Vector, draws: int, rng: np.random.Generator) -> Chains:
    """PyMC's own choice of steps, for a model with many integers."""
    model = model_with_data(density)
    known = density.variables(start)
    values = {rv.name: known[rv.name].astype(rv.dtype) for rv in model.free_RVs}
    seed = int(rng.integers(2**31))

    def sample(cores: int) -> Any:
        return pm.sample(
            draws,
            tune=500,
            initvals=values,
            nuts_sampler="pymc",
            model=model,
            chains=CHAINS,
            cores=cores,
            mp_ctx="fork" if can_fork() else None,
            random_seed=seed,
            progressbar=False,
            compute_convergence_checks=False,
        )

    with _quietly():
        try:
            tree = sample(min(workers_for(inf), CHAINS))
        except ParallelSamplingError:  # Failing again here raises the error whole.
            tree = sample(1)
    diverging = tree["sample_stats"].get("diverging")
    statistics = {} if diverging is None else {"diverging": diverging.values}
    return Chains(_points(density, tree), statistics, CHAINS * (draws + 500) * density.size)


def _points(density: Density, tree: Any) -> np.ndarray:
    drawn = {rv.name: tree["posterior"][rv.name].values for rv in density.blueprint.model.free_RVs}
    shape = next(iter(drawn.values())).shape[:2]
    points = [density.point({k: v[at] for k, v in drawn.items()}) for at in np.ndindex(shape)]
    return np.reshape(points, (*shape, -1))


@contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
