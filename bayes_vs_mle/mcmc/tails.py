"""The posterior far from its peak: whether it exists, and where its mass lies.

Draws cannot tell, since a chain on an improper posterior may look healthy for a long time, and may
never find a plateau. So each coordinate's marginal density is followed outwards, by the Laplace
approximation over the others, and the slope of its logarithm gives the tail's index.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, isfinite, log

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.numerics import TINY, LocalMaximum, Matrix, Objective, Vector

_IMPROPER, _IMPROPER_AT_BOUND = 0.02, 5e-4  # indices
OUT_OF_REACH = 20.0  # No sampler goes further below the peak than this.
# A walk ends at the first depth under a proper prior, whose range cannot make up for it. Under a
# flat one it ends at the second, which the range of floating-point numbers cannot make up for.
NEGLIGIBLE, _BOTTOMLESS = 45.0, 700.0
_MOST_WALKS, _FEW_COORDINATES, _CHEAP_SECONDS = 60, 6, 3e-4
_STEEP_REACH, _STEEP_FALL = 7.0, 17.0  # A normal density falls by 24.5 in 7 standard deviations.
_FARTHEST, _FARTHEST_LOG, _LONGEST_LOG_STEP, _LARGEST_LOG = 1e14, 50.0, 6.0, 60.0
_WIDE_LOG = 3.0  # A standard error beyond this, on a log scale, is no guide to the first step.
_PROBES, _PROBE_SECONDS, _RISE = 10, 0.3, 0.5  # along an axis; for all axes; in log mass
_HEAVY = 2.05  # a tail's index, at which a variance may be missing
_NOISIEST = 1e-2  # rounding error in the log density, past which a walk shows nothing
_WALK = numerics.AscentOptions(gain=1e-6, iterations=60, warm=True)


@dataclass(frozen=True)
class Tail:
    """A path from the peak along one coordinate, through `points` in free coordinates.

    `reaches` measure the way out on a log scale, and `depths` are those of the probability per unit
    of reach. `bases` span the other coordinates at each point.
    """

    coordinate: int
    endless: bool  # towards infinity, not towards a bound
    points: Matrix
    reaches: Vector
    depths: Vector
    bases: tuple[Matrix, ...] = ()
    ends: bool = False  # at the edge of the support, or where the density is negligible

    @property
    def is_improper(self) -> bool:
        """Whether its probability falls too slowly to have a finite total."""
        # On a plateau the measured width is noise, which may make any one step look like a fall.
        slopes = (np.diff(self.depths) / np.diff(self.reaches))[-3:]
        least = _IMPROPER if self.endless else _IMPROPER_AT_BOUND
        return not self.ends and len(slopes) > 1 and bool(np.median(slopes) < least)

    @property
    def valley(self) -> float:
        """How far it falls on the way out, from the highest before."""
        return float((self.depths - np.minimum.accumulate(self.depths)).max(initial=0))

    def within_reach(self) -> "Tail":
        """The part before the first point that no sampler would get past."""
        end = int(
            np.append(
                self.depths - np.minimum.accumulate(self.depths) > OUT_OF_REACH, True
            ).argmax()
        )
        kept = slice(end + 1)
        depths = self.depths[kept] - self.depths[kept].min(initial=inf)
        path = self.points[kept], self.reaches[kept], depths, self.bases[kept]
        return Tail(self.coordinate, self.endless, *path, ends=True)

    @property
    def rises_again(self) -> bool:
        return _rises_again(self.depths)


def _rises_again(depths: Vector) -> bool:
    """Whether they fall and then rise; or, with no fall at all, keep on rising."""
    fallen = np.maximum.accumulate(depths - np.minimum.accumulate(depths))[:-1] > _RISE
    rising = np.diff(depths) < -_RISE
    return bool((fallen & rising).any() or rising[len(rising) // 2 :].sum() > 1)


def walked_tails(geometry: Geometry, every: bool) -> list[Tail]:
    """Those that may not be normal. With `every`, a small model has them all walked."""
    objective, peak = geometry.objective, geometry.maxima[0]
    proper = geometry.marginal.density.simulation.has_proper_prior
    every &= objective.size <= _FEW_COORDINATES and objective.seconds < _CHEAP_SECONDS
    trusted = peak.converged and not peak.has_flat_direction and not every
    flat = peak.hessian.flat if peak.hessian else peak.basis[:, :0]
    order = np.argsort(-abs(flat).sum(axis=1), kind="stable")
    sides = [(index, side) for index in order[~objective.integer[order]] for side in (-1, 1)]
    # A scale's tail is slower than a normal one, and widens the other coordinates.
    far = (2 * _STEEP_REACH, peak.value - OUT_OF_REACH - 3 * objective.size)
    probes = (_STEEP_REACH, peak.value - _STEEP_FALL), far

    def is_slow(index: int, side: int) -> bool:
        along = side * _principal(peak, index)
        steep = (objective.value(peak.point + x * along) < floor for x, floor in probes)
        is_open = every or not proper or _is_endless(geometry, index, side)
        return is_open and not (trusted and any(steep))

    affordable = 0 if every else int(_PROBE_SECONDS / _PROBES / geometry.marginal.row_seconds)
    chosen = [each for each in sides[:affordable] if _levels_off(geometry, *each)]
    for each in sides:
        chosen += [each] * (len(chosen) < _MOST_WALKS and each not in chosen and is_slow(*each))
    tails = [walk(geometry, peak, *each) for each in chosen[:_MOST_WALKS]]
    geometry.marginal.log.record("the posterior's tails", f"{len(tails)} walked")
    return tails


def rays(geometry: Geometry, directions: Matrix) -> Iterator[Tail]:
    """Straight paths, which cost no ascent: each way along as many directions as are affordable."""
    peak, affordable = geometry.maxima[0], _PROBE_SECONDS / _PROBES / geometry.marginal.row_seconds
    distances = 2.0 ** np.arange(_PROBES)
    for direction in directions[: int(affordable / 2)]:
        for side in (-1, 1):
            points, reaches = peak.point + np.outer(side * distances, direction), np.log(distances)
            depths = peak.value - geometry.values(points) - reaches
            end = 1 + int(np.append(depths > NEGLIGIBLE, True).argmax())
            kept = np.flatnonzero(np.isfinite(depths[:end]))
            path = points[kept], reaches[kept], depths[kept] - depths.min()
            yield Tail(int(abs(direction).argmax()), True, *path, ends=True)


def _principal(peak: LocalMaximum, index: int) -> Vector:
    """One standard error in a coordinate, with the others following."""
    return peak.basis @ peak.basis[index] / max(np.linalg.norm(peak.basis[index]), TINY)


def _is_endless(geometry: Geometry, index: int, side: int) -> bool:
    return not geometry.box.bounded[index] or (side > 0 and not geometry.box.two_sided[index])


def _levels_off(geometry: Geometry, index: int, side: int) -> bool:
    """Whether the density has a plateau or a heavy tail far along the axis, with the other
    coordinates held."""
    peak, logarithmic = geometry.maxima[0], geometry.box.bounded[index]
    unit = float(np.linalg.norm(peak.basis[index])) or 1.0
    farthest = _FARTHEST_LOG / 2 if logarithmic else unit * _FARTHEST**0.5
    distances = np.geomspace(min(unit, 1.0) if logarithmic else unit, farthest, _PROBES)
    points = peak.point + np.outer(side * distances, np.arange(len(peak.point)) == index)
    depths = -geometry.values(points) - (0 if logarithmic else np.log(distances))
    slopes = (np.diff(depths) / np.diff(distances))[distances[:-1] > _WIDE_LOG]
    is_heavy = logarithmic and _is_endless(geometry, index, side) and (slopes < _HEAVY).any()
    return bool(is_heavy) or _rises_again(depths[np.isfinite(depths)])


def walk(geometry: Geometry, peak: LocalMaximum, index: int, side: int, deep: bool = False) -> Tail:
    objective = geometry.objective
    proper = geometry.marginal.density.simulation.has_proper_prior
    logarithmic, held = geometry.box.bounded[index], np.arange(objective.size) == index
    unit, origin = float(np.linalg.norm(peak.basis[index])), peak.point[index]
    if not peak.converged or peak.has_flat_direction or (logarithmic and unit >= _WIDE_LOG):
        unit = numerics.axis_scale(objective, peak.point, objective.value(peak.point), index)
    if logarithmic:
        unit, origin = min(unit, 1.0), np.clip(origin, -_LARGEST_LOG, _LARGEST_LOG)
    previous, point, basis, distance, ends = peak.point, peak.point, None, unit, False
    points, bases, reaches, masses = [], [], list[float](), list[float]()
    while not ends and distance <= (_FARTHEST_LOG if logarithmic else _FARTHEST * unit):
        level = origin + side * distance
        share = (level - point[index]) / ((point[index] - previous[index]) or inf)
        guesses = (np.where(held, level, at) for at in (point, point + share * (point - previous)))
        found = numerics.ascend(objective, max(guesses, key=objective.value), _WALK, basis, held)
        if ends := not isfinite(found.value):
            break
        if len(masses) > 2 and _is_rounding(geometry, found, masses[-1] - found.value):
            break
        basis, log_volume = _width(objective, found)
        reaches.append(distance if logarithmic else log(distance))
        masses.append(found.value + log_volume + (0 if logarithmic else reaches[-1]))
        ends = masses[-1] < max(masses) - (NEGLIGIBLE if proper and not deep else _BOTTOMLESS)
        previous, point = point, found.point
        points.append(point)
        bases.append(basis)
        distance = min(2 * distance, distance + _LONGEST_LOG_STEP) if logarithmic else 4 * distance
    depths = max(masses, default=0.0) - np.array(masses)
    path = np.reshape(points, (-1, objective.size)), np.array(reaches), depths, tuple(bases)
    return Tail(int(index), _is_endless(geometry, index, side), *path, ends)


def _is_rounding(geometry: Geometry, found: LocalMaximum, fall: float) -> bool:
    """Whether a step's fall may be rounding error, as when a scale nears the data's last digit."""
    inner, point = geometry.marginal.objective, geometry.parameters(found.point)
    if (inner.on_bound(point) & ~inner.integer).any() or not geometry.is_trusted(point):
        return True
    return _NOISIEST < numerics.rounding_error(inner, point) > abs(fall) / numerics.NOISE_MARGIN**2


def _width(objective: Objective, found: LocalMaximum) -> tuple[Matrix, float]:
    """A basis that fits the maximum, and the log of its volume."""
    basis, moving = found.basis, found.basis.any(axis=1)
    if not moving.any() or moving.sum() != basis.shape[1]:
        return basis, 0.0
    if found.is_smooth:  # Otherwise there is no Hessian, but the ascent's basis reflects the rows.
        hessian = numerics.measure_hessian(objective, found.point, basis)
        basis = basis if hessian.flat.size else hessian.basis
    return basis, float(np.linalg.slogdet(basis[moving])[1])
