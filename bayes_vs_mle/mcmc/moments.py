"""Which quantities lack a mean or a standard deviation.

The evidence is the density's own, along paths from its peak; draws can only point to it. A moment
is missing if a quantity grows as a steady power of the probability that is left, or has a pole
where the density is not negligible.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf, log

import numpy as np

from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.mcmc.sample import Sample
from bayes_vs_mle.mcmc.tails import OUT_OF_REACH, Tail, rays, walk
from bayes_vs_mle.numerics import TINY, Matrix, Vector, safe_value

NO_MEAN, _NO_VARIANCE = 1.05, 2.05  # orders, with a margin for the approximation
_STEADY, _GROWING = 1.15, 0.2  # an order's growth from step to step; a quantity's, on a log scale
_SUBSTEPS, _REMOTE_DEPTH = 12, 7.0  # Draws seldom go deeper than that.
_MOST_POLES, _ZOOMS, _ZOOM_POINTS, _SMOOTH = 40, 16, 9, 1e-2  # the last: relative, over a bracket
_SLOPE_STEP, _MOST_RAYS = 0.01, 40  # in standard errors; Deterministics
_WILD = 15.0  # quartile ranges; normal draws span six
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
    """With `derived`, each Deterministic is also followed in the direction of its own gradient."""
    density, peak = geometry.marginal.density, geometry.maxima[0]
    main, found = density.main, np.full(density.main.size, inf)
    known = ~main.uses_latent & ~main.uses_predictive & ~main.is_integer
    endless = known & np.isinf(np.subtract(*density.support(main)))
    functions = endless & (main.coordinate < 0) & derived
    paths = [tail for tail in tails if not tail.is_improper]
    if not (paths or functions.any()):
        return Moments.regular(main.size)
    centre, poles = geometry.quantities(peak.point[None])[0], _MOST_POLES
    slopes = (geometry.quantities(peak.point + _SLOPE_STEP * peak.basis.T) - centre) / _SLOPE_STEP
    lengths = np.linalg.norm(slopes, axis=0)
    moved = np.flatnonzero(functions & (lengths > 0) & (lengths < inf))[:_MOST_RAYS]
    paths += rays(geometry, (peak.basis @ (slopes[:, moved] / lengths[moved])).T)
    parts = np.array([lengths**2 / 2, np.zeros(main.size)])
    for tail in (path for path in paths if len(path.depths) > 1):
        judged = endless if tail.bases else functions
        orders = np.where(judged, _orders(tail, geometry, centre), inf)
        if tail.ends and tail.bases and (orders < _NO_VARIANCE).any():  # The prior may yet end it.
            side = 1 if tail.points[0, tail.coordinate] > peak.point[tail.coordinate] else -1
            deeper = walk(geometry, peak, tail.coordinate, side, deep=True)
            orders = np.maximum(orders, _orders(deeper, geometry, centre))
        points, reaches, depths = _subdivided(tail, peak.point)
        found, values = np.minimum(found, orders), geometry.quantities(points)
        parts = np.fmax(parts, _variance_parts(reaches, depths, values - centre))
        sizes = abs(values)
        bumps = (sizes[1:-1] > sizes[:-2]) & (sizes[1:-1] >= sizes[2:]) & functions
        for at, index in np.argwhere(bumps & (depths[1:-1, None] < OUT_OF_REACH)):
            if poles and found[index] > NO_MEAN:
                floor, ends = peak.value - 2 * OUT_OF_REACH, (points[at], points[at + 2])
                order = _pole_order(
                    geometry.quantities, index, *ends, geometry.objective.value, floor
                )
                found[index], poles = min(found[index], order), poles - 1
    orders = np.where(found < _NO_VARIANCE, found, inf)
    return Moments(orders, known & (parts[1] > parts[0]) & np.isinf(orders))


def with_poles_among_draws(known: Moments, sample: Sample) -> Moments:
    """A wild draw points to a pole that no path has met, as in a ratio of latent variables. It is
    sought on the line from a typical draw through that one, and counts only if it is found."""
    density, orders = sample.density, known.orders.copy()
    points, series = (x.reshape(sample.count, -1) for x in (sample.chains.points, sample.values))
    value = safe_value(density.value("posterior"))
    suspects = is_wild(series) & (density.main.coordinate < 0) & (orders > NO_MEAN)
    for index in np.flatnonzero(suspects & ~density.integer.any())[:_MOST_POLES].tolist():
        order = np.argsort(abs(series[:, index] - np.median(series[:, index])))
        typical, wild = points[order[0]], points[order[-1]]
        beyond = np.clip(wild + (wild - typical) / 2, density.lower, density.upper)
        floor = value(wild) - OUT_OF_REACH
        with suppress(Exception):  # The model need not be defined beyond its draws.
            found = _pole_order(density.many_quantities, index, typical, beyond, value, floor)
            orders[index] = min(orders[index], found if found < _NO_VARIANCE else inf)
    return Moments(orders, known.remote & np.isinf(orders))


def is_wild(series: Matrix, ranges: float = _WILD) -> Vector:
    """Flags the columns that span more than so many quartile ranges."""
    least, first, third, most = np.quantile(series, [0, 0.25, 0.75, 1], axis=0)
    return (most - least > ranges * (third - first)) & (third > first)


def _subdivided(tail: Tail, peak: Vector) -> tuple[Matrix, Vector, Vector]:
    """The path from the peak on, in shorter steps: its points, reaches and depths."""
    places = np.arange(_SUBSTEPS * len(tail.depths) + 1) / _SUBSTEPS
    knots = np.arange(len(tail.depths) + 1)
    points = np.array([np.interp(places, knots, x) for x in np.vstack([peak, tail.points]).T]).T
    reaches = np.interp(places, knots[1:], tail.reaches)
    # The root of a normal density's depth is linear in the distance.
    depths = np.interp(places, knots[1:], np.sqrt(np.maximum(tail.depths, 0))) ** 2
    return points, reaches, depths


def _orders(tail: Tail, geometry: Geometry, centre: Vector) -> Vector:
    """The power at which the probability falls with each quantity, where that has settled."""
    orders = np.full(len(centre), inf)
    if len(tail.depths) < 3:
        return orders
    growth = np.diff(np.log(abs(geometry.quantities(tail.points) - centre) + TINY), axis=0)
    powers = np.where(growth > _GROWING, np.diff(tail.depths)[:, None] / growth, inf)
    # A quantity that overflows is judged by the steps before that.
    ends = np.logical_and.accumulate(np.isfinite(growth), axis=0).sum(axis=0)
    before, last = (powers[np.maximum(ends - back, 0), range(len(centre))] for back in (2, 1))
    steady = (ends > 1) & (last <= _STEADY * before) & np.isfinite(before) & (last >= 0)
    return np.where(steady, np.maximum(before, last), inf)


def _variance_parts(reaches: Vector, depths: Vector, shifts: Matrix) -> Matrix:
    """Two rows: each quantity's mean square along a path, within the draws' reach and beyond."""
    masses = np.exp(-depths) * np.gradient(reaches)
    masses /= masses.sum()
    is_far = np.cumsum(masses[::-1])[::-1] < np.exp(-_REMOTE_DEPTH)
    parts = np.nan_to_num(masses[:, None] * shifts**2)
    return np.array([parts[~is_far].sum(axis=0), parts[is_far].sum(axis=0)])


def _pole_order(
    quantities: Callable[[Matrix], Matrix],
    index: int,
    one: Vector,
    other: Vector,
    value: Callable[[Vector], float],
    floor: float,
) -> float:
    """Infinite unless the quantity has a pole between two points, with a `value` above `floor`."""

    def sizes(shares: Vector) -> Vector:
        return abs(quantities(one + np.outer(shares, other - one))[:, index])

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
    has_mass = value(beside) > floor
    return 1 / power if power > 0 and has_mass else inf
