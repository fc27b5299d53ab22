"""Reduce normal rows to sufficient statistics by group.

Rows that read the same entries of the same coefficients form a group. A QR factorisation turns each
group into no more rows than it has coefficients, and the groups stay as separate as they were.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy import sparse

from bayes_vs_mle.graph.affine import design
from bayes_vs_mle.graph.graphs import Data, Var, dependents, flattened
from bayes_vs_mle.graph.interpreter import evaluate
from bayes_vs_mle.graph.links import TooDenseError, check_links
from bayes_vs_mle.graph.sparsity import all_values
from bayes_vs_mle.graph.sufficient import Shortened, linear_normal

_FEWEST_ROWS, _LEAST_GAIN = 2000, 3  # the second in the number of rows


def grouped_normal(
    observed: Var,
    mean: Var,
    sigma: Var,
    parameters: list[Var],
    value_of: Callable[[Var], Any],
    own: Data,
) -> Shortened | None:
    """The summed normal log density; None if the `own` data would not become much shorter."""
    rows = np.size(value_of(observed))
    found = linear_normal(observed, mean, sigma, parameters) if rows >= _FEWEST_ROWS else None
    if found is None:
        return None
    zeros = {new: np.zeros(np.shape(value_of(old))) for old, new in found.coefficients.items()}
    if _LEAST_GAIN * sum(map(np.size, zeros.values())) > rows:
        return None
    scaled = pt.second(observed, found.linear / found.factor)

    def summarise(data: Data) -> list[np.ndarray]:
        values, varying = all_values([scaled], {**data, **zeros}), dependents([scaled], zeros, True)
        matrix = design([scaled], list(zeros), values, varying, may_recut=False)
        entries = matrix.pattern.copy()
        entries.data = matrix.weights.sum(axis=1)
        return _reduced(entries, np.ravel(evaluate([found.target / found.factor], data)[0]))

    try:
        summaries = summarise(own)
    except TooDenseError:
        return None
    if _LEAST_GAIN * len(summaries[0]) > rows or not all(np.isfinite(x).all() for x in summaries):
        return None
    columns, entries, targets, rest = slots = pt.lmatrix(), pt.dmatrix(), pt.dvector(), pt.dscalar()
    misses = (flattened(found.coefficients)[columns] * entries).sum(axis=1) - targets
    logp = found.logp(misses) - 0.5 * pt.sqr(rest / found.scale)
    return Shortened(logp, slots, lambda data: summaries if data is own else summarise(data))


def _reduced(matrix: sparse.csr_array, target: np.ndarray) -> list[np.ndarray]:
    """The new rows' columns, entries and targets, and the length of the residual that is left."""
    lengths = np.diff(matrix.indptr)
    check_links(len(lengths) * (width := int(lengths.max(initial=1))))
    used = np.arange(width) < lengths[:, None]
    columns, table = np.full(used.shape, -1), np.zeros((len(lengths), width + 1))
    columns[used], table[:, :-1][used], table[:, -1] = matrix.indices, matrix.data, target
    groups = pd.DataFrame(columns).groupby(list(range(width)), sort=False).ngroup().to_numpy()
    sizes = np.bincount(groups)[groups]
    order, parts, rest = np.lexsort((groups, sizes)), [], 0.0
    for rows in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        rows = rows.reshape(-1, sizes[rows[0]])
        triangles = np.linalg.qr(table[rows], mode="r")
        rest = np.hypot(rest, np.linalg.norm(triangles[:, width:, -1]))
        kept = triangles[:, :width]
        parts.append(
            (columns[rows[:, 0]].repeat(kept.shape[1], axis=0), kept.reshape(-1, width + 1))
        )
    columns, table = map(np.vstack, zip(*parts, strict=True))
    return [np.maximum(columns, 0), table[:, :-1].copy(), table[:, -1].copy(), np.array(rest)]
