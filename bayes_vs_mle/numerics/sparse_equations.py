"""H = A' V A with a sparse factor.

A few rows of A may be long, as is the sum in an ICAR field's constraint. They would fill H, so they
enter as an update of low rank: H = L (I + Q diag(gains) Q') L', with orthonormal Q.
"""

from functools import cached_property

import numpy as np
from numpy import int64
from scipy import sparse

from bayes_vs_mle.numerics.cholesky import (
    MOST_ENTRIES,
    STEP_SECONDS,
    TooLargeError,
    plan_elimination,
)
from bayes_vs_mle.numerics.colouring import row_numbers
from bayes_vs_mle.numerics.differences import Matrix, Vector
from bayes_vs_mle.numerics.kernels import kernel, unsigned

_LONG_ROW, _MOST_LONG = 200, 20  # entries; rows
_MOST_PRODUCTS = 4e9  # in A' V A
_CALL_SECONDS, _SCATTER = 1.5e-5, 3  # estimated; a product's cost in steps


class SparseEquations:
    """`Equations`. All that it holds is in elimination order."""

    def __init__(self, design: sparse.csr_array, weights: sparse.csr_array) -> None:
        lengths, is_alone = np.diff(design.indptr), np.diff(weights.indptr) == 1
        is_long = (lengths > _LONG_ROW) & is_alone & (weights.diagonal() != 0)
        is_long &= is_long.sum() <= _MOST_LONG
        self.long, self.is_triangular = np.flatnonzero(is_long).tolist(), not is_long.any()
        lengths, rows = np.where(is_long, 0, lengths), row_numbers(design)
        products = float((lengths[row_numbers(weights)] * 1.0) @ lengths[weights.indices])
        if products > _MOST_PRODUCTS or lengths.max(initial=0) ** 2.0 > 2 * MOST_ENTRIES:
            raise TooLargeError
        kept = np.flatnonzero(~is_long[rows])
        short = sparse.csr_array((kept + 1, (rows[kept], design.indices[kept])), design.shape)
        links = short.astype(bool)
        links = sparse.csr_array(links.T @ (weights.astype(bool) @ links))
        self.plan = plan = plan_elimination(links + sparse.eye_array(links.shape[0], dtype=bool))
        self.order, self.design, self.weights = plan.order, design, weights
        self.seconds = _CALL_SECONDS + plan.seconds + _SCATTER * STEP_SECONDS * products
        self.solve_seconds = STEP_SECONDS * float((plan.end - plan.begin).sum() + 5 * len(plan.end))
        by_column, columns = sparse.csc_array(short)[:, plan.order], plan.rank[design.indices]
        arrays = by_column.indptr, by_column.indices, by_column.data - 1, design.indptr, columns
        self.indices = [unsigned(each) for each in (*arrays, weights.indptr, weights.indices)]

    @cached_property
    def mirror(self) -> Vector:
        """For each entry of V, the place of its transpose."""
        return np.argsort(self.weights.indices, kind="stable")

    def factor(self, design: Vector, weights: Vector) -> "SparseFactor | None":
        plan, stored, none = self.plan, np.zeros(len(self.plan.rows)), np.zeros(0)
        _products(
            plan.begin, plan.end, plan.rows, *self.indices, design, weights, stored, none, none
        )
        found = SparseFactor(self, design, weights, stored)
        return found if np.isfinite(found.log_determinant) else None


class SparseFactor:
    """A `Factor`. Its determinant is NaN if H is not positive definite."""

    def __init__(
        self, equations: SparseEquations, design: Vector, weights: Vector, stored: Vector
    ) -> None:
        self._equations, self._plan = equations, equations.plan
        self._design, self._weights, self._stored = design, weights, stored
        plan, updates, sizes = equations.plan, [], []
        for row in equations.long:
            # Without the row, H may be singular, so one diagonal entry is lent and taken back.
            updates += [vector := self._row(row), anchor := np.zeros(len(vector))]
            anchor[at := abs(vector).argmax()] = 1
            sizes += [weights[equations.weights.indptr[row]], -(abs(stored[plan.begin[at]]) or 1.0)]
            stored[plan.begin[at]] -= sizes[-1]
        self.log_determinant, self._gains = np.nan, np.zeros(0)
        self._diagonal = stored[plan.begin]
        if not plan.factorise(stored):
            return
        if updates:
            whitened = np.transpose([plan.solve(stored, each) for each in updates])
            if not (np.isfinite(whitened).all() and np.isfinite(sizes).all()):
                return
            axes, triangle = np.linalg.qr(whitened)
            self._gains, turn = np.linalg.eigh(triangle * sizes @ triangle.T)
            self._axes = axes @ turn
        logs = 2 * np.log(stored[plan.begin]).sum() + np.log1p(self._gains).sum()
        self.log_determinant = float(logs)

    @property
    def least_pivot(self) -> float:
        return float((self._stored[self._plan.begin] ** 2 / self._diagonal).min())

    def _span(self, row: int) -> slice:
        return slice(*self._equations.design.indptr[row : row + 2])

    def _row(self, row: int) -> Vector:
        columns = self._plan.rank[self._equations.design.indices[self._span(row)]]
        return np.bincount(columns, self._design[self._span(row)], len(self._plan.order))

    def _updated(self, vector: Vector) -> Vector:
        if not self._gains.size:
            return vector
        return vector + self._axes @ (((1 + self._gains) ** -0.5 - 1) * (vector @ self._axes))

    def root(self, vector: Vector) -> Vector:
        plan = self._plan
        return plan.solve(self._stored, self._updated(vector[plan.order]), True)[plan.rank]

    def transposed_root(self, vector: Vector) -> Vector:
        plan = self._plan
        return self._updated(plan.solve(self._stored, vector[plan.order]))[plan.rank]

    @cached_property
    def _inverse(self) -> Vector:
        plan = self._plan
        inverse = plan.selected_inverse(self._stored)
        for at, gain in enumerate(self._gains):
            axis = plan.solve(self._stored, self._axes[:, at], True)
            inverse -= gain / (1 + gain) * axis[plan.rows] * axis[plan.columns]
        return inverse

    def derivatives(self) -> tuple[Vector, Vector]:
        plan, equations = self._plan, self._equations
        given = *equations.indices, self._design, self._weights, self._inverse
        of_weights, of_design = np.zeros(len(self._weights)), np.zeros(len(self._design))
        _products(plan.begin, plan.end, plan.rows, *given, of_weights, of_design)
        # Only the lower triangle was visited, so an entry of V has its share and its mirror's.
        of_weights = (of_weights + of_weights[equations.mirror]) / 2
        for row in equations.long:
            vector, at = self._row(row)[plan.rank], equations.weights.indptr[row]
            pulled = self.root(self.transposed_root(vector))
            of_weights[at], columns = vector @ pulled, equations.design.indices[self._span(row)]
            of_design[self._span(row)] = 2 * self._weights[at] * pulled[columns]
        return of_weights, of_design

    def variances(self, rows: sparse.csr_array) -> Vector:
        """From the selected inverse where that holds all that a row needs, or else by solving."""
        lengths, found = np.diff(rows.indptr), np.zeros(rows.shape[0])
        is_missing = np.zeros(len(found), bool)
        for length in np.unique(lengths[lengths > 0]).tolist():
            chosen = np.flatnonzero(lengths == length)
            if len(chosen) * length**2 > MOST_ENTRIES or length > _LONG_ROW:
                is_missing[chosen] = True
                continue
            at = rows.indptr[chosen, None] + np.arange(length)
            columns, entries = self._plan.rank[rows.indices[at]], rows.data[at]
            places = self._plan.places(columns[:, :, None], columns[:, None, :])
            found[chosen] = np.einsum("ri,rij,rj->r", entries, self._inverse[places], entries)
            is_missing[chosen] = (places < 0).any(axis=(1, 2))
        for row in np.flatnonzero(is_missing):
            span = slice(*rows.indptr[row : row + 2])
            whole: Matrix = np.bincount(rows.indices[span], rows.data[span], rows.shape[1])
            found[row] = (self.transposed_root(whole) ** 2).sum()
        return np.maximum(found, 0)


@kernel
def _products(
    begin: Vector,
    end: Vector,
    rows: Vector,
    column_starts: Vector,
    column_rows: Vector,
    column_places: Vector,
    row_starts: Vector,
    row_columns: Vector,
    weight_starts: Vector,
    weight_columns: Vector,
    design: Vector,
    weights: Vector,
    stored: Vector,
    of_weights: Vector,
    of_design: Vector,
) -> None:
    """Visit each product in the lower triangle of A' V A, column by column. It adds them up in
    `stored`; or, if the last two have room, gives there the derivatives of trace(stored H)."""
    work, backwards = np.zeros(len(begin)), len(of_design) > 0
    for column in range(len(begin)):
        if backwards:
            for at in range(int64(begin[column]), int64(end[column])):
                work[rows[at]] = stored[at] if rows[at] == column else 2 * stored[at]
        for at in range(int64(column_starts[column]), int64(column_starts[column + 1])):
            row, own = int64(column_rows[at]), column_places[at]
            for link in range(int64(weight_starts[row]), int64(weight_starts[row + 1])):
                other, scale = int64(weight_columns[link]), design[own] * weights[link]
                total = 0.0
                for entry in range(int64(row_starts[other]), int64(row_starts[other + 1])):
                    target = row_columns[entry]
                    if target < column:
                        continue
                    if backwards:
                        total += work[target] * design[entry]
                        of_design[entry] += work[target] * scale
                    else:
                        work[target] += scale * design[entry]
                if backwards:
                    of_weights[link] += total * design[own]
                    of_design[own] += total * weights[link]
        if not backwards:
            for at in range(int64(begin[column]), int64(end[column])):
                stored[at] = work[rows[at]]
                work[rows[at]] = 0.0
