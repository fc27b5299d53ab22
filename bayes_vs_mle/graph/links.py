"""Which entries of a linear operation's input enter which entries of its output, and how.

Entries are numbered in C order. An operation that only moves entries is run on their numbers.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from scipy import sparse

from bayes_vs_mle.graph.graphs import Var, core_op, is_dense
from bayes_vs_mle.graph.interpreter import operation

MOST_LINKS = 30_000_000

type Values = Mapping[Var, Any]

_KEEPS = SpecifyShape | ViewOp | CheckAndRaise
_MOVES = (
    DimShuffle | Reshape | Repeat | basic.Split | basic.ExtractDiag | basic.Alloc
    | subtensor.Subtensor | subtensor.AdvancedSubtensor
)  # fmt: skip
_UPDATES = subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor
_JOINS = basic.Join | basic.MakeVector


class TooDenseError(Exception):
    """More entries are linked than memory allows."""


@dataclass(frozen=True)
class Factor:
    """The entries `at` of an array that is not data, or with `inverse` their reciprocals."""

    variable: Var
    at: np.ndarray
    inverse: bool = False


@dataclass(frozen=True)
class Links:
    """Entry `outputs[i]` gains entry `inputs[i]`, times `weights[i]` and each of the `factors`."""

    outputs: np.ndarray
    inputs: np.ndarray
    weights: np.ndarray
    factors: tuple[Factor, ...] = ()

    def matrix(self, rows: int, columns: int) -> sparse.csr_array:
        """The weights alone."""
        return sparse.csr_array((self.weights, (self.outputs, self.inputs)), (rows, columns))


def check_links(count: float) -> None:
    if count > MOST_LINKS:
        raise TooDenseError


def addresses(value: Any) -> np.ndarray:
    return np.arange(prod(np.shape(value))).reshape(np.shape(value))


def is_product(node: Any) -> bool:
    """Whether it multiplies two matrices, one of which may be sparse."""
    op = core_op(node)
    is_sparse = type(op).__module__.startswith("pytensor.sparse")
    return isinstance(op, Dot) or (is_sparse and type(op).__name__ in ("Dot", "StructuredDot"))


def is_linear(node: Any, moved: Collection[Var], varying: Collection[Var]) -> bool:
    """Whether `node` is affine in those of its inputs that are `moved`. Indices may not be among
    the `varying`, which are all that is not data."""
    op, inputs, kind = node.op, node.inputs, getattr(node.op, "scalar_op", None)
    places = [at for at, each in enumerate(inputs) if each in moved]
    if not all(is_dense(v) and "float" in v.type.dtype for v in node.outputs):
        return False
    if not all(is_dense(inputs[at]) for at in places):
        return False
    if isinstance(op, Elemwise):
        if isinstance(kind, ps.Add | ps.Sub | ps.Neg | ps.Identity | ps.Cast | ps.Second):
            return True
        return len(places) == 1 and isinstance(kind, (ps.Mul, ps.TrueDiv)[: 2 - bool(places[0])])
    if is_product(node):
        return len(places) == 1 and all(is_dense(v) or v not in varying for v in inputs)
    if isinstance(op, _KEEPS):
        return places == [0]
    return isinstance(op, Sum) or is_rearrangement(node, varying)


def is_rearrangement(node: Any, varying: Collection[Var]) -> bool:
    """Whether it picks, joins or updates entries, at indices that are data."""
    if isinstance(node.op, _JOINS | _KEEPS):
        return True
    indices = node.inputs[1 + isinstance(node.op, _UPDATES) :]
    return isinstance(node.op, _MOVES | _UPDATES) and not any(each in varying for each in indices)


def links(output: Var, place: int, values: Values, varying: Collection[Var]) -> Links:
    """From one input of a linear node to `output`."""
    node = output.owner
    op, own, result = node.op, addresses(values[node.inputs[place]]), addresses(values[output])
    if isinstance(op, Elemwise):
        return _elementwise(node, place, result, values, varying)
    if is_product(node):
        return _product(node, place, result, values, varying)
    if isinstance(op, Sum):
        return paired(np.expand_dims(result, reduced_axes(op, own.ndim)), own)
    if isinstance(op, _KEEPS):
        return paired(result, own, float(not place))  # The other inputs are checks.
    given = [values[each] for each in node.inputs]
    if isinstance(op, _UPDATES) and not (op.set_instead_of_inc or _adds_once(op)):
        index = tuple(subtensor.unflatten_index_variables(given[2:], op.idx_list))
        return paired(result[index] if place else result, own)
    carried = len(given) if isinstance(op, _JOINS) else 1 + isinstance(op, _UPDATES)
    given[:carried] = (np.zeros(np.shape(each)) for each in given[:carried])
    given[place] = own + 1.0
    sources = np.ravel(operation(_in_doubles(node, carried))(*given)[output.index]).astype(int)
    return paired(np.flatnonzero(sources), sources[sources > 0] - 1)


def paired(outputs: Any, inputs: Any, weights: Any = 1.0) -> Links:
    """From arrays that broadcast together."""
    check_links(np.broadcast(outputs, inputs, weights).size)
    outputs, inputs, weights = map(np.ravel, np.broadcast_arrays(outputs, inputs, weights))
    return Links(outputs, inputs, weights)


def reduced_axes(op: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if op.axis is None else tuple(np.atleast_1d(op.axis) % max(ndim, 1))


def _adds_once(op: Any) -> bool:
    return getattr(op, "ignore_duplicates", False)


def _in_doubles(node: Any, carried: int) -> Any:
    """A copy of `node` whose first inputs can hold any entry's number."""
    if all(each.type.dtype == "float64" for each in node.inputs[:carried]):
        return node
    op = basic.MakeVector("float64") if isinstance(node.op, basic.MakeVector) else node.op
    wide = (each.type.clone(dtype="float64")() for each in node.inputs[:carried])
    return op.make_node(*wide, *node.inputs[carried:])


def _elementwise(
    node: Any, place: int, result: np.ndarray, values: Values, varying: Collection[Var]
) -> Links:
    kind, factors = node.op.scalar_op, []
    is_negated = isinstance(kind, ps.Neg) or (isinstance(kind, ps.Sub) and place == 1)
    weights: Any = -1.0 if is_negated else float(not isinstance(kind, ps.Second) or place == 1)
    for at, other in enumerate(node.inputs if isinstance(kind, ps.Mul | ps.TrueDiv) else ()):
        inverse = isinstance(kind, ps.TrueDiv)
        if at != place and other in varying:
            entries = np.broadcast_to(addresses(values[other]), result.shape).ravel()
            factors.append(Factor(other, entries, inverse))
        elif at != place:
            weights = weights / values[other] if inverse else weights * values[other]
    found = paired(result, addresses(values[node.inputs[place]]), np.asarray(weights, float))
    return Links(found.outputs, found.inputs, found.weights, tuple(factors))


def _product(
    node: Any, place: int, result: np.ndarray, values: Values, varying: Collection[Var]
) -> Links:
    other, own = node.inputs[1 - place], addresses(values[node.inputs[place]])
    if other not in varying and other.type.ndim == 2 and own.ndim <= 2:
        known = sparse.coo_array(values[other], dtype=float)
        same = sparse.eye_array(own.size // max(known.shape[place], 1))  # its other axis
        check_links(known.nnz * same.shape[0])
        found = sparse.kron(known, same, "coo") if place else sparse.kron(same, known.T, "coo")
        return Links(found.row, found.col, found.data)
    left, right = (addresses(values[each]) for each in node.inputs)
    operands = left[..., None], right[..., None, :, :]
    found = paired(result[..., None, :], operands[place], np.ones(operands[1 - place].shape))
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    entries = np.broadcast_to(operands[1 - place], shape).ravel()
    if other in varying:
        return Links(found.outputs, found.inputs, found.weights, (Factor(other, entries),))
    return Links(found.outputs, found.inputs, np.ravel(values[other])[entries].astype(float))
