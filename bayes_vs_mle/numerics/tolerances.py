"""When two values of an objective differ, and when an ascent stops.

Objectives are log densities, so a change of 1/2 is one standard error whatever the units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

EPSILON = float(np.finfo(float).eps)
TINY = 1e-300  # keeps a divisor from zero
BOUND_MARGIN = 1e-100  # how far inside a bound of zero the objective is evaluated
AS_ZERO = 1e-90  # a number that only that margin keeps from zero
NOISE_MARGIN = 30  # A change must be this many times the rounding error to count.


@dataclass(frozen=True)
class Resolution:
    """The least change that counts, in an objective of a given size."""

    absolute: float
    relative: float

    def at(self, value: Any) -> Any:
        return self.absolute + self.relative * abs(value)


GAIN = Resolution(1e-9, 1e-13)  # A step that gains or loses less has left the value as it was.
TIE = Resolution(1e-6, 1e-12)  # Two maxima that differ by less are equally high.


@dataclass(frozen=True)
class AscentOptions:
    """How far one ascent goes."""

    gain: float = 1e-9  # It has arrived once Newton's step promises less than this.
    iterations: int = 400
    warm: bool = False  # The basis that is passed in already whitens the Hessian.
    log_scale: bool = True  # Bounded coordinates move on a log scale.
    stop: Callable[[np.ndarray, float], bool] | None = None  # given the point and its value
    pause: bool = False  # It returns early where a log-scale coordinate is losing its effect.

    def has_arrived(self, gain: float, value: float, ulps: float = 5) -> bool:
        return gain < self.gain + ulps * EPSILON * abs(value)
