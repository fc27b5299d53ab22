"""A model's density bound to one data set: plain NumPy functions of one coordinate vector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs

from bayes_vs_mle.density.graphs import Var
from bayes_vs_mle.density.objectives import Objective, Objectives
from bayes_vs_mle.density.program import Data, Function, Program
from bayes_vs_mle.density.quantities import Quantities, read_quantities
from bayes_vs_mle.density.roles import Roles, read_roles
from bayes_vs_mle.density.simulation import Simulation
from bayes_vs_mle.density.symbolic import Symbolic
from bayes_vs_mle.density.tape import Tape, record
from bayes_vs_mle.errors import InputError

type Vector = np.ndarray

_BUSY_SECONDS = 0.15  # estimated


class Blueprint:
    """Everything that is built from a model's graph, shared by all of its data sets."""

    def __init__(
        self, model: pm.Model, roles: Roles, centred: bool = False, weighted: bool = False
    ) -> None:
        self.model, self.roles, self.centred = model, roles, centred
        self.symbolic = Symbolic(model, roles, centred)
        for name, stand_in in self.symbolic.observed.items():
            if not np.size(self.symbolic.data[stand_in]):
                raise InputError(f"the observed data {name!r} are empty")
        self.objectives = Objectives(self.symbolic, weighted)
        self.simulation = Simulation(self.symbolic)
        self.main, self.long = read_quantities(self.symbolic)
        self.checks = Program([], list(self.objectives.data_checks.values()))
        self.named = {
            **{root.name: root for root in model.data_vars if root in self.symbolic.data},
            **self.symbolic.observed,
        }
        self.costs: dict[tuple[int, ...], Cost] = {}
        self._variants: dict[tuple[bool, bool], Blueprint] = {(centred, weighted): self}

    def variant(self, centred: bool, weighted: bool) -> "Blueprint":
        if (centred, weighted) not in self._variants:
            self._variants[centred, weighted] = Blueprint(self.model, self.roles, centred, weighted)
        return self._variants[centred, weighted]

    def mask(self, chosen: Callable[[Var], bool]) -> Vector:
        """Flags the coordinates of the chosen random variables."""
        slices = self.symbolic.slices
        sizes = [part.stop - part.start for part in slices.values()]
        return np.repeat([chosen(rv) for rv in slices], sizes).astype(bool)

    @cached_property
    def integer(self) -> Vector:
        return self.mask(lambda rv: np.dtype(rv.type.dtype).kind in "iub")

    @cached_property
    def latent(self) -> Vector:
        return self.mask(lambda rv: rv in self.roles.latent)

    @cached_property
    def barren(self) -> Vector:
        return self.mask(lambda rv: rv in self.roles.barren)

    @cached_property
    def is_proper(self) -> bool:
        """Whether the prior is a distribution that can be drawn from."""
        return not self.simulation.flat and set(self.roles.sides.values()) <= {"likelihood"}


@dataclass(frozen=True)
class Edges:
    """The kinks and walls of an objective; `EdgePrograms` describes the functions."""

    sides: Function
    lagrangian: Function
    data_walls: Function


class Density:
    """Functions of the coordinates for one data set. `with_data` swaps it, with no rebuild."""

    def __init__(self, blueprint: Blueprint, data: Data, start: Mapping[Var, Any]) -> None:
        self.blueprint, self.data, self._start_values = blueprint, data, start
        self.main: Quantities = blueprint.main
        self._bound: dict[Program, Function] = {}
        self._tapes: dict[Program, Tape | None] = {}
        sides = self.bound(blueprint.symbolic.box)()
        self.lower, self.upper = (
            np.concatenate([np.ravel(side) for side in sides[first::2]]) for first in (0, 1)
        )
        self.size = len(self.lower)

    @classmethod
    def of(
        cls,
        model: pm.Model,
        *,
        start: Mapping[str, Any] | None = None,
        latent: Sequence[str] | None = None,
        potentials: Mapping[str, str] | None = None,
    ) -> "Density":
        """Read `model`, which is left as it is, and refuse data that it cannot have produced."""
        blueprint = Blueprint(model, read_roles(model, latent, potentials))
        symbolic = blueprint.symbolic
        density = cls(blueprint, symbolic.data, symbolic.start_values(start or {}, symbolic.data))
        density.check()
        for rv, part in symbolic.slices.items():
            inside = (density.lower <= density.start) & (density.start <= density.upper)
            if rv.name in (start or {}) and not inside[part].all():
                raise InputError(f"the start for {rv.name!r} lies outside its support")
        return density

    def check(self) -> None:
        """Raise if the data or a fixed argument rule out every value of the parameters."""
        blueprint = self.blueprint
        with np.errstate(all="ignore"):
            usable = np.isfinite(self.value("map")(self.start))
        for variable, logp in ({} if usable else blueprint.symbolic.logps).items():
            for root in graph_inputs([logp]):
                value = root.data if isinstance(root, Constant) else self.data.get(root)
                if isinstance(value, np.ndarray) and value.dtype.kind == "f" and _is_damaged(value):
                    source = f"the data {root.name!r}" if root.name else "an array"
                    raise InputError(f"NaN or infinity in {source}, used by {variable.name!r}")
        verdicts = self.bound(blueprint.checks)()
        for name, valid in zip(blueprint.objectives.data_checks, verdicts, strict=True):
            if not valid:
                raise InputError(
                    f"{name!r} is impossible for all parameter values: its data lie outside the "
                    "distribution's support, or a fixed argument is invalid"
                )

    def bound(self, program: Program) -> Function:
        if program not in self._bound:
            self._bound[program] = program.bind(self.data)
        return self._bound[program]

    def with_data(self, updates: Mapping[str, Any]) -> "Density":
        """This density with `pm.Data` or observed arrays replaced, by name."""
        symbolic, named = self.blueprint.symbolic, self.blueprint.named
        for name in updates:
            if name not in named:
                raise InputError(
                    f"the model has no data named {name!r}; it has: {', '.join(named)}"
                )
        new = {named[k]: _fitted(k, v, named[k]) for k, v in updates.items()}
        data = {**self.data, **new}
        if not updates.keys() <= symbolic.observed.keys():
            data = data | symbolic.observations(data) | new
        return Density(self.blueprint, data, self._start_values)

    def centred(self) -> "Density":
        """The same model with its normal random effects as coordinates, not standardised."""
        return self._on(self.blueprint.variant(centred=True, weighted=False), {})

    def with_weights(self, weights: Mapping[str, Any]) -> "Density":
        """The likelihood with each observation counted as often as its weight says."""
        blueprint = self.blueprint.variant(self.blueprint.centred, weighted=True)
        slots = blueprint.objectives.weights
        return self._on(blueprint, {slots[k]: np.asarray(w, float) for k, w in weights.items()})

    def pointwise_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each likelihood term. Its first axis counts as the rows of the data."""
        names, program = self.blueprint.objectives.pointwise("likelihood")
        with np.errstate(all="ignore"):
            return dict(zip(names, map(np.shape, self.bound(program)(self.start)), strict=True))

    def row_weights(self, weights: Vector) -> dict[str, np.ndarray]:
        """One weight for each row of each likelihood term in turn, spread over its entries."""
        spread, first = {}, 0
        for name, shape in self.pointwise_shapes().items():
            rows = shape[0] if shape else 1
            spread[name] = np.repeat(
                weights[first : first + rows], np.prod(shape[1:], dtype=int)
            ).reshape(shape)
            first += rows
        return spread

    def _on(self, blueprint: Blueprint, extra: Data) -> "Density":
        observed = {blueprint.symbolic.observed[k]: v for k, v in self.observed.items()}
        return Density(blueprint, {**self.data, **observed, **extra}, self._start_values)

    @property
    def observed(self) -> dict[str, np.ndarray]:
        return {name: self.data[root] for name, root in self.blueprint.symbolic.observed.items()}

    @property
    def observations(self) -> int:
        """The number of observed values."""
        return sum(map(np.size, self.observed.values()))

    @cached_property
    def rows(self) -> int:
        """The number of rows that resampling and cross-validation pick from."""
        return sum(shape[0] if shape else 1 for shape in self.pointwise_shapes().values())

    @cached_property
    def start(self) -> Vector:
        return self.blueprint.symbolic.coordinates(self._start_values, self.data)

    def point(self, values: Mapping[str, Any], default: Vector | None = None) -> Vector:
        """The coordinates of variables given by name; the others are as at `default`."""
        symbolic = self.blueprint.symbolic
        known = dict(values)
        if any(rv.name not in known for rv in symbolic.pieces):
            known = self.variables(self.start if default is None else default) | known
        typed = {rv: np.asarray(known[rv.name], dtype=rv.type.dtype) for rv in symbolic.pieces}
        return symbolic.coordinates(typed, self.data)

    def variables(self, point: Vector) -> dict[str, np.ndarray]:
        """The main quantities at `point`, as arrays by name."""
        values, main = self.quantities(point), self.main
        return {v.name: values[main.slices[v.name]].reshape(v.shape) for v in main.variables}

    def quantities(self, point: Vector) -> Vector:
        return self.bound(self.main.values)(point)[0]

    def support(self, group: Quantities) -> tuple[Vector, Vector]:
        """Bounds that each quantity cannot pass; infinite where none is known."""
        own = group.coordinate >= 0
        lows, highs = group.ranges
        return (
            np.where(own, self.lower[group.coordinate], lows),
            np.where(own, self.upper[group.coordinate], highs),
        )

    def value(self, objective: Objective) -> Callable[[Vector], float]:
        function = self.bound(self.blueprint.objectives.value(objective))
        return lambda point: function(point)[0]

    def value_and_gradient(self, objective: Objective) -> Function | None:
        program = self.blueprint.objectives.with_gradient(objective)
        return self.bound(program) if program else None

    def tape(self, program: Program) -> Tape | None:
        """`program` as a tape, where that is possible and quicker than NumPy."""
        if program not in self._tapes:
            plain = Cost(program.overhead, self.cost.entries).seconds
            self._tapes[program] = record(program, self.data, self.size, 0.7 * plain)
        return self._tapes[program]

    def taped_once_busy(self, program: Program) -> Function:
        """As `bound`, but it moves to a tape when its own calls have cost enough to repay one."""
        function = self.bound(program)
        calls_left = ceil(_BUSY_SECONDS / Cost(program.overhead, 0).seconds)

        def call(*inputs: Vector) -> Any:
            nonlocal function, calls_left
            calls_left -= 1
            if calls_left == 0:
                function = self.tape(program) or function
            return function(*inputs)

        return call

    def edges(self, objective: Objective) -> Edges | None:
        programs = self.blueprint.objectives.edges(objective)
        if programs is None:
            return None
        return Edges(*map(self.bound, (programs.sides, programs.lagrangian, programs.data_walls)))

    def prior_draw(self, rng: np.random.Generator) -> Vector:
        """Coordinates drawn from the variables' own distributions; Potentials play no part."""
        symbolic = self.blueprint.symbolic
        drawn = self.bound(self.blueprint.simulation.prior)(rng)
        return symbolic.coordinates(dict(zip(symbolic.pieces, drawn, strict=True)), self.data)

    def simulate(self, point: Vector, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """New observed data, with the parameters at `point` and fresh random effects."""
        drawn = self.bound(self.blueprint.simulation.data)(point, rng)
        return {
            name: np.broadcast_to(value, np.shape(old)) if np.ndim(value) else np.asarray(value)
            for (name, old), value in zip(self.observed.items(), drawn, strict=True)
        }

    @cached_property
    def cost(self) -> "Cost":
        program, costs = self.blueprint.objectives.smooth("posterior"), self.blueprint.costs
        sizes = tuple(np.size(self.data[root]) for root in program.roots)
        if sizes not in costs:
            with np.errstate(all="ignore"):
                entries = program.entries_touched(self.data, self.start)
            costs[sizes] = Cost(program.overhead, entries)
        return costs[sizes]

    def has_kinks(self) -> bool:
        edges = self.edges("posterior")
        return edges is not None and edges.sides(self.start)[0].size > 0

    def has_walls_or_jumps(self) -> bool:
        edges = self.edges("posterior")
        walls = edges is not None and edges.sides(self.start)[1].size > 0
        return walls or self.blueprint.objectives.jumps("posterior")


@dataclass(frozen=True)
class Cost:
    """The work in one gradient. It is counted, not timed, so that one seed gives one result."""

    operations: int
    entries: int

    @property
    def seconds(self) -> float:
        return 5e-6 + 1.1e-6 * self.operations + 1.2e-9 * self.entries


def _fitted(name: str, value: Any, root: Var) -> np.ndarray:
    """`value` as the array that `root` stands for, if that loses nothing."""
    try:
        given = np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name!r} needs numbers; got {value!r}") from error
    lengths = zip(root.type.shape, given.shape, strict=False)
    if given.ndim != root.ndim or any(fixed not in (None, new) for fixed, new in lengths):
        raise InputError(f"{name!r} needs shape {root.type.shape}; got {given.shape}")
    array = given.astype(root.type.dtype, copy=False)
    if array.dtype.kind != "f" and not np.array_equal(array, given):
        raise InputError(f"{name!r} holds whole numbers; define it with a float to allow others")
    return array


def _is_damaged(array: np.ndarray) -> bool:
    """NaN anywhere, or a stray infinity: a bound is infinite throughout."""
    finite = np.isfinite(array)
    return array.size > 1 and bool(np.isnan(array).any() or (finite.any() and not finite.all()))
