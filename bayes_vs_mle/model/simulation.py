"""Programs that draw from the model: parameters from the prior, data from the likelihood."""

from functools import cached_property

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.logprob.basic import conditional_logp
from pytensor.tensor.random.basic import NormalRV

from bayes_vs_mle.backend import Program
from bayes_vs_mle.graph import Var, flattened, substitute, total
from bayes_vs_mle.model.symbolic import Symbolic


class Simulation:
    """Each program is built when it is first needed."""

    def __init__(self, symbolic: Symbolic) -> None:
        self._symbolic = symbolic
        self._model = symbolic.model
        self.flat = [v for v in self._model.free_RVs if isinstance(v.owner.op, FlatRV | HalfFlatRV)]
        sides = set(symbolic.roles.sides.values())
        self.has_proper_prior = not self.flat and sides <= {"likelihood"}

    @cached_property
    def prior(self) -> Program:
        """(rng) -> each free variable. Flat priors give their initial value."""
        symbolic = self._symbolic
        fixed = {rv: pt.as_tensor(symbolic.initial[rv]) for rv in self.flat}
        drawn = substitute([rv.copy() for rv in self._model.free_RVs], fixed)
        return symbolic.compile([symbolic.rng], symbolic.seeded(drawn))

    @cached_property
    def joint(self) -> Program:
        """(rng) -> each free variable from a proper prior, then each observed one given those."""
        model = self._model
        drawn = self._symbolic.seeded([*model.free_RVs, *model.observed_RVs])
        return self._symbolic.compile([self._symbolic.rng], drawn)

    @cached_property
    def data(self) -> Program:
        """(coordinates, rng) -> each observed variable, with latent ones drawn afresh."""
        return self._drawing(self._symbolic.roles.latent)

    @cached_property
    def predictive(self) -> Program:
        """As `data`, with the latent variables as the coordinates give them."""
        return self._drawing(set())

    def _drawing(self, redrawn: set[Var]) -> Program:
        symbolic = self._symbolic
        kept = [rv for rv in self._model.free_RVs if rv not in redrawn]
        values = {rv: symbolic.values[symbolic.stand_ins[rv]] for rv in kept}
        drawn = symbolic.seeded(substitute(self._model.observed_RVs, values))
        # No rewrites: they would merge two variables that are drawn alike into one.
        return symbolic.program(drawn, symbolic.rng, rewrite=False)

    @cached_property
    def quantiles(self) -> Program | None:
        """(coordinates, probabilities...) -> the observed variables; None with no inverse cdf."""
        symbolic, observed = self._symbolic, self._model.observed_RVs
        chances = [pt.tensor(dtype="float64", shape=(None,) * rv.ndim) for rv in observed]
        try:
            pairs = zip(map(self._in_coordinates, observed), chances, strict=True)
            graphs = [pm.icdf(rv, chance, warn_rvs=False) for rv, chance in pairs]
        except (NotImplementedError, AttributeError, ValueError):
            return None
        return symbolic.program(symbolic.stabilised(graphs), *chances)

    def _in_coordinates(self, rv: Var) -> Var:
        inputs = self._symbolic.in_coordinates(rv.owner.inputs, widen=False)
        return rv.owner.clone_with_new_inputs(inputs).outputs[rv.index]

    @cached_property
    def closeness(self) -> Program:
        """(coordinates, rng) -> the noisy log likelihood of ABC, with every Potential."""
        symbolic, model = self._symbolic, self._model
        logps = conditional_logp(symbolic.stand_ins, warn_rvs=False)
        terms = [*(logps[symbolic.stand_ins[rv]] for rv in model.observed_RVs), *model.potentials]
        graphs = symbolic.seeded(symbolic.stabilised([total(symbolic.in_coordinates(terms))]))
        return symbolic.program(graphs, symbolic.rng, rewrite=False)

    @cached_property
    def potentials(self) -> Program:
        symbolic = self._symbolic
        return symbolic.program([total(symbolic.in_coordinates(self._model.potentials))])

    @cached_property
    def residuals(self) -> Program | None:
        """(coordinates) -> (data minus mean, sd), if every observed variable is normal."""
        symbolic, observed = self._symbolic, self._model.observed_RVs
        if not observed or any(type(rv.owner.op) is not NormalRV for rv in observed):
            return None
        misses, widths = [], []
        for rv in observed:
            mean, sigma = symbolic.parameters_of(rv)
            misses.append(symbolic.observed[rv.name] - mean)
            widths.append(pt.second(misses[-1], sigma))
        return symbolic.program([flattened(misses), flattened(widths)])
