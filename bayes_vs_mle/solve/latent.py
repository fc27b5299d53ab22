"""Integrate latent variables out by the Laplace approximation, as lme4 and TMB do.

Latent variables that share no observation are independent given the parameters, so the Hessian
over them is block diagonal. One Hessian-vector product then gives one column of every block.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, isfinite, log, pi

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from bayes_vs_mle.solve.surface import NUMERICAL_FAILURES, Matrix, Vector

MOST_COUPLED = 250
MOST_PROBED = 6000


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
        latent: Vector,
    ) -> None:
        self._joint, self._product, self._latent = joint, product, latent
        self._origin, self._last = start[latent], start[latent]
        self.blocks = self._find_blocks(start)
        self.width = max(block.shape[1] for block in self.blocks)
        self._probes = [
            self._scatter(
                [np.eye(self.width)[column, : b.shape[1]] for b in self.blocks], len(start)
            )
            for column in range(self.width)
        ]

    def _find_blocks(self, start: Vector) -> list[Matrix]:
        """Coordinates' indices, as one (blocks, size) array for each size of block."""
        indices, rng = np.flatnonzero(self._latent), np.random.default_rng(0)
        point = start.copy()
        point[indices] += rng.uniform(-0.1, 0.1, len(indices))

        def times(vector: Vector) -> Vector:
            direction = np.zeros(len(point))
            direction[indices] = vector
            return self._product(point, direction)[0][indices]

        # If each half of every binary split leaves the other half unmoved, all are independent.
        weights, positions = rng.uniform(1, 2, len(indices)), np.arange(len(indices))
        halves = [positions >> bit & 1 for bit in range(len(indices).bit_length())]
        if not any(times(weights * half)[half == 0].any() for half in halves):
            return [indices[:, None]]
        if len(indices) > MOST_PROBED:
            raise IntractableError(f"they are linked and number more than {MOST_PROBED:,}")
        touched = [np.flatnonzero(times(positions == position)) for position in positions]
        rows, columns = np.repeat(positions, list(map(len, touched))), np.concatenate(touched)
        links = coo_matrix((np.ones(len(rows)), (rows, columns)), shape=(len(indices),) * 2)
        groups = connected_components(links, directed=False)[1]
        sizes = np.bincount(groups)[groups]
        if sizes.max() > MOST_COUPLED:
            raise IntractableError(
                f"{sizes.max():,} of them are linked together, and the limit is {MOST_COUPLED}"
            )
        order = np.argsort(groups, kind="stable")
        return [indices[order[sizes[order] == size]].reshape(-1, size) for size in np.unique(sizes)]

    def _scatter(self, parts: list[Matrix], size: int) -> Vector:
        vector = np.zeros(size)
        for block, part in zip(self.blocks, parts, strict=True):
            vector[block] = part
        return vector

    def _roots(self, point: Vector) -> tuple[list[Matrix], bool]:
        columns = np.stack([self._product(point, probe)[0] for probe in self._probes], axis=-1)
        roots, concave = [], True
        for block in self.blocks:
            matrix = -columns[block][..., : block.shape[1]]
            if block.shape[1] == 1:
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
        for _ in range(60 if isfinite(height) else 0):
            roots, concave = self._roots(point)
            step = self._solve(roots, gradient)
            gain = float(step[self._latent] @ gradient[self._latent])
            if not isfinite(gain):
                return None
            if gain < 1e-17 or previous / 2 < gain < 1e-7:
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
