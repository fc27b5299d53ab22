"""Read the edges of the support out of a log density.

PyMC writes a support as `switch(inside, logp, -inf)`. Taking the switch apart gives a density
that extends smoothly past the edge, and a wall: an expression that must not be negative.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Any, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape

from bayes_vs_mle.density.graphs import Var, equals_constant, scalar_op, unwrapped


@dataclass(frozen=True)
class Requirement:
    """A condition for a finite density; `wall` is its margin, if it is an inequality."""

    holds: Var
    wall: Var | None = None


def split_support(logp: Var) -> tuple[Var, list[Requirement]]:
    """`logp` without its support conditions, and those conditions."""
    requirements: list[Requirement] = []
    return _stripped(logp, requirements), requirements


def without_settled_checks(logp: Var, never_negative: Callable[[Var], bool]) -> Var:
    """`logp` without the argument checks, at any depth, that cannot fail."""
    done: dict[Var, Var] = {}
    for node in toposort([logp]):
        inputs = [done.get(variable, variable) for variable in node.inputs]
        if isinstance(node.op, CheckParameterValue) and all(
            needed.wall is not None and never_negative(needed.wall)
            for condition in node.inputs[1:]
            for needed in _requirements(condition, True)
        ):
            done[node.outputs[0]] = inputs[0]
        elif any(new is not old for new, old in zip(inputs, node.inputs, strict=True)):
            done.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True))
    return done.get(logp, logp)


def _stripped(variable: Var, found: list[Requirement]) -> Var:
    if variable.owner is None:
        return variable
    op, inputs, kind = variable.owner.op, variable.owner.inputs, scalar_op(variable)
    if isinstance(op, CheckParameterValue):
        for condition in inputs[1:]:
            found.extend(_requirements(condition, True))
        return _stripped(inputs[0], found)
    if isinstance(kind, ps.Switch):
        test, yes, no = inputs
        for inside, outside, truth in ((yes, no, True), (no, yes, False)):
            if equals_constant(outside, -np.inf):
                found.extend(_requirements(test, truth))
                kept = _stripped(inside, found).astype(variable.type.dtype)
                same_shape = kept.type.broadcastable == variable.type.broadcastable
                return kept if same_shape else pt.second(test, kept)
    # Only a sum passes -inf on: inside a mixture, say, a component's edge is no wall.
    if isinstance(op, Sum | DimShuffle) or isinstance(kind, ps.Add | ps.Identity):
        summed = range(len(inputs))
    elif isinstance(op, Alloc | Reshape | SpecifyShape) or isinstance(kind, ps.Sub):
        summed = range(1)
    else:
        return variable
    parts = [_stripped(part, found) if i in summed else part for i, part in enumerate(inputs)]
    return variable if all(a is b for a, b in zip(parts, inputs, strict=True)) else op(*parts)


def _requirements(condition: Var, truth: bool) -> Iterator[Requirement]:
    """The separate conditions that must all hold for `condition` to equal `truth`."""
    condition = unwrapped(condition)
    op, kind = getattr(condition.owner, "op", None), scalar_op(condition)
    inputs = condition.owner.inputs if condition.owner else []
    every = (All, ps.AND) if truth else (Any, ps.OR)
    if isinstance(op, every[0] | ScalarFromTensor | MakeVector) or isinstance(kind, every[1]):
        for part in inputs:
            yield from _requirements(part, truth)
    elif isinstance(kind, ps.Invert) and condition.type.dtype == "bool":
        yield from _requirements(inputs[0], not truth)
    else:
        condition = pt.as_tensor(condition)
        holds = pt.neq(condition, 0) if truth else pt.eq(condition, 0)
        if isinstance(kind, ps.GE | ps.GT | ps.LE | ps.LT):
            larger, smaller = inputs if isinstance(kind, ps.GE | ps.GT) == truth else inputs[::-1]
            yield from (Requirement(holds, wall) for wall in _margins(larger, smaller))
        else:
            yield Requirement(holds)


def _margins(larger: Var, smaller: Var) -> list[Var]:
    """Smooth walls for `larger >= smaller`: a bound on |x| is two of them."""
    bounded = unwrapped(smaller)
    if isinstance(scalar_op(bounded), ps.Abs):
        return [larger - bounded.owner.inputs[0], larger + bounded.owner.inputs[0]]
    return [larger.astype("float64") - smaller]
