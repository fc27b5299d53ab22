"""The sparse Cholesky factor L of a matrix with a fixed pattern, and its selected inverse.

Columns are eliminated in minimum-degree order, left-looking (Davis, 2006). The last ones, which
fill in, form one dense block for LAPACK. The inverse on the pattern of L follows from Takahashi's
recursion.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import int64
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import spilu

from bayes_vs_mle.numerics.differences import Matrix, Vector
from bayes_vs_mle.numerics.kernels import kernel, unsigned

MOST_ENTRIES = 20_000_000
_HUB = 10  # times the root of the size: a column with more entries goes last
_BLAS_GAIN, _LEAST_DENSE = 20, 16  # over a scalar loop; columns
STEP_SECONDS = 1.2e-9  # estimated, for one multiplication in a loop


class TooLargeError(Exception):
    """The factor would have more than `MOST_ENTRIES`."""


@dataclass(frozen=True)
class Elimination:
    """Where L is stored. Column j is original column `order[j]`, and lies from `begin[j]`, its
    diagonal, to `end[j]`. From `lead` on, the columns are those of a square array. `by_row` lists
    the entries left of each diagonal and of that array: the rows' starts, columns and places."""

    order: Vector
    begin: Vector
    end: Vector
    rows: Vector
    lead: int
    by_row: tuple[Vector, ...]
    seconds: float  # estimated, for one factorisation

    @cached_property
    def rank(self) -> Vector:
        return np.argsort(self.order)

    @cached_property
    def columns(self) -> Vector:
        """That of each stored entry."""
        size, counts = len(self.order), (self.end - self.begin).astype(int)
        counts[self.lead :] = size - self.lead
        return np.repeat(np.arange(size, dtype=np.int32), counts)

    def places(self, first: Vector, second: Vector) -> Vector:
        """Where these entries, numbered in elimination order, are stored; -1 if they are not."""
        size = np.int64(len(self.order))
        keys = self.columns * size + self.rows
        wanted = np.minimum(first, second) * size + np.maximum(first, second)
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[found] == wanted, found, -1)

    def _dense(self, stored: Vector) -> Matrix:
        size = len(self.order) - self.lead
        return stored[len(stored) - size**2 :].reshape(size, size).T

    def factorise(self, stored: Vector) -> bool:
        """Turn a matrix into its factor, in place. False if it is not positive definite."""
        if not _eliminate(self.begin, self.end, self.rows, self.lead, *self.by_row, stored):
            return False
        dense = self._dense(stored)
        return not (dense.size and lapack.dpotrf(dense, lower=1, clean=0, overwrite_a=1)[1])

    def solve(self, factor: Vector, vector: Vector, transposed: bool = False) -> Vector:
        """The inverse of L, or of its transpose, times a vector in elimination order."""
        result = np.array(vector, float)
        _substitute(self.begin, self.end, self.rows, factor, result, transposed)
        return result

    def selected_inverse(self, factor: Vector) -> Vector:
        inverse = factor.copy()
        if (dense := self._dense(inverse)).size:
            lapack.dpotri(dense, lower=1, overwrite_c=1)
        _takahashi(self.begin, self.end, self.rows, self.lead, factor, inverse)
        return inverse


def plan_elimination(pattern: sparse.csr_array) -> Elimination:
    """For a symmetric pattern."""
    size, order = pattern.shape[0], _minimum_degree(pattern)
    lower = sparse.csr_array(sparse.tril(pattern[order][:, order], -1))
    arrays = lower.indptr.astype(np.int64), lower.indices.astype(np.int64)
    counts, none = np.ones(size, np.int64), np.zeros(0, np.int64)
    if not _row_patterns(*arrays, size, MOST_ENTRIES, counts, np.zeros(size + 1, np.int64), none):
        raise TooLargeError
    sizes = np.arange(size, -1, -1.0)
    work = np.append(0, np.cumsum(counts**2.0)) / 2 + sizes**3 / 6 / _BLAS_GAIN + sizes**2
    is_usable = (sizes == 0) | ((sizes >= _LEAST_DENSE) & (sizes**2 <= 2 * MOST_ENTRIES))
    lead = int(np.where(is_usable, work, np.inf).argmin())
    starts, columns = np.zeros(size + 1, np.int64), np.zeros(counts[:lead].sum() - lead, np.int64)
    _row_patterns(*arrays, lead, MOST_ENTRIES, np.ones(size, np.int64), starts, columns)
    counts[lead:] = size - lead
    end = np.cumsum(counts)
    begin = end - counts + np.maximum(np.arange(size) - lead, 0)
    rows, by_column = np.zeros(end[-1], np.uint32), np.argsort(columns, kind="stable")
    places = np.empty(len(columns), np.int64)
    places[by_column] = np.arange(len(columns)) + columns[by_column] + 1
    rows[begin[:lead]] = np.arange(lead)
    rows[places] = np.repeat(np.arange(size), np.diff(starts))
    rows[lead + len(columns) :] = np.tile(np.arange(lead, size), size - lead)
    begin, end, *by_row = map(unsigned, (begin, end, starts, columns, places))
    return Elimination(
        order, begin, end, rows, lead, tuple(by_row), STEP_SECONDS * (work[lead] + end[-1])
    )


def _minimum_degree(pattern: sparse.csr_array) -> Vector:
    size, degrees = pattern.shape[0], np.diff(pattern.indptr)
    is_hub = degrees > _HUB * np.sqrt(size)
    rest, hubs = np.flatnonzero(~is_hub), np.flatnonzero(is_hub)
    inner = sparse.csc_array(pattern[rest][:, rest], dtype=float)
    if inner.nnz > len(rest):
        # SciPy offers SuperLU's ordering only with a factor, so this one drops all that it can.
        options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
        dominant = sparse.csc_array(inner + 1e3 * size * sparse.eye_array(len(rest)))
        rest = rest[np.argsort(spilu(dominant, 1.0, 1.0, diag_pivot_thresh=0, **options).perm_c)]
    return np.append(rest, hubs[np.argsort(degrees[hubs], kind="stable")])


@kernel
def _row_patterns(
    starts: Vector,
    columns: Vector,
    lead: int,
    most: int,
    counts: Vector,
    ends: Vector,
    found: Vector,
) -> bool:
    """Walk up the elimination tree from each entry. It counts each column of L, and lists the rows'
    columns before `lead` if `found` has room. False if they are more than `most`."""
    size, total = len(counts), 0
    parent, seen = np.full(size, -1), np.full(size, -1)
    for row in range(size):
        seen[row] = row
        for at in range(starts[row], starts[row + 1]):
            column = columns[at]
            while column < lead and seen[column] != row:
                seen[column] = row
                counts[column] += 1
                if total < len(found):
                    found[total] = column
                total += 1
                if parent[column] < 0:
                    parent[column] = row
                column = parent[column]
        ends[row + 1] = total
        if total > most:
            return False
    return True


@kernel
def _eliminate(
    begin: Vector,
    end: Vector,
    rows: Vector,
    lead: int,
    starts: Vector,
    columns: Vector,
    places: Vector,
    stored: Vector,
) -> bool:
    """Factorise the columns before `lead`, and leave their Schur complement in the others."""
    work = np.zeros(len(begin))
    for column in range(len(begin)):
        for at in range(int64(starts[column]), int64(starts[column + 1])):
            entry = stored[places[at]]
            for below in range(int64(places[at]), int64(end[columns[at]])):
                work[rows[below]] += entry * stored[below]
        pivot = stored[begin[column]] - work[column] if column < lead else 1.0
        if not 0 < pivot < np.inf:
            return False
        scale = pivot**-0.5
        for at in range(int64(begin[column]), int64(end[column])):
            stored[at] = (stored[at] - work[rows[at]]) * scale
            work[rows[at]] = 0.0
    return True


@kernel
def _substitute(
    begin: Vector, end: Vector, rows: Vector, factor: Vector, vector: Vector, transposed: bool
) -> None:
    if transposed:
        for column in range(len(begin) - 1, -1, -1):
            total = vector[column]
            for at in range(int64(begin[column]) + 1, int64(end[column])):
                total -= factor[at] * vector[rows[at]]
            vector[column] = total / factor[begin[column]]
        return
    for column in range(len(begin)):
        entry = vector[column] = vector[column] / factor[begin[column]]
        for at in range(int64(begin[column]) + 1, int64(end[column])):
            vector[rows[at]] -= factor[at] * entry


@kernel
def _takahashi(
    begin: Vector, end: Vector, rows: Vector, lead: int, factor: Vector, inverse: Vector
) -> None:
    """Fill in the columns before `lead`, given the inverse in the others."""
    for column in range(lead - 1, -1, -1):
        first, last = int64(begin[column]) + 1, int64(end[column])
        for at in range(first, last):
            inverse[at] = 0.0
        for at in range(first, last):
            other, entry = int64(rows[at]), factor[at]
            place = int64(begin[other])
            total = inverse[place] * entry
            for below in range(at + 1, last):
                if other >= lead:
                    place = int64(begin[other]) + int64(rows[below]) - other
                while rows[place] != rows[below]:
                    place += 1
                total += inverse[place] * factor[below]
                inverse[below] += inverse[place] * entry
            inverse[at] += total
        scale, total = 1 / factor[first - 1], 0.0
        for at in range(first, last):
            inverse[at] *= -scale
            total += inverse[at] * factor[at]
        inverse[first - 1] = scale * (scale - total)
