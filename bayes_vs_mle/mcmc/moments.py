"""Which quantities lack a mean or a standard deviation.

The evidence is the density's own, along paths from its peak, and owes nothing to the draws. A
moment is missing if a quantity grows as a steady power of the probability that is left, or has a
pole where the density is not negligible.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, log

import numpy as np

from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.tails import OUT_OF_REACH, Tail, rays
from bayes_vs_mle.numerics import TINY, Matrix, Vector

NO_MEAN, _NO_VARIANCE = 1.05, 2.05  # orders, with a margin for the approximation
_STEADY, _GROWING = 1.15, 0.2  # an order's growth from step to step; a quantity's, on a log scale
_SUBSTEPS, _REMOTE_DEPTH = 12, 7.0  # Draws seldom go deeper than that.
_MOST_POLES, _ZOOMS, _ZOOM_POINTS, _SMOOTH = 40, 16, 9, 1e-2  # the last: relative, over a bracket
_BESIDE_POLE = (1e-4, 1e-6)  # shares of the first bracket


@dataclass(frozen=True)
class Moments:
    """For each main quantity, the order from which its moments cease to exist, if that is 2 or
    less. `remote` flags those whose variance lies mostly where draws seldom go."""

    orders: Vector
    remote: Vector

    @classmethod
    def regular(cls, size: int) -> "Moments":
        return cls(np.full(size, inf), np.zeros(size, bool))


def moments(geometry: Geometry, tails: Sequence[Tail], derived: bool) -> Moments:
    """With `derived`, the axes that were not walked are examined too, for the Deterministics."""
    density, peak = geometry.marginal.density, geometry.maxima[0].point
    main, found = density.main, np.full(density.main.size, inf)
    known = ~main.uses_latent & ~main.uses_predictive & ~main.is_integer
    endless = known & np.isinf(np.subtract(*density.support(main)))
    functions = endless & (main.coordinate < 0) & derived
    paths = [tail for tail in tails if not tail.is_improper]
    if functions.any() and len(tails) < 2 * len(peak):
        paths += rays(geometry)
    centre, poles = geometry.quantities(peak[None])[0], _MOST_POLES
    beside = geometry.quantities(peak + geometry.maxima[0].basis.T) if paths else centre[None]
    parts = np.array([((beside - centre) ** 2).sum(axis=0) / 2, np.zeros(main.size)])
    for tail in (path for path in paths if len(path.depths) > 1):
        points, reaches, depths = _subdivided(tail, peak)
        values = geometry.quantities(points)
        logs = np.log(abs(values - centre) + TINY)
        judged = endless if tail.bases else functions
        orders = _orders(tail.depths, logs[_SUBSTEPS::_SUBSTEPS])
        found[judged] = np.fmin(found, orders)[judged]
        parts = np.fmax(parts, _variance_parts(reaches, depths, values - centre))
        sizes = abs(values)
        bumps = (sizes[1:-1] > sizes[:-2]) & (sizes[1:-1] >= sizes[2:]) & functions
        for at, index in np.argwhere(bumps & (depths[1:-1, None] < OUT_OF_REACH)):
            if poles and found[index] > NO_MEAN:
                order = _pole_order(geometry, points[at], points[at + 2], index)
                found[index], poles = min(found[index], order), poles - 1
    orders = np.where(found < _NO_VARIANCE, found, inf)
    return Moments(orders, known & (parts[1] > parts[0]) & np.isinf(orders))


def _subdivided(tail: Tail, peak: Vector) -> tuple[Matrix, Vector, Vector]:
    """The path from the peak on, in shorter steps: its points, reaches and depths."""
    places = np.arange(_SUBSTEPS * len(tail.depths) + 1) / _SUBSTEPS
    knots = np.arange(len(tail.depths) + 1)
    points = np.array([np.interp(places, knots, x) for x in np.vstack([peak, tail.points]).T]).T
    reaches = np.interp(places, knots[1:], tail.reaches)
    # The root of a normal density's depth is linear in the distance.
    depths = np.interp(places, knots[1:], np.sqrt(np.maximum(tail.depths, 0))) ** 2
    return points, reaches, depths


def _orders(depths: Vector, logs: Matrix) -> Vector:
    """The power at which the probability falls with each quantity, where that has settled."""
    if len(depths) < 3:
        return np.full(logs.shape[1], inf)
    growth = np.diff(logs, axis=0)[-3:]
    powers = np.where(growth > _GROWING, np.diff(depths)[-3:, None] / growth, inf)
    steady = (powers[-1] <= _STEADY * powers[-2]) & np.isfinite(powers[-2]) & (powers[-1] >= 0)
    return np.where(steady, np.maximum(powers[-1], powers[-2]), inf)


def _variance_parts(reaches: Vector, depths: Vector, shifts: Matrix) -> Matrix:
    """Two rows: each quantity's mean square along a path, within the draws' reach and beyond."""
    masses = np.exp(-depths) * np.gradient(reaches)
    masses /= masses.sum()
    is_far = np.cumsum(masses[::-1])[::-1] < np.exp(-_REMOTE_DEPTH)
    parts = np.nan_to_num(masses[:, None] * shifts**2)
    return np.array([parts[~is_far].sum(axis=0), parts[is_far].sum(axis=0)])


def _pole_order(geometry: Geometry, one: Vector, other: Vector, index: int) -> float:
    """Infinite unless the quantity has a pole between two points."""

    def sizes(shares: Vector) -> Vector:
        return abs(geometry.quantities(one + np.outer(shares, other - one))[:, index])

    low, high = 0.0, 1.0
    for _ in range(_ZOOMS):
        found = sizes(shares := np.linspace(low, high, _ZOOM_POINTS))
        if not np.ptp(found) > _SMOOTH * found.min():
            return inf
        at = int(np.clip(np.nanargmax(found), 1, _ZOOM_POINTS - 2))
        low, high = shares[at - 1], shares[at + 1]
    far, near = (sizes(low + np.array([-step, step])).max() for step in _BESIDE_POLE)
    power = log(near / far) / log(_BESIDE_POLE[0] / _BESIDE_POLE[1]) if near > far > 0 else 0.0
    beside = one + (low + _BESIDE_POLE[1]) * (other - one)
    has_mass = geometry.objective.value(beside) > geometry.maxima[0].value - 2 * OUT_OF_REACH
    return 1 / power if power > 0 and has_mass else inf
