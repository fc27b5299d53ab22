"""The profile of one quantity: the surface's maximum with that quantity held at each value."""

from dataclasses import dataclass
from math import copysign, inf, isfinite, nan, sqrt

import numpy as np
import scipy.linalg
from scipy.optimize import brentq

from bayes_vs_mle.estimate.multistart import best_integers
from bayes_vs_mle.estimate.starts import is_possible
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import (
    AscentOptions,
    BoxTransform,
    LocalMaximum,
    Matrix,
    Vector,
    ascend,
    diagonal_basis,
    penalised,
    rounding_error,
    updated_basis,
)

LEVEL = 1e-5  # A drop below this counts as none.
_SPRING = 0.02


class HigherGroundError(Exception):
    """A profile passed above the peak it started from."""

    def __init__(self, point: Vector) -> None:
        self.point = point


@dataclass(frozen=True)
class Node:
    """A point of a profile. `drop` is its depth below the peak."""

    level: float
    drop: float
    point: Vector
    basis: Matrix | None
    diverging: Vector | None = None


class Profile:
    """Each new point starts from its neighbours. `scale` is the first step; by default, the
    distance over which the quantity's own axes bend. With `strict`, higher ground raises.
    `also` is a further point to start from."""

    def __init__(
        self,
        marginal: Marginal,
        peak: LocalMaximum,
        index: int,
        scale: float = nan,
        strict: bool = True,
        also: Vector | None = None,
    ) -> None:
        self._surface, self._peak, self._strict = marginal.surface, peak, strict
        self._quantity, self._at = marginal.quantity(index), int(marginal.coordinate[index])
        surface = self._surface
        self.centre = float(self._quantity.value(peak.point))
        self.whole = self._at >= 0 and bool(surface.integer[self._at])
        self._also = [] if also is None else [also]
        lows, highs = marginal.density.support(marginal.density.main)
        self.bounds = (float(lows[index]), float(highs[index]))
        self._on_edge = peak.active_set is not None and bool(peak.active_set.active.any())
        # Walls are mostly straight in the coordinates as declared, and are then met in one step.
        self._on_wall = peak.active_set is not None and bool(peak.active_set.walls.any())
        self._parked = (
            self._at >= 0 and peak.diverging is not None and bool(peak.diverging[self._at])
        )
        self._trusted = isfinite(scale) and scale > 0
        self.scale = scale if self._trusted else self._own_scale()
        basis = peak.basis if self._trusted else None
        self._nodes = [Node(self.centre, 0.0, peak.point, basis, peak.diverging)]
        self._limits: dict[tuple[int, float], float] = {}

    def _own_scale(self) -> float:
        if self.whole:
            return 1.0
        if self._parked:
            return abs(self.centre)
        surface, point = self._surface, self._peak.point
        if self._on_edge:  # Axes may have no room there, but the peak's basis knows the edges.
            scale = float(np.linalg.norm(self._quantity.slope(point, self._peak.basis)[1]))
            if 0 < scale < inf and not (self._peak.curvature and self._peak.curvature.flat.size):
                return scale
        moving = np.arange(surface.size) == self._at if self._at >= 0 else ~surface.integer
        axes = diagonal_basis(surface.boxed(), point, moving)
        scale = float(abs(axes).max())
        if self._at < 0:  # Whole steps, not slopes: at the end of its range a quantity has none.
            ends = [
                self._quantity.value(surface.clip(point + step)) for step in (*axes.T, *-axes.T)
            ]
            scale = max((abs(end - self.centre) for end in ends if isfinite(end)), default=0.0)
        return scale if 0 < scale < inf else max(abs(self.centre), 1.0)

    def at(self, level: float) -> Node:
        """The best point at which the quantity equals `level`."""
        if not isfinite(level - self.centre):  # A quantity can overflow on the way to infinity.
            return Node(level, inf, self._peak.point, None)
        side = [n for n in self._nodes if (n.level - self.centre) * (level - self.centre) >= 0]
        # Start from the inside: a far node may lie in another valley.
        inner = [n for n in side if abs(n.level - self.centre) <= abs(level - self.centre)]
        near = min(inner, key=lambda node: abs(node.level - level))
        if near.level == level:
            return near
        node = self._solve(level, near, self._predict(level, near, side))
        if self._strict and node.drop < -1e-4 - self.noise(node.point):
            raise HigherGroundError(node.point)
        if isfinite(node.drop):
            self._nodes.append(node)
        return node

    def noise(self, point: Vector) -> float:
        return 10 * rounding_error(self._surface, point)

    def _predict(self, level: float, near: Node, side: list[Node]) -> list[Vector]:
        guesses = [near.point]
        others = [node for node in side if node.level != near.level]
        if others:
            other = min(others, key=lambda node: abs(node.level - level))
            share = (level - near.level) / (other.level - near.level)
            guesses.append(near.point + share * (other.point - near.point))
            growth = np.where(near.point * other.point > 0, other.point / near.point, 1.0)
            if near.level * other.level > 0 and level * near.level > 0:  # as along a * b = c
                power = np.log(level / near.level) / np.log(other.level / near.level)
                guesses.append(near.point * growth**power)
        elif self._trusted:
            rise = self._quantity.slope(near.point, self._peak.basis)[1]
            guesses.append(
                near.point + self._peak.basis @ rise * (level - near.level) / (rise @ rise)
            )
        surface = self._surface
        inside = [np.where(surface.on_bound(g) | ~np.isfinite(g), near.point, g) for g in guesses]
        return [np.where(surface.integer, near.point, guess) for guess in inside] + self._also

    def _solve(self, level: float, near: Node, guesses: list[Vector]) -> Node:
        surface, plan = (
            self._surface,
            AscentOptions(
                1e-9 if self._at >= 0 else 1e-7,
                warm=True,
                steps=200 if self._at >= 0 else 60,
                warped=not self._on_wall,
            ),
        )
        held = np.arange(surface.size) == self._at
        if self._at >= 0:
            placed = [surface.clip(np.where(held, level, guess)) for guess in guesses]
            start = max(placed, key=surface.value)
            alone = surface.size == 1
            if is_possible(surface, start) and not alone:
                if surface.integer.sum() > self.whole:
                    found = best_integers(surface, start, held)
                else:
                    basis = without_axis(near.basis, self._at)
                    found = ascend(surface, start, plan, basis, held, near.diverging)
                drop = self._peak.height - found.height
                return Node(level, drop, found.point, found.basis, found.diverging)
            if alone or self.whole or level in self.bounds:
                return Node(level, self._peak.height - surface.value(start), start, None)
        # The others must make room first, or the quantity is no coordinate: pull it by a spring.
        width = _SPRING * max(abs(level - self.centre), 1e-3 * self.scale)
        point, target = (
            max(guesses, key=penalised(surface, self._quantity, level, width).value),
            level,
        )
        basis = self._peak.basis if self._trusted or self._on_edge else None
        missed = inf
        for stiffness in (10, 1, 1, 1, 1):
            pulled = penalised(surface, self._quantity, target, stiffness * width)
            point = ascend(pulled, point, plan, basis, diverging=near.diverging).point
            reached = self._quantity.value(point)
            if stiffness == 1 and abs(reached - level) < 1e-3 * width / _SPRING:
                drop = self._peak.height - surface.value(point)
                return Node(
                    level, drop + (target - reached) / width**2 * (level - reached), point, None
                )
            if abs(reached - level) > 0.5 * missed:  # Pulling harder gains nothing: out of reach.
                break
            missed, target = abs(reached - level), target + (level - reached) * (stiffness == 1)
        return Node(level, inf, point, None)

    def limit(self, side: int, cutoff: float) -> float:
        """Where the profile first falls by `cutoff`; a bound or infinity if it never does."""
        if (side, cutoff) not in self._limits:
            found = self._direct(side, cutoff) if self._is_smooth() else None
            self._limits[side, cutoff] = self._walk(side, cutoff) if found is None else found
        return self._limits[side, cutoff]

    def _walk(self, side: int, cutoff: float) -> float:
        bound = self.bounds[side > 0]
        room = abs(bound - self.centre)
        inside, before, distance = 0.0, 0.0, self.scale * sqrt(cutoff / 2)
        if self._parked and not isfinite(bound):
            return bound
        if room < 1e-99 + 1e-13 * self.scale * (self._at < 0) or room <= 4e-16 * abs(self.centre):
            return bound
        for _ in range(60):
            # Near a bound the profile may plunge, so the bound is approached in steps.
            if distance >= room:
                distance = room if room - inside < 0.02 * room else inside + 0.8 * (room - inside)
            distance = max(round(distance), inside + 1) if self.whole else distance
            node = self.at(bound if distance == room else self.centre + side * distance)
            if before < LEVEL and inside and cutoff / 1e3 < self.noise(node.point) > node.drop / 10:
                return bound  # It was level until rounding error took over.
            if node.drop >= cutoff:
                return self._crossing(side, cutoff, inside, distance)
            far = distance > 1e3 * max(abs(self.centre), self.scale)
            stable = abs(node.drop - before) < 1e-3 * cutoff
            if distance == room or (far and stable) or (stable and self.noise(node.point) > 1e-3):
                return bound
            growth = 1.1 * sqrt(cutoff / max(node.drop, 1e-9))
            inside, before = distance, node.drop
            distance *= min(max(growth, 10 if stable and inside else 1.5), 10 if stable else 4)
        return bound

    def _crossing(self, side: int, cutoff: float, inside: float, outside: float) -> float:
        def excess(distance: float) -> float:
            drop = self.at(self.centre + side * distance).drop
            miss = sqrt(min(max(drop, 0.0), 100 * cutoff)) - sqrt(cutoff)
            return 0.0 if abs(miss) < 1e-7 else miss

        if self.whole:
            while outside - inside > 1:
                middle = (inside + outside) // 2
                inside, outside = (middle, outside) if excess(middle) <= 0 else (inside, middle)
            return self.centre + side * inside
        # A spring cannot place the end of a derived quantity's range as finely.
        sprung = self._at < 0 and self.at(self.centre + side * outside).drop == inf
        precision = (1e-3 if sprung else 1e-11) * outside
        if inside == 0 and excess(100 * precision) > 0 and (not sprung or excess(precision) > 0):
            return self.centre
        if excess(outside) <= 0 or excess(inside) >= 0:
            return self.centre + side * (outside if excess(outside) <= 0 else inside)
        return self.centre + side * brentq(excess, inside, outside, xtol=precision, disp=False)

    def error(self, span: float) -> float:
        """The standard error from the profile's own curvature, over a small part of `span`."""
        step = min(0.01 * span, *(0.1 * abs(bound - self.centre) for bound in self.bounds))
        drops = self.at(self.centre - step).drop + self.at(self.centre + step).drop
        return step / sqrt(drops) if 0 < drops < inf else nan

    def deepest(self, side: int) -> tuple[float, Node]:
        """The largest drop seen on one side, and the farthest point."""
        nodes = [n for n in self._nodes if (n.level - self.centre) * side >= 0]
        drops = [node.drop - (self.noise(node.point) if node.drop > LEVEL else 0) for node in nodes]
        return max(drops), max(nodes, key=lambda node: abs(node.level - self.centre))

    def _is_smooth(self) -> bool:
        surface, peak = self._surface, self._peak
        kinked = self._on_edge or (peak.active_set is not None and peak.active_set.signs.size > 0)
        held = peak.basis.shape[1] < surface.size
        return self._trusted and not kinked and not held

    def _direct(self, side: int, cutoff: float) -> float | None:
        """Solve for the limit itself, after Venzon and Moolgavkar: a few slopes in all."""
        warp, peak = BoxTransform(self._surface.lower, self._surface.upper), self._peak
        surface, quantity = warp.surface(self._surface), warp.surface(self._quantity)
        point = warp.free(peak.point)
        basis = peak.basis / warp.unfold(point)[1][:, None]
        height, slope = peak.height, np.zeros(basis.shape[1])
        rise = quantity.slope(point, basis)[1]
        for _ in range(40):
            room = 2 * (height - peak.height + cutoff) + slope.dot(slope)
            force = copysign(sqrt(max(room, 0.0) / rise.dot(rise)), side)
            step = slope + force * rise
            if not isfinite(force) or height > peak.height + 1e-6:
                return None
            if step.dot(step) < 1e-11 + 1e-15 * abs(height):
                limit = float(quantity.value(point + basis.dot(step)))
                # A ratio can pass through infinity and come back on the wrong side.
                return limit if room > 1e-3 and side * (limit - self.centre) > 0 else None
            for _ in range(5):
                trial = point + basis.dot(step)
                level, new_slope = surface.slope(trial, basis)
                if level > min(height, peak.height - cutoff) - 2 * cutoff:
                    break
                step = step / 2
            else:
                return None
            new_rise = quantity.slope(trial, basis)[1]
            fall = slope - new_slope + force * (rise - new_rise)
            rise = updated_basis(basis[:0], new_rise, step, fall)[1]
            basis, slope = updated_basis(basis, new_slope, step, fall)
            point, height = trial, level
        return None


def without_axis(basis: Matrix | None, index: int) -> Matrix | None:
    """The part of `basis` that leaves one coordinate alone."""
    if basis is None or not basis[index].any():
        return basis
    reduced = basis @ scipy.linalg.null_space(basis[index][None, :])
    reduced[index] = 0
    return reduced
