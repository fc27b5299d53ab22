"""Lay several peaks on top of one another, so that one chain samples all of them at once.

Each peak's frame maps a standard point v to a point of the posterior. Summing the posterior over
these images, each times that peak's share of the point, gives a density in v with a single peak.
Drawing v from it, then a frame given v, is an exact draw from the posterior: the weights of the
peaks come out right however deep the valleys between them (Wang, Jones and Meng's Warp-U).
"""

from collections.abc import Callable, Sequence
from math import inf

import numpy as np
from scipy import sparse

from bayes_vs_mle.mcmc.geometry import LogDensity, Preconditioner
from bayes_vs_mle.numerics import NUMERICAL_FAILURES, Matrix, Vector

_FREEDOM = 6.0  # The shares come from Student kernels, whose tails leave no point unclaimed.


class WarpU:
    def __init__(self, frames: Sequence[Preconditioner]) -> None:
        self._centres = np.array([frame.centre for frame in frames])
        self._bases = np.array(
            [f.basis.toarray() if sparse.issparse(f.basis) else f.basis for f in frames]
        )
        self._inverses = np.linalg.inv(self._bases)
        self._volumes = np.linalg.slogdet(self._bases)[1]
        self._levels = np.array([frame.log_weight for frame in frames]) - self._volumes
        self._power = (_FREEDOM + self._centres.shape[1]) / 2

    def _images(self, standard: Vector) -> tuple[Matrix, Vector, Matrix]:
        """Each frame's image of the point, its log share times its volume, and the gradient."""
        points = self._centres + self._bases @ standard
        offsets = np.einsum("jab,kjb->kja", self._inverses, points[:, None] - self._centres)
        squares = _FREEDOM + np.einsum("kja,kja->kj", offsets, offsets)
        kernels = self._levels - self._power * np.log(squares)
        totals = np.logaddexp.reduce(kernels, axis=1)
        excess = np.eye(len(points)) - np.exp(kernels - totals[:, None])
        weighted = offsets * (-2 * self._power * excess / squares)[..., None]
        slopes = np.einsum("kja,jab->kb", weighted, self._inverses)
        return points, kernels.diagonal() - totals + self._volumes, slopes

    def _terms(self, value: Callable[[Vector], float], standard: Vector) -> tuple[Matrix, Vector]:
        points, shares, _ = self._images(standard)
        return points, shares + [value(point) for point in points]

    def value(self, value: Callable[[Vector], float]) -> Callable[[Vector], float]:
        return lambda standard: float(np.logaddexp.reduce(self._terms(value, standard)[1]))

    def log_density(self, function: LogDensity) -> LogDensity:
        def log_density(standard: Vector) -> tuple[float, Vector]:
            points, terms, slopes = self._images(standard)
            for index, point in enumerate(points):
                try:
                    height, gradient = function(point)
                except NUMERICAL_FAILURES:
                    height = -inf
                if height > -inf:
                    terms[index] += height
                    slopes[index] += gradient
                else:
                    terms[index] = -inf
            total = np.logaddexp.reduce(terms)
            return total, np.einsum("k,ka,kab->b", np.exp(terms - total), slopes, self._bases)

        return log_density

    def unfold(
        self, value: Callable[[Vector], float], standard: Vector, rng: np.random.Generator
    ) -> Vector:
        """A draw of the posterior, from a draw of the overlay."""
        points, terms = self._terms(value, standard)
        return points[np.argmax(terms + rng.gumbel(size=len(terms)))]
