"""Adapter: PyMC's slice sampler and compound step, which take a model and not a function."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.sampling.parallel import ParallelSamplingError

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.mcmc.sample import CHAINS, Chains
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import Matrix, Vector
from bayes_vs_mle.runtime import can_fork, shared_out, workers_for

_SLICE_WIDTH, _SLICE_SECONDS = 3.0, 3e-4  # in standard deviations; for one coordinate's update
_SLICE_TUNING, _COMPOUND_TUNING = 50, 500


def slice_sample(
    value: Callable[[Vector], float], starts: Matrix, draws: int, rng: np.random.Generator
) -> Chains:
    """Slice sampling (Neal, 2003), which needs no gradient and bears constraints and jumps."""
    generators, calls = rng.spawn(len(starts)), 0

    def counted(point: Vector) -> float:
        nonlocal calls
        calls += 1
        return value(point)

    wrapped = pytensor.wrap_py([pt.dvector], [pt.dscalar])(lambda point: np.asarray(counted(point)))
    with pm.Model(model=None) as model:
        pm.Potential("density", wrapped(pm.Flat("point", shape=starts.shape[1])))

    def run(chain: int) -> tuple[Matrix, int]:
        state, points, before = {"point": starts[chain]}, [], calls
        settings = {"rng": generators[chain], "compile_kwargs": {"mode": "FAST_COMPILE"}}
        step = pm.Slice(w=_SLICE_WIDTH, model=model, initial_point=state, **settings)
        # Twice as quick. If PyMC stops reading this attribute, the model gives the same draws.
        step.logp = counted
        for turn in range(_SLICE_TUNING + draws):
            step.tune = turn < _SLICE_TUNING
            state = step.step(state)[0]
            points.append(state["point"])
        return np.array(points[_SLICE_TUNING:]), calls - before

    workers = workers_for(_SLICE_SECONDS * starts.size * draws)
    chains, work = zip(*shared_out(run, range(len(starts)), workers), strict=True)
    return Chains(np.array(chains), {}, sum(work))


def compound_sample(
    density: Density, start: Vector, rng: np.random.Generator, draws: int
) -> Chains:
    """PyMC's own choice of steps, for a model with many integers."""
    model, known = model_with_data(density), density.variables(start)
    sample = partial(
        pm.sample, draws, tune=_COMPOUND_TUNING, nuts_sampler="pymc", model=model, chains=CHAINS,
        initvals={rv.name: known[rv.name].astype(rv.dtype) for rv in model.free_RVs},
        mp_ctx="fork" if can_fork() else None, random_seed=int(rng.integers(2**31)),
        progressbar=False, compute_convergence_checks=False,
    )  # fmt: skip
    with without_pymc_log():
        try:
            tree = sample(cores=min(workers_for(inf), CHAINS))
        except ParallelSamplingError:  # Failing again here raises the error whole.
            tree = sample(cores=1)
    return chains_of(density, tree, CHAINS * (draws + _COMPOUND_TUNING) * density.size)


def chains_of(density: Density, tree: Any, work: int) -> Chains:
    """PyMC's result in the density's coordinates."""
    drawn = {rv.name: tree["posterior"][rv.name].values for rv in density.model.free_RVs}
    shape, diverging = next(iter(drawn.values())).shape[:2], tree["sample_stats"].get("diverging")
    points = [density.point({k: v[at] for k, v in drawn.items()}) for at in np.ndindex(shape)]
    statistics = {} if diverging is None else {"diverging": diverging.values}
    return Chains(np.reshape(points, (*shape, -1)), statistics, work)


def model_with_data(density: Density) -> pm.Model:
    """A copy of the user's model that holds the density's data."""
    original = density.model
    # PyMC cannot copy a model that has initial values, and the sampler is given its own.
    bare = object.__new__(type(original))
    vars(bare).update(vars(original), rvs_to_initial_values=dict.fromkeys(original.free_RVs))
    model = bare.copy()
    for variable in filter(density.data.__contains__, original.data_vars):
        model[variable.name].set_value(density.data[variable])
    try:
        return pm.observe(model, density.observed) if density.observed else model
    except ValueError as error:
        raise InputError(f"PyMC cannot put new data in this model: {error}") from error


@contextmanager
def without_pymc_log() -> Iterator[None]:
    theirs = logging.getLogger("pymc")
    level = theirs.level
    theirs.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        theirs.setLevel(level)
