"""The range of each discrete latent variable."""

from collections.abc import Callable
from math import inf
from typing import Any

from bayes_vs_mle.graph import Data, Var, dependents, evaluate
from bayes_vs_mle.model.symbolic import Symbolic

_UNBOUNDED = ("poisson", "negative_binomial", "geometric", "discrete_weibull")
_MOST_PROBED = 32  # states of a distribution that is not known here


def state_range(
    symbolic: Symbolic, rv: Var, data: Data, is_possible: Callable[[int], bool | None]
) -> tuple[Any, Any]:
    """Its lowest and highest state, or infinity where there is none that the data fix.
    `is_possible` tells whether some entry can be in a state; None if that is no valid index."""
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
    if name in _UNBOUNDED or is_possible(-1):
        return -inf, inf
    found = [is_possible(state) for state in range(_MOST_PROBED)]
    # Other discrete variables may open states that the start does not show.
    may_vary = any("int" in parent.dtype for parent in symbolic.roles.parents[rv])
    if found[-1] or not any(found) or (may_vary and None not in found):
        return -inf, inf
    return 0, max(
        state for state, each in enumerate(found) if each or (may_vary and each is not None)
    )
