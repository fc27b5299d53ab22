"""What a way of integrating latent variables out must offer. Points hold all coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from bayes_vs_mle.numerics import Factor, Vector


class IntractableError(Exception):
    """The latent variables cannot be integrated out; the message gives the reason."""


@dataclass(frozen=True)
class Spread:
    """The normal approximation to continuous latent variables. Vectors hold those alone, and F F'
    is their covariance, where F is `basis` times the factor's root. `blocks` numbers the
    independent groups."""

    factor: Factor
    basis: sparse.csr_array | None
    blocks: Vector
    places: Vector  # of each entry in its block
    seconds: float  # estimated, for a root and its transpose

    def root(self, vector: Vector) -> Vector:
        found = self.factor.root(vector)
        return found if self.basis is None else self.basis @ found

    def transposed_root(self, vector: Vector) -> Vector:
        return self.factor.transposed_root(vector if self.basis is None else vector @ self.basis)

    def variances(self, rows: sparse.csr_array) -> Vector:
        """Those of these combinations."""
        return self.factor.variances(rows if self.basis is None else rows @ self.basis)

    @property
    def entries(self) -> int:
        """The most that F can have."""
        sizes = np.bincount(self.blocks) if self.basis is None else [len(self.blocks)]
        return int(np.square(sizes).sum())

    def matrix(self) -> sparse.csr_array:
        """F. One product gives a column of every block."""
        size, parts = len(self.blocks), []
        for place in range(self.places.max() + 1):
            columns = np.full(self.blocks.max() + 1, -1)
            columns[self.blocks[self.places == place]] = np.flatnonzero(self.places == place)
            entries = self.factor.root((self.places == place) * 1.0)
            parts.append(
                (entries[rows := np.flatnonzero(entries)], rows, columns[self.blocks[rows]])
            )
        entries, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        found = sparse.csr_array((entries, (rows, columns)), (size, size))
        return found if self.basis is None else self.basis @ found


class Conditional(Protocol):
    """The latent variables given the parameters. Discrete ones have no `spread`."""

    @property
    def point(self) -> Vector:
        """All coordinates, with the latent ones at their mode."""

    @property
    def spread(self) -> Spread | None: ...

    def draw(self, rng: np.random.Generator) -> Vector:
        """All coordinates. It is an exact draw if the integrator `is_exact`."""


class Integrator(Protocol):
    """The log density of the parameters alone. Earlier calls may change the rounding of a
    result only if it is `sequential`."""

    description: str  # completes "... is integrated out" in the `latent_integrated` finding
    is_exact: bool

    @property
    def seconds(self) -> float:
        """Estimated, for one gradient."""

    def value(self, point: Vector) -> float:
        """The latent entries of `point` are ignored; -inf where there is no integral."""

    def value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        """The gradient's latent entries are ignored."""

    def conditional(self, point: Vector) -> Conditional | None:
        """None where there is no integral."""

    def near(self, point: Vector) -> "Integrator":
        """The same integral, prepared for many calls close to `point`."""

    def sequential(self) -> "Integrator":
        """The same integral, for one caller whose points each lie near the last."""

    def is_precise(self, point: Vector) -> bool:
        """False where rounding error may have spoiled the value or the gradient."""

    def is_mixed_model(self, point: Vector) -> bool:
        """Whether it is a generalised linear mixed model, as far as can be seen at `point`."""

    def refined(self, points: Sequence[Vector], tolerance: float) -> "Integrator":
        """One whose error at these points is within `tolerance`, or else the best that is
        affordable. It is this one if that will do."""

    def error(self, point: Vector) -> float:
        """An estimate of the true value less `value`, which is smooth in the parameters."""

    def verify(self, point: Vector) -> None:
        """Raise `MismatchError` unless the structure that it relies on is the density's."""
