"""Ascend an objective with kinks and constraints by sequential quadratic programming.

Each step solves a quadratic model of the Lagrangian with the kinks and constraints linearised. A
second-order correction then puts it exactly on the active ones (Nocedal and Wright, 2006, ch. 18).
"""

from dataclasses import dataclass, replace
from functools import partial
from math import inf, isfinite
from typing import Any, NamedTuple

import numpy as np

from bayes_vs_mle.numerics.bfgs import Ascent, is_nearing_limit
from bayes_vs_mle.numerics.differences import Matrix, Vector, jacobian
from bayes_vs_mle.numerics.hessian import forward_steps, symmetric
from bayes_vs_mle.numerics.line_search import backtrack, bounded_length
from bayes_vs_mle.numerics.objective import Constraints, Objective
from bayes_vs_mle.numerics.quadratic import Rows, solve_quadratic
from bayes_vs_mle.numerics.tolerances import GAIN, AscentOptions, Resolution

_DAMPING, _LEAST_DAMPING, _DAMPING_FACTOR = 1e-2, 1e-7, 30  # a floor under the model's curvature
_LEAST_EIGENVALUE = Resolution(1e-2, 1e-12)  # given the largest
_ROUNDING_ULPS = 45  # in the promised gain, which sums over the kinks
_DEPENDENT_ROWS = 1e-10  # a relative singular value
_MOST_HALVINGS, _MOST_CORRECTIONS = 40, 12


@dataclass(frozen=True)
class ActiveSet:
    """The kinks and constraints that a point rests on. `active` runs over both, kinks first.

    An active kink's sign lies between -1 and 1, where it makes the gradient zero.
    """

    signs: Vector
    multipliers: Vector
    active: Vector
    normals: Matrix  # the active rows' derivatives along the ascent's basis

    @property
    def kinks(self) -> Vector:
        return self.active[: len(self.signs)]

    @property
    def constraints(self) -> Vector:
        return self.active[len(self.signs) :]

    def lagrangian(self, objective: Objective) -> Objective:
        """An objective whose gradient is smooth here, and zero along the active set."""
        given = objective.constraints
        assert given is not None

        def gradient(point: Vector, basis: Matrix) -> tuple[float, Vector]:
            return 0.0, given.lagrangian(point, basis, self.signs, self.multipliers)[0]

        return replace(objective, gradient=gradient, constraints=None)


class _Step(NamedTuple):
    move: Vector
    back: Any  # the inverse Jacobian of the active rows
    active: Vector
    offsets: Vector  # of those rows


def sqp(
    objective: Objective, point: Vector, basis: Matrix, options: AscentOptions, logarithmic: Vector
) -> tuple[Ascent, ActiveSet]:
    """As `bfgs`, for an objective with `constraints`."""
    given = objective.constraints
    assert given is not None
    value, (kinks, margins) = objective.value(point), given.sides(point)
    count, none = len(kinks), np.zeros(len(margins))
    inactive = np.zeros(count + len(margins), bool)
    state = ActiveSet(np.where(kinks < 0, -1.0, 1.0), none, inactive, basis[:0])
    damping, arrived = _DAMPING, not basis.shape[1]
    for _ in range(options.iterations // 3 if not arrived and isfinite(value) else 0):
        gradient, offsets, weights, matrix, normals = _linearised(given, point, basis, state)
        if not np.isfinite(gradient).all():
            break
        weights = np.maximum(-weights, 0)  # A kink that opens upwards cannot hold a maximum.
        gradient = gradient - np.concatenate([-weights * state.signs, state.multipliers]) @ normals
        nearby = np.append(weights / np.hypot(1, weights * offsets[:count]), state.multipliers)
        turn, matrix = _rescaled(matrix, normals[nearby > 0] * nearby[nearby > 0, None], damping)
        basis, gradient, normals = basis @ turn, gradient @ turn, normals @ turn
        low, high = np.concatenate([-weights, none]), np.concatenate([weights, none + inf])
        normals[high == 0] = 0
        rows = Rows(offsets, normals, low, high)
        solved = solve_quadratic(gradient, matrix, rows, state.active & (high > 0))
        active, after = solved.active, offsets + normals @ solved.step
        gain = gradient @ solved.step - weights @ (abs(after[:count]) - abs(offsets[:count]))
        arrived = options.has_arrived(gain, value, _ROUNDING_ULPS)
        move = basis @ solved.step
        back = basis @ np.linalg.pinv(normals[active], _DEPENDENT_ROWS) if active.any() else None
        trial = partial(_corrected, objective, point, _Step(move, back, active, offsets[active]))
        length = bounded_length(move, logarithmic)
        # At convergence, the step is taken only to meet the active rows exactly.
        floor, tries = (value - GAIN.at(value), 1) if arrived else (value, _MOST_HALVINGS)
        found = backtrack(trial, floor, 0.0, length, tries)  # No parabola fits across kinks.
        length, value, point = found or (length if arrived else 0.0, value, point)
        signs = np.where(given.sides(point)[0] < 0, -1.0, 1.0)
        if length == 1:
            resting = -solved.multipliers[:count] / np.where(weights > 0, weights, 1)
            signs = np.where(active[:count], np.clip(resting, -1, 1), signs)
        state = ActiveSet(signs, solved.multipliers[count:], active, normals[active])
        if options.pause and not arrived and is_nearing_limit(gain, basis, logarithmic):
            return Ascent(point, value, basis, True, paused=True), state
        if arrived or (not found and damping >= 1) or (options.stop and options.stop(point, value)):
            break
        raised = min(max(damping * _DAMPING_FACTOR, _DAMPING), 1.0)
        damping = max(damping / _DAMPING_FACTOR, _LEAST_DAMPING) if length == 1 else raised
    return Ascent(point, value, basis, bool(arrived)), state


def _linearised(
    given: Constraints, point: Vector, basis: Matrix, state: ActiveSet
) -> tuple[Vector, Vector, Vector, Matrix, Matrix]:
    """The Lagrangian's gradient, the rows, the kinks' weights, -H and the rows' Jacobian."""

    def stacked(at: Vector) -> Vector:
        return np.concatenate(given.lagrangian(at, basis, state.signs, state.multipliers)[:3])

    *parts, weights = given.lagrangian(point, basis, state.signs, state.multipliers)
    here, size = np.concatenate(parts), basis.shape[1]
    rows = jacobian(stacked, point, basis, forward_steps(point, basis, here[:size]), here)
    return here[:size], here[size:], weights, -symmetric(rows[:, :size]), rows[:, size:].T


def _rescaled(matrix: Matrix, rows: Matrix, damping: float) -> tuple[Matrix, Matrix]:
    """A change of basis, and `matrix` made positive definite in the new one.

    A row of weight w confines a parameter to within 1/w, so nearby `rows` add to the curvature.
    """
    values, axes = np.linalg.eigh(matrix)
    sizes, directions = np.linalg.eigh((axes * abs(values)) @ axes.T + rows.T @ rows)
    turn = directions / np.sqrt(np.maximum(sizes, _LEAST_EIGENVALUE.at(sizes.max())))
    values, axes = np.linalg.eigh(turn.T @ matrix @ turn)
    return turn, (axes * np.maximum(abs(values), damping)) @ axes.T


def _corrected(objective: Objective, point: Vector, step: _Step, length: float) -> tuple[Any, Any]:
    """The value and point after this share of a step, with the active rows where it meant them."""
    assert objective.constraints is not None
    point, wanted, active = point + length * step.move, (1 - length) * step.offsets, step.active
    inwards, worst = np.zeros(len(wanted)), inf
    for turn in range(_MOST_CORRECTIONS if active.any() else 0):
        kinks, margins = objective.constraints.sides(point)
        rows = np.concatenate([kinks, margins])[active]
        outside = (np.flatnonzero(active) >= len(kinks)) & (rows < 0)
        miss = abs(rows - wanted).max()
        if not isfinite(miss) or (not outside.any() and (miss == 0 or miss > worst / 4)):
            break
        if turn > 1:  # Rounding can keep a margin just negative, as under uniform noise.
            inwards = np.where(outside, 3 * inwards - rows, inwards)
        point, worst = point - step.back @ (rows - wanted - inwards), miss
    return objective.value(point), point
