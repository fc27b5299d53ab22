"""Read the edges of the support out of a log density.

PyMC writes a support as `switch(inside, logp, -inf)`. Taking the switch apart gives a density
that extends smoothly past the edge, and a constraint: an expression that must not be negative.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Any, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape

from bayes_vs_mle.graph.graphs import Var, equals_constant, is_real, scalar_op, unwrapped


@dataclass(frozen=True)
class Requirement:
    """A condition for a finite density; `margin` is its margin, if it is an inequality."""

    holds: Var
    margin: Var | None = None
    strict: bool = False  # whether a margin of zero fails
    by_entry: bool = False  # whether a failing entry spoils its own log density and no other


def split_support(logp: Var) -> tuple[Var, list[Requirement]]:
    """`logp` without its support conditions, and those conditions."""
    requirements: list[Requirement] = []
    done: dict[Var, Var] = {}
    summed = set(walk([logp], _summands))
    for node in toposort([logp]):
        if (variable := node.outputs[0]) in summed:
            done[variable] = _stripped(variable, done, requirements)
    return done.get(logp, logp), requirements


def without_settled_checks(logp: Var, is_settled: Callable[[Requirement], bool]) -> Var:
    """`logp` without the argument checks, at any depth, that cannot fail."""
    done: dict[Var, Var] = {}
    for node in toposort([logp]):
        inputs = [done.get(variable, variable) for variable in node.inputs]
        needs = (needed for test in node.inputs[1:] for needed in _requirements(test, True))
        if isinstance(node.op, CheckParameterValue) and all(map(is_settled, needs)):
            done[node.outputs[0]] = inputs[0]
        elif any(new is not old for new, old in zip(inputs, node.inputs, strict=True)):
            done.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True))
    return done.get(logp, logp)


def _summands(variable: Var) -> list[Var]:
    """The inputs that pass -inf on. Inside a mixture, say, a component's edge is no constraint."""
    if variable.owner is None:
        return []
    op, inputs, kind = variable.owner.op, variable.owner.inputs, scalar_op(variable)
    if isinstance(kind, ps.Switch):
        branches = (inputs[1:], inputs[:0:-1])
        return [kept for kept, other in branches if equals_constant(other, -np.inf)][:1]
    if isinstance(op, Sum | DimShuffle) or isinstance(kind, ps.Add | ps.Identity):
        return list(inputs)
    first_only = isinstance(op, CheckParameterValue | Alloc | Reshape | SpecifyShape)
    return inputs[:1] if first_only or isinstance(kind, ps.Sub) else []


def _stripped(variable: Var, done: dict[Var, Var], found: list[Requirement]) -> Var:
    op, inputs = variable.owner.op, variable.owner.inputs
    summands = _summands(variable)
    parts: list[Var] = [done.get(summand, summand) for summand in summands]
    if isinstance(op, CheckParameterValue):
        for condition in inputs[1:]:
            found.extend(_requirements(condition, True))
        return parts[0]
    if parts and isinstance(scalar_op(variable), ps.Switch):
        needs = _requirements(inputs[0], summands[0] is inputs[1])
        found.extend(replace(needed, by_entry=True) for needed in needs)
        kept = parts[0].astype(variable.type.dtype)
        for other in inputs:
            if kept.type.broadcastable != variable.type.broadcastable and other is not summands[0]:
                kept = pt.second(other, kept)
        return kept
    unchanged = all(new is old for new, old in zip(parts, summands, strict=True))
    return variable if unchanged else op(*parts, *inputs[len(parts) :])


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
            strict = isinstance(kind, ps.GT | ps.LT) == truth
            yield from (Requirement(holds, margin, strict) for margin in _margins(larger, smaller))
        else:
            yield Requirement(holds)


def _margins(larger: Var, smaller: Var) -> list[Var]:
    """Smooth constraints for `larger >= smaller`: a bound on |x| is two of them."""
    bounded = unwrapped(smaller)
    if isinstance(scalar_op(bounded), ps.Abs) and is_real(bounded.owner.inputs[0]):
        return [larger - bounded.owner.inputs[0], larger + bounded.owner.inputs[0]]
    return [larger.astype("float64") - smaller]
