"""Coordinates for one variable, in which its support is a box with fixed sides.

For most variables the coordinate is the value itself. Simplexes, ordered vectors and bounds that
depend on other parameters need a change of variable, chosen so that every edge of the support is a
side of the box: an optimum can then sit exactly on it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob import transforms as basic
from pytensor.tensor.math import Dot

from bayes_vs_mle.graph import Var, core_op, dependents, substitute, unwrapped


def _same(variable: Var) -> Var:
    return variable


@dataclass(frozen=True)
class Bijector:
    """Graphs that map coordinates to a value and back, with the box and the log Jacobian."""

    value: Callable[[Var], Var] = _same
    coordinate: Callable[[Var], Var] = _same
    log_jacobian: Callable[[Var], Var] = field(default=lambda _: pt.zeros((), "float64"))
    box: Callable[[Var], tuple[Any, Any]] = field(default=lambda _: (-np.inf, np.inf))
    implies_support: bool = False  # the box keeps the value inside its own prior's support

    @property
    def is_identity(self) -> bool:
        return self.value is _same


def natural(transform: Any, inputs: list[Var], initial: Mapping[Var, Var]) -> Bijector:
    """The bijector for PyMC's `transform`. `inputs` are the distribution's own, and `initial` holds
    a value for each parameter that they may depend on."""
    if transform is None:
        return Bijector()
    if isinstance(transform, basic.LogTransform | transforms.LogExpM1):
        return Bijector(box=lambda _: (0.0, np.inf))
    if isinstance(transform, basic.LogOddsTransform):
        return Bijector(box=lambda _: (0.0, 1.0))
    if isinstance(transform, basic.CircularTransform):
        return Bijector(box=lambda _: (-np.float64(np.pi), np.float64(np.pi)))
    if isinstance(transform, basic.IntervalTransform):
        low, high, has_low, has_high = transform.get_a_and_b(inputs)
        return _interval(low, high, has_low, has_high, initial)
    if isinstance(transform, basic.SimplexTransform):
        return _stick_breaking()
    if isinstance(transform, transforms.CholeskyCovPacked):
        diagonal = transform.diag_idxs
        return Bijector(box=lambda x: (pt.full_like(x, -np.inf)[..., diagonal].set(0.0), np.inf))
    chain = getattr(transform, "transform_list", [transform])
    if isinstance(chain[-1], transforms.Ordered):
        return _ordered(chain[-1], chain[:-1], inputs)
    return unconstrained(transform, inputs)


def non_negative(bijector: Bijector) -> Bijector:
    """`bijector` with negative values left out of its box, where the box holds the values."""

    def box(x: Var) -> tuple[Any, Any]:
        low, high = bijector.box(x)
        return pt.maximum(low, 0.0), high

    return replace(bijector, box=box) if bijector.is_identity else bijector


def unconstrained(transform: Any, inputs: list[Var]) -> Bijector:
    """PyMC's own map from the whole real line."""
    if transform is None:
        return Bijector()
    return Bijector(
        value=lambda x: transform.backward(x, *inputs),
        coordinate=lambda value: transform.forward(value, *inputs),
        log_jacobian=lambda x: transform.log_jac_det(x, *inputs).sum(),
    )


def standardised(mean: Var, scale: Var) -> Bijector:
    """The non-centred form of a variable, which stays regular as its scale goes to zero."""
    return Bijector(
        value=lambda x: mean + scale * x,
        coordinate=lambda value: (value - mean) / scale,
        log_jacobian=lambda x: pt.second(x, pt.log(scale)).sum(),
    )


def whitened(mean: Var, covariance: Var, is_square: Callable[[Var], bool]) -> Bijector:
    """As `standardised`, for a multivariate normal."""
    root = _square_root(covariance, is_square)
    log_scale = pt.linalg.slogdet(covariance)[1] / 2
    return Bijector(
        log_jacobian=lambda x: pt.second(x[..., 0], log_scale).sum(),
        value=lambda x: mean + (root * x[..., None, :]).sum(axis=-1),
        coordinate=lambda value: (pt.linalg.pinv(root) * (value - mean)[..., None, :]).sum(axis=-1),
    )


def _square_root(covariance: Var, is_square: Callable[[Var], bool]) -> Var:
    """L itself where the model wrote L L', since factorising fails as it becomes singular."""
    node = unwrapped(covariance).owner
    if node is not None and isinstance(core_op(node), Dot):
        left, right = node.inputs
        turned = getattr(right.owner, "op", None)
        mirrored = getattr(turned, "is_matrix_transpose", False) and right.owner.inputs[0] is left
        if mirrored and is_square(left):
            return left
    return pt.linalg.cholesky(covariance)


def _interval(
    low: Var, high: Var, has_low: bool, has_high: bool, initial: Mapping[Var, Var]
) -> Bijector:
    low, high = pt.as_tensor(low), pt.as_tensor(high)
    if dependents([low, high], initial).isdisjoint([low, high]):
        return Bijector(box=lambda _: (low, high))
    # Data can hold an infinite bound, in some entries or all.
    never = pt.constant(np.array(False))
    below, above = ~pt.isinf(low) if has_low else never, ~pt.isinf(high) if has_high else never
    below, above = substitute([below, above], initial)
    span = pt.switch(below & above, high - low, 1.0)
    origin = pt.switch(below, low, pt.switch(above, high, 0.0))
    stretch = pt.switch(above & ~below, -1.0, span)
    box = pt.switch(below | above, 0.0, -np.inf), pt.switch(below & above, 1.0, np.inf)
    return Bijector(
        value=lambda x: origin + stretch * x,
        coordinate=lambda value: (value - origin) / stretch,
        log_jacobian=lambda x: pt.second(x, pt.log(span)).sum(),
        box=lambda _: box,
        implies_support=True,
    )


def _stick_breaking() -> Bijector:
    def left_before(x: Var) -> Var:
        used = pt.cumsum(pt.log1p(-x), axis=-1)
        return pt.concatenate([pt.zeros_like(x[..., :1]), used], axis=-1)

    def value(x: Var) -> Var:
        return pt.exp(left_before(x)) * pt.concatenate([x, pt.ones_like(x[..., :1])], axis=-1)

    def coordinate(shares: Var) -> Var:
        left = pt.cumsum(shares[..., ::-1], axis=-1)[..., ::-1]
        return (shares / pt.maximum(left, np.float64(1e-300)))[..., :-1]

    def log_jacobian(x: Var) -> Var:
        return left_before(x)[..., :-1].sum()

    return Bijector(value, coordinate, log_jacobian, lambda _: (0.0, 1.0), implies_support=True)


def _ordered(order: Any, before: list[Any], inputs: list[Var]) -> Bijector:
    outer = unconstrained(basic.ChainedTransform(before) if before else None, inputs)
    direction = 1 if order.ascending else -1

    def levels(x: Var) -> Var:
        return pt.cumsum(x, axis=-1)[..., ::direction]

    def coordinate(value: Var) -> Var:
        rising = outer.coordinate(value)[..., ::direction]
        return pt.concatenate([rising[..., :1], pt.diff(rising, axis=-1)], axis=-1)

    return Bijector(
        value=lambda x: outer.value(levels(x)),
        coordinate=coordinate,
        log_jacobian=lambda x: outer.log_jacobian(levels(x)),
        box=lambda x: (pt.zeros_like(x)[..., 0].set(0.0 if order.positive else -np.inf), np.inf),
    )
