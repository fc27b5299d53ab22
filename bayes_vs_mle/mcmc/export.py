"""The draws in the form that ArviZ takes."""

import re
from collections.abc import Collection, Mapping, Sequence
from math import isfinite, isinf, nan

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph.traversal import ancestors

from bayes_vs_mle.graph import Function
from bayes_vs_mle.mcmc.convergence import tail_ess
from bayes_vs_mle.mcmc.sample import Sample
from bayes_vs_mle.model import Density, Quantities, Term, describe_array
from bayes_vs_mle.results.estimate import Estimate
from bayes_vs_mle.results.variable import Variable
from bayes_vs_mle.runtime import shared_out, silently, workers_for

type _Arrays = Mapping[str, np.ndarray]

MOST_CELLS = 20_000_000  # for each of the groups that hold a value per draw and observation
_SAME_ERROR = 1e-3  # relative; a larger gap means that the error did not come from the draws
_SAMPLE_DIMS = ("chain", "draw")
_UNSTORABLE = re.compile(r"[/\x00]|^\.?\Z|^_(?=nc4_non_coord_)")  # in a netCDF file's names


def evaluate_draws(sample: Sample, function: Function, step: int = 1) -> list[np.ndarray]:
    """Each of the function's outputs at every `step`-th draw, as (chain, draw, ...)."""
    points = sample.chains.points[:, ::step]

    def along(chain: np.ndarray) -> list[np.ndarray]:
        return list(map(np.array, zip(*map(function, chain), strict=True)))

    seconds = points[..., 0].size * sample.density.seconds / 3
    with np.errstate(all="ignore"):
        chains = list(shared_out(along, list(points), workers_for(seconds)))
    return list(map(np.array, zip(*chains, strict=True)))


def inference_data(sample: Sample) -> xr.DataTree:
    density, long = sample.density, sample.density.long
    keys = _keys(density.model.named_vars)

    def described(arrays: _Arrays, leading: int) -> xr.Dataset:
        shapes = {name: array.shape[leading:] for name, array in arrays.items()}
        variables = [describe_array(density.model, *pair, "derived") for pair in shapes.items()]
        return _dataset(variables, arrays, sample.values.shape[:leading], keys)

    def split(group: Quantities, values: np.ndarray) -> dict[str, np.ndarray]:
        arrays, kinds = group.arrays(values), {v.name: v.integer for v in group.variables}
        return {k: v.astype(int if kinds[k] else float, copy=False) for k, v in arrays.items()}

    values = sample.values
    if density.periods.any():  # PyMC's own functions need an angle in its declared range.
        values = density.many_quantities(density.wrapped(sample.chains.points))
    arrays = split(density.main, values)
    if 0 < long.size * sample.count <= MOST_CELLS:
        arrays |= split(long, *evaluate_draws(sample, density.bound(long.values)))
    groups = {"posterior": described(arrays, 2), "observed_data": described(density.observed, 0)}
    groups["constant_data"] = described(_constants(density), 0)
    statistics = {name: (_SAMPLE_DIMS, v) for name, v in sample.chains.statistics.items()}
    groups["sample_stats"] = xr.Dataset(statistics, groups["posterior"][list(_SAMPLE_DIMS)].coords)
    fits = density.observations * sample.count <= MOST_CELLS
    terms: list[Term] = ["likelihood", "prior"] if fits else ["prior"]
    for term in () if density.roles.simulated else terms:
        function = density.pointwise(term)
        logps = evaluate_draws(sample, lambda point, f=function: f(point).values())
        names = function(sample.chains.points[0, 0])
        groups[f"log_{term}"] = described(dict(zip(names, logps, strict=True)), 2)
    groups["posterior"].attrs["inference_library"] = f"bayes-vs-mle ({sample.sampler})"
    return xr.DataTree.from_dict({name: data for name, data in groups.items() if data.data_vars})


def _constants(density: Density) -> dict[str, np.ndarray]:
    """The `pm.Data` that the model uses other than as observations, as they were in this fit."""
    model = density.model
    used = set(ancestors([*model.basic_RVs, *model.potentials, *model.deterministics]))
    values = {data.name: density.data.get(data) for data in model.data_vars if data in used}
    return {k: v for k, v in values.items() if isinstance(v, np.ndarray) and v.size <= MOST_CELLS}


def _keys(names: Collection[str]) -> dict[str, str]:
    """Each variable's name in the tree: its own, unless ArviZ or netCDF cannot take that."""
    keys: dict[str, str] = {}
    taken = {*_SAMPLE_DIMS, *names}
    for name in names:
        is_usable = name not in _SAMPLE_DIMS and not _UNSTORABLE.search(name)
        keys[name] = name if is_usable else _unused(name, taken)
        taken.add(keys[name])
    return keys


def _unused(name: str, taken: Collection[str]) -> str:
    name = _UNSTORABLE.sub("-", name)
    while name in taken:
        name += "_"
    return name


def _dataset(
    variables: Sequence[Variable], arrays: _Arrays, leading: Sequence[int], keys: Mapping[str, str]
) -> xr.Dataset:
    front = _SAMPLE_DIMS[: len(leading)]
    coords = {name: tuple(range(n)) for name, n in zip(front, leading, strict=True)}
    reserved, data = {*_SAMPLE_DIMS, *keys.values()}, {}
    for variable in variables:
        dims: list[str] = []
        for axis, (dim, labels) in enumerate(zip(variable.dims, variable.coords, strict=True)):
            dim = _UNSTORABLE.sub("-", dim)
            if dim in reserved or dim in dims or coords.get(dim, labels) != labels:
                dim = _unused(f"{variable.name}_dim_{axis}", {*reserved, *coords})
            dims.append(dim)
            coords[dims[-1]] = labels
        data[keys[variable.name]] = ((*front, *dims), arrays[variable.name])
    indexes = {dim: np.asarray(pd.Index(at, tupleize_cols=False)) for dim, at in coords.items()}
    return xr.Dataset(data, indexes)


@silently()
def summary_table(
    values: np.ndarray, estimates: Mapping[str, Estimate], level: float
) -> pd.DataFrame:
    """ArviZ's summary of the draws, without the moments that they cannot give. `values` is
    (chain, draw, quantity), in the order of `estimates`."""
    # As one array, the draws have no name that could clash with those that ArviZ uses.
    flat = xr.Dataset({"values": ((*_SAMPLE_DIMS, "quantity"), values)})
    table = pd.DataFrame(az.summary(flat, ci_prob=level, round_to="none"))
    series = np.moveaxis(values, -1, 0)
    table["ess_tail"] = [tail_ess(x[None])[0] if np.ptp(x) > 0 else nan for x in series]
    table.index = pd.Index(list(estimates))
    for label, estimate in estimates.items():
        if not np.isclose(estimate.error, table.loc[label, "sd"], _SAME_ERROR, 0):
            table.loc[label, ["sd", "mcse_sd", "mcse_mean"]] = np.nan
            if isfinite(estimate.error):
                table.loc[label, "sd"] = estimate.error
            if not isinf(estimate.error):
                table.loc[label, "mean"] = np.nan
    return table
