"""Interval arithmetic on a graph, to discard the constraints and kinks that cannot be reached."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.scalar import math as special
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax

from bayes_vs_mle.density.graphs import Var, scalar_op
from bayes_vs_mle.density.program import Data, evaluate

type Range = tuple[Any, Any]

_ANY: Range = (-np.inf, np.inf)
_RISING: dict[type, Callable[[Any], Any]] = {
    ps.Exp: np.exp, ps.Identity: np.asarray, ps.Cast: np.asarray, ps.Tanh: np.tanh,
    ps.Sign: np.sign, ps.Log1p: np.log1p, ps.Expm1: np.expm1,
    special.Sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    special.Softplus: lambda x: np.logaddexp(0, x), ps.Sqrt: lambda x: np.sqrt(np.maximum(x, 0)),
}  # fmt: skip
_FIXED = {special.Erf: (-1, 1), special.Erfc: (0, 2), ps.Sin: (-1, 1), ps.Cos: (-1, 1)}
_SELECTS = (
    subtensor.Subtensor | subtensor.AdvancedSubtensor | Reshape | SpecifyShape
    | basic.Alloc | DimShuffle
)  # fmt: skip


class Ranges:
    """Bounds on any variable, given bounds on some and the values of `data`."""

    def __init__(self, known: Mapping[Var, Range], data: Data) -> None:
        self._known, self._data = dict(known), data

    def never_negative(self, variable: Var) -> bool:
        return bool(np.all(self.of(variable)[0] >= 0))

    def changes_sign(self, variable: Var) -> bool:
        low, high = self.of(variable)
        return bool(np.any((low < 0) & (high > 0)))

    def of(self, variable: Var) -> Range:
        if variable not in self._known:
            with np.errstate(all="ignore"):
                low, high = self._derive(variable)
            self._known[variable] = (np.fmax(low, -np.inf), np.fmin(high, np.inf))
        return self._known[variable]

    def _derive(self, variable: Var) -> Range:
        if all(isinstance(r, Constant) or r in self._data for r in graph_inputs([variable])):
            value = np.asarray(evaluate([variable], self._data)[0], dtype=float)
            return value, value
        if variable.owner is None:
            return _ANY
        op, inputs = variable.owner.op, variable.owner.inputs
        if scalar_op(variable) is not None:
            return _elementwise(type(op.scalar_op), [self.of(given) for given in inputs])
        if isinstance(op, Softmax):
            return 0.0, 1.0
        if isinstance(op, _SELECTS | basic.Join | basic.MakeVector):
            parts = [self.of(v) for v in (inputs[:1] if isinstance(op, _SELECTS) else inputs)]
            return (
                min(np.min(low, initial=np.inf) for low, _ in parts),
                max(np.max(high, initial=-np.inf) for _, high in parts),
            )
        if isinstance(op, Sum | CumOp) and self.never_negative(inputs[0]):
            return 0.0, np.inf
        if isinstance(op, Sum | CumOp) and np.all(self.of(inputs[0])[1] <= 0):
            return (-np.inf, 0.0) if getattr(op, "mode", "add") == "add" else _ANY
        return _ANY


def _elementwise(kind: type, ranges: list[Range]) -> Range:
    low, high = ranges[0]
    if kind in _RISING:
        return _RISING[kind](low), _RISING[kind](high)
    if kind is ps.Add:
        return sum(part[0] for part in ranges), sum(part[1] for part in ranges)
    if kind is ps.Sub:
        return low - ranges[1][1], high - ranges[1][0]
    if kind is ps.Neg:
        return -high, -low
    if kind is ps.Mul:
        return reduce(_product, ranges)
    if kind is ps.Second:
        return ranges[1]
    if kind in (ps.Maximum, ps.Minimum):
        pick = np.maximum if kind is ps.Maximum else np.minimum
        return pick(low, ranges[1][0]), pick(high, ranges[1][1])
    if kind is ps.Clip:
        return ranges[1][0], ranges[2][1]
    if kind is ps.Switch:
        return np.minimum(ranges[1][0], ranges[2][0]), np.maximum(ranges[1][1], ranges[2][1])
    positive = [bool(np.all(part[0] >= 0)) for part in ranges]
    squared = kind is ps.Pow and all(np.all(np.mod(end, 2) == 0) for end in ranges[1])
    if (
        kind in (ps.Abs, ps.Sqr)
        or squared
        or (kind in (ps.Pow, ps.Reciprocal) and positive[0])
        or (kind is ps.TrueDiv and all(positive))
    ):
        return 0.0, np.inf
    return _FIXED.get(kind, _ANY)


def _product(left: Range, right: Range) -> Range:
    corners = [np.where((a == 0) | (b == 0), 0.0, np.multiply(a, b)) for a in left for b in right]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)
