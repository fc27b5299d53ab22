"""Which entries of a graph's outputs depend on which entries of its sources.

An operation that is not understood is taken to link everything, which is safe but may be slow.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor import math, special, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from scipy import sparse

from bayes_vs_mle.graph.graphs import Data, Var, dependents, value_inputs
from bayes_vs_mle.graph.interpreter import Interpreter
from bayes_vs_mle.graph.links import (
    Links,
    Values,
    addresses,
    check_links,
    is_linear,
    is_product,
    is_rearrangement,
    links,
    paired,
    reduced_axes,
)

type Pattern = sparse.csr_array  # of truth values

_WITHIN_AXES = special.Softmax | special.LogSoftmax


def all_values(outputs: Sequence[Var], data: Data) -> dict[Var, Any]:
    """The value of every variable on the way to `outputs`."""
    known = dict(data)
    wanted = [v for v in ancestors(outputs, blockers=known) if v not in known]
    known |= {v: v.data for v in wanted if isinstance(v, Constant)}
    wanted = [v for v in wanted if v not in known]
    with np.errstate(all="ignore"):
        found = Interpreter(list(data), wanted, compile_loops=False).bind({})(*data.values())
    return known | dict(zip(wanted, found, strict=True))


def size_of(value: Any) -> int:
    return prod(np.shape(value))


def dependencies(
    outputs: Sequence[Var], sources: Sequence[Var], values: Values, varying: Collection[Var]
) -> list[Pattern]:
    """For each output, a row for each of its entries and a column for each of the sources', laid
    end to end. `varying` holds all variables that are not data. A test of a whole array, such as
    PyMC's check of an argument, counts as depending on nothing."""
    sizes = [size_of(values[source]) for source in sources]
    width, starts = sum(sizes), np.cumsum([0, *sizes]).tolist()
    found = {
        source: sparse.eye_array(size, width, k=start, dtype=bool, format="csr")
        for source, size, start in zip(sources, sizes, starts, strict=False)
    }
    for node in toposort(outputs, blockers=sources):
        places = [at for at in value_inputs(node) if node.inputs[at] in found]
        if not places or (isinstance(node.op, math.All | math.Any) and not node.outputs[0].ndim):
            continue
        for output in (each for each in node.outputs if each in values):
            size = size_of(values[output])
            for place in places:
                part = _through(output, place, found, values, varying, size)
                found[output] = found[output] + part if output in found else part
    empty = (sparse.csr_array((size_of(values[each]), width), dtype=bool) for each in outputs)
    return [found.get(each, blank) for each, blank in zip(outputs, empty, strict=True)]


def _through(
    output: Var,
    place: int,
    found: dict[Var, Pattern],
    values: Values,
    varying: Collection[Var],
    size: int,
) -> Pattern:
    node = output.owner
    pattern = found[given := node.inputs[place]]
    scales = is_linear(node, found, varying) and not isinstance(node.op, Elemwise)
    masks = isinstance(node.op, Elemwise) and given.type.ndim and is_linear(node, found, varying)
    if isinstance(node.op, Elemwise) and not (masks and _has_data_array(node, varying)):
        if np.shape(values[given]) == np.shape(values[output]):
            return pattern
        return _followed(paired(addresses(values[output]), addresses(values[given])), pattern, size)
    if scales or masks or is_product(node) or is_rearrangement(node, varying):
        return _followed(links(output, place, values, varying), pattern, size)
    result = sparse.csr_array((size, pattern.shape[1]), dtype=bool)
    for steps in _routes(node, place, addresses(values[output]), values, varying):
        part = pattern
        for step in steps[:-1]:
            part = _followed(step, part, int(step.outputs.max(initial=0)) + 1)
        result = result + _followed(steps[-1], part, size)
    return result


def _has_data_array(node: Any, varying: Collection[Var]) -> bool:
    """Its zeros may cut links, as those of an indicator do."""
    return any(v not in varying and not all(v.type.broadcastable) for v in node.inputs)


def _followed(step: Links, pattern: Pattern, size: int) -> Pattern:
    kept = step.weights != 0
    outputs, inputs = step.outputs[kept], step.inputs[kept]
    check_links(min(np.diff(pattern.indptr)[inputs].sum(), size * pattern.shape[1]))
    shape = (size, pattern.shape[0])
    return sparse.csr_array((np.ones(len(inputs), bool), (outputs, inputs)), shape) @ pattern


def _routes(
    node: Any, place: int, result: np.ndarray, values: Values, varying: Collection[Var]
) -> Iterator[list[Links]]:
    """For a node that is not linear. Each route is a series of steps."""
    op, own = node.op, addresses(values[node.inputs[place]])

    def by_group(of_inputs: Any, of_outputs: Any) -> list[Links]:
        return [paired(of_inputs, own), paired(result, of_outputs)]

    if isinstance(op, subtensor.Subtensor | subtensor.AdvancedSubtensor) and (
        looked_up := _looked_up(node, place, result, values, varying)
    ):
        yield from ([each] for each in looked_up)
    elif isinstance(op, CAReduce | special.LogSumExp | math.Argmax):
        yield [paired(np.expand_dims(result, reduced_axes(op, own.ndim)), own)]
    elif isinstance(op, CumOp) and op.axis is not None:
        later, earlier = (np.moveaxis(each, op.axis, -1) for each in (result, own))
        check_links(own.size * own.shape[op.axis] / 2)
        rows, columns = np.tril_indices(own.shape[op.axis])
        yield [paired(later[..., rows], earlier[..., columns])]
    elif isinstance(op, _WITHIN_AXES):
        groups = own.min(axis=reduced_axes(op, own.ndim), keepdims=True)
        yield by_group(groups, groups)
    elif isinstance(op, Blockwise):
        groups = addresses(np.empty(own.shape[: op.batch_ndim(node)]))
        ends = (groups[(..., *[None] * (each.ndim - groups.ndim))] for each in (own, result))
        yield by_group(*ends)
    elif _is_stepwise(node, place) and len(own) == len(result):
        steps = (np.arange(len(own)).reshape(-1, *[1] * (x.ndim - 1)) for x in (own, result))
        yield by_group(*steps)
    elif isinstance(op, OpFromGraph) and len(node.outputs) == 1:
        yield [_inside(node, place, values, varying)]
    else:
        yield by_group(0, 0)


def _is_stepwise(node: Any, place: int) -> bool:
    """Whether a scan keeps no state, and this input is one of its sequences."""
    if not isinstance(node.op, Scan) or len(node.outputs) != node.op.info.n_nit_sot:
        return False
    return 0 < place <= node.op.info.n_seqs


def _inside(node: Any, place: int, values: Values, varying: Collection[Var]) -> Links:
    pairs = list(zip(node.op.inner_inputs, node.inputs, strict=True))
    outputs = list(node.op.inner_outputs)
    known = all_values(outputs, {inner: values[outer] for inner, outer in pairs})
    moving = dependents(outputs, [inner for inner, outer in pairs if outer in varying], True)
    return paired(*dependencies(outputs, [pairs[place][0]], known, moving)[0].nonzero())


def _looked_up(
    node: Any, place: int, result: np.ndarray, values: Values, varying: Collection[Var]
) -> list[Links]:
    """For indices that are not data, as in means[label]; nothing if they are slices or masks."""
    places = subtensor.unflatten_index_variables(range(1, len(node.inputs)), node.op.idx_list)
    index = list(
        subtensor.unflatten_index_variables([values[v] for v in node.inputs[1:]], node.op.idx_list)
    )
    axes = [axis for axis, at in enumerate(places) if isinstance(at, int)]
    free = [axis for axis in axes if node.inputs[places[axis]] in varying]
    is_masked = any(node.inputs[places[axis]].type.dtype == "bool" for axis in axes)
    if is_masked or len(free) != sum(each in varying for each in node.inputs[1:]):
        return []
    own = addresses(values[node.inputs[place]])
    if place:
        shape = np.broadcast_shapes(*(np.shape(index[axis]) for axis in axes))
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # NumPy's rule
        after = result.ndim - first - len(shape)
        return [paired(result, np.broadcast_to(own, shape)[(..., *[None] * after)])]
    check_links(result.size * prod(own.shape[axis] for axis in free))
    found = []
    for levels in product(*(range(own.shape[axis]) for axis in free)):
        for axis, level in zip(free, levels, strict=True):
            index[axis] = np.full(np.shape(index[axis]), level)
        found.append(paired(result, own[tuple(index)]))
    return found
