"""Interval arithmetic on a graph, to discard the constraints and kinks that cannot be reached."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.scalar import math as special
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax

from bayes_vs_mle.graph.graphs import Data, Var, is_real, scalar_op
from bayes_vs_mle.graph.interpreter import evaluate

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
    | basic.Alloc | DimShuffle | ViewOp
)  # fmt: skip


class Ranges:
    """Bounds on any variable, given bounds on some and the values of `data`."""

    def __init__(self, known: Mapping[Var, Range], data: Data) -> None:
        self._known, self._data, self._fixed = dict(known), data, set(data)

    def never_negative(self, variable: Var) -> bool:
        return bool(np.all(self.of(variable)[0] >= 0))

    def keeps_sign(self, variable: Var) -> bool:
        low, high = self.of(variable)
        return not np.any((low < 0) & (high > 0))

    def of(self, variable: Var) -> Range:
        # In order and without recursion: a Python loop makes a graph thousands deep.
        unknown = [] if variable in self._known else list(toposort([variable], self._known))
        for node in unknown:
            if all(map(self._is_fixed, node.inputs)):
                self._fixed.update(node.outputs)
            else:
                for output in node.outputs:
                    self._range(output)
        return self._range(variable)

    def _is_fixed(self, variable: Var) -> bool:
        return variable in self._fixed or isinstance(variable, Constant)

    def _range(self, variable: Var) -> Range:
        if variable not in self._known:
            with np.errstate(all="ignore"):
                low, high = self._derive(variable)
            self._known[variable] = (np.fmax(low, -np.inf), np.fmin(high, np.inf))
        return self._known[variable]

    def _derive(self, variable: Var) -> Range:
        if not is_real(variable):
            return _ANY
        if self._is_fixed(variable):
            value = np.asarray(evaluate([variable], self._data)[0], dtype=float)
            return value, value
        if variable.owner is None:
            return _ANY
        if variable.type.dtype == "bool":
            return 0.0, 1.0
        op, inputs = variable.owner.op, variable.owner.inputs
        if scalar_op(variable) is not None:
            low, high = _elementwise(type(op.scalar_op), list(map(self._range, inputs)))
            is_whole = np.dtype(variable.type.dtype).kind in "iu"
            return (np.trunc(low), np.trunc(high)) if is_whole else (low, high)
        if isinstance(op, Softmax):
            return 0.0, 1.0
        if isinstance(op, _SELECTS | basic.Join | basic.MakeVector):
            parts = [self._range(v) for v in (inputs[:1] if isinstance(op, _SELECTS) else inputs)]
            lowest = min(np.min(low, initial=np.inf) for low, _ in parts)
            return lowest, max(np.max(high, initial=-np.inf) for _, high in parts)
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
    if kind is ps.Clip:  # The two bounds may cross.
        return _either(ranges[1], ranges[2])
    if kind is ps.Switch:
        ends = zip(ranges[1], ranges[2], _either(ranges[1], ranges[2]), strict=True)
        low, high = (np.where(low == high, np.where(low, yes, no), both) for yes, no, both in ends)
        return low, high
    positive = [bool(np.all(part[0] >= 0)) for part in ranges]
    squared = kind is ps.Pow and np.all((np.equal(*ranges[1])) & (np.mod(ranges[1][0], 2) == 0))
    power, ratio = kind in (ps.Pow, ps.Reciprocal), kind is ps.TrueDiv
    if kind in (ps.Abs, ps.Sqr) or squared or (power and positive[0]) or (ratio and all(positive)):
        return 0.0, np.inf
    return _FIXED.get(kind, _ANY)


def _either(one: Range, other: Range) -> Range:
    return np.minimum(one[0], other[0]), np.maximum(one[1], other[1])


def _product(left: Range, right: Range) -> Range:
    corners = [np.where((a == 0) | (b == 0), 0.0, np.multiply(a, b)) for a in left for b in right]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)
