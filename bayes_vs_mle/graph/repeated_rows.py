"""Evaluate each distinct row of the data once, and count it as often as it occurs.

A million counts take a few dozen values, so this is exact and nearly free.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayes_vs_mle.graph.graphs import Var, core_op, dependents, is_real
from bayes_vs_mle.graph.interpreter import evaluate
from bayes_vs_mle.graph.normal_statistics import Shortened

_FEWEST_ROWS = 1000


def _distinct(arrays: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first occurs, and how often."""
    table = pd.DataFrame(np.hstack([array.reshape(len(array), -1) for array in arrays]))
    groups = table.groupby(list(table.columns), sort=False, dropna=False).ngroup().to_numpy()
    return np.unique(groups, return_index=True)[1], np.bincount(groups).astype(float)


def counted_rows(
    logp: Var, rows: int, parameters: list[Var], value_of: Callable[[Var], Any]
) -> Shortened | None:
    """The sum of `logp`, a vector with one entry to a row; None if too few rows repeat."""
    if rows < _FEWEST_ROWS or logp.ndim != 1:
        return None
    while logp.owner and isinstance(logp.owner.op, Alloc | SpecifyShape):
        logp = logp.owner.inputs[0]
    roots = [r for r in graph_inputs([logp]) if r not in parameters and is_real(r) and r.ndim]
    columns = {root: value for root in roots if len(value := value_of(root)) == rows}
    sample = [value[:_FEWEST_ROWS] for value in columns.values()]
    if not columns or len(_distinct(sample)[0]) > _FEWEST_ROWS / 2:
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
    if isinstance(op, AdvancedSubtensor):
        looks_up = long == [1] and len(node.inputs) == 2 and op.idx_list == (0,)
        return looks_up and node.inputs[1].type.dtype != "bool"
    return long == [0] and isinstance(core_op(node), Dot | SpecifyShape)
