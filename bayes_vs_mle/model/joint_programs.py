"""Programs for the part of a log density that the latent variables enter.

It is written as g(parameters, eta), a sum of arrays of terms, where eta = A u + b are the linear
predictors of the latent variables u. Discrete ones are their own predictors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort

from bayes_vs_mle import graph
from bayes_vs_mle.backend import Program
from bayes_vs_mle.graph import Data, Var, dependents, flattened, substitute, total
from bayes_vs_mle.model.symbolic import Symbolic


@dataclass(frozen=True)
class Derivatives:
    """Of g. Each takes the coordinates and the predictors' arrays, and a product also takes a
    direction's. `newton` gives g, its gradient in eta and its Hessian there times the direction."""

    newton: Program
    product: Program
    gradient: Program  # in the parameters
    whole_product: Program  # the rows of eta, and those of the parameters
    is_quadratic: bool


@dataclass(frozen=True)
class TermPrograms:
    """`values` gives the arrays of terms. `gradient` also takes a weight for each term, and gives
    the gradient in the parameters and then in each predictor. If they are `batched`, all those
    arrays have a further first axis."""

    values: Program
    gradient: Program | None
    batched: bool


class JointPrograms:
    """`parts` add up to the log density, and `sources` are the pieces that are integrated out."""

    def __init__(self, symbolic: Symbolic, parts: Sequence[Var], sources: Sequence[Var]) -> None:
        self._symbolic, self.sources = symbolic, list(sources)
        pieces = list(symbolic.pieces.values())
        self._parameters = [piece for piece in pieces if piece not in self.sources]
        moved = dependents(parts, sources, by_value=True)
        terms = symbolic.stabilised([x for part in parts for x in graph.summands(part, moved)])
        moved = dependents(terms, sources, by_value=True)
        self._terms = [term for term in terms if term in moved]
        self._constant = total(term for term in terms if term not in moved)
        self.varying = dependents(terms, pieces, by_value=True)
        self.is_discrete = any("float" not in rv.dtype for rv in symbolic.roles.latent)
        self._zeros = {each: pt.zeros(each.type.shape, "float64") for each in sources}
        self._inner: dict[tuple[Any, ...], tuple[Program, Program | None]] = {}
        self.cut: list[Var] = self.sources if self.is_discrete else []
        self._stops: set[Any] = set()

    def structure(self, data: Data, point: np.ndarray) -> tuple[graph.Design, Any, Any, Any]:
        """For these data: A, which terms depend on which predictors, and the shapes of the
        predictors and of the terms. The first call settles the cut."""
        values = graph.all_values(self._terms, {**data, **self._symbolic.split(point)})
        while True:
            cut = self.cut or graph.predictors(self._terms, self.sources, self.varying, self._stops)
            try:
                design = graph.design(cut, self.sources, values, self.varying, not self.cut)
                break
            except graph.FillError as error:
                self._stops.add(error.node)
        self.cut = cut
        patterns = graph.dependencies(self._terms, cut, values, self.varying)
        shapes = ([np.shape(values[each]) for each in group] for group in (cut, self._terms))
        return design, patterns, *shapes  # type: ignore[return-value]

    def inner(self, factors: tuple[tuple[Var, bool], ...]) -> tuple[Program, Program | None]:
        """The first gives the terms without latent variables, b and the design's factors. The
        second takes weights for the last two, and gives the gradient of the weighted sum."""
        if factors not in self._inner:
            symbolic = self._symbolic
            arrays = [1.0 / each if inverse else each for each, inverse in factors]
            outputs = [self._constant, flattened(self.cut), flattened([1.0, *arrays])]
            outputs = symbolic.stabilised(substitute(outputs, self._zeros))
            weights = [pt.dvector("weights") for _ in range(2)]
            cost = outputs[0] + total(w * x for w, x in zip(weights, outputs[1:], strict=True))
            gradient = symbolic.gradients(cost, self._parameters)
            pullback = symbolic.program([flattened(gradient)], *weights) if gradient else None
            self._inner[factors] = symbolic.program(outputs), pullback
        return self._inner[factors]

    @cached_property
    def _outer(self) -> tuple[list[Var], list[Var]]:
        """Placeholders for the predictors, and the terms in those."""
        holes = [each.type() for each in self.cut]
        cut_off = substitute(self._terms, dict(zip(self.cut, holes, strict=True)))
        return holes, substitute(cut_off, self._zeros)  # Only their shapes are still read.

    @cached_property
    def derivatives(self) -> Derivatives | None:
        """None where PyTensor has no second derivative."""
        symbolic, (holes, terms), count = self._symbolic, self._outer, len(self.cut)
        directions, value = [each.type() for each in holes], total(terms)
        if (first := symbolic.gradients(value, [*holes, *self._parameters])) is None:
            return None
        value, *first = symbolic.stabilised([value, *first])
        along = total(part * each for part, each in zip(first, directions, strict=False))
        if (second := symbolic.gradients(along, [*holes, *self._parameters])) is None:
            return None
        value, *both = graph.simplified([value, *first, *second])
        first, second = both[: len(first)], both[len(first) :]
        gradient, product = flattened(first[:count]), flattened(second[:count])
        moved = dependents([value, product], holes, by_value=True)
        has_tests = any(getattr(each.type, "dtype", None) == "bool" for each in moved)

        def program(outputs: list[Var], *more: Var) -> Program:
            return symbolic.program(outputs, *holes, *more, rewrite=False)

        return Derivatives(
            program([value, gradient, product], *directions),
            program([product], *directions),
            program([flattened(first[count:])]),
            program([product, flattened(second[count:])], *directions),
            is_quadratic=not (product in moved or has_tests),
        )

    @cached_property
    def terms(self) -> TermPrograms:
        symbolic, (holes, terms) = self._symbolic, self._outer
        nodes = toposort(terms)
        if batched := all(graph.can_batch(node.op) for node in nodes):
            rows = [pt.tensor(dtype="float64", shape=(None, *each.type.shape)) for each in holes]
            holes, terms = rows, vectorize_graph(terms, dict(zip(holes, rows, strict=True)))
        weights = [pt.tensor(dtype="float64", shape=each.type.shape) for each in terms]
        cost = total(weight * term for weight, term in zip(weights, terms, strict=True))
        found = symbolic.gradients(cost, [*self._parameters, *holes * (not self.is_discrete)])
        gradient, count = None, len(self._parameters)
        if found is not None:
            outputs = [flattened(found[:count]), *found[count:]]
            gradient = symbolic.program(outputs, *holes, *weights)
        return TermPrograms(symbolic.program(terms, *holes), gradient, batched)
