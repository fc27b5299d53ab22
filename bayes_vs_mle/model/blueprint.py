"""Everything that is built from a model's graph, shared by all of its data sets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_vs_mle.graph import Data, Var
from bayes_vs_mle.model.logps import Logps
from bayes_vs_mle.model.objectives import Objectives
from bayes_vs_mle.model.quantities import read_quantities
from bayes_vs_mle.model.reference import Reference
from bayes_vs_mle.model.roles import Roles
from bayes_vs_mle.model.simulation import Simulation
from bayes_vs_mle.model.symbolic import Symbolic


@dataclass(frozen=True)
class Form:
    """Which of several equivalent ways a model is written in."""

    centred: bool = False  # normal random effects are coordinates themselves, not standardised
    weighted: bool = False  # each observation carries a weight
    any_data: bool = False  # constraints and kinks are kept even if these data cannot reach them
    plain: bool = False  # PyMC's graph, rewritten and evaluated by PyTensor alone
    differences: bool = False  # PyTensor's gradient is not used


@dataclass(frozen=True)
class Cost:
    """The work in one gradient. It is counted, not timed, so that one seed gives one result."""

    operations: int
    entries: int

    @property
    def seconds(self) -> float:
        return 5e-6 + 1.1e-6 * self.operations + 1.2e-9 * self.entries


class Blueprint:
    """One form of a model. It is built at `initial`, with the model's own `data`."""

    def __init__(
        self, source: Logps, roles: Roles, data: Data, initial: Mapping[Var, Any], form: Form
    ) -> None:
        self.model, self.roles, self.form = source.model, roles, form
        self.symbolic = Symbolic(source, roles, data, initial, form.centred, form.plain)
        self.objectives = Objectives(self.symbolic, form.weighted, form.any_data, form.differences)
        self.simulation = Simulation(self.symbolic)
        self.main, self.long = read_quantities(self.symbolic, form.differences)
        self.checks = self.symbolic.compile([], list(self.objectives.data_checks.values()))
        self.named = {
            **{root.name: root for root in self.model.data_vars if root in data},
            **source.observed,
        }
        self.costs: dict[tuple[int, ...], Cost] = {}
        self._variants = {form: self}

    def variant(self, **changes: bool) -> "Blueprint":
        form, symbolic = replace(self.form, **changes), self.symbolic
        if form not in self._variants:
            other = Blueprint(symbolic.source, self.roles, symbolic.data, symbolic.initial, form)
            self._variants[form], other._variants = other, self._variants
        return self._variants[form]

    @cached_property
    def reference(self) -> Reference:
        reported = (*self.main.variables, *self.long.variables)
        return Reference(self.symbolic, [v.name for v in reported if v.role == "derived"])

    def mask(self, chosen: Callable[[Var], bool]) -> np.ndarray:
        """Flags the coordinates of the chosen random variables."""
        return np.array([*map(chosen, self.symbolic.slices)], bool)[self.owners]

    @cached_property
    def owners(self) -> np.ndarray:
        """For each coordinate, the position of its variable among the free ones."""
        sizes = [part.stop - part.start for part in self.symbolic.slices.values()]
        return np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def integer(self) -> np.ndarray:
        return self.mask(lambda rv: np.dtype(rv.type.dtype).kind in "iub")

    @cached_property
    def latent(self) -> np.ndarray:
        return self.mask(lambda rv: rv in self.roles.latent)

    @cached_property
    def predictive(self) -> np.ndarray:
        return self.mask(lambda rv: rv in self.roles.predictive)

    @cached_property
    def is_proper(self) -> bool:
        """Whether the prior is a distribution that can be drawn from."""
        return not self.simulation.flat and set(self.roles.sides.values()) <= {"likelihood"}
