"""A PyMC model restated as graphs of one coordinate vector and of replaceable data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.basic import (
    CauchyRV,
    LaplaceRV,
    LogisticRV,
    MvNormalRV,
    NormalRV,
    StudentTRV,
)
from pytensor.tensor.random.type import RandomGeneratorType, random_generator_type

from bayes_vs_mle import graph
from bayes_vs_mle.backend import Program
from bayes_vs_mle.graph import Data, Ranges, Var, dependents, evaluate, substitute
from bayes_vs_mle.model import bijectors
from bayes_vs_mle.model.logps import Logps
from bayes_vs_mle.model.roles import Roles


@dataclass(frozen=True)
class Form:
    """Which of several equivalent ways a model is written in."""

    centred: bool = False  # random effects are coordinates themselves, not standardised
    weighted: bool = False  # each observation carries a weight
    any_data: bool = False  # constraints and kinks are kept even if these data cannot reach them
    plain: bool = False  # PyMC's graph, rewritten and evaluated by PyTensor alone
    differences: bool = False  # PyTensor's gradient is not used
    restricted: bool = False  # the mean's coefficients are integrated out too, as for REML


class Symbolic:
    """Holds a placeholder for each variable's coordinates and for each observed array.

    Latent variables get unconstrained coordinates, so that they can be integrated over. Unless
    the form is centred, those with a location and a scale are standardised as well.
    """

    def __init__(
        self, source: Logps, roles: Roles, data: Data, initial: Mapping[Var, Any], form: Form
    ) -> None:
        self.source, self.roles, self.data, self.initial = source, roles, data, initial
        self.model, self.stand_ins, self.observed = source.model, source.stand_ins, source.observed
        self.form, self.plain, model = form, form.plain, source.model
        self.integrated = roles.latent | (roles.coefficients() if form.restricted else set())
        self.vector = pt.vector("coordinates", dtype="float64")
        self.rng = random_generator_type("rng")
        effects = roles.predictive | (set() if form.centred else roles.latent)
        scaled = {rv for rv in effects if type(rv.owner.op) is MvNormalRV or _has_scale(rv)}
        self.standardised = {v for v in scaled if not (form.plain or model.rvs_to_transforms[v])}
        self._at_start = {self.stand_ins[rv]: pt.constant(value) for rv, value in initial.items()}
        self.bijectors = {rv: self._bijector(rv) for rv in model.free_RVs}
        wide = {self.stand_ins[rv]: graph.widened_type(rv)() for rv in model.free_RVs}
        forward = [each.coordinate(self.stand_ins[rv]) for rv, each in self.bijectors.items()]
        self._forward = self.compile(list(wide.values()), graph.in_double_precision(forward, wide))
        parts = dict(zip(model.free_RVs, self._parts(initial, data), strict=True))
        self.pieces = {v: pt.tensor(dtype="float64", shape=np.shape(x)) for v, x in parts.items()}
        self.slices = end_to_end({rv: np.size(part) for rv, part in parts.items()})
        self.initial_point = self.coordinates(initial, data)
        self.values: dict[Var, Var] = {}
        for rv, piece in self.pieces.items():
            value = self.bijectors[rv].value(piece)
            if rv.type.dtype != "float64":
                value = value.astype(rv.type.dtype)
            (self.values[self.stand_ins[rv]],) = substitute([value], self.values)

    def in_coordinates(self, graphs: Sequence[Var], widen: bool = True) -> list[Var]:
        """`graphs` with each random variable replaced by its coordinates' value, or its data."""
        placed = substitute(self.source.of_values(graphs), self.values)
        return graph.in_double_precision(placed, {}) if widen else placed

    def stabilised(self, graphs: Sequence[Var]) -> list[Var]:
        return graph.stabilised(graphs, self.plain)

    def gradients(self, cost: Var, variables: Sequence[Var]) -> list[Var] | None:
        return None if self.form.differences else graph.gradients(cost, variables, self.plain)

    def compile(self, inputs: Sequence[Var], outputs: Sequence[Var]) -> Program:
        return Program(inputs, outputs, self.plain)

    def program(self, outputs: Sequence[Var], *extra: Var, rewrite: bool = True) -> Program:
        """`outputs`, written in the pieces, as a function of the vector and of `extra`."""
        outputs = graph.simplified(outputs) if rewrite else outputs
        return self.compile([self.vector, *extra], substitute(outputs, self.views(self.vector)))

    def split(self, point: np.ndarray) -> dict[Var, np.ndarray]:
        """The value of each piece at `point`."""
        return {p: point[self.slices[rv]].reshape(p.type.shape) for rv, p in self.pieces.items()}

    def views(self, vector: Var) -> dict[Var, Var]:
        """Each piece as a part of `vector`."""
        views = {}
        for rv, piece in self.pieces.items():
            part, shape = self.slices[rv], piece.type.shape
            view = vector[part] if shape else vector[part.start]
            views[piece] = view.reshape(shape) if len(shape) > 1 else view
        return views

    @cached_property
    def logps(self) -> dict[Var, Var]:
        """Each random variable's and Potential's log density, entry by entry."""
        written = self.source.graphs
        logps = dict(zip(written, self.in_coordinates(list(written.values())), strict=True))
        for rv in self.standardised:
            logps[rv] = self._standard_logp(rv)
        return logps

    def _standard_logp(self, rv: Var) -> Var:
        """It includes the Jacobian, and keeps the condition that the scale was under."""
        op, logp = rv.owner.op, -0.5 * (pt.sqr(self.pieces[rv]) + np.log(2 * np.pi))
        if op.ndim_supp:  # The factorisation itself fails for a bad covariance.
            return logp
        *shapes, _, scale = self.parameters_of(rv)
        if type(op) is not NormalRV:
            logp = pm.logp(
                op(*shapes, np.float64(0), np.float64(1)), self.pieces[rv], warn_rvs=False
            )
        return check_parameters(logp, scale > 0, msg="sigma > 0")

    def log_jacobian(self, rv: Var) -> Var:
        return self.in_coordinates([self.bijectors[rv].log_jacobian(self.pieces[rv])])[0]

    @cached_property
    def box(self) -> Program:
        """The lower and the upper side of each piece, in turn."""
        sides = []
        for rv, piece in self.pieces.items():
            blank = pt.zeros(piece.type.shape, "float64")
            sides += [blank + side for side in self.bijectors[rv].box(blank)]
        return self.compile([], sides)

    def ranges_given(self, data: Data) -> Ranges:
        """Bounds that follow from the box and these data."""
        return Ranges(self._sides(data), data)

    @cached_property
    def lasting_ranges(self) -> Ranges:
        """Bounds that no change of data can break."""
        return self.widened_ranges(np.zeros(len(self.initial_point)))

    def widened_ranges(self, margins: np.ndarray) -> Ranges:
        """As `lasting_ranges`, if each coordinate can pass its bounds by its margin."""
        movable = dependents(self.box.outputs, self.box.roots)
        ends = self.box.outputs
        pairs = zip(self.pieces.values(), ends[::2], ends[1::2], strict=True)
        fixed = {piece for piece, *sides in pairs if movable.isdisjoint(sides)}
        more, sides = self.split(margins), self._sides(self.data).items()
        return Ranges({p: (x - more[p], y + more[p]) for p, (x, y) in sides if p in fixed}, {})

    def _sides(self, data: Data) -> dict[Var, tuple[Any, Any]]:
        box = self.box.bind(data)()
        return dict(zip(self.pieces.values(), zip(box[::2], box[1::2], strict=True), strict=True))

    def _parts(self, values: Mapping[Var, Any], data: Data) -> Sequence[Any]:
        pairs = zip(self.model.free_RVs, self._forward.inputs, strict=True)
        with np.errstate(all="ignore"):
            return self._forward.bind(data)(*(np.asarray(values[v], x.dtype) for v, x in pairs))

    def coordinates(self, values: Mapping[Var, Any], data: Data) -> np.ndarray:
        """The vector at which the variables take these values."""
        parts = [
            # An effect whose scale is zero stands for any standardised value.
            np.nan_to_num(part, posinf=0, neginf=0) if rv in self.standardised else part
            for rv, part in zip(self.pieces, self._parts(values, data), strict=True)
        ]
        return np.concatenate([np.ravel(part) for part in parts]).astype(float)

    def seeded(self, graphs: Sequence[Var]) -> list[Var]:
        """`graphs` drawing from `self.rng`, which leaves the model's own generators alone."""
        roots = graph_inputs(graphs)
        generators = [root for root in roots if isinstance(root.type, RandomGeneratorType)]
        return substitute(graphs, dict.fromkeys(generators, self.rng))

    def depends_on_parameters(self, variable: Var) -> bool:
        return variable in dependents([variable], self.pieces.values())

    def value_of(self, variable: Var) -> Any:
        """What a graph in the pieces comes to at the initial point."""
        return evaluate([variable], {**self.data, **self.split(self.initial_point)})[0]

    def parameters_of(self, rv: Var) -> list[Var]:
        """The arguments of a variable's distribution, in the pieces."""
        return self.in_coordinates(rv.owner.op.dist_params(rv.owner))

    def _bijector(self, rv: Var) -> bijectors.Bijector:
        transform = self.model.rvs_to_transforms[rv]
        inputs = self.source.of_values(rv.owner.inputs) if transform else []
        if rv in self.standardised:
            mean, spread = self.source.of_values(rv.owner.op.dist_params(rv.owner)[-2:])
            if rv.owner.op.ndim_supp:
                return bijectors.whitened(mean, spread, self._is_square)
            return bijectors.standardised(mean, spread)
        if rv in self.roles.latent:
            return bijectors.unconstrained(transform, inputs)
        bijector = bijectors.natural(transform, inputs, self._at_start)
        return bijectors.non_negative(bijector) if rv in self._effects_scales else bijector

    @cached_property
    def _effects_scales(self) -> set[Var]:
        """They must be positive whatever their priors allow, and an optimum can lie at zero."""
        nodes = [rv.owner for rv in self.roles.latent | self.roles.predictive if _has_scale(rv)]
        return {graph.unwrapped(node.op.dist_params(node)[-1]) for node in nodes}

    def _is_square(self, matrix: Var) -> bool:
        (value,) = evaluate(substitute([matrix], self._at_start), self.data)
        return bool(value.shape[-1] == value.shape[-2])


def _has_scale(rv: Var) -> bool:
    """Whether its distribution's last two arguments are a location and a scale."""
    return type(rv.owner.op) in (NormalRV, StudentTRV, CauchyRV, LogisticRV, LaplaceRV)


def end_to_end[Key](sizes: Mapping[Key, int]) -> dict[Key, slice]:
    ends = accumulate(sizes.values())
    return {key: slice(end - sizes[key], end) for key, end in zip(sizes, ends, strict=True)}
