"""From one start to one local maximum, polished to rounding and judged by its own derivatives."""

from dataclasses import replace
from math import inf, isfinite
from typing import Any

import numpy as np
import scipy.linalg
from scipy.optimize import minimize

from bayes_vs_mle.numerics.ascent import ascend, ascend_integers
from bayes_vs_mle.numerics.differences import Matrix, Vector
from bayes_vs_mle.numerics.hessian import Hessian, diagonal_basis, measure_hessian, rounding_error
from bayes_vs_mle.numerics.local_maximum import LocalMaximum, Status
from bayes_vs_mle.numerics.objective import Objective
from bayes_vs_mle.numerics.sqp import sqp
from bayes_vs_mle.numerics.tolerances import GAIN, NOISE_MARGIN, TIE, AscentOptions

_MOST_ASCENTS = 6
_WARM, _POLISH = AscentOptions(warm=True), AscentOptions(gain=1e-13, iterations=90)
_STATIONARY, _TOO_NOISY = 1e-4, 0.3  # the gradient, and its rounding error, in standard errors
_SADDLE_STEPS = (1.0, -1.0, 0.1, -0.1, 0.01, -0.01)
_PROGRESS = 0.8  # the share of the squared gradient that a last Newton step may leave
_PARALLEL = 1e-7  # a relative singular value
_AWAY, _COLLAPSE_GAIN = 1e4, 0.01  # a factor on the distance from a bound, and the loss there
_PEAK_RATIOS = (3, 5)  # Twice as far on a log scale, a peak loses 4 times as much and a pole twice.
_MOST_SIMPLEX_SIZE, _SIMPLEX_RUNS, _SIMPLEX_CALLS, _SIMPLEX_SECONDS = 20, 3, 1000, 2.0


def maximise(
    objective: Objective,
    start: Vector,
    basis: Matrix | None = None,
    integers: bool = True,
    diverging: Vector | None = None,
) -> LocalMaximum:
    """`basis` holds likely standard errors, if known. Without `integers`, those stay at `start`."""
    if integers and objective.integer.any():
        start, basis = ascend_integers(objective, start).point, None
    natural = objective.boxed()
    found = ascend(objective, start, AscentOptions(warm=basis is not None), basis, None, diverging)
    for turn in range(1, _MOST_ASCENTS + 1):
        if not isfinite(found.value):
            break
        if (collapsed := _collapsed(natural, found)).any():
            return replace(found, status="unbounded", collapsed=collapsed)
        found, onward = _polished(natural, found)
        if onward is None or turn == _MOST_ASCENTS:
            break
        basis = found.basis if turn % 2 else None  # The basis may be what misleads.
        again = ascend(objective, onward, _WARM, basis, diverging=found.diverging)
        if again.value < found.value - TIE.absolute:
            break
        found = again
    return found


def _polished(objective: Objective, found: LocalMaximum) -> tuple[LocalMaximum, Vector | None]:
    """Newton steps in the coordinates as declared. Also gives a point to go on from, if need be."""
    point, basis, state = found.point, found.basis, None
    smooth, along, arrived = objective, basis, True
    if objective.constraints is not None:
        ascent, state = sqp(objective, point, basis, _POLISH, np.zeros(len(point)))
        point, basis, smooth = ascent.point, ascent.basis, state.lagrangian(objective)
        arrived, along = ascent.arrived or found.converged, basis
        if state.active.any():
            along = _tangents(basis, state.normals)
            point = _with_exact_zeros(objective, point, basis, along)
    hessian, value = measure_hessian(smooth, point, along), objective.value(point)
    slack = GAIN.at(value) + NOISE_MARGIN * hessian.noise
    point, gradient = _newton_steps(objective, smooth, point, hessian, value - slack)
    hessian, value = replace(hessian, gradient=gradient), objective.value(point)
    arrived &= bool(np.linalg.norm(gradient) < _STATIONARY + 10 * hessian.noise)
    status: Status = "converged" if arrived else "stalled"
    status = "imprecise" if hessian.noise > _TOO_NOISY else status
    if objective.constraints is None and not hessian.flat.size:
        basis = hessian.basis
    found = replace(found, point=point, value=value, basis=basis, status=status)
    found = replace(found, active_set=state, hessian=hessian)
    if hessian.uphill is not None:  # A symmetric start, as for a mixture's means, ends on a saddle.
        for trial in point + np.outer(_SADDLE_STEPS, hessian.uphill):
            if objective.value(trial) > value + slack:
                return replace(found, status="stalled"), trial
    return found, point if status == "stalled" else None


def _newton_steps(
    objective: Objective, smooth: Objective, point: Vector, hessian: Hessian, floor: float
) -> tuple[Vector, Vector]:
    """Values no longer differ this near the top, so the gradient judges the steps."""
    best = trial, gradient = point, hessian.gradient
    misses = 0
    while 0 < gradient.dot(gradient) < 1 and misses < 2:
        trial = trial + hessian.basis @ gradient
        gradient = smooth.gradient(trial, hessian.basis)[1]
        flatter = gradient.dot(gradient) < _PROGRESS * best[1].dot(best[1])
        if flatter and objective.value(trial) > floor:
            best, misses = (trial, gradient), 0
        else:
            misses += 1
    return best


def _tangents(basis: Matrix, normals: Matrix) -> Matrix:
    """The directions in the span of `basis` that leave the active rows unchanged."""
    unit = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    along = basis @ scipy.linalg.null_space(unit, _PARALLEL)
    along[np.linalg.norm(along, axis=1) < _PARALLEL * np.linalg.norm(basis, axis=1)] = 0
    return along


def _with_exact_zeros(objective: Objective, point: Vector, basis: Matrix, along: Matrix) -> Vector:
    """Newton's method nears a kink at zero, such as the lasso's, without ever reaching it."""
    near = ~along.any(axis=1) & (abs(point) < GAIN.absolute * np.linalg.norm(basis, axis=1))
    zeroed = np.where(near, 0.0, point)
    return zeroed if objective.value(zeroed) > objective.value(point) - GAIN.absolute else point


def _collapsed(objective: Objective, found: LocalMaximum) -> Vector:
    """Flags the coordinates along which the objective rises without limit towards a bound."""
    point = found.point
    bound, touching = objective.nearer_bound(point), objective.on_bound(point)
    # An exact fit stops where the residuals are rounding error, and a wider scale cures the noise.
    noisy, flags = rounding_error(objective, point) > _TOO_NOISY, np.zeros(len(point), bool)
    for index in np.flatnonzero(np.isfinite(bound) & (noisy | touching)):
        away = np.tile(point, (2, 1))
        away[:, index] = bound[index] + _AWAY ** np.array([1, 2]) * (point[index] - bound[index])
        near, far = (found.value - objective.value(each) for each in away)
        if _COLLAPSE_GAIN < near < inf and touching[index]:
            flags[index] = not _PEAK_RATIOS[0] * near < far < _PEAK_RATIOS[1] * near
        elif _COLLAPSE_GAIN < near < inf:
            flags[index] = rounding_error(objective, away[0]) < _COLLAPSE_GAIN
    return flags


def nelder_mead(objective: Objective, best: LocalMaximum) -> LocalMaximum:
    """Go on without derivatives, where a jump or a black box's kink stops Newton's method."""
    boxed, size = objective.boxed(), int((~objective.integer).sum())
    calls = int(min(_SIMPLEX_CALLS * size, _SIMPLEX_SECONDS / objective.seconds))
    options: Any = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": calls, "adaptive": size > 2}
    options["initial_simplex"] = np.eye(size + 1, size)

    def cost(shift: Vector, origin: Vector, along: Matrix) -> float:
        return -boxed.value(origin + along @ shift)

    for _ in range(_SIMPLEX_RUNS if 0 < size <= _MOST_SIMPLEX_SIZE else 0):
        basis = diagonal_basis(boxed, best.point, ~objective.integer)
        result = minimize(cost, np.zeros(size), (best.point, basis), "Nelder-Mead", options=options)
        if -result.fun <= best.value + GAIN.absolute:
            break
        best = replace(best, point=best.point + basis @ result.x, value=-result.fun)
        polished = maximise(objective, best.point, integers=False)
        best = polished if polished.value >= best.value - GAIN.absolute else best
    return best
