"""A model's density bound to one data set: plain NumPy functions of one coordinate vector."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from pymc.distributions.multivariate import ICARRV

from bayes_vs_mle.backend import Program, Tape, record
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.graph import Data, Function, Var, evaluate
from bayes_vs_mle.model.batch import Batch
from bayes_vs_mle.model.blueprint import Blueprint
from bayes_vs_mle.model.joint import Joint
from bayes_vs_mle.model.objectives import ConstraintPrograms, ObjectiveName, Term
from bayes_vs_mle.model.periods import periods
from bayes_vs_mle.model.quantities import Quantities
from bayes_vs_mle.model.reference import Evaluation
from bayes_vs_mle.model.states import state_range
from bayes_vs_mle.numerics import AS_ZERO, Matrix, Vector, safe_value
from bayes_vs_mle.results.fit import Attempt
from bayes_vs_mle.runtime import NumericalError, from_model, is_numerical, summary

_TAPE_TOLERANCE = 1e-7  # relative
_TAPE_GAIN = 0.7  # a tape is used if it takes less than this share of NumPy's time
_QUANTITY_ENTRIES = 20  # the arithmetic for one quantity, or for one coordinate's prior
_MOST_LANDMARKS = 1000  # from each array
_MOST_DESCRIBED = 6  # values in a message


class Density:
    """Functions of the coordinates for one data set. `with_data` swaps it, with no rebuild.

    `main` and `long` are the reported quantities. `integer`, `latent` and `predictive` flag
    coordinates. `attempts` are the routes given up on the way to this one. `blueprint` is for this
    package alone.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        data: Data,
        start: Mapping[Var, Any],
        weights: Mapping[str, Vector] | None = None,
        attempts: tuple[Attempt, ...] = (),
    ) -> None:
        if not blueprint.objectives.suits(data):
            blueprint = blueprint.variant(any_data=True)
        self.blueprint, self._start_values, self.weights = blueprint, start, weights or {}
        self.data = {**data, **blueprint.objectives.further_data(data, self.weights)}
        self.model, self.roles, self.form = blueprint.model, blueprint.roles, blueprint.form
        self.main, self.long, self.simulation = blueprint.main, blueprint.long, blueprint.simulation
        self.reported = (*self.main.variables, *self.long.variables)
        self.integer, self.latent = blueprint.integer, blueprint.latent
        self.predictive, self.standardised = blueprint.predictive, blueprint.standardised
        self.attempts, self.is_verified = attempts, False
        self._bound: dict[Program, Function] = {}
        self._tapes: dict[Program, Tape | None] = {}
        self._joints: dict[Any, Joint] = {}
        self._batches: dict[Program, Batch] = {}
        sides = self.bound(blueprint.symbolic.box)()
        self.lower, self.upper = (np.concatenate(sides[first::2], None) for first in (0, 1))
        self.size, self._declared = len(self.lower), (self.lower, self.upper)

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
        point = self.turned(point)
        if not ((self.lower < point) & (point < self.upper)).all():
            return True
        try:
            logps = self.blueprint.objectives.priors.bind(self.data)(self.wrapped(point))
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
        size = np.minimum(np.where(abs(point) > AS_ZERO, abs(point), 1.0), np.maximum(below, above))
        step = distance * size * rng.uniform(0.3, 1, self.size) * rng.choice([-1, 1], self.size)
        step = np.where((step >= above) | (-step >= below), -step, step)
        return point + step * ~self.integer

    def with_data(self, updates: Mapping[str, Any]) -> "Density":
        """This density with `pm.Data` or observed arrays replaced, by name."""
        source, named = self.blueprint.symbolic.source, self.blueprint.named
        for name in updates:
            if name not in named:
                known = ", ".join(named)
                raise InputError(f"the model has no data named {name!r}; it has: {known}")
        new = {named[k]: _fitted(k, v, named[k]) for k, v in updates.items()}
        data = {**self.data, **new}
        if not updates.keys() <= source.observed.keys():
            data = data | source.observations(data) | new
        other = Density(self.blueprint, data, self._start_values, self.weights, self.attempts)
        if all(np.size(other.data[root]) == np.size(old) for root, old in self.data.items()):
            other._entries = self._entries  # A study would otherwise count them for each replicate.
        return other

    def in_form(self, *given_up: Attempt, **changes: bool) -> "Density":
        """The same model and data, with these fields of its `Form` changed."""
        blueprint, attempts = self.blueprint.variant(**changes), (*self.attempts, *given_up)
        if blueprint is self.blueprint and not given_up:
            return self
        other = Density(blueprint, self.data, self._start_values, self.weights, attempts)
        if self.lower is self._declared[0] or not np.array_equal(other.periods, self.periods):
            return other
        return other.centred_on(np.where(self.periods, (self.lower + self.upper) / 2, np.nan))

    @cached_property
    def periods(self) -> Vector:
        """Each angle's period, and 0 for every other coordinate."""
        low, high = self._declared
        is_parameter = ~(self.integer | self.latent | self.predictive)
        if self.roles.simulated or not self.may_be_periodic:
            return np.zeros(self.size)
        values = [safe_value(self.value(name)) for name in ("map", "mle")]
        with np.errstate(all="ignore"):
            return periods(
                values, self.jittered(self.start), low, np.where(is_parameter, high, low)
            )

    @property
    def may_be_periodic(self) -> bool:
        return self.blueprint.objectives.may_be_periodic

    def centred_on(self, centres: Vector) -> "Density":
        """With each angle's range centred as given; NaN leaves a coordinate as it is."""
        other, half, kept = copy(self), self.periods / 2, np.isnan(centres)
        other.lower = np.where(kept, self.lower, centres - half)
        other.upper = np.where(kept, self.upper, centres + half)
        other.start = other.turned(self.start)
        return other

    def turned(self, points: Matrix) -> Matrix:
        """`points` with each angle in the present range."""
        return self._turned(points, self.lower)

    def wrapped(self, points: Matrix) -> Matrix:
        """`points` with each angle in its declared range, as PyMC needs it."""
        return self._turned(points, self._declared[0])

    def _turned(self, points: Matrix, lower: Vector) -> Matrix:
        if not (angles := self.periods > 0).any():
            return points
        points, offsets = points.copy(), points[..., angles] - lower[angles]
        is_inside = (offsets >= 0) & (offsets <= self.periods[angles])
        turns = np.where(is_inside, 0, offsets // self.periods[angles])
        points[..., angles] -= turns * self.periods[angles]
        return points

    def with_weights(self, weights: Mapping[str, Any]) -> "Density":
        """The likelihood with each observation counted as often as its weight says."""
        arrays = {name: np.asarray(weight, float) for name, weight in weights.items()}
        return Density(self.blueprint.variant(weighted=True), self.data, self._start_values, arrays)

    def pointwise_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each likelihood term. Its first axis counts as the rows of the data."""
        with np.errstate(all="ignore"):
            return {k: np.shape(v) for k, v in self.pointwise("likelihood")(self.start).items()}

    def row_weights(self, weights: Vector) -> dict[str, np.ndarray]:
        """One weight for each row of each likelihood term in turn, spread over its entries."""
        spread, first = {}, 0
        for name, shape in self.pointwise_shapes().items():
            rows = shape[0] if shape else 1
            spread[name] = np.repeat(weights[first : first + rows], prod(shape[1:])).reshape(shape)
            first += rows
        return spread

    @property
    def observed(self) -> dict[str, np.ndarray]:
        return {name: self.data[root] for name, root in self.blueprint.symbolic.observed.items()}

    @cached_property
    def landmarks(self) -> Vector:
        """Some of the numbers in the data, covariates included: likely places for a narrow peak."""
        arrays = self.blueprint.objectives.value("mle").arrays(self.data)
        vectors = [
            x for x in arrays if isinstance(x, np.ndarray) and x.size > 1 and x.dtype.kind in "fi"
        ]
        found = np.concatenate(
            [[0.0], *(x.flat[:: 1 + x.size // _MOST_LANDMARKS] for x in vectors)]
        )
        return np.unique(found[np.isfinite(found)])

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

    def point(self, values: Mapping[str, Any]) -> Vector:
        """The coordinates of variables given by name; the others are as at the start."""
        symbolic = self.blueprint.symbolic
        known = dict(values)
        if any(rv.name not in known for rv in symbolic.pieces):
            known = self.variables(self.start) | known
        return symbolic.coordinates({rv: known[rv.name] for rv in symbolic.pieces}, self.data)

    def variables(self, point: Vector) -> dict[str, np.ndarray]:
        """The main quantities at `point`, as arrays by name."""
        empty = {rv.name: value for rv, value in self._start_values.items() if not value.size}
        return empty | self.main.arrays(self.quantities(point))

    def quantities(self, point: Vector, group: Quantities | None = None) -> Vector:
        return self.bound((group or self.main).values)(point)[0]

    def owner(self, coordinate: int) -> tuple[str, int]:
        """The name of a coordinate's variable, and its place among that variable's."""
        rv, part = list(self.blueprint.symbolic.slices.items())[self.blueprint.owners[coordinate]]
        return rv.name, coordinate - part.start

    def support(self, group: Quantities) -> tuple[Vector, Vector]:
        """Bounds that each quantity cannot pass; infinite where none is known."""
        at, (lows, highs) = group.coordinate, group.ranges
        if self.lower is not self._declared[0]:  # An angle's range has been turned.
            lows, highs = group.ranges_under(self.blueprint.symbolic.widened_ranges(self.periods))
        return np.where(at < 0, lows, self.lower[at]), np.where(at < 0, highs, self.upper[at])

    def value(self, objective: ObjectiveName, taped: bool = False) -> Callable[[Vector], float]:
        program = self.blueprint.objectives.value(objective)
        function = (taped and self.tape(program)) or self.bound(program)
        return lambda point: function(point)[0]

    def batch(self, what: ObjectiveName | Quantities) -> Batch:
        """An objective's value, or a group's quantities, at many points."""
        if isinstance(what, Quantities):
            return self._batch(what.values, _QUANTITY_ENTRIES * what.size)
        return self._batch(self.blueprint.objectives.value(what), self._entries // 2)

    def _batch(self, program: Program, entries: int) -> Batch:
        if program not in self._batches:
            probes = np.array([self.jittered(self.start, each) for each in (0.1, 0.01)])
            with np.errstate(all="ignore"):
                self._batches[program] = Batch(program, self.data, entries, probes)
        return self._batches[program]

    def many_quantities(self, points: Matrix, single: Function | None = None) -> Matrix:
        """The main quantities, for any array whose last axis runs over the coordinates.
        `single` replaces `quantities` where the points are taken one by one."""
        if (self.main.coordinate >= 0).all():
            return points[..., self.main.coordinate]
        values = self.batch(self.main)(points.reshape(-1, self.size), single or self.quantities)
        return values.reshape(*points.shape[:-1], -1)

    def many_terms(self, term: Term, points: Matrix) -> Vector | None:
        """One term of the log density at each row; None if that is no quicker than a loop."""
        entries = self._entries // 2 if term == "likelihood" else _QUANTITY_ENTRIES * self.size
        batch = self._batch(self.blueprint.objectives.term_value(term), entries)
        return batch(points, lambda x: self.term(term)(x)[0]) if batch.is_vectorised else None

    def value_and_gradient(self, objective: ObjectiveName) -> Function | None:
        program = self.blueprint.objectives.with_gradient(objective)
        return self.bound(program) if program else None

    def gradient_tape(self, objective: ObjectiveName) -> Tape | None:
        program = self.blueprint.objectives.with_gradient(objective)
        return self.tape(program) if program else None

    def joint(self, objective: ObjectiveName) -> Joint:
        """The part of an objective that the latent variables enter."""
        if (programs := self.blueprint.objectives.joint(objective)) not in self._joints:
            self._joints[programs] = Joint(programs, self.data, self.start, self.latent, self.bound)
        return self._joints[programs]

    def rest(self, objective: ObjectiveName) -> list[Function]:
        """The other part: a function for (value,), and one that adds any gradient."""
        return list(map(self.bound, self.blueprint.objectives.rest(objective)))

    @property
    def has_unnormalised_effects(self) -> bool:
        roles = self.roles
        priors = (potential for potential, side in roles.sides.items() if side == "prior")
        is_shaped = any(roles.parents[potential] & roles.latent for potential in priors)
        return is_shaped or any(isinstance(rv.owner.op, ICARRV) for rv in roles.latent)

    @property
    def icar_with_free_sigma(self) -> list[str]:
        fields = (rv for rv in self.model.basic_RVs if isinstance(rv.owner.op, ICARRV))
        return [rv.name for rv in fields if self.roles.parents[rv]]

    @property
    def can_be_centred(self) -> bool:
        """Whether the model has effects that are written centred, and standardised here."""
        effects = self.blueprint.symbolic.standardised & self.roles.latent
        return any(self.roles.parents[rv] for rv in effects)

    @property
    def why_not_restricted(self) -> str:
        """Why the form cannot be `restricted`; nothing if it can."""
        roles = self.roles
        if roles.simulated or (self.integer & self.latent).any():
            return "it needs a likelihood, and no discrete latent variables"
        if not (coefficients := roles.coefficients()):
            return "no parameter is a coefficient of a linear mean"
        others = set(self.model.free_RVs) - roles.latent - roles.predictive - coefficients
        return (
            "" if others else "every parameter is a coefficient, which leaves no scale to estimate"
        )

    def states(self) -> Matrix:
        """The lowest and the highest state of each latent coordinate, if all are discrete."""
        symbolic, ends = self.blueprint.symbolic, []
        for rv in (each for each in symbolic.pieces if each in self.roles.latent):
            found = state_range(symbolic, rv, self.data, partial(self._is_state, rv))
            ends.append([np.broadcast_to(x, symbolic.pieces[rv].type.shape).ravel() for x in found])
        return np.hstack(ends).astype(float)

    def _is_state(self, rv: Var, state: int) -> bool | None:
        symbolic, point = self.blueprint.symbolic, self.jittered(self.start)
        point[symbolic.slices[rv]] = state
        try:
            (logp,) = evaluate([symbolic.logps[rv]], {**self.data, **symbolic.split(point)})
        except IndexError:
            return None
        return bool(np.isfinite(logp).any())

    def term(self, term: Term) -> Function:
        """(point) -> (one term of the log density,)."""
        return self.bound(self.blueprint.objectives.term_value(term))

    def pointwise(self, term: Term, /, **observed: Vector) -> Callable[[Vector], dict[str, Any]]:
        """One term's log densities by name, entry by entry; of other `observed` values if given."""
        names, program = self.blueprint.objectives.pointwise(term)
        others = {self.blueprint.symbolic.observed[k]: values for k, values in observed.items()}
        function = program.bind(self.data | others) if others else self.bound(program)
        return lambda point: dict(zip(names, function(self.wrapped(point)), strict=True))

    def allows(self, point: Vector) -> bool:
        """Whether the priors allow the coordinates that are integrated out."""
        is_inside = ((self.lower <= point) & (point <= self.upper))[self.latent].all()
        return bool(is_inside) and safe_value(self.value("map"))(point) > -np.inf

    def allows_data(self) -> bool:
        """Whether the data are possible for some values of the parameters."""
        return all(self.bound(self.blueprint.checks)())

    def tape(self, program: Program) -> Tape | None:
        """`program` as a tape, where that is possible and quicker than NumPy."""
        if program not in self._tapes:
            most_seconds = _TAPE_GAIN * program.seconds(self._entries)
            tape = record(program, self.data, self.size, most_seconds)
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

    def constraints(self, objective: ObjectiveName) -> ConstraintPrograms | None:
        return self.blueprint.objectives.constraints(objective)

    def prior_draw(self, rng: np.random.Generator) -> Vector:
        """Coordinates drawn from the variables' own distributions; Potentials play no part."""
        symbolic = self.blueprint.symbolic
        drawn = self.bound(self.simulation.prior)(rng)
        return symbolic.coordinates(dict(zip(symbolic.pieces, drawn, strict=True)), self.data)

    def simulate(self, point: Vector, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """New observed data, with the parameters at `point` and fresh random effects."""
        drawn = self.bound(self.simulation.data)(point, rng)
        pairs = zip(self.observed.items(), map(np.asarray, drawn), strict=True)
        return {k: np.broadcast_to(new, old.shape) if new.ndim else new for (k, old), new in pairs}

    @cached_property
    def _entries(self) -> int:
        return self.blueprint.objectives.smooth("posterior").entries_touched(self.data, self.start)

    @property
    def seconds(self) -> float:
        """Estimated, for one gradient."""
        return self.blueprint.objectives.smooth("posterior").seconds(self._entries)

    @cached_property
    def kinks_and_constraints(self) -> tuple[int, ...]:
        """How many of each the posterior has."""
        programs = self.constraints("posterior")
        return tuple(map(len, self.bound(programs.sides)(self.start))) if programs else (0, 0)

    def has_jumps(self, objective: ObjectiveName) -> bool:
        return self.blueprint.objectives.jumps(objective)

    def has_latent_kinks(self, objective: ObjectiveName) -> bool:
        return self.blueprint.objectives.has_latent_kinks(objective)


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
