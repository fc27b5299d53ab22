"""Everything that is built from a model's graph, shared by all of its data sets."""

from collections.abc import Mapping
from dataclasses import replace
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
from bayes_vs_mle.model.symbolic import Form, Symbolic


class Blueprint:
    """One form of a model. It is built at `initial`, with the model's own `data`."""

    def __init__(
        self, source: Logps, roles: Roles, data: Data, initial: Mapping[Var, Any], form: Form
    ) -> None:
        self.model, self.roles, self.form = source.model, roles, form
        self.symbolic = Symbolic(source, roles, data, initial, form)
        self.objectives, self.simulation = Objectives(self.symbolic), Simulation(self.symbolic)
        self.main, self.long = read_quantities(self.symbolic)
        self.checks = self.symbolic.compile([], list(self.objectives.data_checks.values()))
        self.named = {v.name: v for v in self.model.data_vars if v in data} | source.observed
        self._variants = {form: self}
        symbolic, slices = self.symbolic, self.symbolic.slices
        # For each coordinate, the position of its variable among the free ones.
        self.owners = np.repeat(np.arange(len(slices)), [s.stop - s.start for s in slices.values()])
        integer = {rv for rv in slices if np.dtype(rv.type.dtype).kind in "iub"}
        self.integer, self.latent, self.predictive, self.standardised = (
            np.array([rv in chosen for rv in slices], bool)[self.owners]
            for chosen in (integer, symbolic.integrated, roles.predictive, symbolic.standardised)
        )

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
