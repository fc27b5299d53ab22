"""Climb a smooth surface: Newton steps with the curvature kept up to date by BFGS."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite, sqrt

import numpy as np

from bayes_vs_mle.numerics.hessian import bending, difference_step, symmetric
from bayes_vs_mle.numerics.objective import Matrix, Objective, Vector

_MOST_DIFFERENCED = 300


@dataclass(frozen=True)
class Ascent:
    """Where a climb ended. `arrived` means that no gain above the tolerance was in sight."""

    point: Vector
    height: float
    basis: Matrix
    arrived: bool
    paused: bool = False


@dataclass(frozen=True)
class AscentOptions:
    """`warm` trusts the basis that is passed in. `known` ends a climb that nears a known peak."""

    tolerance: float = 1e-9
    warm: bool = False
    steps: int = 400
    known: Callable[[Vector, float], bool] | None = None
    warped: bool = True  # climb with bounded coordinates on a log scale
    wary: bool = False  # pause where a log-scale coordinate is running out of effect


def updated_basis(
    basis: Matrix, slope: Vector, step: Vector, fall: Vector
) -> tuple[Matrix, Vector]:
    """The BFGS update as a change of basis; `fall` is how much the slope fell over `step`."""
    bend, length = float(step.dot(fall)), float(step.dot(step))
    if not bend > 1e-4 * length:
        return basis, slope
    row = step / sqrt(bend * length) - fall / bend
    return basis + basis.dot(step)[:, None] * row, slope + slope.dot(step) * row


def is_fading(gain: float, basis: Matrix, step_limited: Vector) -> bool:
    return gain < 2e-5 and bool(((basis * basis).sum(axis=1) * step_limited).max() > 2500)


def climb(
    surface: Objective, point: Vector, basis: Matrix, plan: AscentOptions, step_limited: Vector
) -> Ascent:
    """Go uphill within the span of `basis`. `step_limited` coordinates first move 4 at most."""
    height, slope = surface.slope(point, basis)
    size = basis.shape[1]
    if not isfinite(height) or not size:
        return Ascent(point, height, basis, isfinite(height))
    period = 2 * size + 4
    age = 1 if plan.warm else period
    for _ in range(plan.steps + 3 * size):
        if age >= period and size <= _MOST_DIFFERENCED:
            steps = difference_step(point, basis, slope)
            bends, axes = np.linalg.eigh(symmetric(bending(surface, point, basis, steps, slope)[0]))
            turn = axes / np.sqrt(np.maximum(abs(bends), max(1e-3, 1e-9 * abs(bends).max())))
            basis, slope, age = basis @ turn, slope @ turn, 0
        gain = float(slope.dot(slope))
        if gain < plan.tolerance + 1e-15 * abs(height):
            return Ascent(point, height, basis, True)
        if plan.wary and is_fading(gain, basis, step_limited):
            return Ascent(point, height, basis, True, paused=True)
        if plan.known is not None and plan.known(point, height):
            break
        found = _line_search(surface, point, height, basis, slope, step_limited)
        if found is None:
            if age == 0 or size > _MOST_DIFFERENCED:
                break
            age = period
            continue
        length, point, height, new_slope = found
        basis, slope = updated_basis(basis, new_slope, length * slope, slope - new_slope)
        age += 1 if 0.05 < length < 20 else max(period // 2, 1)
    return Ascent(point, height, basis, False)


def _line_search(
    surface: Objective,
    point: Vector,
    height: float,
    basis: Matrix,
    slope: Vector,
    step_limited: Vector,
) -> tuple[float, Vector, float, Vector] | None:
    direction, rise = basis.dot(slope), float(slope.dot(slope))
    if not isfinite(rise):
        return None
    length = 4 / max(4.0, float(np.abs(direction * step_limited).max()))
    first = length
    for _ in range(30):
        trial = point + length * direction
        level, new_slope = surface.slope(trial, basis)
        if level > height + 1e-4 * length * rise and isfinite(new_slope.dot(new_slope)):
            break
        if length * rise < 1e-15 * abs(height) + 1e-20:
            return None
        shortfall = height + length * rise - level
        length *= min(max(0.5 * length * rise / shortfall, 0.1), 0.5) if shortfall > 0 else 0.1
    else:
        return None
    # Scales can be wrong by many powers of ten, so a step that is still rising is stretched.
    if length == first and new_slope.dot(slope) > 0.3 * rise:
        stride, before = float(np.abs(direction * step_limited).max()), height
        for _ in range(80):
            if length * stride > 2 and level - before < 0.03:
                break
            before = level
            farther = point + 2 * length * direction
            higher, far_slope = surface.slope(farther, basis)
            if not (higher > level + 1e-6 and isfinite(far_slope.dot(far_slope))):
                break
            length, trial, level, new_slope = 2 * length, farther, higher, far_slope
    return length, trial, level, new_slope
