"""Replace a long likelihood by sufficient statistics of the data, where that is exact.

Normal errors: if the mean is linear in a few numbers b and the noise is one parameter times known
factors, the sum of squares is |R (b, -1)|², with R from the QR factorisation of the design beside
the data. Unlike the normal equations, QR does not square the condition number.

Repeated rows: a million counts take a few dozen values, each evaluated once and weighted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.scalar as ps
import pytensor.tensor as pt
import scipy.linalg
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape

from bayes_vs_mle.graph.graphs import Data, Var, core_op, dependents, is_real, scalar_op, unwrapped
from bayes_vs_mle.graph.interpreter import Interpreter, evaluate

_FEWEST_FACTORED, _FEWEST_COUNTED = 300, 1000  # rows
_INDEXING_COST = 30  # of looking up one row's group, in multiplications
_MOST_CELLS = 5e7
_SELECTS = (
    DimShuffle | subtensor.Subtensor | subtensor.AdvancedSubtensor | Reshape
    | SpecifyShape | ViewOp
)  # fmt: skip


@dataclass(frozen=True)
class Shortened:
    """`logp` has the sum of a longer log density. It reads `summaries`, which `summarise` gives.

    They are placeholders and not operations, since PyTensor's rewriter never frees an operation.
    """

    logp: Var
    summaries: Sequence[Var]
    summarise: Callable[[Data], Sequence[Any]]


def _triangle(
    linear_part: Interpreter, shapes: list[tuple[int, ...]], target: Var, factor: Var, data: Data
) -> list[np.ndarray]:
    """R of [design, data], each row divided by its known noise factor."""
    column, (target, factor) = linear_part.bind(data), evaluate([target, factor], data)
    ends = np.cumsum([int(np.prod(dimensions)) for dimensions in shapes])
    design = np.empty((target.size, ends[-1] + 1), order="F")
    with np.errstate(all="ignore"):
        for position, unit in enumerate(np.eye(ends[-1])):
            parts = zip(np.split(unit, ends[:-1]), shapes, strict=True)
            (values,) = column(*(part.reshape(dimensions) for part, dimensions in parts))
            design[:, position] = np.broadcast_to(values / factor, target.shape).ravel()
        design[:, -1] = (target / factor).ravel()
    return [scipy.linalg.qr(design, mode="raw", overwrite_a=True, check_finite=False)[1]]


@dataclass(frozen=True)
class LinearNormal:
    """`target` is normal about `linear`, with the deviation `scale` times the known `factor`.
    `linear` is written in placeholders, which `coefficients` holds by the arrays they replace."""

    coefficients: dict[Var, Var]
    linear: Var
    target: Var
    scale: Var
    factor: Var

    def logp(self, misses: Var) -> Var:
        """From a vector with the same sum of squares as the misses over their factors."""
        constant = pt.second(self.target, pt.log(self.factor) + 0.5 * np.log(2 * np.pi)).sum()
        squares = pt.sqr(misses / self.scale).sum()
        return -0.5 * squares - self.target.size * pt.log(self.scale) - constant


def linear_normal(
    observed: Var, mean: Var, sigma: Var, parameters: list[Var]
) -> LinearNormal | None:
    varying, coefficients = dependents([mean, sigma], parameters), dict[Var, Var]()
    if (noise := _noise(sigma, varying)) is None:
        return None
    linear, offset = _affine(mean, varying, coefficients)
    target = observed.astype("float64") if offset is None else observed - offset
    return None if linear is None else LinearNormal(coefficients, linear, target, *noise)


def compressed_normal(
    observed: Var, mean: Var, sigma: Var, parameters: list[Var], value_of: Callable[[Var], Any]
) -> Shortened | None:
    """The summed normal log density at a cost free of the rows, or None if none exists."""
    rows = np.size(value_of(observed))
    found = linear_normal(observed, mean, sigma, parameters) if rows >= _FEWEST_FACTORED else None
    if found is None:
        return None
    coefficients = found.coefficients
    shapes = [np.shape(value_of(coefficient)) for coefficient in coefficients]
    width = sum(int(np.prod(dimensions)) for dimensions in shapes)
    if width > rows / 2 or width * rows > _MOST_CELLS:
        return None
    if width**2 > _INDEXING_COST * rows and not any(
        map(_is_product, dependents([mean], parameters))
    ):
        return None  # Indexing by group is then cheaper than R.
    linear_part = Interpreter(list(coefficients.values()), [found.linear])
    triangle = pt.matrix(dtype="float64")
    residual, first = -triangle[:, -1], 0
    for coefficient, dimensions in zip(coefficients, shapes, strict=True):
        count = int(np.prod(dimensions))
        if all(coefficient.type.broadcastable):
            residual += triangle[:, first] * coefficient.sum()
        else:
            residual += triangle[:, first : first + count] @ coefficient.ravel()
        first += count
    summarise = partial(_triangle, linear_part, shapes, found.target, found.factor)
    return Shortened(found.logp(residual), [triangle], summarise)


def _noise(sigma: Var, varying: set[Var]) -> tuple[Var, Var] | None:
    """`sigma` as a scalar that depends on parameters times a factor that does not."""
    sigma, one = unwrapped(sigma), pt.ones((), "float64")
    if sigma not in varying:
        return one, sigma
    if all(sigma.type.broadcastable):
        return sigma.sum(), one
    kind = scalar_op(sigma)
    if isinstance(kind, ps.Mul | ps.TrueDiv):
        parts = [_noise(part, varying) for part in sigma.owner.inputs]
        if None not in parts:
            scales, factors = zip(*filter(None, parts), strict=True)
            return sigma.owner.op(*scales), sigma.owner.op(*factors)
    return None


def _is_product(variable: Var) -> bool:
    return variable.owner is not None and isinstance(core_op(variable.owner), Dot)


def _affine(variable: Var, varying: set[Var], coefficients: dict[Var, Var]) -> tuple[Var, Var]:
    """Split into a part linear in `coefficients`, which this fills, and a constant part."""
    if variable not in varying:
        return None, variable
    node, kind = variable.owner, scalar_op(variable)
    moving = [i for i, part in enumerate(node.inputs) if part in varying] if node else []
    if node and not all(map(is_real, node.inputs)):
        return _coefficient(variable, coefficients), None
    if isinstance(kind, ps.Add | ps.Sub) and not all(variable.type.broadcastable):
        halves = zip(*(_affine(part, varying, coefficients) for part in node.inputs), strict=True)
        linear, offset = (_combined(node.op, half) for half in halves)
        return linear, offset
    if node and isinstance(node.op, Sum) and variable.ndim:  # as over a row's slopes
        linear, offset = _affine(node.inputs[0], varying, trial := dict(coefficients))
        if offset is None:
            coefficients.update(trial)
            return node.op(linear), None
    scales = isinstance(kind, ps.Mul) or _is_product(variable)
    first_only = isinstance(kind, ps.TrueDiv | ps.Neg | ps.Identity)
    first_only |= isinstance(getattr(node, "op", None), _SELECTS | basic.Alloc)
    if not (variable.type.ndim and len(moving) == 1 and (scales or (first_only and moving == [0]))):
        return _coefficient(variable, coefficients), None
    (position,) = moving
    before, (inner, *after) = node.inputs[:position], node.inputs[position:]
    # An index or a matrix product needs its operand whole, and here the operand is the short one.
    if kind is None and not isinstance(node.op, DimShuffle | SpecifyShape | ViewOp):
        return node.op(*before, _coefficient(inner, coefficients), *after), None
    pair = _affine(inner, varying, coefficients)
    linear, offset = (None if half is None else node.op(*before, half, *after) for half in pair)
    return linear, offset


def _coefficient(variable: Var, coefficients: dict[Var, Var]) -> Var:
    return coefficients.setdefault(variable, pt.tensor(dtype="float64", shape=variable.type.shape))


def _combined(op: Any, parts: tuple[Var, ...]) -> Var:
    if all(part is None for part in parts):
        return None
    return op(*(pt.zeros((), "float64") if part is None else part for part in parts))


def _distinct(arrays: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first occurs, and how often."""
    table = pd.DataFrame(np.hstack([array.reshape(len(array), -1) for array in arrays]))
    groups = table.groupby(list(table.columns), sort=False, dropna=False).ngroup().to_numpy()
    return np.unique(groups, return_index=True)[1], np.bincount(groups).astype(float)


def counted_rows(
    logp: Var, rows: int, parameters: list[Var], value_of: Callable[[Var], Any]
) -> Shortened | None:
    """The sum of `logp`, a vector with one entry to a row; None if too few rows repeat."""
    if rows < _FEWEST_COUNTED or logp.ndim != 1:
        return None
    while logp.owner and isinstance(logp.owner.op, basic.Alloc | SpecifyShape):
        logp = logp.owner.inputs[0]
    roots = [r for r in graph_inputs([logp]) if r not in parameters and is_real(r) and r.ndim]
    columns = {root: value for root in roots if len(value := value_of(root)) == rows}
    sample = [value[:_FEWEST_COUNTED] for value in columns.values()]
    if not columns or len(_distinct(sample)[0]) > _FEWEST_COUNTED / 2:
        return None
    first, counts = pt.lvector(), pt.dvector()
    short = {root: root[first] for root in columns}
    by_row = dependents([logp], columns)
    for node in toposort([logp]):
        long = [position for position, given in enumerate(node.inputs) if given in by_row]
        if not long:
            continue
        if not _keeps_rows(node, long):
            return None
        given = [short.get(variable, variable) for variable in node.inputs]
        short[node.outputs[0]] = given[0] if isinstance(node.op, SpecifyShape) else node.op(*given)
    if logp not in short:
        return None
    listed, total = list(columns), (short[logp] * counts).sum()
    return Shortened(total, [first, counts], lambda data: _distinct(evaluate(listed, data)))


def _keeps_rows(node: Any, long: list[int]) -> bool:
    """Whether each row of the result depends on that row of the `long` inputs alone."""
    op = node.op
    others = [v for position, v in enumerate(node.inputs) if position not in long]
    is_batched = isinstance(core_op(node), Dot) and node.outputs[0].ndim > 2
    if isinstance(op, Elemwise) or is_batched:
        return len(node.outputs) == 1 and all(v.type.broadcastable[0] for v in others)
    if isinstance(op, CAReduce):
        return op.axis is not None and 0 not in op.axis
    if isinstance(op, DimShuffle):
        return op.new_order[:1] == (0,)
    if isinstance(op, subtensor.AdvancedSubtensor):
        looks_up = long == [1] and len(node.inputs) == 2 and op.idx_list == (0,)
        return looks_up and node.inputs[1].type.dtype != "bool"
    return long == [0] and isinstance(core_op(node), Dot | SpecifyShape)
