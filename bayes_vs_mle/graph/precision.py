"""Restate single-precision graphs in double precision.

Errors come from differences of gradients, which single precision leaves with two digits.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise

from bayes_vs_mle.graph.graphs import Var, is_built_in, is_dense, with_doubles

_WIDER = {"float16": "float64", "float32": "float64", "complex64": "complex128"}


def is_single(variable: Var) -> bool:
    return is_dense(variable) and variable.type.dtype in _WIDER


def widened_type(variable: Var) -> Any:
    kind = variable.type
    return kind.clone(dtype=_WIDER[kind.dtype]) if is_single(variable) else kind


@with_doubles()
def in_double_precision(outputs: Sequence[Var], replacements: Mapping[Var, Var]) -> list[Var]:
    """Copies of `outputs` with variables replaced, by ones that may be wider."""
    done = dict(replacements)

    def wide(variable: Var) -> Var:
        if variable not in done:
            done[variable] = _widened(variable)
        return done[variable]

    for node in toposort(outputs, blockers=replacements):
        inputs = list(map(wide, node.inputs))
        if any(map(is_single, (*node.inputs, *node.outputs))):
            results = _rebuilt(node, inputs)
        elif any(new is not old for new, old in zip(inputs, node.inputs, strict=True)):
            results = node.clone_with_new_inputs(inputs).outputs
        else:
            continue
        for old, new in zip(node.outputs, results, strict=True):
            done.setdefault(old, _widened(new))
    return list(map(wide, outputs))


def has_singles(outputs: Sequence[Var]) -> bool:
    """Whether anything but a constant is held in single precision."""
    return any(is_single(v) and not isinstance(v, Constant) for v in ancestors(outputs))


def _widened(variable: Var) -> Var:
    if not is_single(variable):
        return variable
    dtype = _WIDER[variable.type.dtype]
    if isinstance(variable, Constant):
        return pt.constant(variable.data.astype(dtype), name=variable.name)
    return variable.astype(dtype)


def _rebuilt(node: Any, inputs: list[Var]) -> Sequence[Var]:
    op = node.op
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Cast):
        return [inputs[0].astype(widened_type(node.outputs[0]).dtype)]
    if isinstance(op, OpFromGraph):
        inner = op.fgraph.unfreeze()
        return in_double_precision(inner.outputs, dict(zip(inner.inputs, inputs, strict=True)))
    if isinstance(op, Scan):
        inner = op.fgraph.unfreeze()
        wide = {variable: widened_type(variable)() for variable in inner.inputs}
        results = in_double_precision(inner.outputs, wide)
        op = Scan(list(wide.values()), results, op.info, truncate_gradient=op.truncate_gradient)
    elif narrow := [k for k in ("dtype", "acc_dtype") if getattr(op, k, None) in _WIDER]:
        op = copy(op)
        vars(op).update({name: _WIDER[getattr(op, name)] for name in narrow})
    # Only PyTensor's and PyMC's own operations are known to work at either width.
    if is_built_in(op) and not op.itypes:
        try:
            return op.make_node(*inputs).outputs
        except (TypeError, AssertionError):
            pass
    pairs = zip(node.inputs, inputs, strict=True)
    given = [new.astype(old.type.dtype) if is_single(old) else new for old, new in pairs]
    return node.clone_with_new_inputs(given).outputs
