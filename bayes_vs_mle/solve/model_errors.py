"""Errors that the model's own code raises while a search tries values far and wide.

A black box often fails at values that no sampler would visit. Such an error is set aside until the
peak is known. Then it is raised if it borders on values that matter, and reported if not.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from bayes_vs_mle.density.failures import NumericalError, is_from_model
from bayes_vs_mle.solve.surface import Vector, rounded, safe_value

_NEGLIGIBLE_DEPTH = 20.0  # in log density, below the peak
_MOST_KEPT = 2000
_MOST_FOLLOWED = 8
_MOST_HALVINGS = 200
_BORDER_PRECISION = 1e-3  # a share of its distance from the peak


class ModelErrors:
    """Points hold all of a density's coordinates."""

    def __init__(self, value: Callable[[Vector], float], integer: Vector) -> None:
        self._value, self._integer = value, integer
        self._kept: list[tuple[Vector, Exception]] = []
        self._peak: Vector | None = None

    @property
    def first(self) -> Exception | None:
        return self._kept[0][1] if self._kept else None

    def deferred(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` of a point, with the model's errors turned into numerical ones."""

        def call(point: Vector, *rest: Any) -> Any:
            try:
                return function(point, *rest)
            except Exception as error:
                if not is_from_model(error):
                    raise
                if self._peak is not None:
                    self._raise_if_near(self._peak, point, error)
                if len(self._kept) < _MOST_KEPT:
                    self._kept.append((point.copy(), error))
                raise NumericalError from error

        return call

    def judge(self, peak: Vector) -> None:
        """Raise an error that occurred near `peak`. Later ones are judged as they occur."""
        self._peak = peak
        if not self._kept:
            return
        gaps = abs(np.array([point for point, _ in self._kept]) - peak)
        distances = (gaps / np.maximum(np.median(gaps, axis=0), 1e-300)).max(axis=1)
        for at in np.argsort(distances)[:_MOST_FOLLOWED]:
            self._raise_if_near(peak, *self._kept[at])

    def _raise_if_near(self, peak: Vector, failed: Vector, error: Exception) -> None:
        """Bisect for the border of the failing region, unless the density has fallen before it."""
        value = safe_value(self._value)
        floor, inside, outside = value(peak) - _NEGLIGIBLE_DEPTH, 0.0, 1.0
        for _ in range(_MOST_HALVINGS if floor > -inf else 0):
            share = (inside + outside) / 2
            try:
                if value(rounded(peak + share * (failed - peak), self._integer)) < floor:
                    return
                inside = share
            except Exception as other:
                if not is_from_model(other):
                    raise
                outside, error = share, other
            if outside - inside < _BORDER_PRECISION * outside:
                break
        raise error
