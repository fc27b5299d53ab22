"""Restate a `pymc.dims` model, whose arrays have named axes, in ordinary tensors."""

from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors

from bayes_vs_mle.graph import Var, substitute


def tensor_model(model: pm.Model) -> pm.Model:
    """`model` itself, unless some of its arrays have named axes."""
    named = list(model.named_vars.values())
    everything = list(ancestors([*named, *(model.rvs_to_values[v] for v in model.observed_RVs)]))
    if not any(map(_has_dims, everything)):
        return model
    shared = [root for root in everything if isinstance(root, SharedVariable) and _has_dims(root)]
    data = {root: pytensor.shared(root.get_value(), root.name) for root in shared}
    # Placeholders keep each random variable apart from its users while the graphs are lowered.
    holes = {rv: pt.tensor(dtype=rv.type.dtype, shape=rv.type.shape) for rv in model.basic_RVs}
    nodes = {rv.owner: rv.owner.clone() for rv in holes}
    graphs = [nodes[v.owner].outputs[v.index] if v in holes else v for v in named]
    graphs += [model.rvs_to_values[rv] for rv in model.observed_RVs]
    inputs = {old: _like(old, new) for old, new in (holes | data).items()}
    graphs = _lowered(substitute([*map(_values, graphs)], inputs))
    tensors = dict(zip(named, graphs, strict=False))
    observed = dict(zip(model.observed_RVs, graphs[len(named) :], strict=True))
    for old in (*model.deterministics, *model.potentials):
        tensors[old] = tensors[old].copy()  # Each needs a variable of its own to carry its name.
    joined = FunctionGraph(outputs=list(tensors.values()), clone=False)
    joined.replace_all([(hole, tensors[rv]) for rv, hole in holes.items()])
    return _assembled(model, tensors, observed)


def _assembled(model: pm.Model, tensors: dict[Var, Var], observed: dict[Var, Var]) -> pm.Model:
    lowered = pm.Model(model=None)
    for dim, length in model.dim_lengths.items():
        lowered.add_coord(dim, model.coords.get(dim), length=length)
    for old, new in tensors.items():
        new.name, dims = old.name, model.named_vars_to_dims.get(old.name)
        if old in model.basic_RVs:
            transform = _transform(old, model.rvs_to_transforms[old])
            given = {"observed": observed.get(old), "initval": model.rvs_to_initial_values.get(old)}
            lowered.register_rv(
                new, old.name, dims=dims, default_transform=None, transform=transform, **given
            )
            continue
        for kind in ("deterministics", "potentials", "data_vars"):
            if old in getattr(model, kind):
                getattr(lowered, kind).append(new)
        new.tag.__update__(old.tag)
        lowered.add_named_variable(new, dims)
    return lowered


def _has_dims(variable: Var) -> bool:
    return hasattr(variable.type, "dims")


def _values(variable: Var) -> Var:
    return variable.values if _has_dims(variable) else variable


def _like(old: Var, tensor: Var) -> Var:
    from pytensor.xtensor import as_xtensor  # Most models never need this import.

    return as_xtensor(tensor, dims=old.type.dims) if _has_dims(old) else tensor


def _lowered(graphs: list[Var]) -> list[Var]:
    result: Any = rewrite_graph(graphs, include=("lower_xtensor",), clone=True)
    return list(result)


def _transform(rv: Var, transform: Any) -> Any:
    """The tensor transform that does the same, so that the bounds of the support are known."""
    from pymc.dims.distributions import transforms as named

    if not isinstance(transform, named.DimTransform):
        return transform
    same = {
        named.LogTransform: transforms.log,
        named.LogOddsTransform: transforms.logodds,
        named.CircularTransform: transforms.circular,
    }
    if type(transform) in same:
        return same[type(transform)]
    if type(transform) is named.IntervalTransform:
        ends = [_aligned(end, rv.type.dims) for end in (transform.lower, transform.upper)]
        return transforms.Interval(bounds_fn=lambda *_: tuple(ends))
    if type(transform) is named.SimplexTransform and transform.core_dim == rv.type.dims[-1]:
        return transforms.simplex
    return _OnTensors(transform, rv)


def _aligned(bound: Var, dims: tuple[str, ...]) -> Var:
    own = bound.type.dims
    return pt.as_tensor(bound.data).dimshuffle([own.index(d) if d in own else "x" for d in dims])


class _OnTensors(Transform):
    """A transform of named axes, applied to a tensor that has them in the variable's order."""

    def __init__(self, transform: Any, rv: Var) -> None:
        self._transform, self._rv, self.name = transform, rv, transform.name

    def _apply(self, method: Any, value: Var) -> Var:
        result = method(_like(self._rv, value))
        return _lowered([result.transpose(*self._rv.type.dims, missing_dims="ignore").values])[0]

    def forward(self, value: Var, *inputs: Var) -> Var:
        return self._apply(self._transform.forward, value)

    def backward(self, value: Var, *inputs: Var) -> Var:
        return self._apply(self._transform.backward, value)

    def log_jac_det(self, value: Var, *inputs: Var) -> Var:
        return self._apply(self._transform.log_jac_det, value)
