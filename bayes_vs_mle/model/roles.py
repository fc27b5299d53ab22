"""Which part each variable and Potential of a model plays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

import pymc as pm
from pymc.distributions.simulator import SimulatorRV
from pytensor.graph.traversal import walk
from pytensor.scalar import Second
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.shape import Shape
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.graph import Data, Var, scalar_op, unwrapped
from bayes_vs_mle.model.effects import Effects
from bayes_vs_mle.model.logps import Logps
from bayes_vs_mle.terms import marked_side

type Integration = Literal["auto", "laplace"]


@dataclass(frozen=True)
class Roles:
    """No data depend on `predictive` variables, such as forecasts, so they integrate to 1.

    `sides` holds the Potentials that depend on a parameter, and `constants` the others.
    `coefficients` finds the parameters that REML integrates out.
    """

    sides: Mapping[Var, str | None]
    constants: Mapping[Var, str | None]
    imputed: Mapping[Var, Var]  # missing entries, and the Deterministic that they complete
    parents: Mapping[Var, set[Var]]
    latent: set[Var]
    predictive: set[Var]
    simulated: bool
    integration: Integration = "auto"
    coefficients: Callable[[], set[Var]] = set

    @property
    def unmarked(self) -> tuple[str, ...]:
        return tuple(potential.name for potential, side in self.sides.items() if side is None)

    @property
    def evidence(self) -> list[Var]:
        """The Potentials that may be likelihood."""
        return [potential for potential, side in self.sides.items() if side != "prior"]


def read_roles(model: pm.Model, potentials: Mapping[str, str] | None) -> Roles:
    """Sort the model's variables, and refuse a model that has nothing to estimate. Only missing
    data and the like are latent so far; `with_latent` finds the rest."""
    if not model.free_RVs:
        raise InputError("the model has no parameters: every random variable is observed")
    free = set(model.free_RVs)
    parents = {v: _parents(v, model) & free for v in (*model.basic_RVs, *model.potentials)}
    marks = _marks(model, potentials or {})
    constants = {potential: side for potential, side in marks.items() if not parents[potential]}
    sides = {potential: side for potential, side in marks.items() if parents[potential]}
    candidates = [potential for potential, side in sides.items() if side != "prior"]
    if not model.observed_RVs and len(candidates) == 1:
        sides[candidates[0]] = "likelihood"
    if (
        not (evidence := [*model.observed_RVs, *candidates])
        and "likelihood" not in constants.values()
    ):
        raise InputError("the model has no data: add observed=... or a likelihood_term")
    if not any(parents[variable] for variable in evidence):
        raise InputError("the data do not depend on any parameter of the model")
    informed = _closure([*model.observed_RVs, *model.potentials], parents)
    imputed = _imputed(model)
    # A transform such as `ordered` cuts a density off, and what remains does not integrate to 1.
    cut_off = [v for v in free - informed if parents[v] and _restricts(v, model)]
    informed |= {*cut_off, *_closure(cut_off, parents)}
    predictive = {v for v in free - informed if parents[v] or v in imputed}
    latent = {*imputed, *cut_off} - predictive
    simulated = any(isinstance(v.owner.op, SimulatorRV) for v in model.basic_RVs)
    return Roles(sides, constants, imputed, parents, latent, predictive, simulated)


def with_latent(
    roles: Roles, source: Logps, data: Data, initial: Data, names: Sequence[str] | None
) -> Roles:
    """`roles` with the latent variables that are named, or else with those of the default rule."""
    model, parents = source.model, roles.parents
    free = [v for v in model.free_RVs if v not in roles.predictive]
    priors = [potential for potential, side in roles.sides.items() if side == "prior"]
    effects = Effects(source, data, initial, [*model.observed_RVs, *roles.evidence], priors)

    def with_descendants(chosen: set[Var]) -> set[Var]:
        return chosen | {v for v in free if parents[v] and _closure([v], parents) & chosen}

    if names is not None:
        chosen = _named(model, names) - roles.predictive
    else:
        plain, children = ([v for v in free if bool(parents[v]) == has] for has in (False, True))
        # States that follow one another form a hidden chain, the first one included.
        states = {
            v for v in free if getattr(v.owner.op, "name", "") in ("bernoulli", "categorical")
        }
        chains = {x for v in free if "int" in v.dtype for x in parents[v] & states}
        chains = chains if set(free) - with_descendants(chains) else set()
        chosen = with_descendants(roles.latent | chains | effects.hierarchical(plain, children))
        informed = _closure([*model.observed_RVs, *roles.evidence], parents)
        others = [v for v in free if v in informed - chosen]
        for variable in effects.by_row(others) if len(others) > 1 and not roles.simulated else ():
            more = with_descendants(chosen | {variable})
            chosen = more if informed - more else chosen
    if not set(free) - chosen:
        raise InputError("every variable is latent, which leaves no parameter to estimate")
    coefficients = cache(
        partial(effects.coefficients, [v for v in free if v not in chosen], chosen)
    )
    return replace(roles, latent=chosen, coefficients=coefficients)


def _marks(model: pm.Model, given: Mapping[str, str]) -> dict[Var, str | None]:
    names = [potential.name for potential in model.potentials]
    for name, side in given.items():
        if name not in names:
            raise InputError(f"no Potential is named {name!r}; the model has {names or 'none'}")
        if side not in ("prior", "likelihood"):
            raise InputError(f"potentials[{name!r}] must be 'prior' or 'likelihood'; got {side!r}")
    return {p: given.get(p.name, marked_side(p)) for p in model.potentials}


def _parents(variable: Var, model: pm.Model) -> set[Var]:
    """The random variables whose values, not merely shapes, the density of `variable` uses."""
    random = set(model.basic_RVs)
    inputs = variable.owner.inputs if variable in random else [variable]

    def used(each: Var) -> list[Var]:
        if each in random or each.owner is None or isinstance(each.owner.op, Shape):
            return []
        return each.owner.inputs[isinstance(scalar_op(each), Second) :]  # as in zeros_like

    found = random.intersection(walk(inputs, used))
    # PyMC puts the whole density of a partly missing joint distribution on its observed part.
    if variable in model.observed_RVs and getattr(variable.owner.op, "ndim_supp", None) != 0:
        found |= random.intersection(variable.owner.outputs) - {variable}
    return found


def _closure(roots: Iterable[Var], parents: Mapping[Var, set[Var]]) -> set[Var]:
    found: set[Var] = set()
    waiting = list(roots)
    while waiting:
        new = parents[waiting.pop()] - found
        found |= new
        waiting.extend(new)
    return found


def _named(model: pm.Model, names: Sequence[str]) -> set[Var]:
    free = {variable.name: variable for variable in model.free_RVs}
    wanted = [names] if isinstance(names, str) else [getattr(n, "name", n) for n in names]
    for name in wanted:
        if name not in free:
            raise InputError(f"latent names {name!r}, which is not one of: {', '.join(free)}")
    return {free[name] for name in wanted}


def _imputed(model: pm.Model) -> dict[Var, Var]:
    """PyMC fills an empty array with the missing entries, and then with the observed ones."""
    found = {}
    for whole in model.deterministics:
        base, parts = unwrapped(whole), []
        while isinstance(getattr(base.owner, "op", None), AdvancedIncSubtensor):
            base, part = base.owner.inputs[:2]
            parts.append(unwrapped(part))
        is_empty = isinstance(getattr(base.owner, "op", None), AllocEmpty)
        if is_empty and len(parts) == 2 and parts[0] in model.observed_RVs:
            found[parts[1]] = whole
    return found


def _restricts(variable: Var, model: pm.Model) -> bool:
    """Whether it has a transform other than the one that PyMC would give it."""
    if (transform := model.rvs_to_transforms[variable]) is None:
        return False
    scratch, twin = pm.Model(model=None), variable.owner.clone().outputs[variable.index]
    return type(transform) is not type(scratch.rvs_to_transforms[scratch.register_rv(twin, "x")])
