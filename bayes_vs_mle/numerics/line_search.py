"""Backtracking line search (Nocedal and Wright, Numerical Optimization, 2006, chapter 3)."""

from collections.abc import Callable

from bayes_vs_mle.numerics.differences import Vector
from bayes_vs_mle.numerics.tolerances import Resolution

type _Trial[State] = Callable[[float], tuple[float, State]]

_MOST_TRIALS = 30
_SUFFICIENT = 1e-4  # the share of the promised gain that a step must deliver
_SHORTEST, _LONGEST = 0.1, 0.5  # of the next trial, as a share of the last
_NO_GAIN = Resolution(1e-20, 1e-15)
_LOG_STEP_BOUND = 4.0  # on a first trial, for a coordinate on a log scale


def bounded_length(direction: Vector, logarithmic: Vector) -> float:
    """The whole step, unless it would multiply a bounded coordinate many times over."""
    return _LOG_STEP_BOUND / max(_LOG_STEP_BOUND, float(abs(direction * logarithmic).max()))


def backtrack[State](
    trial: _Trial[State], floor: float, slope: float, length: float = 1.0, tries: int = _MOST_TRIALS
) -> tuple[float, float, State] | None:
    """The first length t that meets Armijo's condition f(t) > floor + c t slope, with f(t) and
    whatever else `trial(t)` gave; None if there is none.

    Each new length is the top of the parabola through the last trial, or half of it with no slope.
    """
    for _ in range(tries):
        (value, state), promised = trial(length), length * slope
        if value > floor + _SUFFICIENT * promised:
            return length, value, state
        if slope and promised < _NO_GAIN.at(floor):
            break
        top = promised / 2 / (floor + promised - value) if slope else _LONGEST
        length *= min(top, _LONGEST) if top > _SHORTEST else _SHORTEST
    return None
