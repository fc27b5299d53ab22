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
from pymc.logprob.transforms import IntervalTransform, LogTransform
from pytensor.graph.traversal import graph_inputs, toposort, walk
from pytensor.scan.op import Scan
from pytensor.tensor.einsum import Einsum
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
    def _seen(self) -> list[Var]:
        return [x for variable in self._evidence for x in self._arguments[variable]]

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
        seen, roots = self._seen, self._roots(graphs)
        return bool(roots - self._roots(seen, blockers)) or any(
            (self._entries(graphs, rv) & ~self._entries(seen, rv, blockers)).any()
            for rv in roots
            if self.size[rv] > 1
        )

    def hierarchical(self, plain: Collection[Var], children: Collection[Var]) -> set[Var]:
        """The non-centred effects among the variables with `plain` priors, and the centred ones
        among those and the `children`. A scale that the data also see directly, as that of a
        conjugate prior, makes an effect only of an array that is indexed by group."""
        scaled = self._scaled(plain)
        blockers = {product for each in scaled.values() for product in each}
        found = set()
        for rv, products in scaled.items():
            is_hidden = any(self._is_hidden(scales, blockers) for scales in products.values())
            is_one_scale = len({frozenset(scales) for scales in products.values()}) == 1
            is_centred = self._is_centred(rv)
            is_clear = is_hidden and is_centred and is_one_scale
            if is_clear or ((is_hidden or is_centred) and self._is_indexed(rv)):
                found.add(rv)
        for rv in [each for each in found if self.size[each] == 1]:  # One by one, as in a loop.
            own = self._roots([x for each in scaled[rv].values() for x in each])
            others = (x for v in scaled if v is not rv for each in scaled[v].values() for x in each)
            found -= set() if own & (self._roots([*others]) - scaled.keys()) else {rv}
        blockers = {product for rv in found for product in scaled[rv]}
        for rv in children:
            if self._is_hidden(self._arguments[rv], blockers) or self._is_indexed(rv):
                found.add(rv)
        for given in map(self._arguments.__getitem__, self._priors):  # written as a Potential
            arrays = {rv for rv in self._roots(given) if self.size[rv] >= _FEWEST_ROWS}
            if (
                arrays & self._roots(self._seen)
                and self._roots(given) - self._roots(self._seen) - arrays
            ):
                found |= arrays & self._roots(self._seen)
        return found

    def _scaled(self, plain: Collection[Var]) -> dict[Var, dict[Var, list[Var]]]:
        """The variables that reach the data only through products with scales; for each, those
        products and their scales."""
        transforms = self._source.model.rvs_to_transforms
        shaped = self._roots([x for each in self._priors for x in self._arguments[each]])
        chosen = [rv for rv in plain if "float" in rv.dtype and (_is_proper(rv) or rv in shaped)]
        real = {rv for rv in chosen if isinstance(transforms[rv], ZeroSumTransform | None)}
        positive = (rv for rv in chosen if isinstance(transforms[rv], LogTransform))
        chosen = [*real, *(rv for rv in positive if self.size[rv] >= _FEWEST_ROWS)]
        found = {rv: self._products(rv, real | {rv}) for rv in chosen}
        # The local scales of a horseshoe multiply its effects, and are not effects themselves.
        scales = self._roots([x for rv in real for each in found[rv].values() for x in each])
        return {rv: each for rv, each in found.items() if each and (rv in real or rv not in scales)}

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
                is_product = isinstance(node.op, Einsum) or (is_linear and graph.is_product(node))
                if others and (is_product or (is_linear and isinstance(kind, ps.Mul | ps.TrueDiv))):
                    scales = [x for other in others for x in self._factors(other)]
                    if not self._absorbs(rv, node, scales, alike):
                        return {}
                    found[output] = found.get(output, []) + scales
                    continue
                is_masked = isinstance(kind, ps.Switch) and node.inputs[0] not in self._varying
                is_among_alike = all(x in alike and self.size[x] > 1 for x in self._roots(others))
                if not (is_linear or is_masked or isinstance(node.op, CumOp)) or not is_among_alike:
                    return {}
                # Beside a known term, a scale is identified: A (1 + X b) has no effect.
                known = (x for x in node.inputs if x not in self._varying)
                if isinstance(kind, ps.Add | ps.Sub) and any(np.any(self._value(x)) for x in known):
                    return {}
                reached += [each for each in node.outputs if each not in reached]
        return found

    def _factors(self, variable: Var) -> Iterator[Var]:
        """Those of a product that are not data, before any broadcast or index."""
        node = variable.owner
        is_moved = node and isinstance(node.op, DimShuffle | AdvancedSubtensor)
        if is_moved or isinstance(scalar_op(variable), ps.Mul):
            for each in node.inputs:
                yield from self._factors(each) if each in self._varying else ()
        else:
            yield variable

    def _absorbs(self, rv: Var, node: Any, scales: Sequence[Var], alike: Collection[Var]) -> bool:
        """Whether each scale is a square matrix, or is the same wherever an entry of `rv` is used.
        In amplitude[group] * exp(-rate * time) it is not."""
        roots, own = self._roots(scales), self._source.stand_ins[rv]
        if self.size[rv] == 1 and (roots <= set(alike) or not _is_normal(rv.owner)):
            return False
        if all(x in alike and self.size[x] >= self.size[rv] for x in roots):
            return False
        for scale in scales:
            lengths = [length for length in np.shape(self._value(scale)) if length > 1]
            is_square = len(lengths) == 2 and lengths[0] == lengths[1] in self._shape[rv]
            if not lengths or is_square:
                continue
            if scalar_op(node.outputs[0]) is None:  # Its entries must run along the summed axis.
                if len(lengths) > 1 or lengths[0] not in self._shape[rv]:
                    return False
                continue
            found = [self._patterns(node.outputs, each) for each in (own, scale)]
            if not all(found) or np.diff((found[0][0].T @ found[1][0]).tocsr().indptr).max() > 1:
                return False
        return True

    def _patterns(self, outputs: Sequence[Var], source: Var) -> list[graph.Pattern]:
        """Nothing if they would be too dense."""
        values, varying = (
            graph.all_values(outputs, self._known),
            dependents(outputs, self._free, True),
        )
        try:
            return graph.dependencies(outputs, [source], values, varying)
        except graph.TooDenseError:
            return []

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

        unbounded = (v for v in parameters if _can_be_coefficient(model.rvs_to_transforms[v]))
        found = (v for v in unbounded if "float" in v.dtype and self._readers[stand_ins[v]])
        direct = (v for v in parameters if stand_ins[v] in means and not model.rvs_to_transforms[v])
        return {v for v in (*found, *direct) if v not in spreads and is_linear(stand_ins[v])}

    def by_row(self, candidates: Collection[Var]) -> list[Var]:
        """Those with a proper prior and an entry for each row or subject, longest first."""
        chosen = [rv for rv in candidates if max(self._shape[rv], default=0) >= _FEWEST_ROWS]
        chosen = [rv for rv in chosen if _is_proper(rv) and self._grows(rv)]
        return sorted(chosen, key=lambda rv: -max(self._shape[rv]))

    def _readers_after(self, rv: Var) -> list[Any]:
        moved = dependents(self._sinks, [self._source.stand_ins[rv]], True)
        return [node for variable in moved for node in self._readers[variable]]

    def _has_design(self, rv: Var) -> bool:
        products = filter(graph.is_product, self._readers_after(rv))
        return any(each not in self._varying for node in products for each in node.inputs)

    def _terms_entered(self, rv: Var) -> list[graph.Pattern]:
        """For each array of the likelihood's terms, the entries of `rv` that each one reads."""
        own = self._source.stand_ins[rv]
        logps = [self._source.graphs[each] for each in self._evidence]
        terms = [x for logp in logps for x in graph.summands(logp, dependents([logp], [own], True))]
        moved = dependents(terms, [own], True)
        return [x for x in self._patterns([x for x in terms if x in moved], own) if x.nnz]

    def _selects(self, rv: Var, pattern: graph.Pattern) -> bool:
        """Whether each term reads one row of `rv`, or two as in a match between players."""
        return bool(np.diff(pattern.indptr).max() <= 2 * self.size[rv] / max(self._shape[rv]))

    def _is_indexed(self, rv: Var) -> bool:
        if max(self._shape[rv], default=0) < _FEWEST_ROWS or self._has_design(rv):
            return False
        return any(self._selects(rv, each) for each in self._terms_entered(rv))

    def _grows(self, rv: Var) -> bool:
        length, has_design = max(self._shape[rv]), self._has_design(rv)
        rows = {n for each in self._source.observed.values() for n in np.shape(self._known[each])}
        is_known = len(self._source.observed) == len(self._evidence) and "float" in rv.dtype
        if length not in rows and (has_design or (is_known and length <= _HANDFUL)):
            return False
        readers = self._readers_after(rv)
        loops = (node for node in readers if isinstance(node.op, Scan))
        steps = [x for node in loops for x in node.op.outer_seqs(node.inputs)]
        if not rows.isdisjoint({length, length + 1}) and rv in self._roots(steps):
            return True  # the innovations of a time series
        for pattern in self._terms_entered(rv):
            is_triangular = pattern.shape[0] == pattern.shape[1] and not sparse.triu(pattern, 1).nnz
            if is_triangular and pattern.nnz > 2 * self.size[rv]:
                return True  # a running sum, or a fixed Cholesky factor
            if has_design or not self._selects(rv, pattern):
                continue
            each = np.bincount(pattern.indices, minlength=self.size[rv])
            is_subject = each.mean() <= length or any(map(self._adds_intercept, readers))
            if each.max() == 1 or (length > _HANDFUL and is_subject):
                return True
        return False

    def _adds_intercept(self, node: Any) -> bool:
        """As parameters, an intercept and a mean for each group would be unidentified."""
        if not isinstance(scalar_op(node.outputs[0]), ps.Add):
            return False
        added = list(
            walk(node.inputs, lambda x: x.owner.inputs if isinstance(scalar_op(x), ps.Add) else [])
        )
        return any(x in self._free and self.size[self._free[x]] == 1 for x in map(unwrapped, added))


def _is_proper(rv: Var) -> bool:
    return not isinstance(rv.owner.op, FlatRV | HalfFlatRV)


def _is_normal(node: Any) -> bool:
    return isinstance(node.op, NormalRV | MvNormalRV)


def _can_be_coefficient(transform: Any) -> bool:
    return transform is None or isinstance(transform, ZeroSumTransform | IntervalTransform)
