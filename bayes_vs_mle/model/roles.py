"""Which part each variable and Potential of a model plays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pymc as pm
from pymc.distributions.simulator import SimulatorRV
from pytensor.graph.traversal import walk
from pytensor.scalar import Second
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.shape import Shape
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.graph import Var, scalar_op, unwrapped
from bayes_vs_mle.terms import marked_side


@dataclass(frozen=True)
class Roles:
    """No data depend on `predictive` variables, such as forecasts, so they integrate to 1.

    `sides` holds the Potentials that depend on a parameter, and `constants` the others.
    """

    sides: Mapping[Var, str | None]
    constants: Mapping[Var, str | None]
    imputed: Mapping[Var, Var]  # missing entries, and the Deterministic that they complete
    parents: Mapping[Var, set[Var]]
    latent: set[Var]
    predictive: set[Var]
    offsets: tuple[str, ...]  # standard normal arrays that look like non-centred effects
    simulated: bool

    @property
    def unmarked(self) -> tuple[str, ...]:
        return tuple(potential.name for potential, side in self.sides.items() if side is None)


def read_roles(
    model: pm.Model, latent: Sequence[str] | None, potentials: Mapping[str, str] | None
) -> Roles:
    """Sort the model's variables, and refuse a model that has nothing to estimate."""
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
    evidence = [*model.observed_RVs, *(p for p, side in sides.items() if side != "prior")]
    if not evidence and "likelihood" not in constants.values():
        raise InputError("the model has no data: add observed=... or a likelihood_term")
    direct = set().union(*(parents[variable] for variable in evidence))
    if not direct:
        raise InputError("the data do not depend on any parameter of the model")
    informed = _closure([*model.observed_RVs, *model.potentials], parents)
    imputed = _imputed(model)
    # A transform such as `ordered` cuts a density off, and what remains does not integrate to 1.
    cut_off = [v for v in free - informed if parents[v] and _restricts(v, model)]
    informed |= {*cut_off, *_closure(cut_off, parents)}
    predictive = {v for v in free - informed if parents[v] or v in imputed}
    if latent is None:
        chosen = {v for v in free - predictive if v in (*imputed, *cut_off) or parents[v] - direct}
        for variable in model.free_RVs:  # In order of definition, so parents come first.
            if variable not in predictive and parents[variable] & chosen:
                chosen.add(variable)
    else:
        chosen = _named(model, latent) - predictive
    if not free - chosen - predictive:
        raise InputError("every variable is latent, which leaves no parameter to estimate")
    plain = [v for v in model.free_RVs if v not in chosen | predictive and not parents[v]]
    offsets = tuple(v.name for v in plain if v.ndim and _is_normal(v))
    simulated = any(isinstance(v.owner.op, SimulatorRV) for v in model.basic_RVs)
    return Roles(sides, constants, imputed, parents, chosen, predictive, offsets, simulated)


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


def _is_normal(variable: Var) -> bool:
    return "normal" in str(getattr(variable.owner.op, "name", "")).lower()
