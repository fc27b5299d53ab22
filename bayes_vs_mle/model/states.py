"""The range of each discrete latent variable."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from bayes_vs_mle.graph import Data, Var, dependents, evaluate
from bayes_vs_mle.model.symbolic import Symbolic

_MOST_PROBED = 32  # states of a distribution that is not known here


def state_range(
    symbolic: Symbolic, rv: Var, data: Data, is_possible: Callable[[int], bool]
) -> tuple[Any, Any]:
    """Its lowest and highest state, or infinity where there is none that the data fix.
    `is_possible` tells whether some entry can be in a state."""
    name, pieces = getattr(rv.owner.op, "name", None), list(symbolic.pieces.values())

    def known(argument: Var, otherwise: float) -> Any:
        is_fixed = argument not in dependents([argument], pieces, by_value=True)
        start = {**data, **symbolic.split(symbolic.initial_point)}
        return evaluate([argument], start)[0] if is_fixed else otherwise

    if name == "bernoulli":
        return 0, 1
    if name == "categorical":
        return 0, known(symbolic.parameters_of(rv)[0].shape[-1], inf) - 1
    if name == "discrete_uniform":
        return tuple(map(known, symbolic.parameters_of(rv), (-inf, inf)))
    if name in ("binomial", "beta_binomial"):
        return 0, known(symbolic.parameters_of(rv)[0], inf)
    if is_possible(-1) or is_possible(_MOST_PROBED):
        return -inf, inf
    states = np.flatnonzero([is_possible(state) for state in range(_MOST_PROBED)])
    return (states.min(), states.max()) if states.size else (-inf, inf)
