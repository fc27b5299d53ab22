"""Measure a surface's curvature, in a basis that is refined until it needs no more refining.

Differences of the slope are taken along directions one standard error long. The matrix that is
factorised is then near the identity, however ill-conditioned the problem is in its own units.
"""

from dataclasses import dataclass
from math import inf, isfinite, sqrt

import numpy as np

from bayes_vs_mle.numerics.objective import Matrix, Objective, Vector

_EPSILON = float(np.finfo(float).eps)
_FLAT = 2e11  # A direction this many times longer than the axes' own scales has no curvature.


@dataclass(frozen=True)
class Hessian:
    """`basis @ basis.T` is the inverse of minus the Hessian, the `flat` directions left out."""

    basis: Matrix
    flat: Matrix
    slope: Vector
    noise: float  # the rounding error in `slope`
    uphill: Vector | None = None  # a direction of positive curvature
    settled: bool = True
    bent: bool = False  # higher derivatives forced shorter steps


def axis_scale(surface: Objective, point: Vector, height: float, index: int | np.integer) -> float:
    """The distance along one axis over which the surface bends by about one unit."""
    wanted = max(0.3, 1e-9 * abs(height))
    size = abs(point[index])
    step, short, long = max(0.1 * size, 1e-3) if size < 1e-3 else 0.1 * size, 0.0, inf
    for _ in range(50):
        moved = point.copy()
        changes = []
        for sign in (1, -1):
            moved[index] = point[index] + sign * step
            changes.append(surface.value(moved) - height)
        finite = [change for change in changes if isfinite(change)]
        bend = abs(sum(finite)) if finite else inf
        if wanted / 10 <= bend <= wanted * 10:
            return step / sqrt(bend)
        short, long = (step, long) if bend < wanted else (short, step)
        if long < 3 * short or long < 2 * _EPSILON * size:
            return long
        guess = step * min(max(sqrt(wanted / bend) if bend else inf, 1e-6), 1e6)
        step = guess if short * 1.5 < guess < long / 1.5 else sqrt(short * long) or step / 10
        if not 1e-150 < step < 1e60:
            break
    return max(size, 1.0)


def diagonal_basis(surface: Objective, point: Vector, moving: Vector) -> Matrix:
    """One column for each moving coordinate, as long as that axis's scale."""
    height, indices = surface.value(point), np.flatnonzero(moving)
    basis = np.zeros((len(point), len(indices)))
    for column, index in enumerate(indices):
        basis[index, column] = axis_scale(surface, point, height, index)
    return basis


def difference_step(point: Vector, basis: Matrix, slope: Vector) -> Vector:
    """For each column, a step that rounding in the point or the slope cannot swallow."""
    moved = basis != 0
    ratios = np.where(moved, abs(point)[:, None] / np.where(moved, abs(basis), 1), inf)
    return np.maximum(max(1e-4, 1e-7 * sqrt(slope.dot(slope))), 1e4 * _EPSILON * ratios.min(0))


def bending(
    surface: Objective, point: Vector, basis: Matrix, steps: Vector, slope: Vector | None = None
) -> tuple[Matrix, Vector]:
    """Minus the Hessian in `basis`, not yet symmetric, and the steps that were usable.

    The differences are one-sided if the slope at the point is given, else central.
    """
    rows, used = np.zeros((len(steps), len(steps))), steps.copy()
    for index, column in enumerate(basis.T):
        for _ in range(14):
            step = used[index] * column
            ahead = surface.slope(point + step, basis)[1]
            behind = surface.slope(point - step, basis)[1] if slope is None else slope
            row = (behind - ahead) / ((2 if slope is None else 1) * used[index])
            if isfinite(row.dot(row)):
                rows[index] = row
                break
            used[index] /= -10
    return rows, abs(used)


def symmetric(matrix: Matrix) -> Matrix:
    return (matrix + matrix.T) / 2


def jitters(point: Vector, moving: Vector) -> list[Vector]:
    """Points that differ from `point` by rounding alone."""
    signs = np.where(np.arange(len(point)) % 2, -1.0, 1.0)
    ulps = 2 * _EPSILON * point * moving
    return [point + ulps * signs, point - ulps, point - 2 * ulps * signs]


def rounding_error(surface: Objective, point: Vector) -> float:
    """The rounding error in the surface's height near `point`."""
    level = surface.value(point)
    moving = ~surface.integer & ~surface.on_bound(point)
    others = jitters(point, moving)
    # Differences of huge log gammas are so coarse that a few ulps may not change them.
    if (huge := moving & (point > 1e5) & (surface.lower == 0)).any():
        others += [point * (1 + 1e-13 * step * huge) for step in range(1, 7)]
    return max(filter(isfinite, (abs(surface.value(at) - level) for at in others)), default=0.0)


def measure(surface: Objective, point: Vector, basis: Matrix) -> Hessian:
    """The curvature at `point`, within the span of `basis`, which need only be a rough guess."""
    flat = basis[:, :0]
    units = None
    slope, noise, shortening = np.zeros(0), 0.0, 1.0
    for _ in range(12):
        if not basis.shape[1]:
            return Hessian(basis, flat, np.zeros(0), 0.0)
        slope = surface.slope(point, basis)[1]
        nearby = [
            surface.slope(other, basis)[1] - slope
            for other in jitters(point, basis.any(axis=1))[:2]
        ]
        noise = float(np.nan_to_num(np.linalg.norm(nearby, axis=1), nan=0, posinf=1e9).max())
        shortest = max(3e3 * noise, 1e-7)
        step = min(max(max(2 * noise ** (1 / 3), 1e-4) * shortening, shortest), 0.5)
        steps = np.full(len(slope), step)
        matrix, used = bending(surface, point, basis, steps)
        bends, axes = np.linalg.eigh(symmetric(matrix))
        turn = axes / np.sqrt(np.maximum(abs(bends), 1e-6))
        basis, slope = basis @ turn, slope @ turn
        if abs(bends).min() > 0.1 and abs(bends).max() < 10:
            # In a sharply curved valley higher derivatives leak in, and they break the symmetry.
            if abs(matrix - matrix.T).max() > 2e-5 + 10 * noise / step and step > 2 * shortest:
                shortening /= 10
                continue
            uphill = basis[:, 0] if bends[0] < 0 else None
            return Hessian(basis, flat, slope, noise, uphill, bent=shortening < 1)
        if abs(bends).min() < 1e-3:
            moving = basis.any(axis=1)
            if units is None:
                units = np.where(moving, diagonal_basis(surface, point, moving).sum(axis=1), 1.0)
            cramped = (axes**2).T @ (used < 1e-3 * steps) > 0.5
            long = np.linalg.norm(basis / units[:, None], axis=0) > _FLAT
            gone = long | (cramped & (abs(bends) < 1e-3))
            flat, basis, slope = np.hstack([flat, basis[:, gone]]), basis[:, ~gone], slope[~gone]
    return Hessian(basis, flat, slope, noise, settled=False)
