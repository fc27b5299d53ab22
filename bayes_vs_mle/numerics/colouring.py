"""Read a sparse Jacobian or Hessian from a few products (Gebremedhin, Manne and Pothen, 2005).

Columns of one colour are multiplied together, and no entry that is wanted may be hidden by another.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_vs_mle.numerics.differences import Matrix, Vector
from bayes_vs_mle.numerics.kernels import kernel

_MOST_IN_PYTHON = 30_000  # steps of the greedy loop


@dataclass(frozen=True)
class Colouring:
    """The i-th entry of `pattern` is entry `rows[i]` of the product with seed `sources[i]`."""

    pattern: sparse.csr_array
    colours: Vector
    rows: Vector
    sources: Vector

    @property
    def count(self) -> int:
        return int(self.colours.max(initial=0)) + 1

    @property
    def seeds(self) -> Matrix:
        return (self.colours == np.arange(self.count)[:, None]).astype(float)

    def entries(self, products: Matrix) -> Vector:
        return products[self.sources, self.rows]


def row_numbers(matrix: sparse.csr_array) -> Vector:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def colouring(pattern: sparse.csr_array, symmetric: bool = False) -> Colouring:
    """An entry of a `symmetric` matrix is read from the shorter of its two rows."""
    pattern = sparse.csr_array(pattern, dtype=float).sorted_indices()
    rows, columns, lengths = row_numbers(pattern), pattern.indices, np.diff(pattern.indptr)
    wanted, width = np.ones(len(rows), bool), pattern.shape[1]
    if symmetric:
        rank = lengths.astype(np.int64) * width + np.arange(width)
        wanted = rank[rows] <= rank[columns]
    longest = np.bincount(rows[wanted]).max(initial=0)
    if lengths.max(initial=0) <= 1:
        colours = np.zeros(width, int)
    elif 2 * longest > width:
        colours = np.arange(width)
    else:
        every = sparse.csr_array((np.where(wanted, 2, 1), columns, pattern.indptr), pattern.shape)
        read, turned = sparse.csr_array(every == 2), sparse.csc_array(every)
        arrays = turned.indptr, turned.indices, turned.data, every.indptr, every.indices
        given = [each.astype(np.int64) for each in (*arrays, read.indptr, read.indices)]
        is_short = 2 * lengths[rows[wanted]].sum() < _MOST_IN_PYTHON
        (_greedy.py_func if is_short else _greedy)(*given, colours := np.full(width, -1))
    seeded, read_from = np.where(wanted, columns, rows), np.where(wanted, rows, columns)
    return Colouring(pattern, colours, read_from, colours[seeded])


@kernel
def _greedy(
    starts: Vector,
    rows: Vector,
    kinds: Vector,
    every_starts: Vector,
    every: Vector,
    read_starts: Vector,
    read: Vector,
    colours: Vector,
) -> None:
    """A wanted entry must differ from all in its row, and any other from the wanted ones."""
    barred = np.full(len(colours) + 1, -1)
    for column in range(len(colours)):
        for at in range(starts[column], starts[column + 1]):
            ends, others = (every_starts, every) if kinds[at] == 2 else (read_starts, read)
            for other in range(ends[rows[at]], ends[rows[at] + 1]):
                barred[colours[others[other]]] = column
        colour = 0
        while barred[colour] == column:
            colour += 1
        colours[column] = colour


def places_in_groups(groups: Vector, order: Vector) -> Vector:
    """For each entry, how many of its group come before it in `order`."""
    order, places = order[np.argsort(groups[order], kind="stable")], np.empty(len(order), int)
    places[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places
