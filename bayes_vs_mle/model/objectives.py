"""The terms of the log density, built once, and the objectives that are sums of them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.transforms import ZeroSumTransform
from pytensor.compile.ops import FromFunctionOp
from pytensor.tensor.random.basic import NormalRV

from bayes_vs_mle import graph
from bayes_vs_mle.backend import Program
from bayes_vs_mle.graph import Data, Requirement, Var, flattened, substitute, total
from bayes_vs_mle.model.joint_programs import JointPrograms
from bayes_vs_mle.model.reachability import Reachability
from bayes_vs_mle.model.symbolic import Symbolic

ObjectiveName = Literal["mle", "map", "informed", "posterior"]
Term = Literal["likelihood", "latent", "prior", "jacobian", "predictive"]

TERMS: dict[ObjectiveName, tuple[Term, ...]] = {
    "mle": ("likelihood", "latent"),
    "map": ("likelihood", "latent", "prior"),
    "informed": ("likelihood", "latent", "prior", "jacobian"),
    "posterior": ("likelihood", "latent", "prior", "jacobian", "predictive"),
}
_PERIODIC = ps.Sin | ps.Cos | ps.Tan | ps.Mod
_CACHED = ["smooth", "value", "constraints", "joint", "rest", "term_value", "pointwise", "jumps"]
_CACHED += ["has_latent_kinks", "_constraint_programs", "_joint_programs", "_is_moved"]


@dataclass(frozen=True)
class ConstraintPrograms:
    """`sides` gives (kinks, margins) at a point. `lagrangian` also takes the kinks' signs and the
    constraints' multipliers, and gives (gradient, kinks, margins, the kinks' weights)."""

    sides: Program
    lagrangian: Program
    set_by_data: Program  # flags the constraints that move with the observations


@dataclass(frozen=True)
class _Built:
    value: Var
    holds: Var
    gradient: list[Var] | None


class Objectives:
    """Programs for the objectives, in the form that `symbolic` has."""

    def __init__(self, symbolic: Symbolic) -> None:
        self.symbolic = symbolic
        self.data_checks: dict[str, Var] = {}
        self._weights: dict[str, Var] = {}
        self._shortened: list[graph.Shortened] = []
        self._pieces = list(symbolic.pieces.values())
        self._latent = [p for rv, p in symbolic.pieces.items() if rv in symbolic.integrated]
        self._parts: dict[Term, list[Var]] = {term: [] for term in TERMS["posterior"]}
        self._holds: dict[Term, list[Var]] = {term: [] for term in TERMS["posterior"]}
        self._margins: dict[Term, list[Var]] = {term: [] for term in TERMS["posterior"]}
        self._set_by_data: set[Var | None] = set()  # margins
        self._reach = Reachability(symbolic)
        for variable, logp in symbolic.logps.items():
            self._add(variable, logp)
        for rv in symbolic.pieces:
            if rv not in symbolic.standardised:
                self._parts[self.term_of_jacobian(rv)].append(symbolic.log_jacobian(rv))
        # Cached for each instance, so that a model's programs are freed with it.
        for name in _CACHED:
            setattr(self, name, cache(getattr(self, name)))

    def term_of(self, variable: Var) -> Term:
        roles = self.symbolic.roles
        if variable in roles.predictive:
            return "predictive"
        side = roles.sides.get(variable) or roles.constants.get(variable)
        if variable.name in self.symbolic.observed or side == "likelihood":
            return "likelihood"
        # A Potential on latent variables, such as an ICAR field's, is part of their distribution.
        shapes_latent = variable in roles.sides and roles.parents[variable] & roles.latent
        return "latent" if variable in roles.latent or shapes_latent else "prior"

    def term_of_jacobian(self, rv: Var) -> Term:
        integrated = rv in self.symbolic.standardised or rv in self.symbolic.roles.latent
        return self.term_of(rv) if integrated else "jacobian"

    def suits(self, data: Data) -> bool:
        """Whether the discarded constraints and kinks are out of reach with these data too."""
        if data is self.symbolic.data:
            return True
        for objective in TERMS:  # This settles every kink that will ever be asked about.
            self.jumps(objective)
        return self._reach.is_unchanged_by(data)

    def further_data(self, data: Data, weights: Mapping[str, Any]) -> dict[Var, Any]:
        """The values of the placeholders that the objectives add to the model's."""
        further = {slot: weights[name] for name, slot in self._weights.items()}
        for short in self._shortened:
            further |= dict(zip(short.summaries, short.summarise(data), strict=True))
        return further

    def _add(self, variable: Var, logp: Var) -> None:
        symbolic, term, reach = self.symbolic, self.term_of(variable), self._reach
        smooth, requirements = logp, list[Requirement]()
        if not symbolic.plain:
            smooth, requirements = graph.split_support(logp)
            smooth = graph.without_settled_checks(smooth, reach.always_holds)
        if term == "prior" and (symbolic.plain or variable in symbolic.roles.sides):
            # The MLE keeps to the prior's support, which need not be written as a switch.
            self._holds[term].append(~pt.isneginf(smooth))
        if symbolic.form.weighted and term == "likelihood":
            weight = pt.tensor(dtype="float64", shape=smooth.type.shape)
            self._weights[variable.name] = weight
            smooth = pt.switch(weight > 0, weight * smooth, 0.0)
            requirements = [self._only_where(weight > 0, logp, needed) for needed in requirements]
        elif variable.name in symbolic.observed and not symbolic.plain:
            smooth = self._shorter(variable, smooth)
        self._parts[term].append(smooth)
        bijector = symbolic.bijectors.get(variable)
        boxed = bijector is not None and (bijector.implies_support or term == "latent")
        if term == "latent" and isinstance(
            symbolic.model.rvs_to_transforms.get(variable), ZeroSumTransform
        ):
            own = graph.dependents(
                [x.holds for x in requirements], [symbolic.pieces[variable]], True
            )
            requirements = [
                x for x in requirements if x.holds not in own
            ]  # The transform sees to it.
        fixed = []
        for needed in requirements:
            if not symbolic.depends_on_parameters(needed.holds):
                fixed.append(needed.holds)
            elif reach.always_holds(needed):
                continue
            elif not boxed and reach.can_rest_on(needed):
                self._margins[term].append(needed.margin)
                if term == "likelihood" and self._has_data(variable, needed.margin):
                    self._set_by_data.add(needed.margin)
            else:
                self._holds[term].append(needed.holds)
        if fixed:
            self.data_checks[variable.name] = _all(fixed)

    def _has_data(self, variable: Var, margin: Any) -> bool:
        """Whether the observations move a margin. A Potential does not show which its are."""
        observed = self.symbolic.observed
        return variable.name not in observed or margin in graph.dependents(
            [margin], observed.values()
        )

    def _only_where(self, counted: Var, logp: Var, needed: Requirement) -> Requirement:
        """An observation that is left out sets no condition."""
        value_of = self.symbolic.value_of
        if not needed.by_entry or value_of(needed.holds).shape != value_of(logp).shape:
            return needed
        margin = None if needed.margin is None else pt.switch(counted, needed.margin, np.inf)
        return replace(needed, holds=needed.holds | ~counted, margin=margin)

    def _shorter(self, rv: Var, logp: Var) -> Var:
        """A cheaper expression with the same sum, where there is one."""
        symbolic = self.symbolic
        observed, short = symbolic.observed[rv.name], None
        if type(rv.owner.op) is NormalRV:
            mean, sigma = symbolic.parameters_of(rv)
            given = observed, mean, sigma, self._pieces, symbolic.value_of
            if not symbolic.roles.parents[rv] & symbolic.roles.latent:  # It would link them all.
                short = graph.compressed_normal(*given)
            short = short or graph.grouped_normal(*given, symbolic.data)
        if short is None and observed.ndim:
            rows = len(symbolic.data[observed])
            short = graph.counted_rows(logp, rows, self._pieces, symbolic.value_of)
        if short is None:
            return logp
        self._shortened.append(short)
        return short.logp

    @cached_property
    def _built(self) -> dict[Term, _Built]:
        """All terms are rewritten together, so that they share their work."""
        terms = [term for term, parts in self._parts.items() if parts]
        conditions = [_all(self._conditions(term)) for term in terms]
        graphs = self.symbolic.stabilised([*(total(self._parts[t]) for t in terms), *conditions])
        gradients = [self.symbolic.gradients(value, self._pieces) for value in graphs[: len(terms)]]
        parts = [part for each in gradients for part in each or ()]
        flat = iter(graph.simplified([*graphs, *parts]))
        values, conditions = ([next(flat) for _ in terms] for _ in range(2))
        gradients = [gradient and [next(flat) for _ in gradient] for gradient in gradients]
        return dict(zip(terms, map(_Built, values, conditions, gradients), strict=True))

    def _support_terms(self, objective: ObjectiveName) -> tuple[Term, ...]:
        # The MLE ignores the prior's weight but keeps to its support.
        return TERMS["map" if objective == "mle" else objective]

    def _sum(
        self, objective: ObjectiveName, without: Collection[Term] = ()
    ) -> tuple[Var, list[Var] | None]:
        terms = [term for term in TERMS[objective] if term in self._built and term not in without]
        blank = [pt.zeros(piece.type.shape, "float64") for piece in self._pieces]
        zero = _Built(pt.constant(np.float64(0)), None, blank)
        built = [self._built[term] for term in terms] or [zero]
        value = _added(term.value for term in built)
        for term in self._support_terms(objective):
            if (self._holds[term] or self._margins[term]) and term not in without:
                value = pt.switch(self._built[term].holds, value, -np.inf)
        gradients = [term.gradient for term in built if term.gradient is not None]
        if len(gradients) < len(built):
            return value, None
        return value, [_added(parts) for parts in zip(*gradients, strict=True)]

    def smooth(self, objective: ObjectiveName) -> Program:
        """Gives (value, gradient), or (value,) where PyTensor knows no gradient."""
        value, gradient = self._sum(objective)
        outputs = [value] if gradient is None else [value, _vector(gradient)]
        return self.symbolic.program(outputs, rewrite=False)

    def with_gradient(self, objective: ObjectiveName) -> Program | None:
        """As `smooth`; None where there is no gradient."""
        program = self.smooth(objective)
        return program if len(program.outputs) > 1 else None

    def value(self, objective: ObjectiveName) -> Program:
        return self.symbolic.program([self._sum(objective)[0]], rewrite=False)

    def _split(self, objective: ObjectiveName) -> tuple[Var, list[graph.Kink]]:
        parts = (part for term in TERMS[objective] for part in self._parts[term])
        return graph.split_kinks(total(parts), self._reach.can_cross)

    @cached_property
    def may_be_periodic(self) -> bool:
        """Whether a periodic function is used, and no code of the user's own, which must not be
        called outside the prior's range."""
        steps = self.value("map").steps
        operations = [graph.scalar_op(node.outputs[0]) for node in steps]
        is_own = (not graph.is_built_in(n.op) or isinstance(n.op, FromFunctionOp) for n in steps)
        return any(isinstance(op, _PERIODIC) for op in operations) and not any(is_own)

    def has_latent_kinks(self, objective: ObjectiveName) -> bool:
        """Whether a kink moves with a latent variable."""
        arguments = [kink.argument for kink in self._split(objective)[1]]
        return not graph.dependents(arguments, self._latent).isdisjoint(arguments)

    def jumps(self, objective: ObjectiveName) -> bool:
        if self.symbolic.plain:  # Its constraints and kinks are not read.
            return True
        return graph.has_jumps(self._split(objective)[0], self._reach.can_cross)

    def _parts_moved(self, objective: ObjectiveName, pieces: list[Var]) -> tuple[Var, ...]:
        """Objectives that differ only in other parts share their derivatives in these pieces."""
        parts = [part for term in TERMS[objective] for part in self._parts[term]]
        moved = graph.dependents(parts, pieces)
        return tuple(part for part in parts if part in moved)

    def constraints(self, objective: ObjectiveName) -> ConstraintPrograms | None:
        if self.symbolic.plain:
            return None
        tagged = [(t, m) for t in self._support_terms(objective) for m in self._margins[t]]
        return self._constraint_programs(self._parts_moved(objective, self._pieces), tuple(tagged))

    def _constraint_programs(
        self, parts: tuple[Var, ...], tagged: tuple[tuple[Term, Var], ...]
    ) -> ConstraintPrograms | None:
        logp, kinks = graph.split_kinks(total(parts), self._reach.can_cross)
        if not kinks and not tagged:
            return None
        margins = flattened(pt.minimum(margin, np.float64(1e300)) for _, margin in tagged)
        natural: dict[Var, Var] = {}
        frozen: dict[Var, Var] = {}
        signs, multipliers = pt.dvector("signs"), pt.dvector("multipliers")
        offset = pt.zeros((), "int64")
        for kink in kinks:  # An inner kink comes before the one that contains it.
            (plain,) = substitute([kink.argument], natural)
            natural |= {kink.sign: pt.sign(plain), kink.offset: pt.zeros_like(plain)}
            block = signs[offset : offset + plain.size].reshape(plain.shape, ndim=plain.ndim)
            block = pt.specify_shape(block, kink.sign.type.shape) if plain.ndim else block
            frozen |= {kink.sign: block, kink.offset: pt.zeros_like(plain)}
            offset = offset + plain.size
        unbounded = flattened(pt.switch(pt.isinf(margin), 0.0, margin) for _, margin in tagged)
        cost = logp + (multipliers * unbounded).sum() if tagged else logp
        (cost,) = self.symbolic.stabilised([cost])
        gradients = self.symbolic.gradients(cost, [*self._pieces, *(kink.offset for kink in kinks)])
        if gradients is None:
            return None
        arguments = flattened(kink.argument for kink in kinks)
        count = len(self._pieces)
        outputs = [flattened(gradients[:count]), arguments, margins, flattened(gradients[count:])]
        flags = flattened(pt.full_like(m, float(m in self._set_by_data)) for _, m in tagged)
        program = self.symbolic.program
        return ConstraintPrograms(
            program(substitute([arguments, margins], natural), rewrite=False),
            program(substitute(outputs, frozen), signs, multipliers),
            program([flags], rewrite=False),
        )

    def _is_moved(self, term: Term) -> bool:
        graphs = [*self._parts[term], *self._conditions(term)]
        return not graph.dependents(graphs, self._latent, by_value=True).isdisjoint(graphs)

    def _conditions(self, term: Term) -> list[Var]:
        return [*self._holds[term], *(margin >= 0 for margin in self._margins[term])]

    def joint(self, objective: ObjectiveName) -> JointPrograms:
        """For the terms that latent variables enter; `rest` has the others."""
        return self._joint_programs(tuple(filter(self._is_moved, TERMS[objective])))

    def _joint_programs(self, terms: tuple[Term, ...]) -> JointPrograms:
        parts = [part for term in terms for part in self._parts[term]]
        tests = (test for term in terms for test in self._conditions(term))
        parts += [pt.switch(test, np.float64(0), -np.inf) for test in tests]
        return JointPrograms(self.symbolic, parts, self._latent)

    def rest(self, objective: ObjectiveName) -> tuple[Program, Program]:
        """As `value` and `smooth`."""
        moved = list(filter(self._is_moved, self._support_terms(objective)))
        value, gradient = self._sum(objective, moved)
        # REML's coefficients are in the prior, whose other conditions still bind the MLE.
        tests = [
            x for term in moved if term not in TERMS[objective] for x in self._conditions(term)
        ]
        if tests := [
            x for x in tests if x not in graph.dependents([x], self._latent, by_value=True)
        ]:
            value = pt.switch(*self.symbolic.stabilised([_all(tests)]), value, -np.inf)
        outputs = [value] if gradient is None else [value, _vector(gradient)]
        return tuple(self.symbolic.program(x, rewrite=False) for x in ([value], outputs))  # type: ignore[return-value]

    def term_value(self, term: Term) -> Program:
        value = self._built[term].value if term in self._built else pt.zeros((), "float64")
        return self.symbolic.program([value], rewrite=False)

    @cached_property
    def priors(self) -> Program:
        """Gives the log densities, entry by entry, of all that is not likelihood."""
        logps = [p for v, p in self.symbolic.logps.items() if self.term_of(v) != "likelihood"]
        return self.symbolic.program(self.symbolic.stabilised(logps))

    def pointwise(self, term: Term) -> tuple[list[str], Program]:
        """The names in a term, and a program for their log densities entry by entry."""
        logps = {v.name: p for v, p in self.symbolic.logps.items() if self.term_of(v) == term}
        return list(logps), self.symbolic.program(self.symbolic.stabilised(list(logps.values())))


def _all(conditions: list[Var]) -> Var:
    result = pt.constant(np.array(True))
    for condition in conditions:
        result = result & condition.all()
    return result


def _added(parts: Iterable[Var]) -> Var:
    parts = list(parts)
    needed = [part for part in parts if np.any(getattr(part, "data", True))] or parts[:1]
    return needed[0] if len(needed) == 1 else pt.add(*needed)


def _vector(parts: list[Var]) -> Var:
    if all(part.ndim == 0 for part in parts):
        return pt.stack([part.astype("float64") for part in parts])
    return flattened(parts)
