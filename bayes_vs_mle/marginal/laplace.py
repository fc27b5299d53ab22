"""Integrate latent variables out by the Laplace approximation, as lme4 and TMB do.

Latent variables that share no observation are independent given the parameters, so the Hessian
over them is block diagonal. One Hessian-vector product then gives one column of every block.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf, isfinite, log, pi

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from bayes_vs_mle.numerics import NUMERICAL_FAILURES, Matrix, Vector

MOST_COUPLED = 250
MOST_PROBED = 6000
_SLOW_TURNS = 8
_UNEXPLAINED = 1e-9  # the share of a Hessian-vector product that the blocks may leave out


class IntractableError(Exception):
    """The latent variables cannot be integrated out; the message gives the reason."""


@dataclass(frozen=True)
class Conditional:
    """The latent variables' mode for given parameters. Each of `roots` is a stack of R with
    R R' the inverse of one block of minus the Hessian."""

    point: Vector
    height: float
    gradient: Vector
    roots: list[Matrix]


class Laplace:
    """The marginal density of the coordinates that are not `latent`."""

    def __init__(
        self,
        joint: Callable[[Vector], tuple[float, Vector]],
        product: Callable[[Vector, Vector], tuple[Vector]],
        start: Vector,
        generic: Vector,
        latent: Vector,
    ) -> None:
        """The blocks are first sought at `generic`, as a link may vanish at the `start`."""
        self._joint, self._product, self._latent = joint, product, latent
        self._origin, self._last = start[latent], start[latent]
        self._indices = np.flatnonzero(latent)
        self._test = np.random.default_rng(0).uniform(1, 2, len(latent)) * latent
        self._set_blocks(np.arange(len(self._indices)))
        with suppress(*NUMERICAL_FAILURES):
            self._join_blocks(generic)

    def _set_blocks(self, groups: Vector) -> None:
        """`blocks` holds coordinates' indices, as one (blocks, size) array for each size."""
        sizes, order = np.bincount(groups)[groups], np.argsort(groups, kind="stable")
        if sizes.max() > MOST_COUPLED:
            raise IntractableError(
                f"{sizes.max():,} of them are linked together, and the limit is {MOST_COUPLED}"
            )
        self._groups, self.width = groups, int(sizes.max())
        self.blocks = [
            self._indices[order[sizes[order] == size]].reshape(-1, size)
            for size in np.unique(sizes)
        ]
        self._probes = [
            self._scatter([unit[: block.shape[1]] for block in self.blocks], len(self._latent))
            for unit in np.eye(self.width)
        ]

    def _join_blocks(self, point: Vector) -> bool:
        """Join the blocks that the Hessian at `point` links, and say whether any were."""
        indices, groups, count = self._indices, self._groups, self._groups.max() + 1

        def touched(chosen: Vector) -> Vector:
            direction = np.zeros(len(point))
            direction[indices] = self._test[indices] * chosen
            return abs(self._product(point, direction)[0][indices]) > 0

        # If each half of every binary split leaves the other half unmoved, all are independent.
        halves = (groups >> bit & 1 for bit in range(int(count).bit_length()))
        if not any(touched(half)[half == 0].any() for half in halves):
            return False
        if len(indices) > MOST_PROBED:
            raise IntractableError(f"they are linked and number more than {MOST_PROBED:,}")
        linked = [np.unique(groups[touched(groups == group)]) for group in range(count)]
        rows, columns = np.repeat(np.arange(count), list(map(len, linked))), np.concatenate(linked)
        links = coo_matrix((np.ones(len(rows)), (rows, columns)), shape=(count, count))
        self._set_blocks(connected_components(links, directed=False)[1][groups])
        return True

    def _scatter(self, parts: list[Matrix], size: int) -> Vector:
        vector = np.zeros(size)
        for block, part in zip(self.blocks, parts, strict=True):
            vector[block] = part
        return vector

    def _hessians(self, point: Vector) -> list[Matrix]:
        columns = np.stack([self._product(point, probe)[0] for probe in self._probes], axis=-1)
        return [columns[block][..., : block.shape[1]] for block in self.blocks]

    def _missed_links(self, hessians: list[Matrix], point: Vector) -> bool:
        """One more product shows whether the blocks are the whole Hessian. If not, join them."""
        if not self._groups.any():
            return False
        whole = self._product(point, self._test)[0]
        for block, hessian in zip(self.blocks, hessians, strict=True):
            terms = hessian * self._test[block][:, None, :]
            if (
                abs(terms.sum(axis=2) - whole[block]) > _UNEXPLAINED * abs(terms).sum(axis=2)
            ).any():
                return self._join_blocks(point)
        return False

    def _roots(self, hessians: list[Matrix]) -> tuple[list[Matrix], bool]:
        roots, concave = [], True
        for matrix in map(np.negative, hessians):
            if matrix.shape[1] == 1:
                concave &= bool((matrix > 0).all())
                roots.append(abs(matrix) ** -0.5)
                continue
            try:
                roots.append(np.linalg.inv(np.linalg.cholesky(matrix)).swapaxes(1, 2))
            except np.linalg.LinAlgError:
                bends, axes = np.linalg.eigh(matrix)
                concave = False
                roots.append(axes / np.sqrt(np.maximum(abs(bends), 1e-8))[:, None, :])
        return roots, concave

    def _solve(self, roots: list[Matrix], vector: Vector) -> Vector:
        parts = [
            (root @ (root.swapaxes(1, 2) @ vector[block][..., None]))[..., 0]
            for block, root in zip(self.blocks, roots, strict=True)
        ]
        return self._scatter(parts, len(vector))

    def conditional(self, point: Vector) -> Conditional | None:
        """Maximise over the latent entries of `point`; None where there is no regular maximum."""
        for guess in (self._last, self._origin):
            trial = point.copy()
            trial[self._latent] = guess
            try:
                found = self._newton(trial)
            except NUMERICAL_FAILURES:
                continue
            if found is not None:
                self._last = found.point[self._latent]
                return found
        return None

    def _newton(self, point: Vector) -> Conditional | None:
        height, gradient = self._joint(point)
        previous = inf
        for turn in range(60 if isfinite(height) else 0):
            hessians = self._hessians(point)
            roots, concave = self._roots(hessians)
            step = self._solve(roots, gradient)
            gain = float(step[self._latent] @ gradient[self._latent])
            if not isfinite(gain):
                return None
            converged = gain < 1e-17 or previous / 2 < gain < 1e-7
            # A link can vanish over a whole region, so the blocks are tested at every mode, and
            # when Newton's method is as slow as it would be with the wrong ones.
            if (converged or turn == _SLOW_TURNS) and self._missed_links(hessians, point):
                previous = inf
                continue
            if converged:
                return Conditional(point, float(height), gradient, roots) if concave else None
            previous = gain
            for halving in range(30):
                trial = point + step / 2**halving
                level, slope = self._joint(trial)
                if level >= height - 1e-9 - 1e-13 * abs(height):
                    break
            else:
                return None
            point, height, gradient = trial, level, slope
        return None

    def _log_volume(self, found: Conditional) -> float:
        # The roots of a concave mode are triangular.
        diagonals = [np.diagonal(root, axis1=1, axis2=2) for root in found.roots]
        return sum(float(np.log(d).sum()) + 0.5 * d.size * log(2 * pi) for d in diagonals)

    def value(self, point: Vector) -> float:
        found = self.conditional(point)
        return -inf if found is None else found.height + self._log_volume(found)

    def value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        found = self.conditional(point)
        if found is None:
            return -inf, np.full(len(point), np.nan)
        # The volume's gradient is half that of the sum of r' H r over the roots' columns.
        step, volume = 1e-4, np.zeros(len(point))
        for along in self.deviations(found).T:
            ahead, behind = (
                self._product(found.point + s * along, along)[0] for s in (step, -step)
            )
            volume += (ahead - behind) / (4 * step)
        gradient = found.gradient + volume
        # The mode moves with the parameters, and takes the volume with it.
        gradient = gradient + self._product(found.point, self._solve(found.roots, gradient))[0]
        return found.height + self._log_volume(found), gradient

    def deviations(self, found: Conditional) -> Matrix:
        """Columns whose outer products add up to each block's conditional covariance."""
        columns = [
            [
                root[..., column] if column < root.shape[2] else 0 * root[..., 0]
                for root in found.roots
            ]
            for column in range(self.width)
        ]
        return np.stack([self._scatter(parts, len(found.point)) for parts in columns], axis=1)
