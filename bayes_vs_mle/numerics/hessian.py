"""The Hessian by differences of the gradient, in a basis that is refined until it whitens it.

Each pass measures -H in the basis, and rescales the basis by that matrix's eigenvectors and values.
What is factorised last is near the identity, however ill-conditioned H is in the problem's units.
"""

from dataclasses import dataclass
from math import inf, isfinite, sqrt
from typing import Any

import numpy as np

from bayes_vs_mle.numerics.differences import STEP, Matrix, Vector, jacobian
from bayes_vs_mle.numerics.objective import Objective
from bayes_vs_mle.numerics.tolerances import EPSILON, Resolution

_MOST_PASSES, _MOST_SCALE_TRIALS = 12, 50
_WHITENED = 10.0  # The passes end with every eigenvalue within this factor of one.
_WEAK, _LEAST_EIGENVALUE = 1e-3, 1e-6  # An eigenvalue that may be zero; one that is taken no lower.
_FLAT = 2e11  # A direction this many times longer than the axes' own scales has no curvature.
_SHORTEST_STEP, _LONGEST_STEP, _STEP_OVER_NOISE = 1e-7, 0.5, 3e3
_ASYMMETRY = 2e-5  # More than this in -H shows that higher derivatives have leaked in.
_AXIS_CHANGE = Resolution(0.3, 1e-9)  # the second difference that an axis's scale is measured by
_SMALL, _MOST_GROWTH, _SCALE_RANGE = 1e-3, 1e6, (1e-150, 1e60)  # of the trial steps along an axis


@dataclass(frozen=True)
class Hessian:
    """`basis @ basis.T` is the inverse of minus the Hessian, the `flat` directions left out."""

    basis: Matrix
    flat: Matrix
    gradient: Vector  # along `basis`
    noise: float  # the rounding error in `gradient`
    uphill: Vector | None = None  # a direction of positive curvature, at a saddle
    converged: bool = True


def axis_scale(objective: Objective, point: Vector, value: float, index: int | np.integer) -> float:
    """The distance along one axis over which the second difference is about one."""
    wanted, size = max(_AXIS_CHANGE.absolute, _AXIS_CHANGE.relative * abs(value)), abs(point[index])
    step, short, long = _SMALL if size < _SMALL else 0.1 * size, 0.0, inf
    for _ in range(_MOST_SCALE_TRIALS):
        moved, changes = point.copy(), []
        for sign in (1, -1):
            moved[index] = point[index] + sign * step
            changes.append(objective.value(moved) - value)
        finite = [change for change in changes if isfinite(change)]
        second = abs(sum(finite)) if finite else inf
        if wanted / _WHITENED <= second <= wanted * _WHITENED:
            return step / sqrt(second)
        short, long = (step, long) if second < wanted else (short, step)
        if long < 3 * short or long < 2 * EPSILON * size:  # A jump lies between the two.
            return long
        # Take the step that would suit a parabola if it lies well inside the bracket, else bisect.
        growth = sqrt(wanted / second) if second else inf
        guess = step * min(max(growth, 1 / _MOST_GROWTH), _MOST_GROWTH)
        step = guess if short * 1.5 < guess < long / 1.5 else sqrt(short * long) or step / 10
        if not _SCALE_RANGE[0] < step < _SCALE_RANGE[1]:
            break
    return max(size, 1.0)


def diagonal_basis(objective: Objective, point: Vector, moving: Vector) -> Matrix:
    """One column for each moving coordinate, as long as that axis's scale."""
    value, indices = objective.value(point), np.flatnonzero(moving)
    basis = np.zeros((len(point), len(indices)))
    for column, index in enumerate(indices):
        basis[index, column] = axis_scale(objective, point, value, index)
    return basis


def forward_steps(point: Vector, basis: Matrix, gradient: Vector) -> Vector:
    """For each column, a step that rounding in the point or the gradient cannot swallow."""
    moved = basis != 0
    ratios = np.where(moved, abs(point)[:, None] / np.where(moved, abs(basis), 1), inf)
    least = max(STEP, _SHORTEST_STEP * sqrt(gradient.dot(gradient)))
    return np.maximum(least, EPSILON / STEP * ratios.min(0))


def curvature(
    objective: Objective, point: Vector, basis: Matrix, steps: Any, gradient: Vector | None = None
) -> Matrix:
    """-H in `basis`, not yet symmetric. Given the `gradient` here, the differences are forward."""
    return -jacobian(lambda x: objective.gradient(x, basis)[1], point, basis, steps, gradient)


def symmetric(matrix: Matrix) -> Matrix:
    return (matrix + matrix.T) / 2


def _last_digits_changed(point: Vector, moving: Vector) -> list[Vector]:
    signs, ulps = np.where(np.arange(len(point)) % 2, -1.0, 1.0), 2 * EPSILON * point * moving
    return [point + ulps * signs, point - ulps, point - 2 * ulps * signs]


def rounding_error(objective: Objective, point: Vector) -> float:
    """That of the objective's value near `point`."""
    value = objective.value(point)
    others = _last_digits_changed(point, ~objective.integer & ~objective.on_bound(point))
    return max(filter(isfinite, (abs(objective.value(at) - value) for at in others)), default=0.0)


def measure_hessian(objective: Objective, point: Vector, basis: Matrix) -> Hessian:
    """The Hessian at `point`, within the span of `basis`, which need only be a rough guess."""
    flat, units = basis[:, :0], None
    gradient, noise, shortening = np.zeros(0), 0.0, 1.0
    for _ in range(_MOST_PASSES):
        if not basis.shape[1]:
            return Hessian(basis, flat, np.zeros(0), 0.0)
        gradient, moving = objective.gradient(point, basis)[1], basis.any(axis=1)
        nearby = [objective.gradient(x, basis)[1] for x in _last_digits_changed(point, moving)[:2]]
        noise = float(np.nan_to_num(np.linalg.norm(nearby - gradient, axis=1), posinf=1e9).max())
        # The cube root of the noise balances rounding against truncation in a central difference.
        shortest = max(_STEP_OVER_NOISE * noise, _SHORTEST_STEP)
        step = min(max(max(2 * noise ** (1 / 3), STEP) * shortening, shortest), _LONGEST_STEP)
        matrix = curvature(objective, point, basis, step)
        values, axes = np.linalg.eigh(symmetric(matrix))
        turn = axes / np.sqrt(np.maximum(abs(values), _LEAST_EIGENVALUE))
        basis, gradient = basis @ turn, gradient @ turn
        if abs(values).min() > 1 / _WHITENED and abs(values).max() < _WHITENED:
            # A sharply curved valley, as in NIST's Lanczos3, needs shorter steps.
            asymmetry = abs(matrix - matrix.T).max()
            if asymmetry > _ASYMMETRY + 10 * noise / step and step > 2 * shortest:
                shortening /= 10
                continue
            return Hessian(basis, flat, gradient, noise, basis[:, 0] if values[0] < 0 else None)
        if abs(values).min() < _WEAK:
            if units is None:
                units = np.where(moving, diagonal_basis(objective, point, moving).sum(axis=1), 1.0)
            gone = np.linalg.norm(basis / units[:, None], axis=0) > _FLAT
            flat = np.hstack([flat, basis[:, gone]])
            basis, gradient = basis[:, ~gone], gradient[~gone]
    return Hessian(basis, flat, gradient, noise, converged=False)
