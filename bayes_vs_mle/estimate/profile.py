"""The profile of one quantity: the objective's maximum with that quantity held at each value.

Each point is solved from its neighbours, so that a walk can follow a ridge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import copysign, inf, isfinite, nan, sqrt

import numpy as np
import scipy.linalg

from bayes_vs_mle import numerics
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import TIE, LocalMaximum, Matrix, Vector

FLAT_DEPTH = 1e-5  # A depth below this counts as none.
_HIGHER, _NOISE_MARGIN = 1e-4, 10  # Above the maximum by this, and by so many rounding errors.
_HIGHER_STILL, _POLE_REACH = 0.05, 0.01  # with no restart left; past a limit, as a share of it
_HELD = numerics.AscentOptions(gain=1e-9, iterations=200, warm=True)
_PENALISED = numerics.AscentOptions(gain=1e-7, iterations=60, warm=True)
# A penalty's width and the miss that is left, as shares of the distance from the maximum.
_PENALTY_WIDTH, _PENALTY_MISS, _WIDTH_FACTORS = 0.02, 1e-3, (10, 1, 1, 1, 1)
_FAR_INSIDE = np.log(1e6)  # A maximum this much nearer a bound than the start is itself remote.
_GAP_REACH, _SHORT_OF_NOISE = 10.0, 1e3  # factors: on a level's size; on a coordinate
_BESIDE_BOUND = 1e-9  # a share of the maximum's distance from it
_MOST_REMEASURED = 12  # coordinates
_MOST_DIRECT_STEPS, _MOST_HALVINGS = 40, 5
_LEAST_ROOM = 1e-3  # below the contour's top, for the direct method's last step to count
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
        self._trusted = marginal.trusted
        self._also = [] if also is None else [also]
        self.centre = float(self.quantity.value(maximum.point))
        self.whole = bool(self._objective.integer[self._held].any())
        self.bounds = [float(x[index]) for x in marginal.density.support(marginal.density.main)]
        self.is_regular, self.diverges = 0 < error < inf, maximum.diverging[self._held].any()
        self.scale = error if self.is_regular else self._own_scale()
        basis = maximum.basis if self.is_regular else None
        top = ProfilePoint(self.centre, 0.0, maximum.point, basis, maximum.diverging)
        self.points = [*known] or [top]
        self._poles: list[float] = []  # levels at which the objective is unbounded
        self._overflows: list[float] = []  # levels that a ridge reaches only past overflow
        self._adopted, self._start = dict[int, ProfilePoint](), marginal.start

    @cached_property
    def ordinary(self) -> float:
        """The quantity at the model's start."""
        return float(value) if isfinite(value := self.quantity.value(self._start)) else 0.0

    def _own_scale(self) -> float:
        objective, maximum, point = self._objective, self._maximum, self._maximum.point
        if self.whole or self.diverges:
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
        side = sorted(self.on_side(level - self.centre), key=lambda p: abs(p.level - level))
        # Start from the inside: a point further out may lie in another valley.
        near = next(p for p in side if abs(p.level - self.centre) <= abs(level - self.centre))
        if near.level == level:
            return near
        others = [p for p in side if p.level != near.level]
        behind = [p for p in others if abs(p.level - self.centre) < abs(near.level - self.centre)]
        guesses = self._guesses(level, near, next(iter(others), None))
        if behind and behind[0] is not others[0]:
            guesses += self._guesses(level, near, behind[0])
        found = self._solved(level, near, guesses)
        if self._is_pole(found):  # The walk keeps to the regular branch, for as long as it lasts.
            self._poles.append(level)
            return ProfilePoint(level, inf, near.point)
        if isfinite(found.depth) and numerics.is_out_of_range(self._objective, found.point):
            self._overflows.append(level)
            return ProfilePoint(level, inf, near.point)
        if found.depth == inf and self.axis >= 0 and self._objective.constraints is None:
            beyond = np.where(self._held, level, near.point)
            self._overflows += [level] * numerics.overflows(self._objective, beyond)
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
        wrong = [each for each in self.on_side(side) if each.depth > max(better.depth, 0.0)]
        self.points = [each for each in self.points if all(each is not x for x in wrong)]
        self.points.append(better)
        self._adopted[1 if side > 0 else -1] = better

    def last_inside(self, side: int, level: float, cutoff: float) -> ProfilePoint:
        """The point within the cut-off that is nearest to `level`; with none, the outermost."""
        inside = [each for each in self.on_side(side) if each.depth <= cutoff]
        if not isfinite(level):
            return max(inside, key=lambda each: side * each.level)
        return min(inside, key=lambda each: abs(each.level - level))

    def resumed(self, side: int) -> ProfilePoint:
        """Where a walk begins: at the maximum, or at the last point that it adopted."""
        return self._adopted.get(side, self.points[0])

    def again(self, level: float) -> ProfilePoint:
        """As `at`, forgetting what was found there and beyond."""
        side = level - self.centre
        self.points = [each for each in self.points if (each.level - level) * side < 0]
        self._poles, self._overflows = (
            [x for x in each if x != level] for each in (self._poles, self._overflows)
        )
        return self.at(level)

    def is_singular(self, level: float) -> bool:
        return level in self._poles or level in self._overflows

    def overflowed(self, side: int, last: ProfilePoint) -> bool:
        """Whether the arithmetic overflows just beyond `last`."""
        reach = _POLE_REACH * min(abs(last.level - self.centre), abs(last.level))
        return any(0 < side * (each - last.level) <= reach for each in self._overflows)

    def end(self, side: int) -> float:
        """How far a walk can go: to the bound, or to where the objective is rounding error."""
        bound = self.bounds[side > 0]
        return float(self._trusted[int(side > 0), self.axis]) if self.axis >= 0 else bound

    def is_stopped(self, at: ProfilePoint) -> bool:
        """Whether another coordinate has met the end of a finite range since the maximum."""
        objective = self._objective
        new = objective.on_bound(at.point) & ~objective.on_bound(self._maximum.point) & ~self._held
        return bool((new & (abs(at.point) > numerics.AS_ZERO)).any())

    def remoteness(self, point: Vector, own: bool = False) -> Vector:
        """For each other coordinate, the log of the factor by which it is nearer to its bound, or
        further out, than is usual. With `own`, for the quantity's too."""
        bound = self._objective.nearer_bound(self._start)
        origin = np.where(np.isfinite(bound), bound, 0.0)
        here, *usual = (
            np.log(abs(x - origin) + numerics.TINY)
            for x in (point, self._start, self._maximum.point)
        )
        inwards = np.where(np.isfinite(bound), usual[0] - here, 0.0)
        outwards = here - np.where(self._start == origin, usual[1], np.minimum(*usual))
        is_returning = (usual[0] - usual[1] > _FAR_INSIDE) & (here < usual[0])
        outwards = np.where(is_returning, 0.0, outwards)
        is_still = (self._held & (not own)) | self._objective.on_bound(point)
        return np.where(is_still, 0.0, np.maximum(inwards, outwards))

    def met_pole(self, side: int, limit: float) -> bool:
        """Whether the regular branch ended at `limit`."""
        return self._any_within(self._poles, side, limit)

    def rose(self, side: int, limit: float) -> bool:
        """Whether the walk passed above the maximum on its way to `limit`."""
        higher = (p for p in self.points if p.depth < -_HIGHER_STILL and p.depth < -self.noise(p))
        return self._any_within([each.level for each in higher], side, limit)

    def _any_within(self, levels: list[float], side: int, limit: float) -> bool:
        reach = abs(limit - self.centre) * (1 + _POLE_REACH)
        return any(0 < side * (level - self.centre) <= reach for level in levels)

    def _solved(self, level: float, near: ProfilePoint, guesses: list[Vector]) -> ProfilePoint:
        found = self._held_at(level, near, guesses) or self._penalised_at(level, near, guesses)
        low, high = self._trusted
        if not (is_lost := ((found.point < low) | (found.point > high)) & ~self._held).any():
            return found
        # It has run into rounding error, so that coordinate is stopped well short of it.
        point = np.where(is_lost, np.clip(found.point, low, high) / _SHORT_OF_NOISE, found.point)
        near = replace(near, point=point, basis=None, diverging=is_lost)
        return self._held_at(level, near, [point]) or self._penalised_at(level, near, [point])

    def _is_pole(self, found: ProfilePoint) -> bool:
        objective, top = self._objective, self._maximum.point
        is_suspect = found.depth < -_HIGHER or objective.constraints is not None
        gaps = (abs(x - objective.nearer_bound(found.point)) for x in (found.point, top))
        is_suspect |= bool((next(gaps) < _BESIDE_BOUND * next(gaps)).any())
        if not (is_suspect and isfinite(found.depth)):
            return False
        return bool(numerics.pole_at(objective, found.point, top, found.depth < -_HIGHER).any())

    def _unless_higher(self, found: ProfilePoint) -> ProfilePoint:
        if self.strict and found.depth < -_HIGHER and found.depth < -_HIGHER - self.noise(found):
            raise NotMaximumError(BetterPoint(found.point))
        return found

    def on_side(self, sign: float) -> list[ProfilePoint]:
        return [each for each in self.points if (each.level - self.centre) * sign >= 0]

    def noise(self, at: ProfilePoint) -> float:
        return _NOISE_MARGIN * numerics.rounding_error(self._objective, at.point)

    def _guesses(
        self, level: float, near: ProfilePoint, other: ProfilePoint | None
    ) -> list[Vector]:
        guesses, objective = [near.point], self._objective
        if other is not None:
            share = (level - near.level) / (other.level - near.level)
            guesses.append(near.point + share * (other.point - near.point))
            growth = np.where(near.point * other.point > 0, other.point / near.point, 1.0)
            guesses.append(near.point * growth**share)  # as along a * exp(b) = c
            if near.level * other.level > 0 and level * near.level > 0:  # as along a * b = c
                power = np.log(level / near.level) / np.log(other.level / near.level)
                guesses.append(near.point * growth**power)
        elif self.is_regular:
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
            # Along a ridge the scales change fast, and a stale basis would end an ascent early.
            options = replace(options, warm=self.is_regular or objective.size > _MOST_REMEASURED)
            found = numerics.ascend(objective, start, options, basis, self._held, near.diverging)
            if not found.converged:  # A valley that a log scale bends may be straight as declared.
                options = replace(options, warm=False, log_scale=False)
                again = numerics.ascend(
                    objective, found.point, options, None, self._held, found.diverging
                )
                found = again if again.value > found.value else found
        return ProfilePoint(level, top - found.value, found.point, found.basis, found.diverging)

    def _penalised_at(
        self, level: float, near: ProfilePoint, guesses: list[Vector]
    ) -> ProfilePoint:
        """The method of multipliers: a penalty whose target moves until the level is met."""
        objective, maximum = self._objective, self._maximum
        distance = max(abs(level - self.centre), _PENALTY_MISS * self.scale)
        # Far below a huge estimate, the level must be met in proportion to its own size.
        gap = min(abs(level - bound) for bound in self.bounds)
        gap = gap if gap < inf else max(abs(level), abs(self.ordinary))
        if self.axis < 0 or objective.constraints is None:
            distance = min(distance, _GAP_REACH * gap or inf)
        width, target, missed = _PENALTY_WIDTH * distance, level, inf
        point = max(guesses, key=objective.penalised(self.quantity, level, width).value)
        options = self._options(_HELD if self.axis >= 0 else _PENALISED)
        basis = maximum.basis if self.is_regular or maximum.is_constrained else None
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

    def error(self, span: float) -> float:
        """The standard error from the profile's own curvature, over a small part of `span`."""
        step = min(span / 100, *(abs(bound - self.centre) / 10 for bound in self.bounds))
        depths = self.at(self.centre - step).depth + self.at(self.centre + step).depth
        return step / sqrt(depths) if 0 < depths < inf else nan

    def deepest(self, side: int, cutoff: float) -> tuple[float, Vector]:
        """On an open side, the largest depth less its rounding error, and the farthest point."""
        points = [each for each in self.on_side(side) if each.depth < cutoff]
        depth = max(p.depth - (self.noise(p) if p.depth > FLAT_DEPTH else 0) for p in points)
        return depth, max(points, key=lambda p: abs(p.level - self.centre)).point

    def direct(self, side: int, cutoff: float) -> float | None:
        """The limit by Venzon and Moolgavkar's method (1988), where all is smooth and it works.
        Each step goes to the extreme of the quantity on the quadratic model's contour."""
        maximum = self._maximum
        pinned = self._objective.on_bound(maximum.point)  # These stay, and must be checked after.
        smooth = self.is_regular and maximum.is_smooth and maximum.basis.shape[1] == (~pinned).sum()
        if not smooth or side in self._adopted:
            return None
        box = numerics.BoxTransform(self._objective.lower, self._objective.upper)
        objective, quantity = box.objective(self._objective), box.objective(self.quantity)
        basis = box.free_basis(point := box.free(maximum.point), maximum.basis)
        value, gradient = maximum.value, np.zeros(basis.shape[1])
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
                if not (room > _LEAST_ROOM and side * (limit - self.centre) > 0):
                    break
                depth = maximum.value - objective.value(point)
                found = ProfilePoint(
                    limit, depth, self._objective.clip(box.point(point)), is_direct=not pinned.any()
                )
                if self._is_pole(found):
                    break
                self.points.append(found)
                return limit
            floor = min(value, maximum.value - cutoff) - 2 * cutoff
            if (taken := numerics.backtrack(trial, floor, 0.0, tries=_MOST_HALVINGS)) is None:
                break
            length, value, new_gradient = taken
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
