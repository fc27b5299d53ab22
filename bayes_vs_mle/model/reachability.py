"""Which constraints and kinks the parameters can reach.

Some are out of reach only because of the present data. Those verdicts are kept, so that other data
can be tested against them.
"""

from collections.abc import Callable
from functools import cached_property

from pytensor.graph.traversal import graph_inputs, toposort

from bayes_vs_mle.graph import Data, Ranges, Requirement, Var, core_op, dependents, has_plateaus
from bayes_vs_mle.model.symbolic import Symbolic

type Test = Callable[[Ranges, Var], bool]


class Reachability:
    def __init__(self, symbolic: Symbolic) -> None:
        self._symbolic, self._any_data = symbolic, symbolic.form.any_data or symbolic.plain
        self._pieces = list(symbolic.pieces.values())
        self._continuous = [p for rv, p in symbolic.pieces.items() if "float" in rv.type.dtype]
        self._assumed: list[tuple[Test, Var]] = []
        self._assumed_roots: set[Var] = set()

    def always_holds(self, needed: Requirement) -> bool:
        """Whether a requirement fails at most on the edge of the region that it allows."""
        lasting = self._symbolic.lasting_ranges
        return self._has_margin(needed) and lasting.never_negative(needed.margin)

    def can_rest_on(self, needed: Requirement) -> bool:
        """Whether an optimum could have a margin of zero. On a singular matrix, none can."""
        if not (self._has_margin(needed) and self._is_continuous(needed.margin)):
            return False
        if any("linalg" in type(core_op(node)).__module__ for node in toposort([needed.margin])):
            return False
        return not self._holds_now(Ranges.never_negative, needed.margin)

    def can_cross(self, variable: Var) -> bool:
        """Whether a continuous parameter can move `variable` through zero."""
        return self._is_continuous(variable) and not self._holds_now(Ranges.keeps_sign, variable)

    def is_unchanged_by(self, data: Data) -> bool:
        built = self._symbolic.data
        if all(data[root] is built[root] for root in self._assumed_roots):
            return True
        ranges = self._symbolic.ranges_given({root: data[root] for root in built})
        return all(test(ranges, variable) for test, variable in self._assumed)

    def _has_margin(self, needed: Requirement) -> bool:
        """Whether `margin >= 0` differs from the requirement on an edge at most."""
        if needed.margin is None:
            return False
        return not (needed.strict and has_plateaus(needed.margin, self._pieces))

    def _is_continuous(self, variable: Var) -> bool:
        return variable in dependents([variable], self._continuous)

    @cached_property
    def _current(self) -> Ranges:
        return self._symbolic.ranges_given(self._symbolic.data)

    def _holds_now(self, test: Test, variable: Var) -> bool:
        symbolic = self._symbolic
        if test(symbolic.lasting_ranges, variable):
            return True
        if self._any_data or not test(self._current, variable):
            return False
        self._assumed.append((test, variable))
        roots = (*graph_inputs([variable]), *symbolic.box.roots)
        self._assumed_roots.update(root for root in roots if root in symbolic.data)
        return True
