"""Ascend a smooth objective by Newton steps, with the Hessian kept up to date by BFGS.

The inverse of minus the Hessian is held as B B', so that the step is B times the gradient along B,
and the update is a change of B (Brodlie, Gourlay and Greenstadt's product form, 1973).
"""

from dataclasses import dataclass
from math import inf, isfinite, sqrt

import numpy as np

from bayes_vs_mle.numerics.differences import Matrix, Vector
from bayes_vs_mle.numerics.hessian import curvature, forward_steps, symmetric
from bayes_vs_mle.numerics.line_search import backtrack, bounded_length
from bayes_vs_mle.numerics.objective import Objective
from bayes_vs_mle.numerics.tolerances import TIE, AscentOptions, Resolution

_MOST_DIFFERENCED = 300  # coordinates; with more, BFGS alone learns the Hessian
_LEAST_EIGENVALUE = Resolution(1e-3, 1e-9)  # given the largest
_LEAST_CURVATURE = 1e-4  # along a step, for it to update the Hessian
_TRUSTED_LENGTH = 20.0  # A step this far from Newton's length calls sooner for a fresh Hessian.
_LIMIT_GAIN, _LIMIT_SCALE = 2e-5, 50.0  # with a standard error this large on a log scale
_STILL_RISING, _MOST_DOUBLINGS = 0.3, 80  # the share of the slope that is left after a whole step
_FAR, _WORTH_GOING_FAR = 2.0, 0.03  # a move on a log scale, and the gain that it must bring


@dataclass(frozen=True)
class Ascent:
    """Where an ascent ended. `arrived` means that no gain above the tolerance was in sight."""

    point: Vector
    value: float
    basis: Matrix
    arrived: bool
    paused: bool = False


def bfgs_update(
    basis: Matrix, gradient: Vector, step: Vector, decrease: Vector
) -> tuple[Matrix, Vector]:
    """The new basis and `gradient` in it; `decrease` is how much the gradient fell over `step`."""
    along, length = float(step.dot(decrease)), float(step.dot(step))
    if not along > _LEAST_CURVATURE * length:
        return basis, gradient
    row = step / sqrt(along * length) - decrease / along
    return basis + basis.dot(step)[:, None] * row, gradient + gradient.dot(step) * row


def is_nearing_limit(gain: float, basis: Matrix, logarithmic: Vector) -> bool:
    """Whether a log-scale coordinate has lost its effect, on its way to a bound or to infinity."""
    return gain < _LIMIT_GAIN and ((basis**2).sum(axis=1) * logarithmic).max() > _LIMIT_SCALE**2


def bfgs(
    objective: Objective, point: Vector, basis: Matrix, options: AscentOptions, logarithmic: Vector
) -> Ascent:
    """Ascend within the span of `basis`. `logarithmic` flags the coordinates on a log scale."""
    (value, gradient), size = objective.gradient(point, basis), basis.shape[1]
    if not isfinite(value) or not size:
        return Ascent(point, value, basis, isfinite(value))
    period = 2 * size + 4  # steps between fresh Hessians, which cost about as much as they do
    age = 1 if options.warm else period
    for _ in range(options.iterations + 3 * size):
        if age >= period and size <= _MOST_DIFFERENCED:
            steps = forward_steps(point, basis, gradient)
            matrix = symmetric(curvature(objective, point, basis, steps, gradient))
            values, axes = np.linalg.eigh(matrix)
            turn = axes / np.sqrt(np.maximum(abs(values), _LEAST_EIGENVALUE.at(abs(values).max())))
            basis, gradient, age = basis @ turn, gradient @ turn, 0
        gain = float(gradient.dot(gradient))
        if options.has_arrived(gain, value):
            return Ascent(point, value, basis, True)
        if options.pause and is_nearing_limit(gain, basis, logarithmic):
            return Ascent(point, value, basis, True, paused=True)
        if options.stop is not None and options.stop(point, value):
            break
        found = _step(objective, Ascent(point, value, basis, False), gradient, logarithmic)
        if found is None:
            if age == 0 or size > _MOST_DIFFERENCED:
                break
            age = period
            continue
        length, value, (point, new) = found
        basis, gradient = bfgs_update(basis, new, length * gradient, gradient - new)
        age += 1 if 1 / _TRUSTED_LENGTH < length < _TRUSTED_LENGTH else period // 2
    return Ascent(point, value, basis, False)


def _step(
    objective: Objective, at: Ascent, gradient: Vector, logarithmic: Vector
) -> tuple[float, float, tuple[Vector, Vector]] | None:
    """The length, the new value, and the new point with its gradient."""
    point, value, basis = at.point, at.value, at.basis
    direction, slope = basis.dot(gradient), float(gradient.dot(gradient))

    def trial(length: float) -> tuple[float, tuple[Vector, Vector]]:
        level, new = objective.gradient(moved := point + length * direction, basis)
        return level if isfinite(new.dot(new)) else -inf, (moved, new)

    first = bounded_length(direction, logarithmic)
    found = backtrack(trial, value, slope, first) if isfinite(slope) else None
    if found is None or found[0] != first or found[2][1].dot(gradient) <= _STILL_RISING * slope:
        return found
    # Data in tiny units make the scales wrong by powers of ten, so such a step is doubled.
    (length, level, state), move = found, float(abs(direction * logarithmic).max())
    for _ in range(_MOST_DOUBLINGS):
        if length * move > _FAR and level - value < _WORTH_GOING_FAR:
            break
        higher, farther = trial(2 * length)
        if not higher > level + TIE.absolute:
            break
        value, length, level, state = level, 2 * length, higher, farther
    return length, level, state
