"""A model's density bound to one data set: plain NumPy functions of one coordinate vector."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs

from bayes_vs_mle.backend import Program, Tape, ensure_compile_folder, record
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.graph import Data, Function, Var
from bayes_vs_mle.model.blueprint import Blueprint, Cost, Form
from bayes_vs_mle.model.initial import initial_values
from bayes_vs_mle.model.logps import Logps
from bayes_vs_mle.model.lowering import tensor_model
from bayes_vs_mle.model.objectives import ObjectiveName
from bayes_vs_mle.model.quantities import Quantities
from bayes_vs_mle.model.reference import Evaluation
from bayes_vs_mle.model.roles import read_roles
from bayes_vs_mle.numerics import Vector
from bayes_vs_mle.runtime import NumericalError, from_model, is_numerical, passed_evaluator, summary

_BUSY_SECONDS = 0.15  # estimated
_TAPE_TOLERANCE = 1e-7  # relative
_MOST_DESCRIBED = 6  # values in a message


@dataclass(frozen=True)
class BoundConstraints:
    """The kinks and constraints of an objective; `ConstraintPrograms` describes the functions."""

    sides: Function
    lagrangian: Function
    set_by_data: Function


class Density:
    """Functions of the coordinates for one data set. `with_data` swaps it, with no rebuild."""

    def __init__(
        self,
        blueprint: Blueprint,
        data: Data,
        start: Mapping[Var, Any],
        weights: Mapping[str, Vector] | None = None,
    ) -> None:
        if not blueprint.objectives.suits(data):
            blueprint = blueprint.variant(any_data=True)
        self.blueprint, self._start_values, self.weights = blueprint, start, weights or {}
        self.data = {**data, **blueprint.objectives.further_data(data, self.weights)}
        self.main: Quantities = blueprint.main
        self.is_verified = False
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
        plain: bool = False,
    ) -> "Density":
        """Read `model`, which is left as it is, and refuse data that it cannot have produced."""
        ensure_compile_folder()
        model = tensor_model(model)
        roles = read_roles(model, latent, potentials)
        source = Logps(model, roles.simulated)
        data = source.read_data()
        for jitter in (False, True):  # PyMC's own start can make a matrix singular.
            try:
                initial = initial_values(model, data, start, jitter)
                blueprint = Blueprint(source, roles, data, initial, Form(plain=plain))
                density = cls(blueprint, data, initial)
                inside = (density.lower <= density.initial) & (density.initial <= density.upper)
                for rv, part in blueprint.symbolic.slices.items():
                    if rv.name in (start or {}) and not inside[part].all():
                        raise InputError(f"the start for {rv.name!r} lies outside its support")
                density.check()
                return density
            except Exception as error:
                if isinstance(error, InputError) or not is_numerical(error):
                    raise
                failure = error
        cause = (isinstance(failure, NumericalError) and failure.__context__) or failure
        if not (plain and passed_evaluator(cause)):  # The fault may be ours.
            raise failure
        raise InputError(
            f"the model cannot be evaluated at its start ({summary(cause)}); pass start={{...}}"
        ) from failure

    def check(self) -> None:
        """Raise if the data or a fixed argument rule out every value of the parameters."""
        blueprint = self.blueprint
        with np.errstate(all="ignore"):
            usable = np.isfinite(self.value("map")(self.start))
            verdicts = self.bound(blueprint.checks)()
        if not usable and (damage := self.damage(np.isnan)):
            raise InputError(damage)
        for name, valid in zip(blueprint.objectives.data_checks, verdicts, strict=True):
            if not valid:
                raise InputError(
                    self.damage()
                    or f"{name!r} is impossible for all parameter values: its data lie outside the "
                    "distribution's support, or a fixed argument is invalid"
                )

    def damage(self, is_bad: Callable[[Any], Any] = lambda x: ~np.isfinite(x)) -> str:
        """Names an array with stray values that enters a term which is zero at the start."""
        logps = {}
        with np.errstate(all="ignore"), suppress(NumericalError):
            logps = {} if self.blueprint.roles.simulated else self.reference(self.start).logps
        for variable in (v for v, logp in logps.items() if not np.isfinite(logp).all()):
            for root in graph_inputs([self.blueprint.symbolic.source.graphs[variable]]):
                value = root.data if isinstance(root, Constant) else self.data.get(root)
                if isinstance(value, np.ndarray) and value.size > 1 and is_bad(value).any():
                    source = f"the data {root.name!r}" if root.name else "an array"
                    return f"NaN or infinity in {source}, used by {variable.name!r}"
        return ""

    def bound(self, program: Program) -> Function:
        if program not in self._bound:
            self._bound[program] = self.guarded(program.bind(self.data))
        return self._bound[program]

    def guarded(self, function: Function) -> Function:
        """`function`, raising `NumericalError` where the model has no value. Any other error is
        passed on, marked if it is the model's own."""

        def call(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                point = next((x for x in arguments[:1] if isinstance(x, np.ndarray)), None)
                excluded = point is not None and self._is_excluded(point)
                if excluded or is_numerical(error):
                    raise NumericalError(summary(error)) from (None if excluded else error)
                where = "" if point is None else f" at {self.describe(point)}"
                raise from_model(error, where)  # noqa: B904 (It sets the cause itself.)

        return call

    def _is_excluded(self, point: Vector) -> bool:
        """Whether the priors rule `point` out, so that nothing else need be defined there."""
        if not ((self.lower < point) & (point < self.upper)).all():
            return True
        try:
            logps = self.blueprint.objectives.priors.bind(self.data)(point)
        except Exception:  # The error in hand says more.
            return False
        return any(np.isneginf(logp).any() for logp in logps)

    def describe(self, point: Vector) -> str:
        """The first few parameters at `point`, for a message."""
        symbolic, shown = self.blueprint.symbolic, []
        for rv, part in symbolic.slices.items():
            if symbolic.bijectors[rv].is_identity:
                values = [f"{value:.6g}" for value in point[part][:_MOST_DESCRIBED]]
                values += ["…"] * (part.stop - part.start > _MOST_DESCRIBED)
                shown.append(f"{rv.name} = " + (f"[{', '.join(values)}]" if rv.ndim else values[0]))
        return ", ".join(shown[:_MOST_DESCRIBED]) or "one point"

    @cached_property
    def reference(self) -> Callable[[Vector], Evaluation]:
        """PyMC's own values at a point."""
        return self.guarded(self.blueprint.reference.bind(self.data))

    def jittered(self, point: Vector, distance: float = 0.1) -> Vector:
        """`point` in general position: each continuous coordinate moves into the box, by up to
        `distance` of its size."""
        rng = np.random.default_rng(0)
        below, above = point - self.lower, self.upper - point
        size = np.minimum(np.where(abs(point) > 1e-90, abs(point), 1.0), np.maximum(below, above))
        step = distance * size * rng.uniform(0.3, 1, self.size) * rng.choice([-1, 1], self.size)
        step = np.where((step >= above) | (-step >= below), -step, step)
        return point + step * ~self.blueprint.integer

    def with_data(self, updates: Mapping[str, Any]) -> "Density":
        """This density with `pm.Data` or observed arrays replaced, by name."""
        source, named = self.blueprint.symbolic.source, self.blueprint.named
        for name in updates:
            if name not in named:
                raise InputError(
                    f"the model has no data named {name!r}; it has: {', '.join(named)}"
                )
        new = {named[k]: _fitted(k, v, named[k]) for k, v in updates.items()}
        data = {**self.data, **new}
        if not updates.keys() <= source.observed.keys():
            data = data | source.observations(data) | new
        return Density(self.blueprint, data, self._start_values, self.weights)

    def in_form(self, **changes: bool) -> "Density":
        """The same model and data, with these fields of its `Form` changed."""
        blueprint = self.blueprint.variant(**changes)
        if blueprint is self.blueprint:
            return self
        return Density(blueprint, self.data, self._start_values, self.weights)

    def with_weights(self, weights: Mapping[str, Any]) -> "Density":
        """The likelihood with each observation counted as often as its weight says."""
        arrays = {name: np.asarray(weight, float) for name, weight in weights.items()}
        return Density(self.blueprint.variant(weighted=True), self.data, self._start_values, arrays)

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
    def initial(self) -> Vector:
        """The coordinates of PyMC's initial values, or the user's."""
        return self.blueprint.symbolic.coordinates(self._start_values, self.data)

    @cached_property
    def start(self) -> Vector:
        """`initial`, moved inside the box where it is not."""
        point = np.clip(self.initial, self.lower, self.upper)
        return np.where((point == self.lower) | (point == self.upper), self.jittered(point), point)

    def point(self, values: Mapping[str, Any], default: Vector | None = None) -> Vector:
        """The coordinates of variables given by name; the others are as at `default`."""
        symbolic = self.blueprint.symbolic
        known = dict(values)
        if any(rv.name not in known for rv in symbolic.pieces):
            known = self.variables(self.start if default is None else default) | known
        return symbolic.coordinates({rv: known[rv.name] for rv in symbolic.pieces}, self.data)

    def variables(self, point: Vector) -> dict[str, np.ndarray]:
        """The main quantities at `point`, as arrays by name."""
        values, main = self.quantities(point), self.main
        empty = {rv.name: value for rv, value in self._start_values.items() if not value.size}
        return empty | {
            v.name: values[main.slices[v.name]].reshape(v.shape) for v in main.variables
        }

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

    def value(self, objective: ObjectiveName) -> Callable[[Vector], float]:
        function = self.bound(self.blueprint.objectives.value(objective))
        return lambda point: function(point)[0]

    def value_and_gradient(self, objective: ObjectiveName) -> Function | None:
        program = self.blueprint.objectives.with_gradient(objective)
        return self.bound(program) if program else None

    def tape(self, program: Program) -> Tape | None:
        """`program` as a tape, where that is possible and quicker than NumPy."""
        if program not in self._tapes:
            plain = Cost(program.overhead, self.cost.entries).seconds
            tape = record(program, self.data, self.size, 0.7 * plain)
            self._tapes[program] = tape if tape and self._is_faithful(tape, program) else None
        return self._tapes[program]

    def _is_faithful(self, tape: Tape, program: Program) -> bool:
        inputs = [self.jittered(self.start)] * len(program.inputs)
        try:
            expected = np.hstack(self.bound(program)(*inputs))
        except NumericalError:
            return False
        slack = _TAPE_TOLERANCE * abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(np.hstack(tape(*inputs)), expected, 0, slack, equal_nan=True)

    def recorded_tapes(self, programs: Iterable[Program]) -> list[Tape]:
        """The tapes that these programs have been run from so far."""
        return [tape for program in programs if (tape := self._tapes.get(program))]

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

    def edges(self, objective: ObjectiveName) -> BoundConstraints | None:
        programs = self.blueprint.objectives.edges(objective)
        if programs is None:
            return None
        return BoundConstraints(
            *map(self.bound, (programs.sides, programs.lagrangian, programs.set_by_data))
        )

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
    def cost(self) -> Cost:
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

    def has_constraints_or_jumps(self) -> bool:
        edges = self.edges("posterior")
        margins = edges is not None and edges.sides(self.start)[1].size > 0
        return margins or self.blueprint.objectives.jumps("posterior")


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
