"""The Warp-U transformation (Wang, Jones and Meng, 2022), by which one chain samples several peaks.

Each peak's preconditioner maps a standard point v to a point of the posterior. The sum of the
posterior over these images, each times that peak's share of its point, is a density in v with a
single peak. Drawing v from it, and then an image given v, is an exact draw however deep the valleys
are.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

import numpy as np

from bayes_vs_mle.mcmc.preconditioner import Preconditioner
from bayes_vs_mle.mcmc.unconstrained import LogDensity
from bayes_vs_mle.numerics import NUMERICAL_FAILURES, Matrix, Vector

_FREEDOM = 6.0  # The shares come from Student kernels, so that they never underflow.


class WarpU:
    def __init__(self, peaks: Sequence[Preconditioner]) -> None:
        self._centres = np.array([peak.centre for peak in peaks])
        self._bases = np.array([peak.dense for peak in peaks])
        self._inverses = np.linalg.inv(self._bases)
        self._volumes = np.linalg.slogdet(self._bases)[1]
        self._levels = np.array([peak.log_weight for peak in peaks]) - self._volumes
        self._power = (_FREEDOM + self._centres.shape[1]) / 2

    def _images(self, standard: Vector) -> tuple[Matrix, Vector, Matrix]:
        """Each peak's image, the log of its share times its volume, and the gradient."""
        points = self._centres + self._bases @ standard
        offsets = np.einsum("jab,kjb->kja", self._inverses, points[:, None] - self._centres)
        squares = _FREEDOM + np.einsum("kja,kja->kj", offsets, offsets)
        kernels = self._levels - self._power * np.log(squares)
        totals = np.logaddexp.reduce(kernels, axis=1)
        excess = np.eye(len(points)) - np.exp(kernels - totals[:, None])
        weighted = offsets * (-2 * self._power * excess / squares)[..., None]
        gradients = np.einsum("kja,jab->kb", weighted, self._inverses)
        return points, kernels.diagonal() - totals + self._volumes, gradients

    def value(self, value: Callable[[Vector], float], standard: Vector) -> float:
        points, shares, _ = self._images(standard)
        return float(np.logaddexp.reduce(shares + np.array([*map(value, points)])))

    def log_density(self, function: LogDensity) -> LogDensity:
        def log_density(standard: Vector) -> tuple[float, Vector]:
            points, shares, gradients = self._images(standard)
            terms = np.full(len(points), -inf)
            for index, point in enumerate(points):
                with suppress(*NUMERICAL_FAILURES):
                    value, gradient = function(point)
                    if value > -inf:
                        terms[index] = shares[index] + value
                        gradients[index] += gradient
            total = np.logaddexp.reduce(terms)
            return total, np.einsum("k,ka,kab->b", np.exp(terms - total), gradients, self._bases)

        return log_density

    def unfold(
        self, value: Callable[[Vector], float], standard: Vector, rng: np.random.Generator
    ) -> Vector:
        """A draw of the posterior, from a draw of the transformed density."""
        points, shares, _ = self._images(standard)
        terms = shares + np.array([*map(value, points)])
        return points[np.argmax(terms + rng.gumbel(size=len(terms)))]
