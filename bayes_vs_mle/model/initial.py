"""The values at which a search begins: PyMC's own, overridden by the user's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomGeneratorType

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.graph import Data, Var, evaluate, simplified


def initial_values(
    model: pm.Model, data: Data, start: Mapping[str, Any] | None = None, jitter: bool = False
) -> dict[Var, np.ndarray]:
    """With `jitter`, the variables that `start` leaves out are moved as `pm.sample` moves them."""
    free, given = {rv.name: rv for rv in model.free_RVs}, {}
    defaults = _drawn(model, data, {}, jitter)
    for name, value in (start or {}).items():
        if name not in free:
            raise InputError(f"{name!r} is not a parameter; the model has: {', '.join(free)}")
        like = defaults[free[name]]
        try:
            given[free[name]] = np.broadcast_to(value, like.shape).astype(like.dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name!r} needs numbers of shape {like.shape}") from error
    return _drawn(model, data, given, jitter) if given else defaults


def _drawn(model: pm.Model, data: Data, given: Data, jitter: bool) -> dict[Var, np.ndarray]:
    moved = {rv for rv in model.free_RVs if jitter and "float" in rv.dtype and rv not in given}
    graphs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms={rv: model.rvs_to_transforms[rv] for rv in moved},
        initval_strategies={**model.rvs_to_initial_values, **given},
        jitter_rvs=moved,
        default_strategy="support_point",
    )
    graphs = simplified(graphs)
    # PyMC hands back copies of the shared variables, which keep the originals' storage.
    stored = {id(r.container.storage): v for r, v in data.items() if hasattr(r, "container")}
    rng, known = np.random.default_rng(0), {}
    for root in graph_inputs(graphs):
        if isinstance(root.type, RandomGeneratorType):
            known[root] = rng
        elif isinstance(root, SharedVariable):
            known[root] = stored.get(id(root.container.storage), root.get_value(borrow=True))
    return dict(zip(model.free_RVs, map(np.array, evaluate(graphs, known)), strict=True))
