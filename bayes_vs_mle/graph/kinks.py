"""Read the kinks out of a log density.

Every continuous kink is rewritten as a smooth function of |z|. With the sign of each z held
fixed the density is smooth, so an optimiser can treat z = 0 as a place to land exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Max, Min, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayes_vs_mle.graph import graphs
from bayes_vs_mle.graph.graphs import Var, equals_constant, is_real, scalar_op

_COMPARISONS = ps.GT | ps.GE | ps.LT | ps.LE
_ROUNDINGS = ps.Floor | ps.Ceil | ps.Trunc | ps.IntDiv | ps.Sign
_ROUNDINGS |= ps.RoundHalfToEven | ps.RoundHalfAwayFromZero
_PASSES_KINKS = (
    Elemwise | DimShuffle | Sum | Alloc | Reshape | SpecifyShape | Subtensor | AdvancedSubtensor
)


@dataclass(frozen=True)
class Kink:
    """In the rewritten density, |argument| stands as `sign * argument + offset`."""

    argument: Var
    sign: Var
    offset: Var


def split_kinks(logp: Var, can_cross: Callable[[Var], bool]) -> tuple[Var, list[Kink]]:
    """`logp` with explicit signs. `can_cross` tells whether a parameter can move z through 0."""
    kinks: list[Kink] = []
    done: dict[Var, Var] = {}

    def magnitude(original: Var, argument: Var) -> Var:
        if not can_cross(original):
            return pt.abs(argument)
        kinks.append(Kink(argument, argument.type(), argument.type()))
        return kinks[-1].sign * argument + kinks[-1].offset

    def larger(inputs: list[Var], direction: int) -> Var:
        a, b = map(visit, inputs)
        return (a + b + direction * magnitude(inputs[0] - inputs[1], a - b)) / 2

    def rewrite(variable: Var) -> Var:
        if variable.owner is None or not isinstance(variable.owner.op, _PASSES_KINKS):
            return variable
        kind, inputs = scalar_op(variable), variable.owner.inputs
        if variable.type.dtype == "float64" and all(map(is_real, inputs)):
            if isinstance(kind, ps.Abs):
                return magnitude(inputs[0], visit(inputs[0]))
            if isinstance(kind, ps.Maximum | ps.Minimum) and can_cross(inputs[0] - inputs[1]):
                return larger(inputs, 1 if isinstance(kind, ps.Maximum) else -1)
            if isinstance(kind, ps.Mul | ps.Switch) and (sided := _sided(variable, can_cross)):
                z, above, below = sided
                above, below, argument = visit(above), visit(below), visit(z)
                return ((above + below) * argument + (above - below) * magnitude(z, argument)) / 2
        parts = [visit(part) for part in inputs]
        unchanged = all(new is old for new, old in zip(parts, inputs, strict=True))
        return variable if unchanged else variable.owner.op(*parts)

    def visit(variable: Var) -> Var:
        if variable not in done:
            done[variable] = rewrite(variable)
        return done[variable]

    return visit(logp), kinks


def has_jumps(logp: Var, can_cross: Callable[[Var], bool]) -> bool:
    """Whether `logp` branches or rounds on a parameter, so that it may jump."""
    for variable in ancestors([logp]):
        kind = scalar_op(variable)
        if isinstance(kind, _COMPARISONS) and can_cross(pt.sub(*variable.owner.inputs)):
            return True
        if isinstance(kind, _ROUNDINGS) and can_cross(variable.owner.inputs[0] - 0.5):
            return True
    return False


def has_plateaus(variable: Var, parameters: list[Var]) -> bool:
    """Whether `variable` may keep one value over a whole region of the parameters."""
    return any(
        "float" not in getattr(moved.type, "dtype", "")
        or isinstance(scalar_op(moved), _ROUNDINGS | ps.Maximum | ps.Minimum | ps.Clip)
        or isinstance(getattr(moved.owner, "op", None), Max | Min)
        for moved in graphs.dependents([variable], parameters, by_value=True)
    )


def _sided(variable: Var, can_cross: Callable[[Var], bool]) -> tuple[Var, Var, Var] | None:
    """Recognise z times a slope that depends on the sign of z, as in a quantile loss."""
    tests: dict[Var, dict[Var, tuple[float, float]]] = {}
    for test in ancestors([variable]):
        kind = scalar_op(test)
        if isinstance(kind, ps.Sign):
            tests.setdefault(test.owner.inputs[0], {})[test] = (1, -1)
        elif isinstance(kind, _COMPARISONS) and equals_constant(test.owner.inputs[1], 0):
            rising = isinstance(kind, ps.GT | ps.GE)
            tests.setdefault(test.owner.inputs[0], {})[test] = (rising, not rising)
    for z, outcomes in tests.items():
        factor = _cofactor(variable, z)
        if factor is not None and can_cross(z) and outcomes.keys() & ancestors([factor]):
            sides = [[pt.full_like(z, float(x), t.dtype) for x in v] for t, v in outcomes.items()]
            fixed = (dict(zip(outcomes, side, strict=True)) for side in zip(*sides, strict=True))
            above, below = (graphs.substitute([factor], each) for each in fixed)
            return z, above[0], below[0]
    return None


def _cofactor(variable: Var, z: Var) -> Var | None:
    """`variable / z`, if z is a factor of it."""
    if graphs.unwrapped(variable) is z:
        return pt.ones((), "float64")
    if equals_constant(variable, 0):
        return pt.zeros((), "float64")
    kind = scalar_op(variable)
    if not isinstance(kind, ps.Mul | ps.TrueDiv | ps.Neg | ps.Switch):
        return None
    inputs = list(variable.owner.inputs)
    if isinstance(kind, ps.Switch):
        yes, no = _cofactor(inputs[1], z), _cofactor(inputs[2], z)
        return None if yes is None or no is None else pt.switch(inputs[0], yes, no)
    for position in range(len(inputs) if isinstance(kind, ps.Mul) else 1):
        if (factor := _cofactor(inputs[position], z)) is not None:
            return variable.owner.op(*inputs[:position], factor, *inputs[position + 1 :])
    return None
