"""H = A' V A for sparse A and V with fixed patterns: its factor, inverse and derivatives.

`normal_equations` chooses between BLAS on dense arrays and a sparse factor. Both give a `Factor`.
"""

from copy import copy
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from bayes_vs_mle.numerics.cholesky import MOST_ENTRIES, STEP_SECONDS, TooLargeError
from bayes_vs_mle.numerics.colouring import row_numbers
from bayes_vs_mle.numerics.differences import Matrix, Vector
from bayes_vs_mle.numerics.sparse_equations import SparseEquations

_FLOP_SECONDS, _ENTRY_SECONDS, _CALL_SECONDS = 5e-11, 3e-9, 2e-5  # estimated
_NEGLIGIBLE_SECONDS = 1e-4  # The sparse factor cannot save enough of this to repay starting Numba.


class Factor(Protocol):
    """H, factorised. F is triangular in the equations' `order`, and F F' is the inverse of H."""

    log_determinant: float

    @property
    def least_pivot(self) -> float:
        """As a share of its entry of H. A small one has lost that many digits."""

    def root(self, vector: Vector) -> Vector:
        """F times `vector`."""

    def transposed_root(self, vector: Vector) -> Vector: ...

    def derivatives(self) -> tuple[Vector, Vector]:
        """Those of the log determinant, in the entries of V and in those of A."""

    def variances(self, rows: sparse.csr_array) -> Vector:
        """r' F F' r for each row r."""


class Equations(Protocol):
    """`seconds` is the estimate for one factor. `is_triangular` is false where F is not."""

    order: Vector
    seconds: float
    solve_seconds: float
    is_triangular: bool

    def factor(self, design: Vector, weights: Vector) -> Factor | None:
        """From the entries of A and V. None unless H is positive definite."""


def with_entries[Sparse](pattern: Sparse, entries: Vector) -> Sparse:
    """Ten times quicker than SciPy's constructor."""
    matrix = copy(pattern)
    matrix.data = entries  # type: ignore[attr-defined]
    return matrix


def normal_equations(design: sparse.csr_array, weights: sparse.csr_array) -> Equations:
    """Raises `TooLargeError` if neither way fits in memory."""
    (rows, size), lengths = design.shape, np.diff(design.indptr)
    dense = DenseEquations(design, weights)
    fits = size**2 <= 2 * MOST_ENTRIES and max(rows, weights.nnz) * size <= 4 * MOST_ENTRIES
    if fits and dense.seconds < _NEGLIGIBLE_SECONDS:
        return dense
    if fits and dense.seconds < STEP_SECONDS * (lengths[lengths < size] ** 2.0).sum():
        return dense
    try:
        found = SparseEquations(design, weights)
    except TooLargeError:
        if fits:
            return dense
        raise
    return dense if fits and dense.seconds < found.seconds else found


class DenseEquations:
    is_triangular = True

    def __init__(self, design: sparse.csr_array, weights: sparse.csr_array) -> None:
        self.design, self.weights, (rows, size) = design, weights, design.shape
        self.order, self.solve_seconds = np.arange(size), 4 * _FLOP_SECONDS * size**2
        flops, entries = 2 * rows * size**2 + size**3 / 3, (rows + weights.nnz) * size
        self.seconds = _CALL_SECONDS + _FLOP_SECONDS * flops + _ENTRY_SECONDS * entries

    @cached_property
    def places(self) -> Vector:
        return row_numbers(self.design) * self.design.shape[1] + self.design.indices

    def factor(self, design: Vector, weights: Vector) -> Factor | None:
        whole = np.zeros(self.design.shape)
        whole.ravel()[self.places] = design
        weighted = with_entries(self.weights, weights) @ whole
        lower, failed = lapack.dpotrf((whole.T @ weighted).T, lower=1, overwrite_a=1)
        found = None if failed else _DenseFactor(self, whole, weighted, lower)
        return found if found and np.isfinite(found.log_determinant) else None


class _DenseFactor:
    def __init__(
        self, equations: DenseEquations, design: Matrix, weighted: Matrix, lower: Matrix
    ) -> None:
        self._equations, self._design, self._weighted = equations, design, weighted
        self._lower, self.log_determinant = lower, 2 * float(np.log(lower.diagonal()).sum())

    @property
    def least_pivot(self) -> float:
        squares = self._lower**2
        return float((squares.diagonal() / squares.sum(axis=1)).min())

    def root(self, vector: Vector) -> Vector:
        return blas.dtrsv(self._lower, vector, lower=1, trans=1)

    def transposed_root(self, vector: Vector) -> Vector:
        return blas.dtrsv(self._lower, vector, lower=1)

    @cached_property
    def _root(self) -> Matrix:
        return lapack.dtrtri(self._lower, lower=1)[0].T

    def derivatives(self) -> tuple[Vector, Vector]:
        pattern, root = self._equations.weights, self._root
        whitened = self._design @ root
        pairs = whitened[row_numbers(pattern)], whitened[pattern.indices]
        pulled = self._weighted @ (root @ root.T)
        return np.einsum("ij,ij->i", *pairs), 2 * pulled.ravel()[self._equations.places]

    def variances(self, rows: sparse.csr_array) -> Vector:
        step = max(MOST_ENTRIES // 10 // rows.shape[1], 1)
        parts = (rows[first : first + step] @ self._root for first in range(0, rows.shape[0], step))
        return np.concatenate([np.zeros(0), *((part**2).sum(axis=1) for part in parts)])
