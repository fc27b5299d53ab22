"""Partial centring: coordinates in which each effect's spread does not move with the scales.

An effect that its data determine well is best sampled centred, and any other non-centred
(Papaspiliopoulos, Roberts and Sköld, 2007). Each takes its own place between the two, by the rate
at which its conditional spread grows with each scale, however the model was written.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_vs_mle.numerics import Matrix, Vector

type LogDensity = Callable[[Vector], tuple[float, Vector]]

_LEAST_RATE = 0.02


@dataclass(frozen=True)
class Stretch:
    """A free point is `pivot` + (point - `pivot`) exp(`rates` @ (point - `pivot`)). The scales have
    no rates of their own, and their pivot is the peak."""

    pivot: Vector
    rates: sparse.csr_array

    @classmethod
    def of(cls, pivot: Vector, scales: Vector, rates: Matrix) -> "Stretch":
        """`rates` has a column for each of the coordinates `scales`."""
        rows, columns = np.nonzero(abs(rates) > _LEAST_RATE)
        entries = rates[rows, columns], (rows, scales[columns])
        return cls(pivot, sparse.csr_array(entries, (len(pivot),) * 2))

    def logs(self, points: Matrix) -> Matrix:
        return (self.rates @ (points - self.pivot).T).T

    def forward(self, points: Matrix) -> Matrix:
        return self.pivot + (points - self.pivot) * np.exp(self.logs(points))

    def inverse(self, free: Vector) -> Vector:
        return self.pivot + (free - self.pivot) * np.exp(-self.logs(free))

    def log_density(self, function: LogDensity) -> LogDensity:
        pivot, scales = self.pivot, np.unique(self.rates.indices)
        rates = self.rates[:, scales].toarray().T  # Scales are few, and dense products are quicker.
        totals = rates.sum(axis=1)

        def log_density(point: Vector) -> tuple[float, Vector]:
            offsets = point - pivot
            factors = np.exp(offsets[scales].dot(rates))
            value, gradient = function(pivot + offsets * factors)
            gradient = gradient * factors
            gradient[scales] += rates.dot(gradient * offsets) + totals
            return value + totals.dot(offsets[scales]), gradient

        return log_density
