"""The numbers that are reported: parameters and Deterministics, on the user's scale."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from bayes_vs_mle.backend import Program
from bayes_vs_mle.graph import (
    Data,
    Pattern,
    Ranges,
    Var,
    all_values,
    dependencies,
    dependents,
    flattened,
    is_real,
    simplified,
)
from bayes_vs_mle.model.symbolic import Symbolic, end_to_end
from bayes_vs_mle.results.variable import Role, Variable

MOST_LONG_ENTRIES = 50_000
_LONG_WITHOUT_DATA = 100
_FEW_SCALARS = 3  # latent ones; more were made in a loop, and are summarised as an array is


class Quantities:
    """A group of variables, laid end to end in one vector."""

    def __init__(self, symbolic: Symbolic, members: Sequence[tuple[Variable, Var]]) -> None:
        self._symbolic = symbolic
        self.variables = [variable for variable, _ in members]
        self._graphs = [graph for _, graph in members]
        self.slices = end_to_end({variable.name: variable.size for variable in self.variables})
        self.size = sum(variable.size for variable in self.variables)

    @cached_property
    def labels(self) -> list[str]:
        return [label for variable in self.variables for label in variable.labels]

    @cached_property
    def coordinate(self) -> np.ndarray:
        """For each quantity, the coordinate that it equals, or -1."""
        index = np.full(self.size, -1)
        for rv, part in self._symbolic.slices.items():
            if rv.name in self.slices and self._symbolic.bijectors[rv].is_identity:
                index[self.slices[rv.name]] = np.arange(part.start, part.stop)
        return index

    @cached_property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on the quantities that hold for any data."""
        return self.ranges_under(self._symbolic.lasting_ranges)

    def ranges_under(self, known: Ranges) -> tuple[np.ndarray, np.ndarray]:
        lows, highs = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        if self._symbolic.plain:
            return lows, highs
        for variable, graph in zip(self.variables, self._graphs, strict=True):
            low, high = known.of(graph)
            lows[self.slices[variable.name]] = np.broadcast_to(low, variable.shape).ravel()
            highs[self.slices[variable.name]] = np.broadcast_to(high, variable.shape).ravel()
        return lows, highs

    @cached_property
    def is_parameter(self) -> np.ndarray:
        return self.flags([variable.role == "parameter" for variable in self.variables])

    @cached_property
    def is_integer(self) -> np.ndarray:
        return self.flags([variable.integer for variable in self.variables])

    @cached_property
    def uses_latent(self) -> np.ndarray:
        return self._uses(self._symbolic.integrated)

    @cached_property
    def uses_predictive(self) -> np.ndarray:
        return self._uses(self._symbolic.roles.predictive)

    def _uses(self, variables: set[Var]) -> np.ndarray:
        sources = [self._symbolic.pieces[rv] for rv in variables]
        moved = dependents(self._graphs, sources, by_value=True) if sources else set()
        return self.flags([graph in moved for graph in self._graphs])

    def latent_pattern(self, data: Data, point: np.ndarray) -> Pattern:
        """Which of the coordinates that are integrated out each quantity depends on."""
        symbolic = self._symbolic
        sources = [piece for rv, piece in symbolic.pieces.items() if rv in symbolic.integrated]
        values = all_values(self._graphs, {**data, **symbolic.split(point)})
        varying = dependents(self._graphs, symbolic.pieces.values(), by_value=True)
        return sparse.vstack(dependencies(self._graphs, sources, values, varying), "csr")

    def arrays(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Values whose last axis runs over the quantities, as arrays by name."""
        parts = ((v, values[..., self.slices[v.name]]) for v in self.variables)
        return {v.name: part.reshape((*part.shape[:-1], *v.shape)) for v, part in parts}

    def labelled(self, chosen: Any) -> tuple[str, ...]:
        """The labels that these flags or indices pick."""
        return tuple(self.labels[index] for index in np.arange(self.size)[chosen])

    def flags(self, by_variable: Sequence[bool]) -> np.ndarray:
        return np.repeat(by_variable, [v.size for v in self.variables]).astype(bool)

    @cached_property
    def values(self) -> Program:
        return self._symbolic.program([flattened(self._graphs)], rewrite=False)

    @cached_property
    def weighted_sum(self) -> Program | None:
        """Gives the sum of the quantities under the weights passed in, and its gradient."""
        weights = pt.vector("weights", dtype="float64")
        flat = flattened(self._graphs)
        cost = pt.switch(pt.eq(weights, 0), 0.0, weights * flat).sum()
        gradient = self._symbolic.gradients(cost, list(self._symbolic.pieces.values()))
        return self._symbolic.program([cost, flattened(gradient)], weights) if gradient else None


def read_quantities(symbolic: Symbolic) -> tuple[Quantities, Quantities]:
    """The quantities of the default table, and those as long as the data."""
    model, roles = symbolic.model, symbolic.roles
    named = [*model.free_RVs, *filter(is_real, model.deterministics)]
    graphs = symbolic.seeded(simplified(symbolic.in_coordinates(named)))
    data = {**symbolic.data, symbolic.rng: np.random.default_rng(0)}
    with np.errstate(all="ignore"):
        values = symbolic.program(graphs, rewrite=False).bind(data)(symbolic.initial_point)
    shapes = [np.shape(symbolic.data[stand_in]) for stand_in in symbolic.observed.values()]
    lengths = {max(shape) for shape in shapes if shape} - {1, 2, 3}
    random = dependents(graphs, [symbolic.rng])
    effects = dependents(graphs, map(symbolic.pieces.get, roles.latent), by_value=True)
    effects -= dependents(graphs, map(symbolic.pieces.get, roles.predictive), by_value=True)
    is_many = sum(not rv.ndim for rv in roles.latent) > _FEW_SCALARS
    main: list[tuple[Variable, Var]] = []
    long: list[tuple[Variable, Var]] = []
    for source, graph, value in zip(named, graphs, values, strict=True):
        shape, size = np.shape(value), np.size(value)
        role: Role = "derived"
        if source in symbolic.pieces:
            role = "latent" if source in roles.latent | roles.predictive else "parameter"
        is_long = bool(lengths & {*shape}) or size > _LONG_WITHOUT_DATA
        is_long = role == "derived" and (is_long or source in roles.imputed.values())
        if graph in random or not size or (is_long and size > MOST_LONG_ENTRIES):
            continue
        variable = describe_array(model, source.name, shape, role, is_long)
        variable = replace(
            variable, effect=graph in effects and (size > 1 or (is_many and source in roles.latent))
        )
        (long if is_long else main).append((variable, graph))
    return Quantities(symbolic, main), Quantities(symbolic, long)


def describe_array(
    model: pm.Model, name: str, shape: tuple[int, ...], role: Role, long: bool = False
) -> Variable:
    """An array of the model with its dimensions' names and coordinates."""
    declared = tuple(model.named_vars_to_dims.get(name, ()))
    dims, coords = [], []
    for axis, length in enumerate(shape):
        dim = declared[axis] if axis < len(declared) else None
        labels = model.coords.get(dim)
        # Repeated coordinates would give two estimates one label.
        usable = labels is not None and len(set(map(str, labels))) == length == len(labels)
        dims.append(dim.replace("/", "_") if dim and dim not in dims else f"{name}_dim_{axis}")
        coords.append(tuple(labels) if usable else tuple(range(length)))
    integer = np.dtype(model[name].type.dtype).kind in "iub"
    return Variable(name, role, tuple(dims), tuple(coords), integer, long)
