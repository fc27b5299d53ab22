"""From one start to one local maximum, with a verdict from its own slope and curvature."""

from dataclasses import dataclass, replace
from math import inf, isfinite, sqrt
from typing import Literal

import numpy as np
import scipy.linalg

from bayes_vs_mle.numerics.bfgs import Ascent, AscentOptions, climb
from bayes_vs_mle.numerics.box_transform import BoxTransform
from bayes_vs_mle.numerics.hessian import (
    Hessian,
    axis_scale,
    diagonal_basis,
    measure,
    rounding_error,
)
from bayes_vs_mle.numerics.objective import Matrix, Objective, Vector
from bayes_vs_mle.numerics.sqp import ActiveSet, climb_edges

Verdict = Literal["converged", "unbounded", "imprecise", "stalled"]


@dataclass(frozen=True)
class LocalMaximum:
    """A local maximum. `basis` gives the scale in every free direction, kinks and walls included;
    `curvature` is measured along the edges in `active_set`. `collapsed` flags the coordinates whose
    approach to a bound raises the surface without limit. `diverging` flags those that are on their
    way to infinity, and were stopped while the density could still be computed accurately."""

    point: Vector
    height: float
    basis: Matrix
    verdict: Verdict
    curvature: Hessian | None = None
    active_set: ActiveSet | None = None
    collapsed: Vector | None = None
    diverging: Vector | None = None


def ascend(
    surface: Objective,
    point: Vector,
    plan: AscentOptions,
    basis: Matrix | None = None,
    fixed: Vector | None = None,
    diverging: Vector | None = None,
) -> LocalMaximum:
    """Climb with bounded coordinates on a log scale, then settle which of them lie on a bound."""
    fixed = surface.integer if fixed is None else fixed | surface.integer
    point, height, arrived = surface.clip(point), -inf, False
    active_set, plan = None, replace(plan, wary=True)
    diverging = np.zeros(surface.size, bool) if diverging is None else diverging & ~fixed
    for _ in range(8 + surface.size // 2):
        moving = ~fixed & ~diverging & ~surface.on_bound(point)
        warp = BoxTransform(surface.lower, surface.upper, moving & plan.warped)
        opened, free = warp.surface(surface) if plan.warped else surface.boxed(), warp.free(point)
        if basis is None or basis.shape[1] != moving.sum() or basis[~moving].any():
            free = _scales_first(opened, free, warp.bounded)
            along, this_plan = diagonal_basis(opened, free, moving), replace(plan, warm=False)
        else:
            along, this_plan = basis / warp.unfold(free)[1][:, None], plan
        if (known := plan.known) is not None:
            this_plan = replace(this_plan, known=lambda u, h, w=warp, k=known: k(w.point(u), h))  # type: ignore[misc]
        ascent, active_set = _climb(opened, free, along, this_plan, warp.bounded)
        point, stretch, _, _ = warp.unfold(ascent.point)
        point, height, arrived = surface.clip(point), ascent.height, ascent.arrived
        basis = ascent.basis * stretch[:, None]
        if not isfinite(height) or (known is not None and known(point, height)):
            break
        if not (plan.warped or arrived):
            plan = replace(plan, warped=True)
            continue
        if (
            arrived
            and not surface.on_bound(point).any()
            and not diverging.any()
            and not ascent.paused
            and (np.linalg.norm(ascent.basis[warp.bounded], axis=1) <= 2).all()
        ):
            break
        unidentified = warp.bounded & ((np.linalg.norm(ascent.basis, axis=1) > 2) | (not arrived))
        settled, height = _settle_bounds(surface, point, height, unidentified, fixed)
        settled, height, parking = _park(
            surface, settled, height, unidentified & ascent.paused, diverging
        )
        changed = (parking != diverging).any() or (moving & surface.on_bound(point)).any()
        if changed or not np.array_equal(settled, point):
            point, basis, arrived, diverging = settled, None, False, parking
        elif ascent.paused:
            plan = replace(plan, wary=False)
        else:
            break
    if basis is None:
        basis = diagonal_basis(
            surface.boxed(), point, ~fixed & ~diverging & ~surface.on_bound(point)
        )
    verdict: Verdict = "converged" if arrived else "stalled"
    return LocalMaximum(point, height, basis, verdict, active_set=active_set, diverging=diverging)


def _climb(
    surface: Objective, point: Vector, basis: Matrix, plan: AscentOptions, step_limited: Vector
) -> tuple[Ascent, ActiveSet | None]:
    if surface.edges is None:
        return climb(surface, point, basis, plan, step_limited), None
    return climb_edges(surface, point, basis, plan, step_limited)


def _scales_first(surface: Objective, free: Vector, bounded: Vector) -> Vector:
    """Put each log-scale coordinate within a factor of e of its best, however far that is."""
    free, height = free.copy(), surface.value(free)
    for index in np.flatnonzero(bounded)[:50]:
        step = 1.0
        for _ in range(60):
            for sign in (1, -1):
                trial = free.copy()
                trial[index] += sign * step
                if (level := surface.value(trial)) > height + 3:
                    free, height, step = trial, level, 2 * step
                    break
            else:
                if step == 1:
                    break
                step = max(step / 4, 1)
    return free


def _settle_bounds(
    surface: Objective, point: Vector, height: float, unidentified: Vector, fixed: Vector
) -> tuple[Vector, float]:
    """Pin the coordinates that are drifting onto a bound, and free those that gain by leaving."""
    slack = 1e-10 + 1e-14 * abs(height)
    for index in np.flatnonzero((unidentified | surface.on_bound(point)) & ~fixed):
        low, high = surface.floor[index], surface.ceiling[index]
        bound, inward = (low, 1) if point[index] - low <= high - point[index] else (high, -1)
        pinned = point.copy()
        pinned[index] = bound
        level = surface.value(pinned)
        if level < height - slack:
            continue
        point, height = pinned, level
        reach = min(axis_scale(surface.boxed(), pinned, level, index), (high - low) / 2)
        for distance in reach * 10.0 ** -np.arange(7):
            trial = pinned.copy()
            trial[index] += inward * distance
            if (inside := surface.value(trial)) > height + 2 * slack:
                point, height = trial, inside
    return point, height


def _park(
    surface: Objective, point: Vector, height: float, unidentified: Vector, diverging: Vector
) -> tuple[Vector, float, Vector]:
    """Park the coordinates that gain nothing by growing further; free those that gain by shrinking.

    Beyond that, densities such as Student's t in its degrees of freedom are mostly rounding error.
    """
    diverging = diverging.copy()
    for index in np.flatnonzero(
        (unidentified | diverging) & np.isinf(surface.upper - surface.lower)
    ):
        origin = surface.lower[index] if isfinite(surface.lower[index]) else surface.upper[index]
        trials = np.tile(point, (3, 1))
        trials[:, index] = origin + (point[index] - origin) * np.array([8, 1e-2, 1e-4])
        outer, *inner = map(surface.value, trials)
        diverging[index] |= outer > height - 1e-7 and height > max(inner) + 1e-6
        if diverging[index] and max(inner) > height + 1e-6:
            point, height, diverging[index] = trials[1 + np.argmax(inner)], max(inner), False
    return point, height, diverging


def find_peak(surface: Objective, point: Vector, basis: Matrix | None = None) -> LocalMaximum:
    """Climb, polish in the coordinates as declared, and judge the result."""
    natural = surface.boxed()
    peak = ascend(surface, point, AscentOptions(warm=basis is not None), basis)
    for attempt in range(6):
        if not isfinite(peak.height):
            break
        if (collapsed := _collapsed(natural, peak)).any():
            return replace(peak, verdict="unbounded", collapsed=collapsed)
        peak, onward = _polish(natural, peak)
        if onward is None:
            break
        basis = peak.basis if attempt % 2 == 0 else None
        again = ascend(surface, onward, AscentOptions(warm=True), basis, diverging=peak.diverging)
        if again.height < peak.height - 1e-6 or attempt == 5:
            break
        peak = again
    return peak


def _polish(surface: Objective, peak: LocalMaximum) -> tuple[LocalMaximum, Vector | None]:
    """Newton steps down to rounding. Also gives a point to go on from, if this is no maximum."""
    point, basis, active_set = peak.point, peak.basis, None
    smooth, along, arrived = surface, basis, True
    if surface.edges is not None:
        plan = AscentOptions(tolerance=1e-13, steps=90)
        ascent, active_set = climb_edges(surface, point, basis, plan, np.zeros(len(point)))
        point, basis, smooth = ascent.point, ascent.basis, active_set.smoothed(surface)
        arrived, along = ascent.arrived or peak.verdict == "converged", basis
        if active_set.active.any():
            along = _tangents(basis, active_set.normals)
            point = _zeros_exact(surface, point, basis, along)
    curvature, height = measure(smooth, point, along), surface.value(point)
    tolerance = 1e-9 + 1e-13 * abs(height) + 30 * curvature.noise
    for _ in range(4):
        before, start = curvature.slope, point
        point, slope = _newton_steps(surface, smooth, point, curvature, height - tolerance)
        height = surface.value(point)
        # In a sharply curved valley even a tiny step changes the curvature.
        moved = before.dot(before) > (1e-16 if curvature.bent else 1e-8) + 100 * curvature.noise**2
        if point is start or not moved:
            break
        again = measure(smooth, point, curvature.basis)
        curvature, slope = replace(again, flat=np.hstack([curvature.flat, again.flat])), again.slope
    left = sqrt(slope.dot(slope))
    verdict: Verdict = "converged" if arrived and left < 1e-4 + 10 * curvature.noise else "stalled"
    if curvature.noise > 0.3:
        verdict = "imprecise"
    if surface.edges is None and not curvature.flat.size:
        basis = curvature.basis
    curvature = replace(curvature, slope=slope)
    peak = LocalMaximum(
        point, height, basis, verdict, curvature, active_set, diverging=peak.diverging
    )
    if curvature.uphill is not None:
        for length in (1.0, -1.0, 0.1, -0.1, 0.01, -0.01):
            if surface.value(point + length * curvature.uphill) > height + tolerance:
                return replace(peak, verdict="stalled"), point + length * curvature.uphill
    return peak, point if verdict == "stalled" else None


def _newton_steps(
    surface: Objective, smooth: Objective, point: Vector, curvature: Hessian, floor: float
) -> tuple[Vector, Vector]:
    """Heights no longer differ this near the top, so the slope judges the steps."""
    best = trial, slope = point, curvature.slope
    misses = 0
    while slope.size and 0 < slope.dot(slope) < 1 and misses < 2:
        trial = trial + curvature.basis @ slope
        slope = smooth.slope(trial, curvature.basis)[1]
        if slope.dot(slope) < 0.8 * best[1].dot(best[1]) and surface.value(trial) > floor:
            best, misses = (trial, slope), 0
        else:
            misses += 1
    return best


def _tangents(basis: Matrix, normals: Matrix) -> Matrix:
    """The directions in the span of `basis` that leave the active rows unchanged."""
    unit = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    along = basis @ scipy.linalg.null_space(unit, 1e-7)
    along[np.linalg.norm(along, axis=1) < 1e-7 * np.linalg.norm(basis, axis=1)] = 0
    return along


def _zeros_exact(surface: Objective, point: Vector, basis: Matrix, along: Matrix) -> Vector:
    """Newton's method nears a kink at zero without ever reaching it."""
    near = ~along.any(axis=1) & (abs(point) < 1e-9 * np.linalg.norm(basis, axis=1))
    zeroed = np.where(near, 0.0, point)
    return zeroed if surface.value(zeroed) > surface.value(point) - 1e-9 else point


def _collapsed(surface: Objective, peak: LocalMaximum) -> Vector:
    """Flags the coordinates along which the surface rises without limit towards a bound."""
    point = peak.point
    bound = np.where(point - surface.lower <= surface.upper - point, surface.lower, surface.upper)

    # An exact fit stops where the residuals are rounding error, and a wider scale cures the noise.
    noisy = rounding_error(surface, point) > 0.3
    flags = np.zeros(len(point), bool)
    for index in np.flatnonzero(np.isfinite(bound) & (noisy | surface.on_bound(point))):
        away = point.copy()
        away[index] = bound[index] + 1e4 * (point[index] - bound[index])
        if -inf < surface.value(away) < peak.height - 0.01:
            flags[index] = surface.on_bound(point)[index] or rounding_error(surface, away) < 0.01
    return flags
