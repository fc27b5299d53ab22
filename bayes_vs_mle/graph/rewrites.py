"""Exact rewrites that save transcendental functions on long arrays, or mend a gradient."""

from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import toposort
from pytensor.scalar.math import Sigmoid, Softplus
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.special import LogSumExp


def _operand(variable: Any, kind: type) -> Any:
    """The argument of `variable` if it is `kind` of something, else None."""
    node = variable.owner
    if node is None or not isinstance(node.op, Elemwise):
        return None
    if kind is ps.Neg and isinstance(node.op.scalar_op, ps.Mul) and len(node.inputs) == 2:
        factor = getattr(node.inputs[0], "data", None)
        return node.inputs[1] if factor is not None and (factor == -1).all() else None
    return node.inputs[0] if isinstance(node.op.scalar_op, kind) else None


@node_rewriter([pt.switch])
def choose_before_evaluating(fgraph: Any, node: Any) -> list[Any] | None:
    """switch(c, f(a), f(b)) is f(switch(c, a, b)), which halves a Bernoulli likelihood's cost."""
    result = _chosen_first(*node.inputs)
    return [result] if result is not None and result.type == node.outputs[0].type else None


@node_rewriter([pt.log])
def log_before_joining(fgraph: Any, node: Any) -> list[Any] | None:
    """A mixture's weights are stacked before their logarithm is taken. That hides log(1 - sigmoid)
    from PyTensor's rules, and the gradient is NaN once the sigmoid rounds to one."""
    joined = node.inputs[0].owner
    if joined is None or not isinstance(joined.op, Join | MakeVector):
        return None
    kinds = (getattr(each.op, "scalar_op", None) for each in toposort(joined.inputs))
    if node.inputs[0].type.dtype != "float64" or not any(isinstance(x, Sigmoid) for x in kinds):
        return None
    result = joined.op(*map(pt.log, joined.inputs))
    return [result] if node.outputs[0].type.is_super(result.type) else None


def has_moving_ceiling(node: Any) -> bool:
    is_clip = isinstance(getattr(node.op, "scalar_op", None), ps.Clip)
    return is_clip and not isinstance(node.inputs[2], Constant)


@node_rewriter([Elemwise])
def clip_as_switches(fgraph: Any, node: Any) -> list[Any] | None:
    """Where the bounds cross, PyTensor's gradient of `clip` counts both of them."""
    if not has_moving_ceiling(node):
        return None
    value, low, high = node.inputs
    result = pt.switch(value < low, low, pt.switch(value > high, high, value))
    return [result.astype(node.outputs[0].type.dtype)]


def softmax_gradient(node: Any) -> Any:
    """A short form for the gradient of a log-sum-exp, if `node` is one. PyTensor's own
    differentiates the maximum that it subtracts, which triples a mixture's cost."""
    if type(node.op).__name__ != "FusibleSymbolicOpDerivative" or len(node.inputs) != 3:
        return None
    terms, total, weight = node.inputs
    op = getattr(total.owner, "op", None)
    if not isinstance(op, LogSumExp) or total.owner.inputs[0] is not terms:
        return None
    shift = pt.expand_dims(pt.switch(pt.isinf(total), 0.0, total), op.axis)
    return pt.expand_dims(weight, op.axis) * pt.exp(terms - shift)


def _chosen_first(test: Any, yes: Any, no: Any) -> Any:
    if _operand(yes, ps.Neg) is no:
        return no * pt.switch(test, -1.0, 1.0)
    if _operand(no, ps.Neg) is yes:
        return yes * pt.switch(test, 1.0, -1.0)
    for kind, function in ((ps.Neg, pt.neg), (Softplus, pt.softplus), (ps.Log, pt.log)):
        left, right = _operand(yes, kind), _operand(no, kind)
        if left is not None and right is not None:
            inner = _chosen_first(test, left, right)
            return function(pt.switch(test, left, right) if inner is None else inner)
    return None
