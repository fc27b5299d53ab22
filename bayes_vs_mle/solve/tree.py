"""The draws in the form that ArviZ takes."""

import warnings
from collections.abc import Mapping, Sequence
from math import isfinite, isnan
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from bayes_vs_mle.cores import shared_out, workers_for
from bayes_vs_mle.density.program import Program
from bayes_vs_mle.density.quantities import Quantities, describe
from bayes_vs_mle.results.estimate import Estimate
from bayes_vs_mle.results.variable import Variable
from bayes_vs_mle.solve.diagnosis import Drawn

MOST_CELLS = 20_000_000  # for each of the groups that hold a value per draw and observation


def evaluate_draws(drawn: Drawn, program: Program, step: int = 1) -> list[np.ndarray]:
    """Each of the program's outputs at every `step`-th draw, as (chain, draw, ...)."""
    function, points = drawn.density.bound(program), drawn.chains.points[:, ::step]

    def along(chain: np.ndarray) -> list[np.ndarray]:
        return list(map(np.array, zip(*map(function, chain), strict=True)))

    seconds = points[..., 0].size * drawn.density.cost.seconds / 3
    with np.errstate(all="ignore"):
        chains = list(shared_out(along, list(points), workers_for(seconds)))
    return list(map(np.array, zip(*chains, strict=True)))


def build_tree(drawn: Drawn) -> xr.DataTree:
    density = drawn.density
    blueprint, count = density.blueprint, drawn.values[..., 0].size

    def described(arrays: Mapping[str, np.ndarray], leading: int) -> xr.Dataset:
        symbolic = blueprint.symbolic
        variables = [describe(symbolic, k, v.shape[leading:], "derived") for k, v in arrays.items()]
        return _dataset(variables, arrays, drawn.values.shape[:leading])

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
    statistics = {name: (("chain", "draw"), v) for name, v in drawn.chains.statistics.items()}
    groups["sample_stats"] = xr.Dataset(statistics, groups["posterior"][["chain", "draw"]].coords)
    rows = density.observations
    for group, term in (("log_likelihood", "likelihood"), ("log_prior", "prior")):
        if not blueprint.roles.simulated and (term == "prior" or rows * count <= MOST_CELLS):
            names, program = blueprint.objectives.pointwise(term)
            groups[group] = described(
                dict(zip(names, evaluate_draws(drawn, program), strict=True)), 2
            )
    groups["posterior"].attrs["inference_library"] = f"bayes-vs-mle ({drawn.sampler})"
    return xr.DataTree.from_dict({name: data for name, data in groups.items() if data.data_vars})


def _dataset(
    variables: Sequence[Variable], arrays: Mapping[str, np.ndarray], leading: tuple[int, ...]
) -> xr.Dataset:
    front = ("chain", "draw")[: len(leading)]
    coords: dict[str, Any] = {name: np.arange(n) for name, n in zip(front, leading, strict=True)}
    data = {}
    for variable in variables:
        dims = []
        for axis, (dim, labels) in enumerate(zip(variable.dims, variable.coords, strict=True)):
            clashes = dim in arrays or (dim in coords and len(coords[dim]) != len(labels))
            dims.append(f"{variable.name}_dim_{axis}" if clashes else dim)
            coords[dims[-1]] = np.asarray(pd.Index(labels, tupleize_cols=False))
        data[variable.name] = ((*front, *dims), arrays[variable.name])
    return xr.Dataset(data, coords)


def summarise(
    tree: xr.DataTree,
    variables: Sequence[Variable],
    estimates: Mapping[str, Estimate],
    level: float,
) -> pd.DataFrame:
    """ArviZ's summary, without the moments that the estimates say do not exist."""
    names = [variable.name for variable in variables if not variable.long]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        table = pd.DataFrame(
            az.summary(tree["posterior"].to_dataset()[names], ci_prob=level, round_to="none")
        )
    for label, estimate in estimates.items():
        if not isfinite(estimate.error) and label in table.index:
            table.loc[label, ["sd", "mcse_sd", "mcse_mean"]] = np.nan
            if isnan(estimate.error):
                table.loc[label, "mean"] = np.nan
    return table
