"""A PyMC model restated as graphs of one coordinate vector and of replaceable data."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import conditional_logp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.basic import MvNormalRV, NormalRV
from pytensor.tensor.random.type import RandomGeneratorType, random_generator_type

from bayes_vs_mle.density import charts
from bayes_vs_mle.density.graphs import Var, dependents, simplified, substitute
from bayes_vs_mle.density.program import Program, evaluate
from bayes_vs_mle.density.ranges import Ranges
from bayes_vs_mle.density.roles import Roles
from bayes_vs_mle.errors import InputError


class Symbolic:
    """Holds a placeholder for each variable's coordinates and for each observed array.

    Latent variables get unconstrained coordinates, so that they can be integrated over. With
    `centred=False` normal ones are standardised as well.
    """

    def __init__(self, model: pm.Model, roles: Roles, centred: bool) -> None:
        self.model, self.roles = model, roles
        self.vector = pt.vector("coordinates", dtype="float64")
        self.rng = random_generator_type("rng")
        self.stand_ins = {rv: rv.type(rv.name) for rv in model.basic_RVs}
        self.observed = {rv.name: self.stand_ins[rv] for rv in model.observed_RVs}
        self.data = self.read_data(model)
        self.initial = self._initial_values({}, self.data)
        self.standardised = {
            rv
            for rv in (roles.barren if centred else roles.latent | roles.barren)
            if type(rv.owner.op) in (NormalRV, MvNormalRV) and not model.rvs_to_transforms[rv]
        }
        self.charts = {rv: self._chart(rv) for rv in model.free_RVs}
        self._forward = Program(
            [self.stand_ins[rv] for rv in model.free_RVs],
            [chart.coordinate(self.stand_ins[rv]) for rv, chart in self.charts.items()],
        )
        with np.errstate(all="ignore"):
            shapes = map(np.shape, self._forward.bind(self.data)(*self.initial.values()))
        self.pieces = {
            rv: pt.tensor(dtype="float64", shape=shape)
            for rv, shape in zip(model.free_RVs, shapes, strict=True)
        }
        ends = np.cumsum([0, *(np.prod(p.type.shape, dtype=int) for p in self.pieces.values())])
        self.slices = {
            rv: slice(int(ends[i]), int(ends[i + 1])) for i, rv in enumerate(self.pieces)
        }
        self.values: dict[Var, Var] = {}
        for rv, piece in self.pieces.items():
            value = self.charts[rv].value(piece)
            if rv.type.dtype != "float64":
                value = value.astype(rv.type.dtype)
            (self.values[self.stand_ins[rv]],) = substitute([value], self.values)

    def read_data(self, model: pm.Model) -> dict[Var, Any]:
        """The current values of the model's shared variables and observed arrays."""
        given = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        given += [
            rv.owner.op.epsilon for rv in model.observed_RVs if hasattr(rv.owner.op, "epsilon")
        ]
        graphs = [*model.basic_RVs, *model.potentials, *model.deterministics, *given]
        data = {
            root: root.get_value()
            for root in graph_inputs(graphs)
            if isinstance(root, SharedVariable) and not isinstance(root.type, RandomGeneratorType)
        }
        return data | self.observations(data)

    def observations(self, data: Mapping[Var, Any]) -> dict[Var, Any]:
        """The observed arrays that follow from the shared variables in `data`."""
        if not self._observations.roots or set(self._observations.roots) <= set(data):
            values = self._observations.bind(data)()
            return dict(zip(self.observed.values(), map(np.asarray, values), strict=True))
        raise InputError("observed data must be fixed: a Minibatch has no single likelihood")

    @cached_property
    def _observations(self) -> Program:
        return Program([], [self.model.rvs_to_values[rv] for rv in self.model.observed_RVs])

    def in_coordinates(self, graphs: Sequence[Var]) -> list[Var]:
        """`graphs` with each random variable replaced by its coordinates' value, or its data."""
        return substitute(substitute(graphs, self.stand_ins), self.values)

    def program(self, outputs: Sequence[Var], *extra: Var, rewrite: bool = True) -> Program:
        """`outputs`, written in the pieces, as a function of the vector and of `extra`."""
        outputs = simplified(outputs) if rewrite else outputs
        return Program([self.vector, *extra], substitute(outputs, self.views(self.vector)))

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
        model = self.model
        known = {
            rv: value
            for rv, value in self.stand_ins.items()
            if not (self.roles.simulated and rv in model.observed_RVs)
        }
        try:
            found = conditional_logp(known, warn_rvs=False)
        except (NotImplementedError, RuntimeError) as error:
            raise InputError(f"PyMC cannot write this model's log density: {error}") from error
        graphs = self.in_coordinates([*(found[v] for v in known.values()), *model.potentials])
        logps = dict(zip([*known, *model.potentials], graphs, strict=True))
        for rv in self.standardised:
            logps[rv] = -0.5 * (pt.sqr(self.pieces[rv]) + np.log(2 * np.pi))
        return logps

    def log_jacobian(self, rv: Var) -> Var:
        return substitute([self.charts[rv].log_jacobian(self.pieces[rv])], self.values)[0]

    @cached_property
    def box(self) -> Program:
        """The lower and the upper side of each piece, in turn."""
        sides = []
        for rv, piece in self.pieces.items():
            blank = pt.zeros(piece.type.shape, "float64")
            sides += [blank + side for side in self.charts[rv].box(blank)]
        return Program([], sides)

    @cached_property
    def current_ranges(self) -> Ranges:
        """Bounds that follow from the box and the model's present data."""
        return Ranges(self._sides(), self.data)

    @cached_property
    def lasting_ranges(self) -> Ranges:
        """Bounds that no change of data can break."""
        movable = dependents(self.box.outputs, self.box.roots)
        pairs = zip(
            self.pieces.values(), self.box.outputs[::2], self.box.outputs[1::2], strict=True
        )
        fixed = [piece for piece, *sides in pairs if movable.isdisjoint(sides)]
        return Ranges({piece: r for piece, r in self._sides().items() if piece in fixed}, {})

    def _sides(self) -> dict[Var, tuple[Any, Any]]:
        box = self.box.bind(self.data)()
        return dict(zip(self.pieces.values(), zip(box[::2], box[1::2], strict=True), strict=True))

    def coordinates(self, values: Mapping[Var, Any], data: Mapping[Var, Any]) -> np.ndarray:
        """The vector at which the variables take these values."""
        with np.errstate(all="ignore"):
            parts = self._forward.bind(data)(*(values[rv] for rv in self.pieces))
        return np.concatenate([np.ravel(part) for part in parts]).astype(float)

    def start_values(self, start: Mapping[str, Any], data: Mapping[Var, Any]) -> dict[Var, Any]:
        """PyMC's initial values, overridden by `start`."""
        free = {rv.name: rv for rv in self.model.free_RVs}
        given = {}
        for name, value in start.items():
            if name not in free:
                raise InputError(f"{name!r} is not a parameter; the model has: {', '.join(free)}")
            like = self.initial[free[name]]
            try:
                given[free[name]] = np.broadcast_to(value, like.shape).astype(like.dtype)
            except (TypeError, ValueError) as error:
                raise InputError(f"{name!r} needs numbers of shape {like.shape}") from error
        return self._initial_values(given, data) if given or data is not self.data else self.initial

    def seeded(self, graphs: Sequence[Var]) -> list[Var]:
        """`graphs` drawing from `self.rng`, which leaves the model's own generators alone."""
        roots = graph_inputs(graphs)
        generators = [root for root in roots if isinstance(root.type, RandomGeneratorType)]
        return substitute(graphs, dict.fromkeys(generators, self.rng))

    def depends_on_parameters(self, variable: Var) -> bool:
        return variable in dependents([variable], self.pieces.values())

    def value_of(self, variable: Var) -> Any:
        """What a graph in the pieces comes to at the initial point."""
        point = self.coordinates(self.initial, self.data)
        with np.errstate(all="ignore"):
            return self.program([variable], rewrite=False).bind(self.data)(point)[0]

    def parameters_of(self, rv: Var) -> list[Var]:
        """The arguments of a variable's distribution, in the pieces."""
        return self.in_coordinates(rv.owner.op.dist_params(rv.owner))

    def _initial_values(self, given: Mapping[Var, Any], data: Mapping[Var, Any]) -> dict[Var, Any]:
        model = self.model
        graphs = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms={},
            initval_strategies={**model.rvs_to_initial_values, **given},
            jitter_rvs=set(),
            default_strategy="support_point",
            return_transformed=False,
        )
        graphs = self.seeded(simplified(graphs))
        # PyMC hands back copies of the shared variables, which keep the originals' storage.
        stored = {id(r.container.storage): v for r, v in data.items() if hasattr(r, "container")}
        copies = [root for root in graph_inputs(graphs) if isinstance(root, SharedVariable)]
        known = {root: stored.get(id(root.container.storage), root.get_value()) for root in copies}
        values = evaluate(graphs, {**known, self.rng: np.random.default_rng(0)})
        return dict(zip(model.free_RVs, map(np.asarray, values), strict=True))

    def _chart(self, rv: Var) -> charts.Chart:
        transform = self.model.rvs_to_transforms[rv]
        inputs = substitute(rv.owner.inputs, self.stand_ins) if transform else []
        if rv in self.standardised:
            arguments = substitute(rv.owner.op.dist_params(rv.owner), self.stand_ins)
            standardise = (
                charts.whitened_chart if rv.owner.op.ndim_supp else charts.standardised_chart
            )
            return standardise(*arguments)
        if rv in self.roles.latent:
            return charts.unconstrained_chart(transform, inputs)
        free = [self.stand_ins[other] for other in self.model.free_RVs]
        return charts.natural_chart(transform, inputs, free)
