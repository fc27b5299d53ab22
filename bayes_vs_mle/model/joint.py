"""The joint log density as the integrators take it: c(parameters) + g(parameters, A u + b)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.traversal import toposort
from scipy import sparse

from bayes_vs_mle import graph
from bayes_vs_mle.backend import Program
from bayes_vs_mle.graph import Data, Function
from bayes_vs_mle.model.joint_programs import JointPrograms
from bayes_vs_mle.numerics import Matrix, Vector, with_entries

type Binder = Callable[[Program], Function]


@dataclass(frozen=True)
class Linear:
    """What the parameters at `point` settle: c, A with its transpose, and b."""

    point: Vector
    constant: float
    design: sparse.csr_array
    transposed: sparse.csc_array
    offset: Vector
    factors: Vector


class _Arrays:
    """Arrays of these shapes, laid end to end along the last axis."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        ends = list(accumulate(map(prod, shapes), initial=0))
        self.size, self._parts = (
            ends[-1],
            list(zip(map(slice, ends, ends[1:]), shapes, strict=True)),
        )

    def split(self, flat: Matrix) -> list[np.ndarray]:
        return [flat[..., part].reshape(flat.shape[:-1] + shape) for part, shape in self._parts]


class Joint:
    """`latent` flags the coordinates that are integrated out. They are `basis` times u, if there is
    one. `links` has a row for each term, which flags its predictors. Gradients in the parameters
    leave the latent coordinates out."""

    def __init__(
        self, programs: JointPrograms, data: Data, start: Vector, latent: Vector, bind: Binder
    ) -> None:
        self._programs, self._bind, self.latent = programs, bind, latent
        self._design, patterns, *shapes = programs.structure(data, start)
        self.pattern, self.basis = self._design.pattern, self._design.basis
        self._transposed, self._adjoint = self.pattern.T, self._design.weights.T
        self.links = sparse.csr_array(sparse.vstack(patterns))
        self._predictors, self._terms = map(_Arrays, shapes)
        self._inner, self._pullback = programs.inner(tuple(self._design.factors))
        self._powers = np.ascontiguousarray(self._design.powers.T)
        self._data, self._start = data, start
        self.modes: Any = None  # what the integrators have worked out from the patterns

    @property
    def has_second_derivatives(self) -> bool:
        return self._pullback is not None and self._programs.derivatives is not None

    @property
    def has_gradient(self) -> bool:
        return self._pullback is not None and self._programs.terms.gradient is not None

    @property
    def is_quadratic(self) -> bool:
        """If so, the latent variables are exactly normal given the parameters."""
        return bool((found := self._programs.derivatives) and found.is_quadratic)

    @cached_property
    def is_linear(self) -> bool:
        """Whether b and the factors of A are affine in the parameters, as in a mixed model."""
        outputs = self._inner.outputs[1:]
        moved = graph.dependents(outputs, self._inner.inputs, by_value=True)
        nodes = (node for node in toposort(outputs) if node.outputs[0] in moved)
        return all(graph.is_linear(node, moved, moved) for node in nodes)

    @cached_property
    def curvature_pattern(self) -> sparse.csr_array:
        """That of g's Hessian in the predictors."""
        squares = (np.diff(self.links.indptr) ** 2.0).sum()
        graph.check_links(min(squares, self._predictors.size**2))
        diagonal = sparse.eye_array(self._predictors.size, dtype=bool)
        return sparse.csr_array(self.links.T @ self.links + diagonal)

    def _seconds(self, program: Program, *inputs: np.ndarray) -> tuple[float, float]:
        entries = program.entries_touched(self._data, self._start, *inputs)
        return program.seconds(0), program.seconds(entries) - program.seconds(0)

    @cached_property
    def newton_seconds(self) -> float:
        """Estimated, for one call of `newton`."""
        found = self._programs.derivatives
        assert found is not None
        arrays = self._predictors.split(np.zeros(self._predictors.size))
        return sum(self._seconds(found.newton, *arrays, *arrays))

    def term_seconds(self, rows: int) -> float:
        """Estimated, for `terms` at so many rows."""
        call, each = self._term_seconds
        return call * (1 if self._programs.terms.batched else rows) + each * rows

    @cached_property
    def _term_seconds(self) -> tuple[float, float]:
        found = self._programs.terms
        row = np.zeros((1,) * found.batched + (self._predictors.size,))
        return self._seconds(found.values, *self._predictors.split(row))

    def linear(self, point: Vector) -> Linear:
        constant, offset, factors = self._bind(self._inner)(point)
        entries = self._design.weights @ factors[self._powers].prod(axis=0)
        matrices = (with_entries(each, entries) for each in (self.pattern, self._transposed))
        return Linear(point, float(constant), *matrices, offset, factors)  # type: ignore[call-arg]

    def pullback(self, linear: Linear, of_design: Vector, of_offset: Vector) -> Vector:
        """The gradient of c, plus that of a function with these derivatives in A and b."""
        assert self._pullback
        of_monomials, of_factors = self._adjoint @ of_design, np.zeros(len(linear.factors))
        values = linear.factors[self._powers]
        for at, positions in enumerate(self._powers):
            others = values[:at].prod(axis=0) * values[at + 1 :].prod(axis=0)
            of_factors += np.bincount(positions, of_monomials * others, len(of_factors))
        return self._bind(self._pullback)(linear.point, of_offset, of_factors)[0]

    def _derivative(self, name: str, point: Vector, *vectors: Vector) -> Sequence[Vector]:
        arrays = (array for vector in vectors for array in self._predictors.split(vector))
        return self._bind(getattr(self._programs.derivatives, name))(point, *arrays)

    def newton(self, point: Vector, eta: Vector, direction: Vector) -> Sequence[Vector]:
        """g, its gradient in eta, and its Hessian there times `direction`."""
        return self._derivative("newton", point, eta, direction)

    def product(self, point: Vector, eta: Vector, direction: Vector) -> Vector:
        return self._derivative("product", point, eta, direction)[0]

    def whole_product(self, point: Vector, eta: Vector, direction: Vector) -> Sequence[Vector]:
        """As `product`, and then the parameters' rows of the Hessian times `direction`."""
        return self._derivative("whole_product", point, eta, direction)

    def gradient(self, point: Vector, eta: Vector) -> Vector:
        """That of g in the parameters."""
        return self._derivative("gradient", point, eta)[0]

    def terms(self, point: Vector, rows: Matrix) -> Matrix:
        """All terms, at each row of predictors; -inf where one is undefined."""
        found = self._by_rows(self._programs.terms.values, point, (self._predictors, rows))
        values = np.hstack([np.reshape(each, (len(rows), -1)) for each in found])
        return np.fmax(values, -np.inf)

    def weighted_gradient(self, point: Vector, rows: Matrix, weights: Matrix) -> Sequence[Matrix]:
        """Of the sum of the terms times their weights: in the parameters, and at each row."""
        program = self._programs.terms.gradient
        assert program is not None
        given = (self._predictors, rows), (self._terms, weights)
        own, *parts = self._by_rows(program, point, *given)
        columns = [np.reshape(each, (len(rows), -1)) for each in parts]
        return own.sum(axis=0) if own.ndim > 1 else own, np.hstack(columns or [rows[:, :0]])

    def _by_rows(
        self, program: Program, point: Vector, *given: tuple[_Arrays, Matrix]
    ) -> Sequence[np.ndarray]:
        function = self._bind(program)
        arrays = [array for layout, rows in given for array in layout.split(rows)]
        if self._programs.terms.batched:
            return function(point, *arrays)
        found = [function(point, *row) for row in zip(*arrays, strict=True)]
        return [*map(np.array, zip(*found, strict=True))]
