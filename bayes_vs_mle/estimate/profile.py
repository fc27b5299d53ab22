"""The profile of one quantity: the objective's maximum with that quantity held at each value.

A limit is where the profile falls by a cut-off, which is half the deviance. Where all is smooth, it
is solved for directly (Venzon and Moolgavkar, 1988). Otherwise the profile is walked outwards, each
point starting from its neighbours, until the limit is bracketed for Brent's method.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import copysign, inf, isfinite, nan, sqrt

import numpy as np
import scipy.linalg
from scipy.optimize import brentq

from bayes_vs_mle import numerics
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import GAIN, TIE, LocalMaximum, Matrix, Vector

FLAT_DEPTH = 1e-5  # A depth below this counts as none.
_HIGHER, _NOISE_MARGIN = 1e-4, 10  # Above the maximum by this, and by so many rounding errors.
_HIGHER_STILL, _POLE_REACH = 0.05, 0.01  # with no restart left; past a limit, as a share of it
_LEVEL_SPAN, _LEVEL_RISE = 4.0, 0.02  # a factor on the way out; a share of the cut-off over that
_WIDE_BRACKET = 100.0  # a ratio of two levels
_HELD = numerics.AscentOptions(gain=1e-9, iterations=200, warm=True)
_PENALISED = numerics.AscentOptions(gain=1e-7, iterations=60, warm=True)
# A penalty's width and the miss that is left, as shares of the distance from the maximum.
_PENALTY_WIDTH, _PENALTY_MISS, _WIDTH_FACTORS = 0.02, 1e-3, (10, 1, 1, 1, 1)
_MOST_STEPS, _MOST_DIRECT_STEPS, _MOST_HALVINGS = 60, 40, 5
_GROWTH, _GROWTH_IF_FLAT, _OVERSHOOT = (1.5, 4.0), 10.0, 1.1  # of the distance, from step to step
_TO_BOUND, _AT_BOUND = 0.8, 0.02  # the share of the way to go at once, and that is left at the end
_UNCHANGED, _NOISY, _FAR = 1e-3, 1e-3, 1e3  # a share of the cut-off; a depth; a multiple of a size
_ROOT_MISS, _ROOT_PRECISION = 1e-7, 1e-11  # in the root of the depth; a share of the distance
_DIRECT = numerics.Resolution(1e-11, 1e-15)  # the squared step at which the direct method ends


@dataclass(frozen=True)
class BetterPoint:
    """A point above the maximum that was being examined, for the caller to start again from."""

    point: Vector


class NotMaximumError(Exception):
    """Ends a strict profile early. It holds a `BetterPoint`, which its catcher returns."""


@dataclass(frozen=True)
class ProfilePoint:
    """The best `point` at which the quantity equals `level`, and its `depth` below the maximum."""

    level: float
    depth: float
    point: Vector
    basis: Matrix | None = None
    diverging: Vector | None = None
    is_direct: bool = False


class Profile:
    """One walk, whose `points` so far are the starts of the next. It is never shared among callers.

    `error` is the Hessian's standard error, if that can be trusted. `known` are the points of an
    earlier walk, and `also` is a further start.
    """

    def __init__(
        self,
        marginal: Marginal,
        maximum: LocalMaximum,
        index: int,
        error: float = nan,
        *,
        strict: bool = False,
        known: Sequence[ProfilePoint] = (),
        also: Vector | None = None,
    ) -> None:
        self._objective, self._maximum, self.strict = marginal.objective, maximum, strict
        self.index, self.quantity = index, marginal.quantity(index)
        self.axis = int(marginal.coordinate[index])  # -1 for a quantity that is no coordinate
        self._held = np.arange(self._objective.size) == self.axis
        self._also = [] if also is None else [also]
        self.centre = float(self.quantity.value(maximum.point))
        self.whole = bool(self._objective.integer[self._held].any())
        self.bounds = [float(x[index]) for x in marginal.density.support(marginal.density.main)]
        self._trusted, self._diverges = 0 < error < inf, maximum.diverging[self._held].any()
        self.scale = error if self._trusted else self._own_scale()
        basis = maximum.basis if self._trusted else None
        top = ProfilePoint(self.centre, 0.0, maximum.point, basis, maximum.diverging)
        self.points = [*known] or [top]
        self._poles: list[float] = []  # levels at which the objective is unbounded
        self._overflows: list[float] = []  # levels that a ridge reaches only past overflow
        self._adopted, self._start = False, marginal.start

    @cached_property
    def _ordinary(self) -> float:
        """The quantity's size at the model's start."""
        return size if isfinite(size := abs(self.quantity.value(self._start))) else 0.0

    def _own_scale(self) -> float:
        objective, maximum, point = self._objective, self._maximum, self._maximum.point
        if self.whole or self._diverges:
            return 1.0 if self.whole else abs(self.centre)
        if maximum.is_constrained and not maximum.has_flat_direction:  # Axes may have no room.
            scale = float(np.linalg.norm(self.quantity.gradient(point, maximum.basis)[1]))
            if 0 < scale < inf:
                return scale
        moving = self._held if self.axis >= 0 else ~objective.integer
        axes = numerics.diagonal_basis(objective.boxed(), point, moving)
        scale = float(abs(axes).max())
        if self.axis < 0:  # Whole steps, since at the end of its range a quantity has no slope.
            ends = [self.quantity.value(objective.clip(point + s)) for s in (*axes.T, *-axes.T)]
            scale = max((abs(end - self.centre) for end in ends if isfinite(end)), default=0.0)
        return scale if 0 < scale < inf else max(abs(self.centre), 1.0)

    def at(self, level: float) -> ProfilePoint:
        if not isfinite(level - self.centre):  # A quantity can overflow on the way to infinity.
            return ProfilePoint(level, inf, self._maximum.point)
        side = sorted(self._side(level - self.centre), key=lambda p: abs(p.level - level))
        # Start from the inside: a point further out may lie in another valley.
        near = next(p for p in side if abs(p.level - self.centre) <= abs(level - self.centre))
        if near.level == level:
            return near
        guesses = self._guesses(level, near, next((p for p in side if p.level != near.level), None))
        found = self._solved(level, near, guesses)
        if self._is_pole(found):  # The walk keeps to the regular branch, for as long as it lasts.
            self._poles.append(level)
            return ProfilePoint(level, inf, near.point)
        if isfinite(found.depth) and numerics.is_out_of_range(self._objective, found.point):
            self._overflows.append(level)
            return ProfilePoint(level, inf, near.point)
        self.points += [self._unless_higher(found)] * isfinite(found.depth)
        return found

    def afresh(self, level: float, start: Vector | None = None) -> ProfilePoint:
        """As `at`, but from `start` or the maximum, with no use of the walk and no effect on it."""
        top = self.points[0] if start is None else ProfilePoint(self.centre, 0.0, start)
        guesses = self._guesses(level, top, None) if start is None else [start]
        found = self._solved(level, top, guesses)
        if self._is_pole(found) or numerics.is_out_of_range(self._objective, found.point):
            return replace(found, depth=inf)
        return self._unless_higher(found)

    def adopt(self, better: ProfilePoint) -> None:
        """Go on from a point that `afresh` found, forgetting the lower ones that led astray."""
        side = better.level - self.centre
        wrong = [each for each in self._side(side) if each.depth > max(better.depth, 0.0)]
        self.points = [each for each in self.points if all(each is not x for x in wrong)]
        self.points, self._adopted = [*self.points, better], True

    def last_inside(self, side: int, level: float, cutoff: float) -> ProfilePoint:
        """The point within the cut-off that is nearest to `level`; with none, the outermost."""
        inside = [each for each in self._side(side) if each.depth <= cutoff]
        if not isfinite(level):
            return max(inside, key=lambda each: side * each.level)
        return min(inside, key=lambda each: abs(each.level - level))

    def has_levelled_off(self, side: int, last: ProfilePoint, cutoff: float) -> bool:
        """Whether the depth had all but stopped rising by `last`, on the way to a bound that no
        ridge can reach, or to infinity."""
        bound = self.bounds[side > 0]

        def progress(each: ProfilePoint) -> float:
            gone, left = abs(each.level - self.centre), abs(bound - each.level)
            return gone if left == inf else 1 / (left or numerics.TINY)

        behind = (p for p in self._side(side) if _LEVEL_SPAN * progress(p) < progress(last))
        before = max(behind, key=progress, default=None)
        rise = (
            last.depth - before.depth if before else last.depth if last.depth < FLAT_DEPTH else inf
        )
        return rise < min(_LEVEL_RISE * cutoff, (cutoff - last.depth) / 2)

    def met_pole(self, side: int, limit: float) -> bool:
        """Whether the regular branch ended at `limit`, or the walk rose above the maximum."""
        reach = abs(limit - self.centre) * (1 + _POLE_REACH)
        higher = [p for p in self.points if p.depth < -_HIGHER_STILL and p.depth < -self._noise(p)]
        levels = [*self._poles, *(each.level for each in higher)]
        return any(0 < side * (level - self.centre) <= reach for level in levels)

    def _solved(self, level: float, near: ProfilePoint, guesses: list[Vector]) -> ProfilePoint:
        return self._held_at(level, near, guesses) or self._penalised_at(level, near, guesses)

    def _is_pole(self, found: ProfilePoint) -> bool:
        objective, top = self._objective, self._maximum.point
        is_suspect = found.depth < -_HIGHER or objective.constraints is not None
        is_suspect |= bool((objective.on_bound(found.point) & ~objective.on_bound(top)).any())
        if not (is_suspect and isfinite(found.depth)):
            return False
        return bool(numerics.pole_at(objective, found.point, top, found.depth < -_HIGHER).any())

    def _unless_higher(self, found: ProfilePoint) -> ProfilePoint:
        if self.strict and found.depth < -_HIGHER and found.depth < -_HIGHER - self._noise(found):
            raise NotMaximumError(BetterPoint(found.point))
        return found

    def _side(self, sign: float) -> list[ProfilePoint]:
        return [each for each in self.points if (each.level - self.centre) * sign >= 0]

    def _noise(self, at: ProfilePoint) -> float:
        return _NOISE_MARGIN * numerics.rounding_error(self._objective, at.point)

    def _guesses(
        self, level: float, near: ProfilePoint, other: ProfilePoint | None
    ) -> list[Vector]:
        guesses, objective = [near.point], self._objective
        if other is not None:
            share = (level - near.level) / (other.level - near.level)
            guesses.append(near.point + share * (other.point - near.point))
            if near.level * other.level > 0 and level * near.level > 0:  # as along a * b = c
                growth = np.where(near.point * other.point > 0, other.point / near.point, 1.0)
                power = np.log(level / near.level) / np.log(other.level / near.level)
                guesses.append(near.point * growth**power)
        elif self._trusted:
            slopes = self.quantity.gradient(near.point, basis := self._maximum.basis)[1]
            guesses.append(near.point + basis @ slopes * (level - near.level) / (slopes @ slopes))
        unusable = [objective.on_bound(g) | ~np.isfinite(g) | objective.integer for g in guesses]
        return [*np.where(unusable, near.point, guesses), *self._also]

    def _options(self, options: numerics.AscentOptions) -> numerics.AscentOptions:
        # Constraints are mostly straight in the coordinates as declared, and then met in one step.
        state = self._maximum.active_set
        return replace(options, log_scale=False) if state and state.constraints.any() else options

    def _held_at(
        self, level: float, near: ProfilePoint, guesses: list[Vector]
    ) -> ProfilePoint | None:
        """None if the quantity is no coordinate, or if the start is infeasible at this level."""
        if self.axis < 0:
            return None
        objective, top = self._objective, self._maximum.value
        start = max(objective.clip(np.where(self._held, level, guesses)), key=objective.value)
        if objective.size == 1 or not objective.allows(start):
            final = objective.size == 1 or self.whole or level in self.bounds
            return ProfilePoint(level, top - objective.value(start), start) if final else None
        if objective.integer.sum() > self.whole:
            found = numerics.ascend_integers(objective, start, self._held)
        else:
            basis, options = without_axis(near.basis, self.axis), self._options(_HELD)
            found = numerics.ascend(objective, start, options, basis, self._held, near.diverging)
        return ProfilePoint(level, top - found.value, found.point, found.basis, found.diverging)

    def _penalised_at(
        self, level: float, near: ProfilePoint, guesses: list[Vector]
    ) -> ProfilePoint:
        """The method of multipliers: a penalty whose target moves until the level is met."""
        objective, maximum = self._objective, self._maximum
        distance = max(abs(level - self.centre), _PENALTY_MISS * self.scale)
        width, target, missed = _PENALTY_WIDTH * distance, level, inf
        point = max(guesses, key=objective.penalised(self.quantity, level, width).value)
        options = self._options(_HELD if self.axis >= 0 else _PENALISED)
        basis = maximum.basis if self._trusted or maximum.is_constrained else None
        for factor in _WIDTH_FACTORS:
            pulled = objective.penalised(self.quantity, target, factor * width)
            point = numerics.ascend(pulled, point, options, basis, diverging=near.diverging).point
            miss = level - (reached := self.quantity.value(point))
            if factor == 1 and abs(miss) < _PENALTY_MISS * distance:
                rest = (target - reached) / width**2 * miss  # along the profile's slope
                return ProfilePoint(level, maximum.value - objective.value(point) + rest, point)
            if abs(miss) > missed / 2:  # The miss no longer shrinks: the level is infeasible.
                break
            missed, target = abs(miss), target + miss * (factor == 1)
        return ProfilePoint(level, inf, point)

    def limit(self, side: int, cutoff: float) -> float:
        """Where the profile first falls by `cutoff`; a bound or infinity if it never does, and NaN
        if the walk did not end. It is a proposal, for `verified_limit` to check."""
        maximum = self._maximum
        smooth = self._trusted and maximum.is_smooth and maximum.basis.shape[1] == len(self._held)
        found = self._direct(side, cutoff) if smooth and not self._adopted else None
        return self._walk(side, cutoff) if found is None else found

    def _walk(self, side: int, cutoff: float) -> float:
        bound = self.bounds[side > 0]
        room, inside, before, last_rise = abs(bound - self.centre), 0.0, 0.0, 0.0
        least = 10 * numerics.BOUND_MARGIN + GAIN.relative * self.scale * (self.axis < 0)
        least = max(least, 2 * numerics.EPSILON * abs(self.centre))
        if (self._diverges and room == inf) or room <= least:
            return bound
        distance = self.scale * sqrt(cutoff / 2)
        if self._adopted:
            last = self.last_inside(side, bound, cutoff)
            inside, before = abs(last.level - self.centre), last.depth
            distance = _OVERSHOOT * inside or distance
        for turn in range(_MOST_STEPS):
            if distance >= room:  # Near a bound the profile may plunge, so it is neared in steps.
                left = room - inside
                distance = room if left < _AT_BOUND * room else inside + _TO_BOUND * left
            distance = max(round(distance), inside + 1) if self.whole else distance
            found = self.at(bound if distance == room else self.centre + side * distance)
            noise = self._noise(found) if before < FLAT_DEPTH and inside else 0.0
            is_noise = noise > max(cutoff * _UNCHANGED, found.depth / _NOISE_MARGIN)
            if is_noise and noise > _NOISE_MARGIN * self._noise(self.points[0]):
                return bound  # It was flat until rounding error took over.
            if found.depth >= cutoff:
                level = self._crossing(cutoff, self.centre + side * inside, found.level)
                last = self.last_inside(side, level, cutoff * (1 + _UNCHANGED))
                overflowed = any(side * (each - last.level) > 0 for each in self._overflows)
                is_open = overflowed and self.has_levelled_off(side, last, cutoff)
                return bound if is_open else level
            flat = (rise := abs(found.depth - before)) < _UNCHANGED * cutoff
            # From an estimate near zero, the profile starts flat and only then rises.
            far = distance > _FAR * max(abs(self.centre), self.scale, self._ordinary)
            far, last_rise = far and rise <= max(last_rise, FLAT_DEPTH), rise
            is_noise = flat and self._noise(found) > max(_NOISY, self._noise(self.points[0]))
            if distance == room or (flat and far) or is_noise:
                return bound
            growth = _OVERSHOOT * sqrt(cutoff / max(found.depth, GAIN.absolute))
            growth = min(max(growth, _GROWTH[0]), _GROWTH_IF_FLAT if flat else _GROWTH[1])
            inside, before = distance, found.depth
            distance *= _GROWTH_IF_FLAT if flat and turn else growth
        return nan

    def _crossing(self, cutoff: float, inside: float, outside: float) -> float:
        def excess(level: float) -> float:  # The root of the depth is nearly linear.
            miss = sqrt(min(max(self.at(level).depth, 0.0), 100 * cutoff)) - sqrt(cutoff)
            return 0.0 if abs(miss) < _ROOT_MISS else miss

        if self.whole:
            while abs(outside - inside) > 1:
                middle = (inside + outside) // 2
                inside, outside = (middle, outside) if excess(middle) <= 0 else (inside, middle)
            return inside
        while (
            abs(inside) > _WIDE_BRACKET * abs(outside) and abs(inside) > _FAR * self._ordinary > 0
        ):
            middle = inside / _WIDE_BRACKET  # From a huge estimate, halving would take too long.
            inside, outside = (middle, outside) if excess(middle) <= 0 else (inside, middle)
        # A penalty cannot place the end of a derived quantity's range as finely.
        coarse = self.at(outside).depth == inf and (
            self.axis < 0 or outside in self._poles + self._overflows
        )
        span = min(abs(outside - self.centre), max(abs(inside), abs(outside)))
        step = copysign((_PENALTY_MISS if coarse else _ROOT_PRECISION) * span, outside - inside)
        if inside == self.centre and excess(inside + 100 * step) > 0:
            if not coarse or excess(inside + step) > 0:
                return inside
        if excess(outside) <= 0 or excess(inside) >= 0:
            return outside if excess(outside) <= 0 else inside
        return brentq(excess, inside, outside, xtol=abs(step), disp=False)

    def error(self, span: float) -> float:
        """The standard error from the profile's own curvature, over a small part of `span`."""
        step = min(span / 100, *(abs(bound - self.centre) / 10 for bound in self.bounds))
        depths = self.at(self.centre - step).depth + self.at(self.centre + step).depth
        return step / sqrt(depths) if 0 < depths < inf else nan

    def deepest(self, side: int) -> tuple[float, Vector]:
        """The largest depth seen on one side, less its rounding error, and the farthest point."""
        points = self._side(side)
        depth = max(p.depth - (self._noise(p) if p.depth > FLAT_DEPTH else 0) for p in points)
        return depth, max(points, key=lambda p: abs(p.level - self.centre)).point

    def _direct(self, side: int, cutoff: float) -> float | None:
        """Each step goes to the extreme of the quantity on the quadratic model's contour."""
        box = numerics.BoxTransform(self._objective.lower, self._objective.upper)
        maximum = self._maximum
        objective, quantity = box.objective(self._objective), box.objective(self.quantity)
        basis = box.free_basis(point := box.free(maximum.point), maximum.basis)
        value, gradient = maximum.value, np.zeros(len(point))
        slopes = quantity.gradient(point, basis)[1]

        def trial(length: float) -> tuple[float, Vector]:
            return objective.gradient(point + basis.dot(length * step), basis)

        for _ in range(_MOST_DIRECT_STEPS):
            room = 2 * (value - maximum.value + cutoff) + gradient.dot(gradient)
            multiplier = copysign(sqrt(max(room, 0.0) / slopes.dot(slopes)), side)
            step = gradient + multiplier * slopes
            if not isfinite(multiplier) or value > maximum.value + TIE.absolute:
                break
            if step.dot(step) < _DIRECT.at(value):
                limit = float(quantity.value(point := point + basis.dot(step)))
                # A ratio can pass through infinity and come back on the wrong side.
                if not (room > _NOISY and side * (limit - self.centre) > 0):
                    break
                depth = maximum.value - objective.value(point)
                self.points.append(ProfilePoint(limit, depth, box.point(point), is_direct=True))
                return limit
            floor = min(value, maximum.value - cutoff) - 2 * cutoff
            if (found := numerics.backtrack(trial, floor, 0.0, tries=_MOST_HALVINGS)) is None:
                break
            length, value, new_gradient = found
            point = point + basis.dot(step := length * step)
            new_slopes = quantity.gradient(point, basis)[1]
            decrease = gradient - new_gradient + multiplier * (slopes - new_slopes)
            slopes = numerics.bfgs_update(basis[:0], new_slopes, step, decrease)[1]
            basis, gradient = numerics.bfgs_update(basis, new_gradient, step, decrease)
        return None


def without_axis(basis: Matrix | None, index: int) -> Matrix | None:
    """The part of `basis` that leaves one coordinate alone."""
    if basis is None or not basis[index].any():
        return basis
    reduced = basis @ scipy.linalg.null_space(basis[index][None, :])
    reduced[index] = 0
    return reduced
