"""Ascend to a nearby maximum in a box, by an active-set method over the bounds.

Bounded coordinates move on a log scale. One that loses its effect there is pinned to its bound or
marked as diverging, and is freed again if that gains. The result has no Hessian and is not checked.
"""

from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from bayes_vs_mle.numerics.bfgs import Ascent, bfgs
from bayes_vs_mle.numerics.box_transform import BoxTransform
from bayes_vs_mle.numerics.differences import Matrix, Vector
from bayes_vs_mle.numerics.hessian import axis_scale, diagonal_basis
from bayes_vs_mle.numerics.local_maximum import LocalMaximum, Status
from bayes_vs_mle.numerics.objective import Objective
from bayes_vs_mle.numerics.sqp import ActiveSet, sqp
from bayes_vs_mle.numerics.tolerances import GAIN, TIE, AscentOptions, Resolution

_POORLY_DETERMINED = 2.0  # on a log scale. After a longer move, BFGS's errors may be out of date.
_INWARD_SHARES = 10.0 ** -np.arange(7)  # of an axis's scale, tried from a bound
_OUTER, _INNER, _LEVEL_OUTWARDS = 8.0, (1e-2, 1e-4), 1e-7  # factors that test for divergence
_CLOSE_TO_BOUND = 0.5  # the loss in value there
_LEAVING_GAIN = Resolution(1e-10, 1e-14)
_MOST_SWEEPS, _LONGEST_JUMP = 20, 1e9  # over the integers


def ascend(
    objective: Objective,
    point: Vector,
    options: AscentOptions,
    basis: Matrix | None = None,
    fixed: Vector | None = None,
    diverging: Vector | None = None,
) -> LocalMaximum:
    """Integer and `fixed` coordinates stay as they are."""
    fixed = objective.integer if fixed is None else fixed | objective.integer
    diverging = np.zeros(objective.size, bool) if diverging is None else diverging & ~fixed
    point, options = objective.clip(point), replace(options, pause=True)
    for _ in range(8 + objective.size // 2):
        moving = ~fixed & ~diverging & ~objective.on_bound(point)
        ascent, state, scales = _ascend_moving(objective, point, basis, moving, options)
        point, value, basis, arrived = ascent.point, ascent.value, ascent.basis, ascent.arrived
        if not isfinite(value) or (options.stop and options.stop(point, value)):
            break
        if not (options.log_scale or arrived):
            options = replace(options, log_scale=True)
            continue
        drifting = scales > (_POORLY_DETERMINED if arrived else -1)
        touching = objective.on_bound(point)
        if arrived and not (ascent.paused or (drifting | touching | diverging).any()):
            break
        settled, value = _settle_bounds(objective, point, value, (drifting | touching) & ~fixed)
        tested = drifting & ascent.paused & (settled == point)
        settled, value, now = _settle_infinities(objective, settled, value, tested, diverging)
        if (now != diverging).any() or (moving & touching).any() or (settled != point).any():
            point, basis, arrived, diverging = settled, None, False, now
        elif ascent.paused:
            options = replace(options, pause=False)
        else:
            break
    if basis is None:
        moving = ~fixed & ~diverging & ~objective.on_bound(point)
        basis = diagonal_basis(objective.boxed(), point, moving)
    status: Status = "converged" if arrived else "stalled"
    return LocalMaximum(point, value, basis, status, diverging, np.zeros_like(fixed), state)


def _ascend_moving(
    objective: Objective, start: Vector, basis: Any, moving: Vector, options: AscentOptions
) -> tuple[Ascent, ActiveSet | None, Vector]:
    """Also gives each log-scale coordinate's standard error or its move, if larger; else -1."""
    box = BoxTransform(objective.lower, objective.upper, moving & options.log_scale)
    opened = box.objective(objective) if options.log_scale else objective.boxed()
    free = box.free(start)
    if basis is None or basis.shape[1] != moving.sum() or basis[~moving].any():
        basis, options = diagonal_basis(opened, free, moving), replace(options, warm=False)
    else:
        basis = box.free_basis(free, basis)
    if (stop := options.stop) is not None:
        options = replace(options, stop=lambda free, value: stop(box.point(free), value))
    arguments = opened, free, basis, options, box.bounded
    ascent, state = sqp(*arguments) if objective.constraints else (bfgs(*arguments), None)
    point, slopes, _, _ = box.constrain(ascent.point)
    spread = np.fmax(np.linalg.norm(ascent.basis, axis=1), abs(ascent.point - free))
    scales = np.where(box.bounded, spread, -1)
    basis = ascent.basis * slopes[:, None]
    return replace(ascent, point=objective.clip(point), basis=basis), state, scales


def _settle_bounds(
    objective: Objective, point: Vector, value: float, tested: Vector
) -> tuple[Vector, float]:
    """Pin the coordinates that lose nothing on their bound, and free those that gain by leaving it.

    Close to a bound, a log scale hides a gradient that points inwards, so those are tried as well.
    One with no effect, as the width of a peak of height zero, stays inside: pinned, it would hide
    the effect of the others.
    """
    slack = _LEAVING_GAIN.at(value)
    for index in np.flatnonzero(tested):
        low, high, pinned = objective.floor[index], objective.ceiling[index], point.copy()
        pinned[index] = low if point[index] - low <= high - point[index] else high
        if (level := objective.value(pinned)) < value - _CLOSE_TO_BOUND:
            continue
        reach = min(axis_scale(objective.boxed(), pinned, level, index), (high - low) / 2)
        inward = (np.arange(len(point)) == index) * (reach if pinned[index] == low else -reach)
        trials = pinned + np.outer(_INWARD_SHARES, inward)
        values = np.array(list(map(objective.value, trials)))
        if values.max() > max(value, level) + 2 * slack:
            point, value = trials[values.argmax()], values.max()
        elif abs(np.append(values, value) - level).max() <= slack:
            point = trials[0] if objective.on_bound(point)[index] else point
        elif level >= value - slack:
            point, value = pinned, level
    return point, value


def _settle_infinities(
    objective: Objective, point: Vector, value: float, tested: Vector, diverging: Vector
) -> tuple[Vector, float, Vector]:
    """Stop the coordinates that gain nothing by growing further; free those that gain by shrinking.

    Further out, a density such as Student's t in its degrees of freedom is mostly rounding error.
    """
    diverging, origins = diverging.copy(), objective.nearer_bound(point)
    for index in np.flatnonzero((tested | diverging) & np.isinf(objective.upper - objective.lower)):
        trials = np.tile(point, (1 + len(_INNER), 1))
        trials[:, index] = origins[index] + (point - origins)[index] * np.array([_OUTER, *_INNER])
        outer, *inner = map(objective.value, trials)
        loss, further = value - max(inner), value - min(inner)
        # Near a bound, in contrast, the loss is small and stops growing.
        is_far = loss > TIE.absolute and (further > 2 * loss or loss > _CLOSE_TO_BOUND)
        diverging[index] |= outer > value - _LEVEL_OUTWARDS and is_far
        if diverging[index] and loss < -TIE.absolute:
            point, value, diverging[index] = trials[1 + np.argmax(inner)], max(inner), False
    return point, value, diverging


def ascend_integers(
    objective: Objective, point: Vector, fixed: Vector | None = None
) -> LocalMaximum:
    """A compass search over the integers that are not `fixed`, refitting the rest at each trial."""
    options = AscentOptions(warm=True)
    best = ascend(objective, point, options, fixed=fixed)
    for _ in range(_MOST_SWEEPS):
        before = best
        for index in np.flatnonzero(objective.integer & (True if fixed is None else ~fixed)):
            step, axis = 1.0, np.arange(objective.size) == index
            while 1 <= step < _LONGEST_JUMP:
                for trial in (best.point + step * axis, best.point - step * axis):
                    found = ascend(objective, trial, options, best.basis, fixed)
                    if found.value > best.value + GAIN.absolute:
                        best, step = found, 2 * step
                        break
                else:
                    step = step // 2
        if best is before:
            break
    return best
