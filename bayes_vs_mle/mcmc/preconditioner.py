"""An affine map from coordinates in which the posterior is near a standard normal to free ones."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from bayes_vs_mle import numerics
from bayes_vs_mle.mcmc.unconstrained import LogDensity, UnconstrainedDensity
from bayes_vs_mle.numerics import Matrix, Objective, Vector, axis_scale, safe_gradient

MOST_DENSE = 300  # coordinates
_DRAWS_FOR_COVARIANCE = 20  # for each coordinate
_DECILE_RANGE = 2.56  # of a standard normal
_LEAST_SPREAD, _OUTLIER, _RIDGE = 1e-3, 4.0, 1e-4  # these keep a refit from draws well conditioned


@dataclass(frozen=True)
class Preconditioner:
    """free = centre + basis @ standard. `log_weight` is the Laplace estimate of its peak's mass."""

    centre: Vector
    basis: Any  # a matrix; when large, a sparse one or an operator
    log_weight: float = 0.0
    seconds: float = 0.0  # estimated, for an operator's product and its transpose's

    @classmethod
    def diagonal(
        cls, space: UnconstrainedDensity, centre: Vector, chosen: Any = True
    ) -> "Preconditioner":
        """From the `chosen` axes' own scales, for when no maximum is known."""
        value, whole, integer = space.value(), np.full(len(centre), inf), space.density.integer
        objective = Objective(value, safe_gradient(value), -whole, whole, integer)
        scales, top = np.ones(len(centre)), value(centre)
        for index in np.flatnonzero(~integer & chosen):
            scales[index] = axis_scale(objective, centre, top, index)
        return cls(centre, _diagonal(scales, len(scales) > MOST_DENSE))

    @property
    def dense(self) -> Matrix:
        return self.basis if self._is_dense else self.basis @ np.eye(len(self.centre))

    @property
    def _is_dense(self) -> bool:
        return isinstance(self.basis, np.ndarray)

    @property
    def entries(self) -> float:
        return inf if isinstance(self.basis, LinearOperator) else self.basis.size

    def log_density(self, function: LogDensity) -> LogDensity:
        """`function` in the standard coordinates. The sampler takes -inf as a rejection."""
        centre, basis = self.centre, self.basis
        transposed = np.ascontiguousarray(basis.T) if self._is_dense else basis.T

        def log_density(standard: Vector) -> tuple[float, Vector]:
            try:
                value, gradient = function(centre + basis.dot(standard))
            except numerics.NUMERICAL_FAILURES:
                return -inf, np.zeros(len(standard))
            return value, transposed.dot(gradient)

        return log_density

    def refitted(self, standard: Matrix) -> "Preconditioner":
        """Moved and reshaped to fit draws that were made with it."""
        middle, (count, size) = np.median(standard, axis=0), standard.shape
        spread = np.subtract(*np.quantile(standard, [0.9, 0.1], axis=0)) / _DECILE_RANGE
        spread, is_sparse = np.maximum(spread, _LEAST_SPREAD), not self._is_dense
        if is_sparse or count < _DRAWS_FOR_COVARIANCE * size:
            shape = _diagonal(spread, is_sparse)
        else:
            clipped = np.clip((standard - middle) / spread, -_OUTLIER, _OUTLIER)
            correlation = clipped.T @ clipped / count + _RIDGE * np.eye(size)
            shape = spread[:, None] * np.linalg.cholesky(correlation)
        shape = aslinearoperator(shape) if isinstance(self.basis, LinearOperator) else shape
        return replace(self, centre=self.centre + self.basis.dot(middle), basis=self.basis @ shape)


def _diagonal(entries: Vector, is_sparse: bool) -> Any:
    return sparse.diags_array(entries).tocsr() if is_sparse else np.diag(entries)
