"""The draws in the form that ArviZ takes."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from math import isfinite, isnan

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph.traversal import ancestors

from bayes_vs_mle.backend import Program
from bayes_vs_mle.mcmc.convergence import tail_ess
from bayes_vs_mle.mcmc.sample import Sample
from bayes_vs_mle.model import Density, Quantities, describe
from bayes_vs_mle.results.estimate import Estimate
from bayes_vs_mle.results.variable import Variable
from bayes_vs_mle.runtime import shared_out, workers_for

MOST_CELLS = 20_000_000  # for each of the groups that hold a value per draw and observation
_SAMPLE_DIMS = ("chain", "draw")
_UNSTORABLE = re.compile(r"[/\x00]|^\.?\Z|^_(?=nc4_non_coord_)")  # in a netCDF file's names


def evaluate_draws(drawn: Sample, program: Program, step: int = 1) -> list[np.ndarray]:
    """Each of the program's outputs at every `step`-th draw, as (chain, draw, ...)."""
    function, points = drawn.density.bound(program), drawn.chains.points[:, ::step]

    def along(chain: np.ndarray) -> list[np.ndarray]:
        return list(map(np.array, zip(*map(function, chain), strict=True)))

    seconds = points[..., 0].size * drawn.density.cost.seconds / 3
    with np.errstate(all="ignore"):
        chains = list(shared_out(along, list(points), workers_for(seconds)))
    return list(map(np.array, zip(*chains, strict=True)))


def build_tree(drawn: Sample) -> xr.DataTree:
    density = drawn.density
    blueprint, count = density.blueprint, drawn.values[..., 0].size
    keys = _keys(blueprint.model.named_vars)

    def described(arrays: Mapping[str, np.ndarray], leading: int) -> xr.Dataset:
        symbolic = blueprint.symbolic
        variables = [describe(symbolic, k, v.shape[leading:], "derived") for k, v in arrays.items()]
        return _dataset(variables, arrays, drawn.values.shape[:leading], keys)

    def split(group: Quantities, values: np.ndarray) -> dict[str, np.ndarray]:
        return {
            v.name: values[..., group.slices[v.name]]
            .reshape(*values.shape[:2], *v.shape)
            .astype(int if v.integer else float, copy=False)
            for v in group.variables
        }

    arrays = split(density.main, drawn.values)
    if 0 < blueprint.long.size * count <= MOST_CELLS:
        arrays |= split(blueprint.long, *evaluate_draws(drawn, blueprint.long.values))
    groups = {"posterior": described(arrays, 2), "observed_data": described(density.observed, 0)}
    groups["constant_data"] = described(_constants(density), 0)
    statistics = {name: (_SAMPLE_DIMS, v) for name, v in drawn.chains.statistics.items()}
    groups["sample_stats"] = xr.Dataset(statistics, groups["posterior"][list(_SAMPLE_DIMS)].coords)
    rows = density.observations
    for group, term in (("log_likelihood", "likelihood"), ("log_prior", "prior")):
        if not blueprint.roles.simulated and (term == "prior" or rows * count <= MOST_CELLS):
            names, program = blueprint.objectives.pointwise(term)
            groups[group] = described(
                dict(zip(names, evaluate_draws(drawn, program), strict=True)), 2
            )
    groups["posterior"].attrs["inference_library"] = f"bayes-vs-mle ({drawn.sampler})"
    return xr.DataTree.from_dict({name: data for name, data in groups.items() if data.data_vars})


def _constants(density: Density) -> dict[str, np.ndarray]:
    """The `pm.Data` that the model uses other than as observations, as they were in this fit."""
    model = density.blueprint.model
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
    variables: Sequence[Variable],
    arrays: Mapping[str, np.ndarray],
    leading: tuple[int, ...],
    keys: Mapping[str, str],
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


def summarise(
    tree: xr.DataTree,
    variables: Sequence[Variable],
    estimates: Mapping[str, Estimate],
    level: float,
) -> pd.DataFrame:
    """ArviZ's summary, without the moments that the estimates say do not exist.

    `variables` are the first of the tree's posterior, in its order.
    """
    arrays = [array.values for array in tree["posterior"].data_vars.values()][: len(variables)]
    # As one array, the draws have no name that could clash with those that ArviZ uses.
    values = np.concatenate([each.reshape(*each.shape[:2], -1) for each in arrays], 2, dtype=float)
    flat = xr.Dataset({"values": ((*_SAMPLE_DIMS, "quantity"), values)})
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        table = pd.DataFrame(az.summary(flat, ci_prob=level, round_to="none"))
        table["ess_tail"] = [
            tail_ess(series[None])[0] if np.ptp(series) > 0 else np.nan
            for series in np.moveaxis(values, -1, 0)
        ]
    table.index = pd.Index([label for variable in variables for label in variable.labels])
    for label, estimate in estimates.items():
        if not isfinite(estimate.error) and label in table.index:
            table.loc[label, ["sd", "mcse_sd", "mcse_mean"]] = np.nan
            if isnan(estimate.error):
                table.loc[label, "mean"] = np.nan
    return table
