"""Tell whether two models differ in their data alone, so that one build can serve both."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort

from bayes_vs_mle.graph import Var
from bayes_vs_mle.model.density import Density
from bayes_vs_mle.model.initial import initial_values
from bayes_vs_mle.terms import marked_side


def with_data_of(density: Density, other: pm.Model) -> Density | None:
    """`density` with the data of `other`; None if the models differ in more than that."""
    symbolic, model = density.blueprint.symbolic, density.model
    if density.roles.simulated or _outline(model) != _outline(other):
        return None
    pairs = _paired_roots(_graphs(model), _graphs(other))
    if pairs is None:
        return None
    data = {**density.data, **{old: new.get_value() for old, new in pairs if old in density.data}}
    data |= symbolic.source.observations(data)
    start = initial_values(model, data)
    if any(start[rv].shape != value.shape for rv, value in symbolic.initial.items()):
        return None
    return Density(density.blueprint, data, start, attempts=density.attempts)


def _outline(model: pm.Model) -> list[Any]:
    dims = [dim for rv in model.free_RVs for dim in model.named_vars_to_dims.get(rv.name, ())]
    coords = [model.coords.get(dim) for dim in dims]
    return [list(model.named_vars), coords, list(map(marked_side, model.potentials))]


def _graphs(model: pm.Model) -> list[Var]:
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    derived = model.replace_rvs_by_values(model.deterministics) if model.deterministics else []
    return [*model.logp(sum=False), *derived, *observed]


def _paired_roots(graphs: list[Var], others: list[Var]) -> list[tuple[Var, Var]] | None:
    nodes, twins = list(toposort(graphs)), list(toposort(others))
    if len(nodes) != len(twins):
        return None
    matched: dict[Var, Var] = {}
    links = list(zip(graphs, others, strict=True))
    for node, twin in zip(nodes, twins, strict=True):
        if node.op != twin.op or len(node.inputs) != len(twin.inputs):
            return None
        links += zip(node.inputs, twin.inputs, strict=True)
        matched.update(zip(node.outputs, twin.outputs, strict=True))
    for old, new in links:
        if isinstance(old, Constant):
            same = isinstance(new, Constant) and np.array_equal(old.data, new.data)
        else:
            same = type(old) is type(new) and matched.setdefault(old, new) is new
        if not same or old.type != new.type:
            return None
    return [(old, new) for old, new in matched.items() if isinstance(old, SharedVariable)]
