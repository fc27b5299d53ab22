"""PyMC's own graphs for a model's log density, before anything of ours has touched them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomGeneratorType

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.graph import Data, Var, evaluate, substitute
from bayes_vs_mle.runtime import passed_user_code


class Logps:
    """Each random variable has a stand-in for its value, which the graphs are written in."""

    def __init__(self, model: pm.Model, simulated: bool) -> None:
        self.model, self._simulated = model, simulated
        self.stand_ins = {rv: rv.type(rv.name) for rv in model.basic_RVs}
        self.observed = {rv.name: self.stand_ins[rv] for rv in model.observed_RVs}

    def of_values(self, graphs: Sequence[Var]) -> list[Var]:
        """`graphs` with each random variable replaced by its stand-in."""
        return substitute(graphs, self.stand_ins)

    @cached_property
    def graphs(self) -> dict[Var, Var]:
        """Each random variable's and Potential's log density, entry by entry."""
        model = self.model
        skipped = model.observed_RVs if self._simulated else []
        known = {rv: value for rv, value in self.stand_ins.items() if rv not in skipped}
        try:
            found = conditional_logp(known, warn_rvs=False)
        except (NotImplementedError, RuntimeError) as error:
            if passed_user_code(error):
                raise
            raise InputError(f"PyMC cannot write this model's log density: {error}") from error
        graphs = self.of_values([*(found[value] for value in known.values()), *model.potentials])
        logps = dict(zip([*known, *model.potentials], graphs, strict=True))
        for variable, logp in ({} if self._simulated else logps).items():
            if any(isinstance(root.type, RandomGeneratorType) for root in graph_inputs([logp])):
                raise InputError(
                    f"the log density of {variable.name!r} is random: it uses a distribution "
                    "that is not a variable of this model, or a Minibatch"
                )
        return logps

    def transformed(self, rv: Var) -> Var:
        """A free variable on PyMC's unconstrained scale. It is NaN where a transform, such as
        `ordered`, excludes a value that the distribution itself allows."""
        transform, value = self.model.rvs_to_transforms[rv], self.stand_ins[rv]
        if transform is None:
            return value
        return pt.as_tensor(transform.forward(value, *self.of_values(rv.owner.inputs)))

    def read_data(self) -> dict[Var, Any]:
        """The current values of the model's shared variables and observed arrays."""
        model = self.model
        given = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        if any(isinstance(root.type, RandomGeneratorType) for root in graph_inputs(given)):
            raise InputError("observed data must be fixed: a Minibatch has no single likelihood")
        given += [v.owner.op.epsilon for v in model.observed_RVs if hasattr(v.owner.op, "epsilon")]
        graphs = [*model.basic_RVs, *model.potentials, *model.deterministics, *given]
        shared = [root for root in graph_inputs(graphs) if isinstance(root, SharedVariable)]
        data = {v: v.get_value() for v in shared if not isinstance(v.type, RandomGeneratorType)}
        data |= self.observations(data)
        if self.observed and not any(data[stand_in].size for stand_in in self.observed.values()):
            raise InputError(f"the observed data {next(iter(self.observed))!r} are empty")
        return data

    def observations(self, data: Data) -> dict[Var, Any]:
        """The observed arrays that follow from the shared variables in `data`."""
        values = evaluate([self.model.rvs_to_values[rv] for rv in self.model.observed_RVs], data)
        return dict(zip(self.observed.values(), map(np.asarray, values), strict=True))
