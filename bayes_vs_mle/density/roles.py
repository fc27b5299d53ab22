"""Which part each variable and Potential of a model plays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pymc as pm
from pymc.distributions.simulator import SimulatorRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape
from pytensor.tensor.type import TensorType

from bayes_vs_mle.density.graphs import Var
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.terms import marked_side


@dataclass(frozen=True)
class Roles:
    """`barren` variables touch no data, as missing values and forecasts do: they integrate to 1."""

    sides: Mapping[Var, str | None]
    parents: Mapping[Var, set[Var]]
    latent: set[Var]
    barren: set[Var]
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
    if any(not isinstance(rv.type, TensorType) for rv in model.basic_RVs):
        raise InputError("pymc.dims variables are not supported; use pm.Normal(..., dims=...)")
    sides = _sides(model, potentials or {})
    evidence = [*model.observed_RVs, *(p for p, side in sides.items() if side != "prior")]
    if not evidence:
        raise InputError("the model has no data: add observed=... or a likelihood_term")
    free = set(model.free_RVs)
    parents = {v: _parents(v, model) & free for v in (*model.basic_RVs, *model.potentials)}
    direct = set().union(*(parents[variable] for variable in evidence))
    if not direct:
        raise InputError("the data do not depend on any parameter of the model")
    informed = _closure([*model.observed_RVs, *model.potentials], parents)
    barren = {v for v in free - informed if parents[v] or _is_imputed(v)}
    if latent is None:
        chosen = {v for v in free - barren if _is_imputed(v) or parents[v] - direct}
        for variable in model.free_RVs:  # In order of definition, so parents come first.
            if variable not in barren and parents[variable] & chosen:
                chosen.add(variable)
    else:
        chosen = _named(model, latent) - barren
    if not free - chosen - barren:
        raise InputError("every variable is latent, which leaves no parameter to estimate")
    offsets = tuple(
        v.name
        for v in model.free_RVs
        if v.ndim and v not in chosen | barren and not parents[v] and _is_normal(v)
    )
    simulated = any(isinstance(v.owner.op, SimulatorRV) for v in model.basic_RVs)
    return Roles(sides, parents, chosen, barren, offsets, simulated)


def _sides(model: pm.Model, given: Mapping[str, str]) -> dict[Var, str | None]:
    names = [potential.name for potential in model.potentials]
    for name, side in given.items():
        if name not in names:
            raise InputError(f"no Potential is named {name!r}; the model has {names or 'none'}")
        if side not in ("prior", "likelihood"):
            raise InputError(f"potentials[{name!r}] must be 'prior' or 'likelihood'; got {side!r}")
    sides = {p: given.get(p.name, marked_side(p)) for p in model.potentials}
    candidates = [potential for potential, side in sides.items() if side != "prior"]
    if not model.observed_RVs and len(candidates) == 1:
        sides[candidates[0]] = "likelihood"
    return sides


def _parents(variable: Var, model: pm.Model) -> set[Var]:
    """The random variables whose values, not merely shapes, `variable` is computed from."""
    random = set(model.basic_RVs)
    inputs = variable.owner.inputs if variable in random else [variable]
    shapes = [v for v in ancestors(inputs, random) if v.owner and isinstance(v.owner.op, Shape)]
    return random.intersection(ancestors(inputs, [*random, *shapes]))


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


def _is_imputed(variable: Var) -> bool:
    return str(variable.name).endswith("_unobserved")


def _is_normal(variable: Var) -> bool:
    return "normal" in str(getattr(variable.owner.op, "name", "")).lower()
