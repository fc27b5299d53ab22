"""Adapter: a Bambi model as a PyMC model whose variables are those that Bambi reports.

Bambi samples the intercept at the predictors' means, and corrects it afterwards. Here the plain
intercept is the variable, and its prior moves with the slopes, which is the same model.
"""

import sys
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model.fgraph import clone_model
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.math import Dot

from bayes_vs_mle.terms import mark

CENTRED = "_centred"
_ROWS = "__obs__"  # the dimension by which Bambi's inner model is known
# Where the location is among a distribution's arguments. A flat prior has none to move.
_LOCATIONS = {"normal": 0, "t": 1, "cauchy": 0, "laplace": 0, "logistic": 0, "flat": None}
_ZERO_MEAN = 1e-9  # relative


def is_bambi(target: Any) -> bool:
    """Bambi is an optional extra, and whoever has such a model has imported it."""
    return "bambi" in sys.modules and isinstance(target, sys.modules["bambi"].Model)


def as_pymc(target: Any) -> Any:
    """Anything that is not Bambi's is given back as it is."""
    if is_bambi(target):
        return _converted(target)
    is_inner = isinstance(target, pm.Model) and _ROWS in target.coords
    names = (
        [name for name in _centred_intercepts(target) if CENTRED not in name] if is_inner else []
    )
    model = clone_model(target) if names else target
    for name in names:
        _rename(model, name, name + CENTRED)
    return model


def _built(target: Any, centred: bool) -> pm.Model:
    own = copy(target)
    own.center_predictors = centred
    own.build()
    for potential in own.backend.model.potentials:
        mark(potential, "prior")
    return own.backend.model


def _converted(target: Any) -> pm.Model:
    if not target.built:
        target.build()  # Its `predict` needs that.
    model = _built(target, centred=False)
    shifts = dict(_shifts(target, model))
    # A potential is written for the centred intercept.
    if not model.potentials and all(
        getattr(model[name].owner.op, "name", "") in _LOCATIONS for name in shifts
    ):
        for name, shift in shifts.items():
            node = model[name].owner
            if (at := _LOCATIONS[node.op.name]) is not None:
                node.inputs[2 + at] = node.inputs[2 + at] - shift
        return model
    # Otherwise the prior stays on the centred intercept, and the plain one is derived from it.
    model = _built(target, centred=True)
    for name, shift in list(_shifts(target, model)):
        centred, dims = model[name], model.named_vars_to_dims.get(name)
        _rename(model, name, name + CENTRED)
        pm.Deterministic(name, centred - shift, model=model, dims=dims or None)
    return model


def _shifts(target: Any, model: pm.Model) -> Iterator[tuple[str, Any]]:
    """Each intercept's name, and what centring adds to it."""
    for part in target.conditional_parameters.values() if target.center_predictors else ():
        if part.intercept_term is None or not part.common_terms:
            continue
        name, shift = part.intercept_term.alias or part.intercept_term.name, 0
        for term in part.common_terms.values():
            means = np.column_stack([term.data]).mean(axis=0)
            shape = (len(means), -1) if model[name].ndim else (len(means),)
            shift += pt.dot(means, model[term.alias or term.name].reshape(shape))
        yield name, shift


def _rename(model: pm.Model, old: str, new: str) -> None:
    variable = model.named_vars.pop(old)
    variable.name, model.named_vars[new] = new, variable
    value = model.rvs_to_values[variable]
    value.name = new + value.name.removeprefix(old)
    if old in model.named_vars_to_dims:
        model.named_vars_to_dims[new] = model.named_vars_to_dims.pop(old)


def _centred_intercepts(model: pm.Model) -> list[str]:
    """The variables that are added to a product with a centred design matrix."""
    free, products, found = set(model.free_RVs), set(), []
    for node in toposort(model.observed_RVs):
        if isinstance(node.op, Dot) and _is_centred(node.inputs[0]):
            products.add(node.outputs[0])
        elif not products.isdisjoint(node.inputs):
            others = [each for each in node.inputs if each not in products]
            products.update(() if others else node.outputs)
            found += [v.name for v in ancestors(others, blockers=free) if v in free]
    return list(dict.fromkeys(found))


def _is_centred(matrix: Any) -> bool:
    if not isinstance(matrix, Constant):
        return False
    return bool((abs(matrix.data.mean(axis=0)) <= _ZERO_MEAN * abs(matrix.data).max(axis=0)).all())
