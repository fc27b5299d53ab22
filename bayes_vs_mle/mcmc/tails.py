"""How fast the posterior falls off far from its peak: whether it, and its moments, exist.

Draws cannot tell, since a chain on an improper posterior may look healthy for a long time. So each
coordinate's marginal density is followed outwards, by the Laplace approximation over the others,
and the slope of its logarithm gives the tail's index.
"""

from dataclasses import dataclass
from math import inf, isfinite, log

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.numerics import TINY, LocalMaximum, Matrix, Objective

NO_MEAN, _NO_VARIANCE = 1.05, 2.05  # indices, with a margin for the approximation
_IMPROPER, _IMPROPER_AT_BOUND, _FALLING = 0.02, 5e-4, 0.1  # indices
_DEPTH = 20.0  # What lies further below the peak than this is out of any sampler's reach.
_MOST_WALKS, _FEW_COORDINATES, _CHEAP_SECONDS = 60, 6, 3e-4
_STEEP_REACH, _STEEP_FALL = 7.0, 17.0  # A normal density falls by 24.5 in 7 standard deviations.
_FARTHEST, _FARTHEST_LOG, _LONGEST_LOG_STEP, _LARGEST_LOG = 1e9, 50.0, 6.0, 60.0
_WIDE_LOG = 3.0  # A standard error beyond this, on a log scale, is no guide to the first step.
_WALK = numerics.AscentOptions(gain=1e-6, iterations=60, warm=True)


@dataclass(frozen=True)
class Tail:
    """Probability beyond x falls as x ** -index: moments of lower order exist."""

    coordinate: int
    index: float
    endless: bool  # towards infinity, not towards a bound

    @property
    def is_improper(self) -> bool:
        return self.index < (_IMPROPER if self.endless else _IMPROPER_AT_BOUND)


def slow_tails(geometry: Geometry, every: bool) -> list[Tail]:
    """The tails that are improper, or too heavy for a variance. With `every`, a small model has
    even those walked that look normal."""
    objective, peak, box = geometry.objective, geometry.maxima[0], geometry.box
    proper = geometry.marginal.density.simulation.has_proper_prior
    every &= objective.size <= _FEW_COORDINATES and objective.seconds < _CHEAP_SECONDS
    trusted = peak.converged and not peak.has_flat_direction and not every
    flat = peak.hessian.flat if peak.hessian else peak.basis[:, :0]
    order, walked = np.argsort(-abs(flat).sum(axis=1), kind="stable"), list[Tail]()
    # A scale's tail is slower than a normal one, and widens the other coordinates.
    far = (2 * _STEEP_REACH, peak.value - _DEPTH - 3 * objective.size)
    probes = (_STEEP_REACH, peak.value - _STEEP_FALL), far
    for index in order[~objective.integer[order]].tolist():
        along = peak.basis @ peak.basis[index] / max(np.linalg.norm(peak.basis[index]), TINY)
        for side in (-1, 1):
            endless = not box.bounded[index] or (side > 0 and not box.two_sided[index])
            steep = (objective.value(peak.point + x * side * along) < floor for x, floor in probes)
            is_open = (endless or not proper) and len(walked) < _MOST_WALKS
            if is_open and not (trusted and any(steep)):
                walked.append(Tail(index, _index(geometry, index, side), endless))
    heavy = [t for t in walked if t.endless and t.index < _NO_VARIANCE and not t.is_improper]
    slow = heavy + [tail for tail in walked if tail.is_improper and not proper]
    geometry.marginal.log.record("the posterior's tails", f"{len(walked)} walked, {len(slow)} slow")
    return slow


def _index(geometry: Geometry, index: int, side: int) -> float:
    objective, peak = geometry.objective, geometry.maxima[0]
    logarithmic, held = geometry.box.bounded[index], np.arange(objective.size) == index
    unit, origin = float(np.linalg.norm(peak.basis[index])), peak.point[index]
    if not peak.converged or peak.has_flat_direction or (logarithmic and unit >= _WIDE_LOG):
        unit = numerics.axis_scale(objective, peak.point, objective.value(peak.point), index)
    if logarithmic:
        unit, origin = min(unit, 1.0), np.clip(origin, -_LARGEST_LOG, _LARGEST_LOG)
    previous, point, basis, distance = peak.point, peak.point, None, unit
    top, slopes, last = -inf, [], (0.0, -inf)
    while distance <= (_FARTHEST_LOG if logarithmic else _FARTHEST * unit):
        level = origin + side * distance
        share = (level - point[index]) / ((point[index] - previous[index]) or inf)
        guesses = (np.where(held, level, at) for at in (point, point + share * (point - previous)))
        found = numerics.ascend(objective, max(guesses, key=objective.value), _WALK, basis, held)
        if not isfinite(found.value):
            return inf
        basis, log_volume = _width(objective, found)
        reach = distance if logarithmic else log(distance)
        mass = found.value + log_volume + (0 if logarithmic else reach)
        slopes.append((last[1] - mass) / (reach - last[0] or 1))
        last, top = (reach, mass), max(top, mass)
        if mass < top - _DEPTH:
            return slopes[-1] if slopes[-1] > _FALLING else inf
        previous, point = point, found.point
        distance = min(2 * distance, distance + _LONGEST_LOG_STEP) if logarithmic else 4 * distance
    # On a plateau the measured width is noise, which may make any one step look like a fall.
    return float(np.median(slopes[-3:]))


def _width(objective: Objective, found: LocalMaximum) -> tuple[Matrix, float]:
    """A basis that fits the maximum, and the log of its volume."""
    basis, moving = found.basis, found.basis.any(axis=1)
    if not moving.any() or moving.sum() != basis.shape[1]:
        return basis, 0.0
    if found.is_smooth:  # Otherwise there is no Hessian, but the ascent's basis reflects the rows.
        hessian = numerics.measure_hessian(objective, found.point, basis)
        basis = basis if hessian.flat.size else hessian.basis
    return basis, float(np.linalg.slogdet(basis[moving])[1])
