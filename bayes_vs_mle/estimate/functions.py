"""Deterministics of a single parameter, such as an odds ratio.

The profile is invariant, so a monotone one takes its limits from its parameter's. That is exact
even where the parameter runs to infinity, and no penalty could follow it.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import LocalMaximum, Vector

_MOST_COORDINATES = 100
_GRID, _FARTHEST = 200, 1e300
_MIRRORED = 1e-12  # relative


def sole_parameters(marginal: Marginal, point: Vector) -> dict[int, int]:
    """For each such quantity, the index of its parameter among the main quantities."""
    density, main = marginal.density, marginal.density.main
    derived = (main.coordinate < 0) & ~main.uses_latent & ~main.uses_predictive
    if not derived.any() or len(point) > _MOST_COORDINATES or marginal.objective.integer.any():
        return {}
    moves = np.zeros((len(point), main.size), bool)
    for place in (point, marginal.start):  # A switch may hide a dependence at one of them.
        here, there = (density.jittered(marginal.fill(place), x)[marginal.kept] for x in (0.1, 0.3))
        rows = np.vstack([here, np.where(np.eye(len(point), dtype=bool), there, here)])
        values = marginal.many_quantities(rows)
        moves |= values[1:] != values[0]
    owners = {int(at): index for index, at in enumerate(marginal.coordinate) if at >= 0}
    single = np.flatnonzero(derived & (moves.sum(axis=0) == 1)).tolist()
    return {i: owners[at] for i in single if (at := int(moves[:, i].argmax())) in owners}


def mapped(
    marginal: Marginal, point: Vector, index: int, parameter: int, ends: Sequence[float]
) -> Vector | None:
    """The quantity at the parameter's two `ends`; None unless it is monotone between them."""
    if np.isnan(ends).any():
        return None
    axis = np.arange(len(point)) == marginal.coordinate[parameter]
    low, high = np.clip(ends, -_FARTHEST, _FARTHEST)
    unit = abs(point[axis].item()) or 1.0
    stretched = unit * np.sinh(np.linspace(np.arcsinh(low / unit), np.arcsinh(high / unit), _GRID))
    levels = np.sort(np.clip([*np.linspace(low, high, _GRID), *stretched], low, high))
    values = marginal.many_quantities(np.where(axis, levels[:, None], point))[:, index]
    if not ((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all()):
        return None
    found = values[[0, -1]]
    # What is huge or tiny at the largest float is infinite or zero at infinity.
    limit = np.where(abs(found) > _FARTHEST**0.1, np.sign(found) * inf, found)
    limit = np.where(abs(found) < _FARTHEST**-0.1, 0.0, limit)
    growing = abs(found - values[[1, -2]]) > abs(found) / _GRID**2
    limit = np.where(growing & (abs(found) > abs(values[[1, -2]])), np.sign(found) * inf, limit)
    return np.where(np.isinf(ends), limit, found)


def repeated(marginal: Marginal, best: LocalMaximum, indices: Sequence[int]) -> dict[int, int]:
    """For each entry of a derived matrix that mirrors another, as in a correlation, that other."""
    main, found = marginal.density.main, dict[int, int]()
    for variable in main.variables:
        if variable.role != "derived" or variable.shape != variable.shape[:1] * 2:
            continue
        places = np.arange(main.size)[main.slices[variable.name]].reshape(variable.shape)
        if not variable.shape or not np.isin(places, indices).any():
            continue
        points = marginal.fill(best.point), marginal.density.start
        values = marginal.density.many_quantities(
            np.array([*map(marginal.density.jittered, points)])
        )
        if np.allclose(values[:, places], values[:, places.T], _MIRRORED, 0):
            pairs = zip(
                *(each[np.tril_indices(len(places), -1)].tolist() for each in (places, places.T)),
                strict=True,
            )
            found |= {one: other for one, other in pairs if one in indices and other in indices}
    return found
