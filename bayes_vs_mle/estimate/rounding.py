"""How large each coordinate can grow before rounding error swamps the objective.

Student's t past 10¹² degrees of freedom is such a region. Its values are noise, and some are higher
than the true maximum, so no search or sampler may be sent there.
"""

from dataclasses import replace
from math import inf

import numpy as np

from bayes_vs_mle import numerics
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import EPSILON, LocalMaximum, Matrix, Vector

_LADDER = 10.0 ** np.arange(1.1, 19)  # multiples of a coordinate's ordinary size
_SHAKES = 1 + EPSILON * np.array([0, 3, -7, 12, -18])
_NOISY = numerics.Resolution(1e-4, 1e-9)  # given the value, whose last digits do no harm
_SECONDS = 0.01  # estimated, for all the axes
_HUGE, _SETTLED = 1e7, 1e-2  # a multiple of the ordinary size; a change in value


def _ladder(marginal: Marginal, point: Vector, index: int, size: float) -> Matrix:
    """Three rows: levels of one coordinate, the objective there, and its rounding error."""
    levels, axis = size * _LADDER, np.arange(len(point)) == index
    values = marginal.values(np.where(axis, np.outer(levels, _SHAKES).reshape(-1, 1), point))
    values = values.reshape(len(levels), -1)
    return np.array([levels, values[:, 0], np.nan_to_num(np.ptp(values, axis=1), posinf=0)])


def trusted_box(marginal: Marginal, point: Vector, ordinary: Vector) -> Matrix:
    """`marginal.trusted`, narrowed by what the axes through `point` show."""
    objective, box = marginal.objective, marginal.trusted.copy()
    affordable = int(_SECONDS / marginal.row_seconds / _LADDER.size / _SHAKES.size)
    for side, index in np.argwhere(np.isinf(box) & ~objective.integer)[::-1][:affordable]:
        size = (2 * side - 1) * max(abs(ordinary[index]), 1.0)
        levels, values, noise = _ladder(marginal, point, index, size)
        if (is_noisy := noise > _NOISY.at(values)).any():
            box[side, index] = levels[is_noisy.argmax()]
    return box


def pulled_back(marginal: Marginal, found: LocalMaximum, ordinary: Vector) -> LocalMaximum:
    """`found`, with any coordinate that has run into rounding error, or far towards infinity for no
    gain, brought back to where the objective is still accurate and marked as diverging."""
    objective, sizes = marginal.objective, np.maximum(abs(ordinary), 1.0)
    point, diverging = found.point.copy(), found.diverging.copy()
    is_endless = np.isinf(np.where(point > 0, objective.upper, objective.lower))
    is_lost = (point < marginal.trusted[0]) | (point > marginal.trusted[1])
    is_huge = (abs(point) > _HUGE * sizes) & is_endless & ~objective.integer
    for index in np.flatnonzero(is_lost | is_huge).tolist():
        size = np.sign(point[index]) * sizes[index]
        levels, values, noise = _ladder(marginal, point, index, size)
        # The value has settled where its next step and its rounding error are both least.
        doubt = abs(np.diff(values)) + numerics.NOISE_MARGIN * np.maximum.accumulate(noise)[:-1]
        at = np.nan_to_num(doubt, nan=inf).argmin()
        is_level = doubt[at] < _SETTLED and values[at] > objective.value(point) - _SETTLED
        if is_lost[index] or (is_level and abs(levels[at]) < abs(point[index])):
            point[index], diverging[index] = levels[at], doubt[at] < _SETTLED
    if (point == found.point).all():
        # One that is flat for a while on its way up from a bound is not on its way to infinity.
        return replace(found, diverging=diverging & (abs(point) >= abs(ordinary)))
    return numerics.maximise(objective, point, diverging=diverging)
