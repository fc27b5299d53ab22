"""Small questions and edits that every reader of a PyTensor graph needs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph.basic import Constant
from pytensor.graph.op import Op
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.scalar import Cast, Identity
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from bayes_vs_mle.density.rewrites import (
    choose_before_evaluating,
    exponentials_are_positive,
    softmax_gradient,
)

# PyTensor builds its variables' operators at run time, so a checker cannot follow them.
type Var = Any

_INLINE = ("inline_ofg_expansion", "lower_xtensor", "local_useless_unbatched_blockwise")


class DataSummary(Op):
    """A dear function of the data alone. Every program of a model binds it, so it remembers."""

    _inputs: Sequence[Any] = ()

    def summarise(self, *inputs: Any) -> Sequence[Any]:
        raise NotImplementedError

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        pairs = zip(inputs, self._inputs, strict=True)
        if not self._inputs or not all(
            new is old or np.array_equal(new, old) for new, old in pairs
        ):
            self._results, self._inputs = self.summarise(*inputs), inputs
        for cell, result in zip(outputs, self._results, strict=True):
            cell[0] = result


def scalar_op(variable: Var) -> Any:
    """The scalar operation that makes `variable` elementwise, or None."""
    node = variable.owner
    return node.op.scalar_op if node is not None and isinstance(node.op, Elemwise) else None


def core_op(node: Any) -> Any:
    """A node's operation, without the wrapper that loops it over leading axes."""
    return getattr(node.op, "core_op", node.op)


def unwrapped(variable: Var) -> Var:
    """`variable` without the broadcasts, casts and copies around it."""
    while variable.owner is not None and (
        (isinstance(variable.owner.op, DimShuffle) and variable.owner.op.is_left_expand_dims)
        or isinstance(scalar_op(variable), Cast | Identity)
    ):
        variable = variable.owner.inputs[0]
    return variable


def equals_constant(variable: Var, value: float) -> bool:
    """Whether `variable` is a constant, all of whose entries equal `value`."""
    variable = unwrapped(variable)
    return isinstance(variable, Constant) and bool(np.all(variable.data == value))


def dependents(outputs: Sequence[Var], sources: Iterable[Var]) -> set[Var]:
    """`sources`, and every variable on the way to `outputs` that is computed from them."""
    found = set(sources)
    for node in toposort(outputs):
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def substitute(outputs: Sequence[Var], replacements: Mapping[Var, Var]) -> list[Var]:
    """Copies of `outputs` with variables replaced; the originals are untouched."""
    if not outputs or not replacements:
        return list(outputs)
    typed = {old: old.type.filter_variable(new) for old, new in replacements.items()}
    return list(graph_replace(list(outputs), typed, strict=False))


def stabilised(outputs: Sequence[Var]) -> list[Var]:
    """Rewrite into forms such as softplus, which must happen before differentiating."""
    checked = rewrite_graph(
        list(outputs),
        include=_INLINE,
        custom_rewrite=in2out(local_check_parameter_to_ninf_switch),
        clone=True,
    )
    return _rewritten(
        checked,
        ("canonicalize", "stabilize"),
        in2out(choose_before_evaluating, exponentials_are_positive),
    )


def simplified(outputs: Sequence[Var]) -> list[Var]:
    """Rewrite for evaluation."""
    return _rewritten(
        outputs, ("ShapeOpt", "UnShapeOpt", "canonicalize", "stabilize", "specialize", "merge2")
    )


def _rewritten(outputs: Sequence[Var], stages: tuple[str, ...], last: Any = None) -> list[Var]:
    result: Any = rewrite_graph(
        list(outputs),
        include=(*_INLINE, "merge1", *stages),
        exclude=("cxx_only",),  # Some of these run a C compiler to look for BLAS.
        custom_rewrite=last,
        clone=True,
    )
    return list(result)


def gradients(cost: Var, variables: Sequence[Var]) -> list[Var] | None:
    """The gradient of `cost` in each variable, or None where an operation has none."""
    try:
        result: Any = grad(cost, list(variables), disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError):
        return None
    shorter = {node.outputs[0]: softmax_gradient(node) for node in toposort(result)}
    return substitute(result, {old: new for old, new in shorter.items() if new is not None})


def flattened(variables: Iterable[Var]) -> Var:
    """All entries of `variables` as one float vector."""
    parts = [pt.as_tensor(variable).astype("float64").ravel() for variable in variables]
    return pt.concatenate(parts) if parts else pt.zeros(0, dtype="float64")


def total(variables: Iterable[Var]) -> Var:
    """The sum of all entries of `variables`."""
    sums = [variable.sum() for variable in variables]
    return pt.add(pt.constant(0.0, dtype="float64"), *sums) if sums else pt.zeros((), "float64")
