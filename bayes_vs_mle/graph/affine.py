"""Cut a graph at its linear predictors, eta = A u + b, and find the sparse matrix A.

Each entry of A is a polynomial in arrays that depend on the parameters, such as scales and
Cholesky factors. It is found once, by passing a sparse matrix through the linear operations: its
columns are monomials, each one entry of u times some entries of those arrays.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor
from scipy import sparse

from bayes_vs_mle.graph.graphs import Var, dependents, scalar_op, value_inputs
from bayes_vs_mle.graph.links import Links, Values, addresses, check_links, is_linear, links
from bayes_vs_mle.graph.sparsity import size_of

# Rows longer than this are not copied to many more rows, once that makes so many entries.
_LONG_ROW, _MANY_MORE, _MANY_ENTRIES = 16, 4, 100_000


class FillError(Exception):
    """Indexing at `node` would repeat long rows, so the cut should come before it."""

    def __init__(self, node: Any) -> None:
        self.node = node


@dataclass(frozen=True)
class Design:
    """The entries of `pattern` are `weights` times the monomials. A monomial is a product over one
    row of `powers`: positions in a vector of 1 and then the `factors`, laid end to end. A factor
    that is marked stands there as its reciprocal. u is `basis` times the variables that A takes."""

    pattern: sparse.csr_array
    weights: sparse.csr_array
    powers: np.ndarray
    factors: list[tuple[Var, bool]]
    basis: sparse.csr_array | None


def predictors(
    outputs: Sequence[Var], sources: Sequence[Var], varying: Collection[Var], stops: Collection[Any]
) -> list[Var]:
    """Arrays that are affine in `sources`, and through which alone `outputs` depend on those. No
    node among `stops` lies before the cut."""
    moved, linear = dependents(outputs, sources, by_value=True), set(sources)
    ends, uses = dict[Var, None](), Counter[Var](outputs)
    for node in toposort(outputs):
        used = [node.inputs[at] for at in value_inputs(node) if node.inputs[at] in moved]
        uses.update(used)
        is_affine = used and (is_linear(node, moved, varying) or _is_running_sum(node))
        if is_affine and node not in stops and linear.issuperset(used):
            linear.update(node.outputs)
        else:
            ends |= dict.fromkeys(each for each in used if each in linear)
    ends |= dict.fromkeys(each for each in outputs if each in linear)

    def earliest(variable: Var) -> Var:
        """Back past signs, scales and broadcasts, so that each predictor is there once."""
        while (node := variable.owner) is not None:
            inner, *more = (
                node.inputs[at] for at in value_inputs(node) if node.inputs[at] in moved
            )
            kind = scalar_op(variable)
            if more or not (kind or isinstance(node.op, DimShuffle | SpecifyShape)):
                break
            is_alike = inner.type.broadcastable == variable.type.broadcastable and uses[inner] == 1
            has_offset = sum(each in varying for each in node.inputs) > 1
            if isinstance(kind, ps.Add | ps.Sub) and is_alike and has_offset:
                break  # The offset is then worked out once for all values of the sources.
            variable = inner
        return variable

    return list(dict.fromkeys(map(earliest, ends)))


def _is_running_sum(node: Any) -> bool:
    return isinstance(node.op, CumOp) and node.op.mode == "add" and node.op.axis is not None


def design(
    cut: Sequence[Var],
    sources: Sequence[Var],
    values: Values,
    varying: Collection[Var],
    may_recut: bool,
) -> Design:
    """A, with a row for each entry of `cut` and a column for each of `sources`. It raises
    `FillError` only if the caller `may_recut`."""
    moved = dependents(cut, sources, by_value=True)
    nodes = [node for node in toposort(cut) if node.outputs[0] in moved]
    blocks = [_differences(source, nodes, values) for source in sources]
    basis = sparse.csr_array(sparse.block_diag(blocks))
    table, ends = _Monomials(basis.shape[0], values), np.cumsum([x.shape[0] for x in blocks])
    found = {
        v: basis[end - x.shape[0] : end] for v, x, end in zip(sources, blocks, ends, strict=True)
    }
    for node in nodes:
        places = [at for at in value_inputs(node) if node.inputs[at] in moved]
        for output in (each for each in node.outputs if each in values):
            if _is_running_sum(node):
                found[output] = _running_sum(found[node.inputs[0]], values[output], node.op.axis)
                continue
            steps = [(links(output, at, values, varying), found[node.inputs[at]]) for at in places]
            if may_recut and isinstance(node.op, AdvancedSubtensor) and _fills(*steps[0]):
                raise FillError(node)
            first, *rest = [table.followed(*step, size_of(values[output])) for step in steps]
            found[output] = sum(map(table.widened, rest), table.widened(first))
    whole = sparse.coo_array(sparse.vstack([table.widened(found[each]) for each in cut]))
    whole.eliminate_zeros()
    used, monomials = np.unique(whole.col, return_inverse=True)
    width = basis.shape[0]
    keys, entries = np.unique(
        whole.row.astype(np.int64) * width + table.columns[whole.col], return_inverse=True
    )
    pattern = sparse.csr_array((np.ones(len(keys)), divmod(keys, width)), (whole.shape[0], width))
    weights = sparse.csr_array((whole.data, (entries, monomials)), (len(keys), len(used)))
    changed = basis if basis.nnz > width else None
    return Design(pattern, weights, table.powers[used], list(table.starts), changed)


def _fills(step: Links, matrix: sparse.csr_array) -> bool:
    count = np.diff(matrix.indptr)[step.inputs].sum()
    return count > max(_LONG_ROW * len(step.inputs), _MANY_MORE * matrix.nnz, _MANY_ENTRIES)


def _differences(source: Var, nodes: Sequence[Any], values: Values) -> sparse.csr_array:
    """The steps of a random walk, in terms of its levels. A is sparse in those, and the change of
    variable has a Jacobian of one. Any other source is left as it is."""
    own, reached = addresses(values[source]), {source}
    basis = sparse.eye_array(own.size, format="csr")
    for node in nodes:
        if reached.isdisjoint(node.inputs):
            continue
        reached.update(node.outputs)
        shape = np.shape(values[node.outputs[0]])
        if _is_running_sum(node) and len(shape) == own.ndim and own.size:
            rows = np.moveaxis(own, node.op.axis, 0)
            if abs(shape[node.op.axis] - len(rows)) <= 2:  # It may be joined to first values.
                at = rows[1:].ravel(), rows[:-1].ravel()
                basis = basis - sparse.csr_array((np.ones(len(at[0])), at), basis.shape) @ basis
    return basis


def _running_sum(matrix: sparse.csr_array, value: Any, axis: int) -> sparse.csr_array:
    """Each entry starts a run of equal sums, which lasts until the next in its column."""
    lines = np.moveaxis(addresses(value), axis, -1)
    length, turned = lines.shape[-1], sparse.csc_array(matrix[lines.ravel()])
    turned.sum_duplicates()
    rows, columns = turned.indices, np.repeat(np.arange(turned.shape[1]), np.diff(turned.indptr))
    is_last = np.append((np.diff(columns) != 0) | (np.diff(rows // length) != 0), True)[: len(rows)]
    sums, active = turned.data.copy(), np.flatnonzero(np.roll(is_last, 1))
    while (active := active[~is_last[active]] + 1).size:  # One at a time, so that they cancel.
        sums[active] += sums[active - 1]
    spans = (np.where(is_last, (rows // length + 1) * length, np.roll(rows, -1)) - rows) * (
        sums != 0
    )
    check_links(spans.sum())
    run = np.repeat(np.arange(len(rows)), spans)
    places = rows[run] + np.arange(len(run)) - (np.cumsum(spans) - spans)[run]
    return sparse.csr_array((sums[run], (lines.ravel()[places], columns[run])), matrix.shape)


class _Monomials:
    """For each so far, its entry of u among `columns`, and its factors as a row of `powers`."""

    def __init__(self, width: int, values: Values) -> None:
        self.columns, self.powers = np.arange(width), np.zeros((width, 0), int)
        self.starts, self._end, self._values = dict[tuple[Var, bool], int](), 1, values

    def widened(self, matrix: sparse.csr_array) -> sparse.csr_array:
        parts = matrix.data, matrix.indices, matrix.indptr
        return sparse.csr_array(parts, (matrix.shape[0], len(self.columns)))

    def followed(self, step: Links, matrix: sparse.csr_array, size: int) -> sparse.csr_array:
        check_links(np.diff(matrix.indptr)[step.inputs].sum())
        if not step.factors:
            return step.matrix(size, matrix.shape[0]) @ matrix
        chosen = sparse.coo_array(matrix[step.inputs])
        link, monomials = chosen.row, chosen.col.astype(np.int64)
        for factor in step.factors:
            monomials = self._times(monomials, self._start(factor) + factor.at[link])
        entries = chosen.data * step.weights[link], (step.outputs[link], monomials)
        return sparse.csr_array(entries, (size, len(self.columns)))

    def _start(self, factor: Any) -> int:
        if (key := (factor.variable, factor.inverse)) not in self.starts:
            self.starts[key] = self._end
            self._end += size_of(self._values[factor.variable])
        return self.starts[key]

    def _times(self, monomials: np.ndarray, positions: np.ndarray) -> np.ndarray:
        keys, which = np.unique(monomials * self._end + positions, return_inverse=True)
        (old, new), count = divmod(keys, self._end), len(self.columns)
        powers = np.vstack([self.powers, self.powers[old]])
        depths = (powers[count:] > 0).sum(axis=1)
        if depths.max(initial=-1) == powers.shape[1]:
            powers = np.hstack([powers, np.zeros((len(powers), 1), int)])
        powers[count + np.arange(len(keys)), depths] = new
        self.powers, self.columns = powers, np.append(self.columns, self.columns[old])
        return count + which
