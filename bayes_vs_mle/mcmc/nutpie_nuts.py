"""Adapter: nutpie's NUTS (Hoffman and Gelman, 2014) on a log density that is a plain function.

It uses three things that nutpie does not promise: settings for exact normal trajectories, the raw
Arrow trace, and one thread for all of a chain's callbacks. If `has_internals` finds them changed,
sampling goes through the documented interface, more slowly.
"""

import ctypes
from dataclasses import dataclass
from functools import cache, partial
from math import inf
from typing import Any

import numpy as np
import nutpie
import pyarrow
from nutpie.compiled_pyfunc import from_pyfunc

from bayes_vs_mle.mcmc.nutpie_native import GRADIENT_OFFSET, NativeDensity
from bayes_vs_mle.mcmc.sample import Chains
from bayes_vs_mle.mcmc.unconstrained import LogDensity
from bayes_vs_mle.numerics import Matrix, Vector
from bayes_vs_mle.runtime import log_fallback, shared_out

type Sampled = LogDensity | NativeDensity

_STATISTICS = {
    "diverging": "diverging", "energy": "energy", "logp": "lp", "n_steps": "n_steps",
    "depth": "tree_depth", "step_size": "step_size", "mean_tree_accept": "acceptance_rate",
}  # fmt: skip
_SPARE_CALLS, _FEWEST_DRAWS = 50, 20  # around the end of a chain that is cut short


class NoStartError(Exception):
    """nutpie found no start with a finite gradient."""


@dataclass(frozen=True)
class Trajectory:
    """How NUTS moves. With `longest`, a bound on the step, it follows a normal density's orbits
    exactly (Shahbaba and others, 2014), and only the departure from that density costs accuracy."""

    accept: float
    longest: float | None = None
    depth: int = 10

    @property
    def is_truncated(self) -> bool:
        return self.longest is not None

    def __str__(self) -> str:
        exact = f", exact normal orbits of depth {self.depth}" * self.is_truncated
        return f"with target acceptance {self.accept:g}{exact}"


@dataclass(frozen=True)
class NutsSettings:
    trajectory: Trajectory
    draws: int
    tune: int
    most_calls: int  # A chain that reaches this many gradients is cut short.
    low_rank: bool = False  # a richer mass matrix, which halves the time where no peak is known
    workers: int = 1


def nuts(
    log_density: Sampled, starts: Matrix, settings: NutsSettings, rng: np.random.Generator
) -> Chains:
    """One chain from each start."""
    job = partial(_chain, log_density, settings, has_internals())
    origins = list(zip(starts, rng.integers(2**31, size=len(starts)).tolist(), strict=True))
    traces = list(shared_out(job, origins, settings.workers))
    work = np.array([trace["n_steps"] for trace in traces]).cumsum(axis=1)
    finished = int((work < settings.most_calls - _SPARE_CALLS).sum(axis=1).min())
    end = max(finished, settings.tune + _FEWEST_DRAWS)
    columns = {k: np.array([trace[k][settings.tune : end] for trace in traces]) for k in traces[0]}
    return Chains(columns.pop("point"), columns, int(work[:, -1].sum()))


@cache
def has_internals() -> bool:
    """The contract: a few exact orbits of a standard normal come back in the raw trace."""
    settings = NutsSettings(Trajectory(0.5, 1.0, depth=1), draws=2, tune=5, most_calls=1000)
    try:
        trace = _chain(lambda x: (-x.dot(x) / 2, -x), settings, True, (np.ones(1), 0))
        return trace["point"].shape == (settings.tune + settings.draws, 1)
    except Exception as error:
        log_fallback("nutpie's internals", error)
        return False


class _Callbacks:
    """Those of one chain, which nutpie makes from a thread of its own."""

    def __init__(self, log_density: Any, settings: NutsSettings, internals: bool) -> None:
        self._log_density, self._settings, self._internals = log_density, settings, internals
        self._calls = self._draws = 0
        self.error: Exception | None = None

    def log_density(self, point: Vector) -> tuple[float, Vector]:
        self._calls += 1
        if self._calls == 1 and self._internals:
            # Otherwise Python builds and destroys the thread's state at every call, which makes a
            # small model's sampling take half as long again.
            ctypes.pythonapi.PyGILState_Ensure()
        if self._calls == 1 or not self._internals:
            np.seterr(all="ignore")
        if self._calls <= self._settings.most_calls and not self.error:
            try:
                value, gradient = self._log_density(point)
                return value, gradient + GRADIENT_OFFSET
            except Exception as error:  # nutpie would keep only its text.
                self.error = error
        return -inf, np.zeros(len(point))

    def record(self, point: Vector) -> dict[str, Vector]:
        self._draws += 1
        if self._draws == self._settings.tune + self._settings.draws and self._internals:
            ctypes.pythonapi.PyGILState_Release(0)
        return {"point": point}

    def model(self, start: Vector) -> Any:
        if isinstance(self._log_density, NativeDensity):
            return self._log_density.model(start, self._settings.most_calls)
        outputs = [np.dtype("float64")], [start.shape], ["point"]
        makers = (lambda: self.log_density), (lambda *_: self.record)
        return from_pyfunc(len(start), *makers, *outputs, make_initial_point_fn=lambda _: start)


def _chain(
    log_density: Sampled, settings: NutsSettings, internals: bool, origin: tuple[Vector, int]
) -> dict[str, np.ndarray]:
    """The points and statistics of one chain from a start and a seed, tuning included."""
    (start, seed), trajectory = origin, settings.trajectory
    callbacks = _Callbacks(log_density, settings, internals)
    options: dict[str, Any] = {"return_raw_trace": True} if internals else {}
    if internals and trajectory.is_truncated:
        options |= dict.fromkeys(("initial_step", "max_step_size"), trajectory.longest)
        options |= {"exact_normal_trajectory": True, "maxdepth": trajectory.depth}
    sampler = nutpie.sample(
        callbacks.model(start), draws=settings.draws, tune=settings.tune, chains=1, cores=1,
        target_accept=trajectory.accept, adaptation="low_rank" if settings.low_rank else "diag",
        seed=seed, progress_bar=False, blocking=False, **options,
    )  # fmt: skip
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    except RuntimeError as error:
        raise NoStartError from error
    finally:
        if callbacks.error:
            raise callbacks.error
    batches = trace.get_arrow_trace() if internals else None

    def column(name: str) -> np.ndarray:
        if batches is None:
            group = "posterior" if name == "point" else "sample_stats"
            parts = (trace[key][name].values[0] for key in (f"warmup_{group}", group))
            return np.concatenate(list(parts))
        array = pyarrow.array(batches[name != "point"][0].column(name))
        return (array.flatten() if name == "point" else array).to_numpy(False)

    statistics = {new: column(old) for old, new in _STATISTICS.items()}
    return {"point": column("point").reshape(-1, len(start)), **statistics}
