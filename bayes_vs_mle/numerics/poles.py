"""Whether an ascent has ended beside a pole, where the objective rises without limit.

Near one, the objective falls as k log(1 + t / gap) on the line back towards an ordinary point. That
holds for a bound, a constraint, and several coordinates that shrink together.
"""

from math import exp, isfinite, log, log1p

import numpy as np

from bayes_vs_mle.numerics.differences import Vector
from bayes_vs_mle.numerics.objective import Objective
from bayes_vs_mle.numerics.tolerances import AS_ZERO

_NEAR, _MIDDLE, _FAR = 1e-6, 1e-5, 1e-4  # shares of the line
_LEAST_POWER, _STRAIGHT = 1e-3, 0.1  # k; and how much it may change between those shares
_WITHIN_GAP, _STILL_RISING = 0.2, 0.6  # a share of the gap; the share of a pole's fall there
_HUGE, _LARGER = 1e120, 1e5
_NO_GAP = 1e-10  # relative to the point: rounding has stopped the approach


def pole_at(objective: Objective, point: Vector, ordinary: Vector, stalled: bool) -> Vector:
    """Flags the coordinates that lead to it. An ascent that has not `stalled` must have come as
    near as rounding allows, since a support's edge can hold a maximum close to a pole."""
    line = (ordinary - point) * ~objective.integer
    found = _pole_along(objective, point, line, stalled)
    # Other coordinates may bend the fall over the whole line, but not over a small part of it.
    return found if found.any() else _pole_along(objective, point, _FAR * line, stalled)


def is_out_of_range(objective: Objective, point: Vector) -> bool:
    """Whether an ascent has been stopped by the range of floating-point numbers, on a ridge along
    which a coordinate shrinks or grows without end."""
    if not (abs(point) < _HUGE).all():
        return True
    if not (tiny := objective.on_bound(point) & (abs(point) < AS_ZERO)).any():
        return False
    larger = np.where(tiny, point * _LARGER, point)
    return abs(objective.value(larger) - objective.value(point)) > _LEAST_POWER


def overflows(objective: Objective, point: Vector) -> bool:
    """Whether the objective's arithmetic leaves the range of floating-point numbers at `point`."""
    seen: list[object] = []
    with np.errstate(over="call", under="call", call=lambda *event: seen.append(event)):
        objective.value(point)
    return bool(seen)


def _pole_along(objective: Objective, point: Vector, line: Vector, stalled: bool) -> Vector:
    none = np.zeros(len(point), bool)
    top, near, middle = (objective.value(point + t * line) for t in (0, _NEAR, _MIDDLE))
    if not (isfinite(power := (near - middle) / log(_MIDDLE / _NEAR)) and power > _LEAST_POWER):
        return none
    further = (middle - objective.value(point + _FAR * line)) / log(_FAR / _MIDDLE)
    if not (abs(further - power) < _STRAIGHT * power and top > near):
        return none
    step = _WITHIN_GAP * _NEAR * exp((near - top) / power) * line
    fall = top - objective.value(point + step)
    rising = stalled and fall > _STILL_RISING * power * log1p(_WITHIN_GAP)
    falls = np.array([top - objective.value(point + row) for row in np.diag(_FAR * line)])
    rising = rising and not (objective.on_bound(point) & (falls > power)).any()
    if not (rising or (abs(step) <= _NO_GAP * abs(point)).all()):
        return none
    bounded = (falls > power) & (abs(point - objective.nearer_bound(point)) < _FAR * abs(line))
    return bounded if bounded.any() else falls > power
