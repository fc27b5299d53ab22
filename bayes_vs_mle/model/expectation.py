"""What a model expects of an observed variable, for drawing a fit over the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random import basic

from bayes_vs_mle.graph import Function, Var, evaluate, is_real, simplified, substitute, unwrapped
from bayes_vs_mle.model.density import Density


@dataclass(frozen=True)
class Expectation:
    """`at_data(point)` gives the centre of each observation. Where that is a function of one
    array `x`, `along(point, grid)` gives it over any grid; it may fail, if a length is built in."""

    at_data: Function
    errors: np.ndarray | None
    support: tuple[float, float]  # bounds that the centre cannot pass
    x: np.ndarray | None = None
    x_name: str = ""
    along: Function | None = None


def expectation_of(density: Density, name: str) -> Expectation | None:
    """None if the distribution has no centre that PyMC knows of."""
    symbolic, rv = density.blueprint.symbolic, density.model[name]
    rows, op = np.shape(density.observed[name]), rv.owner.op
    errors = None
    if isinstance(op, basic.NormalRV | basic.PoissonRV | basic.BernoulliRV):
        centre, *rest = symbolic.parameters_of(rv)
        if rest and not symbolic.depends_on_parameters(rest[0]):
            errors = np.broadcast_to(evaluate(rest, density.data)[0], rows).ravel()
    elif isinstance(op, basic.BinomialRV):
        centre = pt.mul(*symbolic.parameters_of(rv))
    else:
        try:
            (centre,) = symbolic.in_coordinates([support_point(rv)])
        except NotImplementedError:
            return None
        (centre,) = simplified([centre])
    if not symbolic.depends_on_parameters(centre):
        return None
    at_data = density.bound(symbolic.program([centre], rewrite=False))
    low, high = symbolic.ranges_given(density.data).of(centre)
    is_positive = isinstance(op, basic.PoissonRV | basic.BernoulliRV | basic.BinomialRV)
    low = np.maximum(low, 0 if is_positive else -np.inf)
    high = np.minimum(high, 1 if isinstance(op, basic.BernoulliRV) else np.inf)
    support = float(np.min(low)), float(np.max(high))
    axes = [
        (root, value)
        for root in graph_inputs([centre])
        if is_real(root)
        and np.size(value := _value(root, density)) == np.prod(rows) > 1
        and len(rows) == 1
        and root not in symbolic.observed.values()
        and root is not unwrapped(density.model.rvs_to_values[rv])
        and np.isfinite(value).all()
        and np.min(value) < np.max(value)
    ]
    if len(axes) != 1:
        return Expectation(at_data, errors, support)
    ((root, x),) = axes
    grid = pt.tensor(dtype=root.type.dtype, shape=[1 if n == 1 else None for n in root.type.shape])
    along = None
    if root.type.dtype == "float64" and not isinstance(root, Constant):
        program = symbolic.program(substitute([centre], {root: grid}), grid, rewrite=False)
        bound = density.bound(program)

        def along(point: np.ndarray, values: np.ndarray) -> tuple[np.ndarray]:
            return bound(point, values.reshape([-1 if n > 1 else 1 for n in np.shape(x)]))

    x = np.ravel(x).astype(float)
    return Expectation(at_data, errors, support, x, root.name or "x", along)


def _value(root: Var, density: Density) -> Any:
    return root.data if isinstance(root, Constant) else density.data.get(root)
