"""Recognise random effects from the graph, however they are written.

A scale that the data see only through an array that it multiplies could be absorbed by that array,
so the array is a non-centred effect. An array with an entry for each row or subject grows with the
data. Neither test looks at a name.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import ZeroSumTransform
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.traversal import graph_inputs, toposort, walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.random.basic import MvNormalRV, NormalRV
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.subtensor import AdvancedSubtensor
from scipy import sparse

from bayes_vs_mle import graph
from bayes_vs_mle.graph import Data, Var, dependents, scalar_op, unwrapped, value_inputs
from bayes_vs_mle.model.logps import Logps

_FEWEST_ROWS, _HANDFUL = 4, 12  # entries of an array that has one for each row; for each subject


class Effects:
    """`evidence` are the observed variables and the likelihood's Potentials. `priors` are the other
    Potentials. Graphs are read in the stand-ins, at the `initial` values."""

    def __init__(
        self,
        source: Logps,
        data: Data,
        initial: Data,
        evidence: Sequence[Var],
        priors: Sequence[Var],
    ) -> None:
        self._source, self._evidence, self._priors = source, evidence, priors
        self._free = {source.stand_ins[rv]: rv for rv in source.model.free_RVs}
        self._known = {**data, **{source.stand_ins[rv]: value for rv, value in initial.items()}}
        self.size = {rv: np.size(value) for rv, value in initial.items()}
        self._shape = {rv: np.shape(value) for rv, value in initial.items()}

    @cached_property
    def _written(self) -> dict[Var, list[Var]]:
        model = self._source.model
        given = {rv: [x for x in rv.owner.inputs if graph.is_real(x)] for rv in model.basic_RVs}
        given |= {potential: [potential] for potential in model.potentials}
        placed = iter(self._source.of_values([x for each in given.values() for x in each]))
        return {variable: [next(placed) for _ in each] for variable, each in given.items()}

    @cached_property
    def _arguments(self) -> dict[Var, list[Var]]:
        """What the density of each variable or Potential is computed from. A distribution among
        those, such as a mixture's component, is replaced by its own arguments."""
        every = [x for each in self._written.values() for x in each]
        generators = (x for x in graph_inputs(every) if isinstance(x.type, RandomGeneratorType))
        random = dependents(every, generators)

        def opened(each: Var) -> list[Var]:
            return each.owner.inputs if each in random and each.owner else []

        return {
            variable: [x for x in walk(each, opened) if x not in random and graph.is_real(x)]
            for variable, each in self._written.items()
        }

    @cached_property
    def _sinks(self) -> list[Var]:
        return [x for v, each in self._arguments.items() if v not in self._priors for x in each]

    @cached_property
    def _varying(self) -> set[Var]:
        return dependents([x for v in self._arguments.values() for x in v], self._free, True)

    @cached_property
    def _readers(self) -> dict[Var, list[Any]]:
        readers = defaultdict(list)
        for node in toposort(self._sinks):
            for at in value_inputs(node):
                readers[node.inputs[at]].append(node)
        return readers

    def _value(self, variable: Var) -> Any:
        return graph.evaluate([variable], self._known)[0]

    def _roots(self, variables: Sequence[Var], blockers: Collection[Var] = ()) -> set[Var]:
        def used(each: Var) -> list[Var]:
            node = None if each in blockers else each.owner
            return [node.inputs[at] for at in value_inputs(node)] if node else []

        return {self._free[each] for each in walk(variables, used) if each in self._free}

    def _entries(self, graphs: Sequence[Var], rv: Var, blockers: Collection[Var] = ()) -> Any:
        """Flags the entries of `rv` that `graphs` read, other than through `blockers`."""
        if (is_read := rv in self._roots(graphs, blockers)) and self.size[rv] > 1:
            known = {**self._known, **{each: self._value(each) for each in blockers}}
            holes = {each: each.type() for each in blockers}
            graphs, flags = graph.substitute(graphs, holes), np.zeros(self.size[rv], bool)
            values = graph.all_values(graphs, known | {new: known[x] for x, new in holes.items()})
            varying = dependents(graphs, [*self._free, *holes.values()], True)
            try:
                found = graph.dependencies(graphs, [self._source.stand_ins[rv]], values, varying)
            except graph.TooDenseError:
                return ~flags
            flags[np.concatenate([each.indices for each in found])] = True
            return flags
        return np.full(self.size[rv], is_read)

    def _is_hidden(self, graphs: Sequence[Var], blockers: Collection[Var]) -> bool:
        """Whether `graphs` read an entry that the data see only through `blockers`."""
        seen = [x for variable in self._evidence for x in self._arguments[variable]]
        roots = self._roots(graphs)
        return bool(roots - self._roots(seen, blockers)) or any(
            (self._entries(graphs, rv) & ~self._entries(seen, rv, blockers)).any()
            for rv in roots
            if self.size[rv] > 1
        )

    def hierarchical(self, plain: Collection[Var], children: Collection[Var]) -> set[Var]:
        """The non-centred effects among the variables with `plain` priors, and those `children`
        whose priors depend on a parameter that the data see only through effects."""
        scaled = self._scaled(plain)
        blockers = {product for each in scaled.values() for product in each}
        found = {rv for rv, each in scaled.items() if self._has_hidden_scales(each, blockers)}
        for rv in [each for each in found if self.size[each] == 1]:  # One by one, as in a loop.
            own = self._roots([x for each in scaled[rv].values() for x in each])
            others = (x for v in scaled if v is not rv for each in scaled[v].values() for x in each)
            found -= set() if own & (self._roots([*others]) - scaled.keys()) else {rv}
        blockers = {product for rv in found for product in scaled[rv]}
        return found | {rv for rv in children if self._is_hidden(self._arguments[rv], blockers)}

    def _has_hidden_scales(self, products: dict[Var, list[Var]], blockers: set[Var]) -> bool:
        return any(self._is_hidden(scales, blockers) for scales in products.values())

    def _scaled(self, plain: Collection[Var]) -> dict[Var, dict[Var, list[Var]]]:
        """The variables that are centred on zero and reach the data only through products with
        scales; for each, those products and their scales."""
        transforms, chosen = self._source.model.rvs_to_transforms, set()
        shaped = self._roots([x for each in self._priors for x in self._arguments[each]])
        for rv in (each for each in plain if "float" in each.dtype):
            is_real = transforms[rv] is None or isinstance(transforms[rv], ZeroSumTransform)
            chosen |= {rv} if is_real and (_is_proper(rv) or rv in shaped) else set()
        found = {rv: products for rv in chosen if (products := self._products(rv, chosen))}
        return {rv: products for rv, products in found.items() if self._is_centred(rv)}

    def _is_centred(self, rv: Var) -> bool:
        try:
            return not np.any(self._value(self._source.of_values([support_point(rv)])[0]))
        except (NotImplementedError, AttributeError):
            return False

    def _products(self, rv: Var, alike: Collection[Var]) -> dict[Var, list[Var]]:
        """Nothing if some path from `rv` meets no scale."""
        found, reached = dict[Var, list[Var]](), [self._source.stand_ins[rv]]
        for variable in reached:
            if variable in self._sinks:
                return {}
            for node in self._readers[variable]:
                others = [node.inputs[at] for at in value_inputs(node)]
                others = [x for x in others if x is not variable and x in self._varying]
                kind, output = scalar_op(node.outputs[0]), node.outputs[0]
                is_linear = graph.is_linear(node, {variable}, self._varying)
                if is_linear and others and (graph.is_product(node) or _multiplies(kind)):
                    scales = [x for other in others for x in self._factors(other)]
                    if not self._absorbs(rv, variable, node, scales, alike):
                        return {}
                    found[output] = found.get(output, []) + scales
                elif (is_linear or isinstance(node.op, CumOp)) and all(
                    each in alike and self.size[each] > 1 for each in self._roots(others)
                ):
                    reached += [each for each in node.outputs if each not in reached]
                else:
                    return {}
        return found

    def _factors(self, variable: Var) -> Iterator[Var]:
        """Those of a product that are not data."""
        node = variable.owner
        if node and (isinstance(scalar_op(variable), ps.Mul) or isinstance(node.op, DimShuffle)):
            for each in node.inputs:
                yield from self._factors(each) if each in self._varying else ()
        else:
            yield variable

    def _absorbs(
        self, rv: Var, operand: Var, node: Any, scales: Sequence[Var], alike: Collection[Var]
    ) -> bool:
        """Whether each scale is the same wherever an entry of `rv` is used. In amplitude[group] *
        exp(-rate * time) it is not."""
        if self.size[rv] == 1 and (self._roots(scales) <= set(alike) or not _is_normal(rv.owner)):
            return False
        if all(x in alike and self.size[x] >= self.size[rv] for x in self._roots(scales)):
            return False
        own, result = np.shape(self._value(operand)), np.size(self._value(node.outputs[0]))
        for scale in scales:
            shape = np.shape(self._value(scale))
            is_within = np.prod(own) <= self.size[rv] + 1
            if graph.is_product(node):
                length = own[-1] if node.inputs[0] is operand else own[-2]
                fits = is_within and {*shape} <= {1, length}
            else:
                fits = (is_within and result == np.prod(own)) or self._share_index(operand, scale)
            if not (fits or np.prod(shape) == 1):
                return False
        return True

    def _share_index(self, one: Var, other: Var) -> bool:
        nodes = [unwrapped(each).owner for each in (one, other)]
        if not all(x and isinstance(x.op, AdvancedSubtensor) and len(x.inputs) == 2 for x in nodes):
            return False
        pairs = np.unique([np.ravel(self._value(x.inputs[1])) for x in nodes], axis=1)
        return len(pairs[0]) == len(set(pairs[0]))

    def coefficients(self, parameters: Collection[Var], latent: Collection[Var]) -> set[Var]:
        """Those that enter only linearly, in a normal mean or beside a latent variable."""
        model, stand_ins = self._source.model, self._source.stand_ins
        inner = toposort([x for each in self._written.values() for x in each])
        normal = [self._written[rv] for rv in model.basic_RVs if _is_normal(rv.owner)]
        normal += [node.inputs for node in inner if _is_normal(node)]  # as a walk's first step
        means = {x[-2] for x in normal}
        spreads = self._roots([x[-1] for x in normal])
        effects = dependents(self._sinks, [stand_ins[rv] for rv in latent], True)
        # A prior on one coefficient may move with the others, as that of Bambi's intercept does.
        ignored = {x for rv in parameters for x in self._arguments[rv]}

        def is_linear(variable: Var) -> bool:
            if variable in means or variable in ignored or variable in effects:
                return True
            return variable not in self._sinks and all(map(passes, self._readers[variable]))

        def passes(node: Any) -> bool:
            is_affine = graph.is_linear(node, self._varying, self._varying)
            return is_affine and all(map(is_linear, node.outputs))

        unbounded = (v for v in parameters if _spans_zero(model.rvs_to_transforms[v]))
        found = (v for v in unbounded if "float" in v.dtype and self._readers[stand_ins[v]])
        direct = (v for v in parameters if stand_ins[v] in means and not model.rvs_to_transforms[v])
        return {v for v in (*found, *direct) if v not in spreads and is_linear(stand_ins[v])}

    def by_row(self, candidates: Collection[Var]) -> list[Var]:
        """Those with a proper prior and an entry for each row or subject, longest first."""
        chosen = [rv for rv in candidates if max(self._shape[rv], default=0) >= _FEWEST_ROWS]
        chosen = [rv for rv in chosen if _is_proper(rv) and self._grows(rv)]
        return sorted(chosen, key=lambda rv: -max(self._shape[rv]))

    def _grows(self, rv: Var) -> bool:
        own, length = self._source.stand_ins[rv], max(self._shape[rv])
        observed = [np.shape(self._known[each]) for each in self._source.observed.values()]
        is_short = length <= _HANDFUL and not any(length in shape for shape in observed)
        if is_short and len(observed) == len(self._evidence) and "float" in rv.dtype:
            return False
        moved = dependents(self._sinks, [own], True)
        products = [x for v in moved for x in self._readers[v] if graph.is_product(x)]
        has_design = any(v not in self._varying for node in products for v in node.inputs)
        if has_design and not any(length in shape for shape in observed):
            return False
        logps = [self._source.graphs[each] for each in self._evidence]
        moved = dependents(logps, [own], True)
        for logp in (each for each in logps if each in moved):
            terms = [x for x in graph.summands(logp, moved) if x in dependents([x], [own], True)]
            values, varying = (
                graph.all_values(terms, self._known),
                dependents(terms, self._free, True),
            )
            try:
                found = graph.dependencies(terms, [own], values, varying)
            except graph.TooDenseError:
                return False
            if any(_is_by_row(each, length, has_design) for each in found):
                return True
        return False


def _is_by_row(pattern: sparse.csr_array, length: int, has_design: bool) -> bool:
    """From the terms that each entry of an array enters, where `length` is its longest axis."""
    (rows, size), widths = pattern.shape, np.diff(pattern.indptr)
    if rows == size and pattern.nnz > 2 * size and not sparse.triu(pattern, 1).nnz:
        return True  # a running sum, or a fixed Cholesky factor
    if has_design or not pattern.nnz or widths.max() > 2 * size / length:
        return False
    each = np.bincount(pattern.indices, minlength=size)
    return bool(each.max() == 1 or (length > _HANDFUL and each.mean() <= length))


def _is_proper(rv: Var) -> bool:
    return not isinstance(rv.owner.op, FlatRV | HalfFlatRV)


def _multiplies(kind: Any) -> bool:
    return isinstance(kind, ps.Mul | ps.TrueDiv)


def _is_normal(node: Any) -> bool:
    return isinstance(node.op, NormalRV | MvNormalRV)


def _spans_zero(transform: Any) -> bool:
    return transform is None or isinstance(transform, ZeroSumTransform | IntervalTransform)
