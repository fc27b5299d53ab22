"""A mixture of Student distributions, as a proposal for importance sampling."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import lgamma, log, pi

import numpy as np

from bayes_vs_mle.numerics import Matrix, Vector

_FREEDOM = 4.0  # Heavy tails keep the weights bounded.


@dataclass(frozen=True)
class Component:
    """Points are centre + basis @ t, for a standard Student vector t."""

    centre: Vector
    basis: Matrix

    @cached_property
    def _inverse(self) -> Matrix:
        lengths = np.linalg.norm(self.basis, axis=1)  # The coordinates' units may differ hugely.
        return np.linalg.inv(self.basis / lengths[:, None]) / lengths

    @cached_property
    def _log_height(self) -> float:
        size = len(self.centre)
        scale = lgamma((_FREEDOM + size) / 2) - lgamma(_FREEDOM / 2) - size / 2 * log(_FREEDOM * pi)
        return scale - float(np.linalg.slogdet(self.basis)[1])

    @property
    def is_usable(self) -> bool:
        if not (np.isfinite(self.basis).all() and np.isfinite(self.centre).all()):
            return False
        lengths = np.linalg.norm(self.basis, axis=1, keepdims=True)
        return bool(lengths.all() and np.linalg.cond(self.basis / lengths) < 1e13)

    def squares(self, points: Matrix) -> Vector:
        """Squared Mahalanobis distances."""
        standard = (points - self.centre) @ self._inverse.T
        return np.einsum("...i,...i->...", standard, standard)

    def log_density(self, points: Matrix) -> Vector:
        power = (_FREEDOM + len(self.centre)) / 2
        return self._log_height - power * np.log1p(self.squares(points) / _FREEDOM)

    def draw(self, count: int, rng: np.random.Generator) -> Matrix:
        stretch = np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, (count, 1)))
        return self.centre + (rng.normal(size=(count, len(self.centre))) * stretch) @ self.basis.T


def log_mixture(components: list[Component], weights: Iterable[float], points: Matrix) -> Vector:
    """The log of the weighted sum of the components' densities."""
    top = max(each._log_height for each in components)
    total = np.zeros(len(points))
    for component, weight in zip(components, weights, strict=True):
        total += weight * np.exp(component.log_density(points) - top)
    return top + np.log(total)
