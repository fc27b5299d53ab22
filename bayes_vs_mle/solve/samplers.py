"""PyMC's samplers behind one interface: starting points in, chains out."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pymc as pm
from nutpie.compiled_pyfunc import from_pyfunc

from bayes_vs_mle.density.black_box import black_box_model, model_with_data
from bayes_vs_mle.density.density import Density
from bayes_vs_mle.solve.geometry import LogDensity
from bayes_vs_mle.solve.surface import Matrix, Vector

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


def nuts(
    log_density: LogDensity,
    starts: Matrix,
    draws: int,
    tune: int,
    rng: np.random.Generator,
    *,
    accept: float = 0.8,
    low_rank: bool = False,
    threads: int = 1,
) -> Chains:
    """nutpie's NUTS, one chain from each start."""
    size = starts.shape[1]

    def quiet(point: Vector) -> tuple[float, Vector]:
        np.seterr(all="ignore")  # The sampler's threads keep no state between calls.
        return log_density(point)

    def run(start: Vector, seed: int) -> Any:
        model = from_pyfunc(
            size,
            lambda: quiet,
            lambda *_: lambda point: {"point": point},
            [np.dtype("float64")],
            [(size,)],
            ["point"],
            make_initial_point_fn=lambda _: start.copy(),
        )
        return nutpie.sample(
            model,
            draws=draws,
            tune=tune,
            chains=1,
            cores=1,
            seed=seed,
            progress_bar=False,
            adaptation="low_rank" if low_rank else "diag",
            target_accept=accept,
            return_raw_trace=True,
            blocking=False,
        )

    seeds = rng.integers(2**31, size=len(starts)).tolist()
    traces = []
    for first in range(0, len(starts), threads):
        running = [
            run(starts[i], seeds[i]) for i in range(first, min(first + threads, len(starts)))
        ]
        try:
            traces += [sampler.wait().get_arrow_trace() for sampler in running]
        finally:
            for sampler in running[len(traces) - first :]:
                sampler.cancel()
    points = [_column(drawn[0], "point").reshape(-1, size)[tune:] for drawn, _ in traces]
    columns = {
        new: np.array([_column(stats[0], old) for _, stats in traces])
        for old, new in _STATISTICS.items()
    }
    statistics = {name: values[:, tune:] for name, values in columns.items()}
    return Chains(np.array(points), statistics, int(columns["n_steps"].sum()))


def _column(batch: Any, name: str) -> np.ndarray:
    import pyarrow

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
    calls = 0

    def counted(point: Vector) -> float:
        nonlocal calls
        calls += 1
        return value(point)

    model, points = black_box_model(counted, starts.shape[1]), []
    for start, generator in zip(starts, rng.spawn(len(starts)), strict=True):
        state = {"point": start}
        step = pm.Slice(
            w=3.0,
            model=model,
            initial_point=state,
            rng=generator,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
        step.logp = counted  # The same function, without the wrapper's overhead.
        for turn in range(tune + draws):
            step.tune = turn < tune
            state = step.step(state)[0]
            points.append(state["point"])
    return Chains(np.reshape(points, (len(starts), tune + draws, -1))[:, tune:], {}, calls)


def compound(density: Density, start: Vector, draws: int, rng: np.random.Generator) -> Chains:
    """PyMC's own choice of steps, for a model with many integers."""
    model = model_with_data(density)
    known = density.variables(start)
    values = {rv.name: known[rv.name].astype(rv.dtype) for rv in model.free_RVs}
    with _quietly():
        tree = pm.sample(
            draws, tune=500, initvals=values, nuts_sampler="pymc", **_options(model, rng)
        )
    diverging = tree["sample_stats"].get("diverging")
    statistics = {} if diverging is None else {"diverging": diverging.values}
    return Chains(_points(density, tree), statistics, CHAINS * (draws + 500) * density.size)


def abc(density: Density, draws: int, rng: np.random.Generator) -> Chains:
    """PyMC's sequential Monte Carlo, for a model that can only be simulated."""
    with _quietly():
        tree = pm.sample_smc(
            draws,
            correlation_threshold=0.1,
            compile_kwargs={"mode": "FAST_COMPILE"},
            **_options(model_with_data(density), rng),
        )
    return Chains(_points(density, tree), {}, CHAINS * draws * 30)


def _options(model: pm.Model, rng: np.random.Generator) -> dict[str, Any]:
    return {
        "model": model,
        "chains": CHAINS,
        "cores": 1,
        "random_seed": int(rng.integers(2**31)),
        "progressbar": False,
        "compute_convergence_checks": False,
    }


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
