"""Split a sum into the arrays that it adds up, so that each entry can be followed by itself."""

from collections.abc import Collection

import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import ViewOp
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape

from bayes_vs_mle.graph.graphs import Var, equals_constant, scalar_op


def summands(variable: Var, moved: Collection[Var]) -> list[Var]:
    """Arrays whose entries have the same total as those of `variable`. Only sums over what is
    `moved` are opened."""
    return _opened(variable, moved) or [variable]


def _is_single(variable: Var) -> bool:
    return all(variable.type.broadcastable)


def _opened(variable: Var, moved: Collection[Var]) -> list[Var]:
    """Nothing if it holds no sum."""
    if variable.owner is None or variable not in moved:
        return []
    op, inputs, kind = variable.owner.op, variable.owner.inputs, scalar_op(variable)
    if isinstance(op, Sum):
        return summands(inputs[0].astype(variable.type.dtype), moved)
    if isinstance(op, Dot) and _is_single(variable):
        return [inputs[0].ravel() * inputs[1].ravel()]
    if isinstance(op, DimShuffle | Reshape | SpecifyShape | ViewOp):
        return _opened(inputs[0], moved)
    if isinstance(op, CheckParameterValue):
        return [op(each, *inputs[1:]) for each in _opened(inputs[0], moved)]
    if isinstance(op, Join | MakeVector):
        return [each for part in inputs for each in summands(part, moved)]
    if isinstance(kind, ps.Identity | ps.Cast) and "float" in variable.type.dtype:
        return _opened(inputs[0], moved)
    if isinstance(kind, ps.Switch) and _is_single(inputs[0]):
        test, yes, no = inputs
        for kept, other, holds in ((yes, no, test), (no, yes, pt.eq(test, 0))):
            if equals_constant(other, float("-inf")):
                return [pt.switch(holds.any(), x, float("-inf")) for x in _opened(kept, moved)]
    if isinstance(kind, ps.Add | ps.Sub | ps.Neg):
        parts = [_opened(each, moved) for each in inputs]
        if any(parts) and all(v.type.broadcastable == variable.type.broadcastable for v in inputs):
            parts = [part or [whole] for part, whole in zip(parts, inputs, strict=True)]
            last = parts.pop() if isinstance(kind, ps.Sub | ps.Neg) else []
            return [*(each for part in parts for each in part), *(-each for each in last)]
    if isinstance(kind, ps.Mul | ps.TrueDiv):
        for at, inner in enumerate(inputs[: None if isinstance(kind, ps.Mul) else 1]):
            others = inputs[:at] + inputs[at + 1 :]
            if all(each not in moved and _is_single(each) for each in others):
                return [op(each, *(x.sum() for x in others)) for each in _opened(inner, moved)]
    return []
