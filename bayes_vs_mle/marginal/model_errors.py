"""Errors that the model's own code raises while a search tries values far and wide.

A black box often fails at values that no sampler would visit. Such an error is set aside until the
peak is known. Then it is raised if it borders on values that matter, and reported if not. Failed
arithmetic counts as zero density, which is reported only if it borders on them.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from bayes_vs_mle.numerics import Vector, rounded, safe_value
from bayes_vs_mle.runtime import NumericalError, is_from_model, passed_user_code

_NEGLIGIBLE_DEPTH = 20.0  # in log density, below the peak
_MOST_KEPT = 2000
_MOST_FOLLOWED = 8
_MOST_HALVINGS = 200
_BORDER_PRECISION = 1e-3  # a share of its distance from the peak


type _Failure = tuple[Vector, BaseException]


class ModelErrors:
    """Points hold all of a density's coordinates."""

    def __init__(self, value: Callable[[Vector], float], integer: Vector) -> None:
        self._value, self._integer = value, integer
        self._errors: list[_Failure] = []
        self._arithmetic: list[_Failure] = []
        self._peak: Vector | None = None
        self.arithmetic_nearby: BaseException | None = None

    @property
    def first(self) -> BaseException | None:
        return self._errors[0][1] if self._errors else None

    def deferred(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` of a point, with the model's errors turned into numerical ones."""

        def call(point: Vector, *rest: Any) -> Any:
            try:
                return function(point, *rest)
            except NumericalError as error:
                if error.__cause__ and passed_user_code(error.__cause__):
                    _keep(self._arithmetic, point, error.__cause__)
                raise
            except Exception as error:
                if not is_from_model(error):
                    raise
                if self._peak is not None and (near := self._nearby(self._peak, [(point, error)])):
                    raise near from near.__cause__
                _keep(self._errors, point, error)
                raise NumericalError from error

        return call

    def judge(self, peak: Vector) -> None:
        """Raise an error that occurred near `peak`. Later ones are judged as they occur."""
        self._peak = peak
        if near := self._nearby(peak, self._errors):
            raise near
        self.arithmetic_nearby = self._nearby(peak, self._arithmetic)

    def _nearby(self, peak: Vector, failures: list[_Failure]) -> BaseException | None:
        """An error whose region borders on a density that is not negligible."""
        if not failures:
            return None
        gaps = abs(np.array([point for point, _ in failures]) - peak)
        distances = (gaps / np.maximum(np.median(gaps, axis=0), 1e-300)).max(axis=1)
        found = (self._border(peak, *failures[at]) for at in np.argsort(distances)[:_MOST_FOLLOWED])
        return next((error for error in found if error is not None), None)

    def _border(self, peak: Vector, failed: Vector, error: BaseException) -> BaseException | None:
        """Bisect for the border of the failing region; None if the density falls before it."""
        floor, inside, outside = safe_value(self._value)(peak) - _NEGLIGIBLE_DEPTH, 0.0, 1.0
        for _ in range(_MOST_HALVINGS if floor > -inf else 0):
            share = (inside + outside) / 2
            try:
                if not self._value(rounded(peak + share * (failed - peak), self._integer)) >= floor:
                    return None
                inside = share
            except NumericalError:
                if is_from_model(error):
                    return None
                outside = share
            except Exception as other:
                if not is_from_model(other):
                    raise
                outside, error = share, other
            if outside - inside < _BORDER_PRECISION * outside:
                break
        return error


def _keep(failures: list[_Failure], point: Vector, error: BaseException) -> None:
    if len(failures) < _MOST_KEPT:
        failures.append((point.copy(), error))
