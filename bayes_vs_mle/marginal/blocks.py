"""Independent groups of latent variables, and the block-diagonal Hessian over them.

One Hessian-vector product gives one column of every block at once (Curtis, Powell and Reid, 1974).
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_vs_mle.marginal.integrator import IntractableError
from bayes_vs_mle.numerics import Matrix, Vector

MOST_COUPLED = 250
MOST_PROBED = 6000
_UNEXPLAINED = 1e-9  # the share of a Hessian-vector product that the blocks may leave out

type Product = Callable[[Vector], Vector]  # the Hessian at one point, times a direction


class Blocks:
    """`groups` numbers the block of each `latent` coordinate. `indices` holds their positions, as a
    (blocks, size) array for each size; a list of stacked matrices runs in the same order."""

    def __init__(self, latent: Vector, groups: Vector) -> None:
        self._latent, self._groups = latent, groups
        sizes, order = np.bincount(groups)[groups], np.argsort(groups, kind="stable")
        self.width, places = int(sizes.max()), np.flatnonzero(latent)[order]
        if self.width > MOST_COUPLED:
            reason = f"{self.width:,} of them are linked together, and the limit is {MOST_COUPLED}"
            raise IntractableError(reason)
        self.indices = [places[sizes[order] == n].reshape(-1, n) for n in np.unique(sizes)]
        self._generic = np.random.default_rng(0).uniform(1, 2, len(latent)) * latent
        self._probes = self.columns([np.eye(index.shape[1])[None] for index in self.indices])

    def columns(self, stacks: list[Matrix]) -> Matrix:
        """Row k holds the k-th column of every block, each in its own coordinates."""
        rows = np.zeros((self.width, len(self._latent)))
        for index, stack in zip(self.indices, stacks, strict=True):
            rows[: index.shape[1], index] = stack.transpose(2, 0, 1)
        return rows

    def hessians(self, product: Product) -> list[Matrix]:
        columns = np.array([product(probe) for probe in self._probes]).T
        return [columns[index, : index.shape[1]] for index in self.indices]

    def solve(self, factors: list[Matrix], vector: Vector) -> Vector:
        """F F' times `vector`, for the factors F of the blocks' inverses."""
        result = np.zeros(len(vector))
        for index, factor in zip(self.indices, factors, strict=True):
            result[index] = (factor @ (factor.swapaxes(1, 2) @ vector[index][..., None]))[..., 0]
        return result

    def assembled(self, stacks: list[Matrix]) -> sparse.csc_array:
        """The blocks as one matrix, with a row for each coordinate and a column for each latent."""
        pairs = [np.broadcast_arrays(i[:, :, None], i[:, None, :]) for i in self.indices]
        rows, columns = (np.concatenate(each, None) for each in zip(*pairs, strict=True))
        shape, entries = (len(self._latent),) * 2, np.concatenate(stacks, None)
        return sparse.csc_array((entries, (rows, columns)), shape)[:, self._latent]

    def fit(self, hessians: list[Matrix], product: Product) -> bool:
        """Whether these blocks are the whole Hessian, as one more product shows."""
        if not self._groups.any():
            return True
        whole = product(self._generic)
        for index, hessian in zip(self.indices, hessians, strict=True):
            terms = hessian * self._generic[index][:, None, :]
            if (abs(terms.sum(2) - whole[index]) > _UNEXPLAINED * abs(terms).sum(2)).any():
                return False
        return True

    def joined(self, product: Product, hint: "Blocks | None" = None) -> "Blocks":
        """These blocks, joined where this Hessian links them. Coarser ones that `hint` at the links
        save one product for each block, and do not change the result."""
        groups, count = self._groups, self._groups.max() + 1

        def touched(chosen: Vector) -> Vector:
            direction = self._generic.copy()
            direction[self._latent] *= chosen
            return abs(product(direction)[self._latent]) > 0

        # If each half of every binary split leaves the other half unmoved, all are independent.
        halves = (groups >> bit & 1 for bit in range(int(count).bit_length()))
        if hint and hint.fit(hessians := hint.hessians(product), product):
            rows, columns = groups[np.array(hint.assembled(hessians)[self._latent].nonzero())]
        elif not any(touched(half)[half == 0].any() for half in halves):
            return self
        elif len(groups) > MOST_PROBED:
            raise IntractableError(f"they are linked and number more than {MOST_PROBED:,}")
        else:
            linked = [np.unique(groups[touched(groups == group)]) for group in range(count)]
            rows, columns = np.repeat(np.arange(count), [*map(len, linked)]), np.concatenate(linked)
        links = sparse.coo_matrix((np.ones(len(rows)), (rows, columns)), shape=(count, count))
        found, labels = connected_components(links, directed=False)
        return Blocks(self._latent, labels[groups]) if found < count else self
