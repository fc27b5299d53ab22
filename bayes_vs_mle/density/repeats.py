"""Evaluate each distinct row of the data once, and count it as often as it occurs.

A million counts take a few dozen values, so this is exact and nearly free.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.tensor.type import TensorType

from bayes_vs_mle.density.graphs import DataSummary, Var, core_op, dependents

_FEWEST_ROWS = 1000


class _DistinctRows(DataSummary):
    """Where each distinct row first occurs, and how often."""

    def make_node(self, *arrays: Any) -> Apply:
        return Apply(self, list(arrays), [pt.lvector(), pt.dvector()])

    def summarise(self, *inputs: Any) -> tuple[np.ndarray, np.ndarray]:
        return _distinct(list(inputs))


def _distinct(arrays: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    table = pd.DataFrame(np.column_stack(arrays))
    groups = table.groupby(list(table.columns), sort=False, dropna=False).ngroup().to_numpy()
    return np.unique(groups, return_index=True)[1], np.bincount(groups).astype(float)


def counted_rows(
    logp: Var, rows: int, parameters: list[Var], value_of: Callable[[Var], Any]
) -> Var | None:
    """The sum of `logp`, a vector with one entry to a row; None if too few rows repeat."""
    if rows < _FEWEST_ROWS or logp.ndim != 1:
        return None
    while logp.owner and isinstance(logp.owner.op, Alloc | SpecifyShape):
        logp = logp.owner.inputs[0]
    roots = [
        r
        for r in graph_inputs([logp])
        if r not in parameters and isinstance(r.type, TensorType) and r.ndim
    ]
    columns = {root: value for root in roots if len(value := value_of(root)) == rows}
    sample = [value[:_FEWEST_ROWS] for value in columns.values()]
    if not columns or len(_distinct(sample)[0]) > _FEWEST_ROWS / 2:
        return None
    first, counts = _DistinctRows()(*columns)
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
    return (short[logp] * counts).sum() if logp in short else None


def _keeps_rows(node: Any, long: list[int]) -> bool:
    """Whether each row of the result depends on that row of the `long` inputs alone."""
    op = node.op
    if isinstance(op, Elemwise):
        others = (v for position, v in enumerate(node.inputs) if position not in long)
        return all(variable.type.broadcastable[0] for variable in others)
    if isinstance(op, DimShuffle):
        return op.new_order[:1] == (0,)
    if isinstance(op, AdvancedSubtensor):
        return long == [1] and len(node.inputs) == 2 and op.idx_list == (0,)
    return long == [0] and isinstance(core_op(node), Dot | SpecifyShape)
