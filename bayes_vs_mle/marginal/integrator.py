"""What a way of integrating latent variables out must offer. Points hold all coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from scipy import sparse

from bayes_vs_mle.numerics import Vector


class IntractableError(Exception):
    """The latent variables cannot be integrated out; the message gives the reason."""


@dataclass(frozen=True)
class Conditional:
    """The latent variables given the parameters. `point` holds their mode, and `factor()` gives a
    sparse F, with a column for each of them, such that F F' is their covariance."""

    point: Vector
    factor: Callable[[], sparse.csc_array]


class Integrator(Protocol):
    """The log density of the parameters alone. No result may depend on earlier calls."""

    description: str  # completes "... is integrated out" in the `latent_integrated` finding
    cost: float  # of one gradient, in gradients of the joint density

    def value(self, point: Vector) -> float:
        """The latent entries of `point` are ignored; -inf where there is no integral."""

    def value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        """The gradient's latent entries are ignored."""

    def conditional(self, point: Vector) -> Conditional | None:
        """None where there is no integral."""

    def near(self, point: Vector) -> "Integrator":
        """The same integral, prepared for many calls close to `point`."""
