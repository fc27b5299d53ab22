"""Sum discrete latent variables out: in small independent blocks, or along chains.

All blocks take their k-th combination of states at once. In a chain, all even places take one state
and all odd places another, so K² evaluations give every link's table (Rabiner, 1989).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import inf, isfinite, nan, prod

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_vs_mle.marginal.chains import backward, forward, path_order, traced
from bayes_vs_mle.marginal.integrator import IntractableError
from bayes_vs_mle.marginal.whole import Whole
from bayes_vs_mle.model import Linear
from bayes_vs_mle.numerics import NUMERICAL_FAILURES, Matrix, Vector, places_in_groups, row_numbers

MOST_COMBINATIONS, MOST_TERMS = 1024, 20_000_000  # of states; terms at all of those together
_OVERHEAD_SECONDS = 1e-4  # estimated


class _Blocks:
    """`states` is (combination, variable). A table holds the sums of the terms by `groups`, as
    (combination, group), and `blank` is its value before those: -inf for a state that is none."""

    def __init__(self, links: sparse.csr_array, blocks: Vector, counts: Vector) -> None:
        places = places_in_groups(blocks, np.arange(len(blocks)))
        radices = [int(counts[places == at].max()) for at in range(places.max() + 1)]
        _check_size(prod(radices), links.shape[0])
        digits = np.array(list(product(*map(range, radices))))
        own = np.ones((blocks.max() + 2, len(radices)), int)  # The last group has no variable.
        own[blocks, places] = counts
        self.blank = np.where((digits[:, None] < own).all(axis=2), 0.0, -inf)
        self.states, self._blocks = np.minimum(digits[:, places], counts - 1), blocks
        self.groups = np.full(links.shape[0], len(own) - 1)
        self.groups[row_numbers(links)] = blocks[links.indices]

    def total(self, table: Matrix) -> float:
        tops = table.max(axis=0)
        return float((tops + np.log(np.exp(table - tops).sum(axis=0))).sum())

    def shares(self, table: Matrix) -> tuple[Matrix, Matrix]:
        """Each cell's probability, and flags for the `states` that have none."""
        shares = np.exp(table - table.max(axis=0))
        return shares / shares.sum(axis=0), shares[:, self._blocks] == 0

    def chosen(self, table: Matrix, rng: np.random.Generator | None) -> Vector:
        """A draw of the states, or with no `rng` the most probable."""
        best = (table + (rng.gumbel(size=table.shape) if rng else 0)).argmax(axis=0)
        return self.states[best[self._blocks], np.arange(len(self._blocks))]


class _Chains:
    """As `_Blocks`. All chains are laid end to end in `order`, and a group is the link from one
    place to the next. After the last comes a place with one state."""

    def __init__(self, links: sparse.csr_array, order: Vector, counts: Vector) -> None:
        self._count, self._rank, size = int(counts.max()), np.argsort(order), len(order)
        _check_size(self._count**2, links.shape[0])
        digits = np.array(list(product(range(self._count), repeat=2)))
        self.states = np.minimum(digits[:, self._rank % 2], counts - 1)
        is_state = digits[:, np.arange(size + 1) % 2] < np.append(counts[order], 1)
        self.blank = np.where(is_state[:, :-1] & is_state[:, 1:], 0.0, -inf)
        self.groups = np.full(links.shape[0], size - 1)
        np.minimum.at(self.groups, row_numbers(links), self._rank[links.indices])

    def _turned(self, cube: np.ndarray) -> np.ndarray:
        """Between (link, even state, odd state) and (link, this state, the next)."""
        cube = np.array(cube, order="C")
        cube[1::2] = cube[1::2].swapaxes(1, 2).copy()
        return cube

    def _cube(self, table: Matrix) -> np.ndarray:
        return self._turned(table.T.reshape(-1, self._count, self._count))

    def total(self, table: Matrix) -> float:
        return float(forward(self._cube(table), False)[-1, 0])

    def shares(self, table: Matrix) -> tuple[Matrix, Matrix]:
        cube = self._cube(table)
        pairs = backward(cube, forward(cube, False))
        is_void = pairs.sum(axis=2)[self._rank, self.states] == 0
        return self._turned(pairs).reshape(len(cube), -1).T, is_void

    def chosen(self, table: Matrix, rng: np.random.Generator | None) -> Vector:
        cube = self._cube(table)
        noise = rng.gumbel(size=cube.shape[:2]) if rng else np.zeros(cube.shape[:2])
        return traced(cube, forward(cube, rng is None), noise)[self._rank]


def _check_size(combinations: int, terms: int) -> None:
    if combinations > MOST_COMBINATIONS or combinations * terms > MOST_TERMS:
        raise IntractableError(
            "they are discrete, form no chain of few states, and have too many combinations to sum"
        )


@dataclass(frozen=True)
class _States:
    """A `Conditional`."""

    linear: Linear
    table: Matrix
    owner: "Enumeration"
    spread: None = None

    @property
    def point(self) -> Vector:
        return self.owner.placed(self, None)

    def draw(self, rng: np.random.Generator) -> Vector:
        return self.owner.placed(self, rng)


class Enumeration:
    """An `Integrator`."""

    is_exact = True
    description = "exactly, by summing; the states shown are the most probable ones"

    def __init__(self, whole: Whole) -> None:
        self._whole, self._joint, links = whole, whole.joint, whole.joint.links
        self._lowest, highest = whole.density.states()
        if not np.isfinite(counts := highest - self._lowest + 1).all():
            raise IntractableError("they are whole numbers with no fixed bounds")
        if (longest := np.diff(links.indptr).max()) > np.log2(MOST_COMBINATIONS):
            _check_size(2 ** int(longest), 0)
        neighbours, counts = sparse.csr_array(links.T @ links), counts.astype(int)
        blocks = connected_components(neighbours, directed=False)[1]
        order = path_order(neighbours) if np.bincount(blocks).max() > 2 else None
        self._layout = (
            _Blocks(links, blocks, counts) if order is None else _Chains(links, order, counts)
        )
        self._rows, groups = self._lowest + self._layout.states, self._layout.groups
        shape = self._layout.blank.shape[1], len(groups)
        self._sums = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(shape[1]))), shape)
        self.seconds = _OVERHEAD_SECONDS + 3 * self._joint.term_seconds(len(self._rows))
        self._states_at = lru_cache(maxsize=1)(self._tabulated)

    def near(self, point: Vector) -> "Enumeration":
        return self

    def sequential(self) -> "Enumeration":
        return self

    def is_precise(self, point: Vector) -> bool:
        return True

    def is_mixed_model(self, point: Vector) -> bool:
        return False

    def refined(self, points: Sequence[Vector], tolerance: float) -> "Enumeration":
        return self

    def error(self, point: Vector) -> float:
        return 0.0

    def _tabulated(self, parameters: bytes) -> tuple[float, _States | None]:
        try:
            if (linear := self._whole.linear(point := np.frombuffer(parameters))) is None:
                return -inf, None
            table = self._layout.blank + (self._sums @ self._joint.terms(point, self._rows).T).T
        except NUMERICAL_FAILURES:
            return -inf, None
        value = linear.constant + self._layout.total(table)
        return (value, _States(linear, table, self)) if isfinite(value) else (-inf, None)

    def _at(self, point: Vector) -> tuple[float, _States | None]:
        return self._states_at(np.where(self._joint.latent, 0.0, point).tobytes())

    def conditional(self, point: Vector) -> _States | None:
        return self._at(point)[1]

    def placed(self, found: _States, rng: np.random.Generator | None) -> Vector:
        point = found.linear.point.copy()
        point[self._joint.latent] = self._lowest + self._layout.chosen(found.table, rng)
        return point

    def value(self, point: Vector) -> float:
        return self._at(point)[0]

    def value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        """The joint density's gradient, averaged over the states (Fisher's identity)."""
        (value, found), joint = self._at(point), self._joint
        if found is None or not joint.has_gradient:
            return value, np.full(len(point), nan)
        (shares, is_void), rows = self._layout.shares(found.table), self._rows
        if is_void.any():  # An impossible state may have no gradient, so another stands in.
            rows = np.where(is_void, found.point[joint.latent], rows)
        own = joint.weighted_gradient(point, rows, shares[:, self._layout.groups])[0]
        nothing = np.zeros(joint.pattern.nnz)
        return value, self._whole.gradient(found.linear, own, nothing, nothing)

    def verify(self, point: Vector) -> None:
        """At a draw of the states, each term must be the one that the table was made from."""
        if (found := self.conditional(point)) is None:
            return
        drawn, links = found.draw(np.random.default_rng(0)), self._joint.links
        misses = links.astype(float) @ (self._rows != drawn[self._joint.latent]).T
        terms = self._joint.terms(point, self._rows)[misses.argmin(axis=1), np.arange(len(misses))]
        self._whole.verify(drawn, found.linear.constant + terms.sum())
