"""The script an expert would write for the same outputs, with the same libraries."""

from typing import Any

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from iminuit import Minuit
from pymc.blocking import DictToArrayBijection
from pymc.pytensorf import join_nonshared_inputs
from scipy.optimize import minimize


def compiled(model: pm.Model, logp: Any) -> Any:
    """Minus `logp` and its gradient, as one compiled function of PyMC's unconstrained vector."""
    (cost,), vector = join_nonshared_inputs(model.initial_point(), [-logp], model.value_vars)
    function = pm.compile([vector], [cost, pt.grad(cost, vector)])
    function.trust_input = True
    return function


def with_minos(function: Any, start: np.ndarray, profile: bool) -> Any:
    """BFGS, then iminuit's errors and, for up to 30 parameters, its profile intervals."""
    best = minimize(function, start, jac=True, method="BFGS")
    fit = Minuit(lambda x: function(x)[0], best.x, grad=lambda x: function(x)[1])
    fit.errordef, fit.errors = Minuit.LIKELIHOOD, np.sqrt(abs(np.diag(best.hess_inv))) + 1e-12
    if profile and len(start) <= 30 and fit.migrad().valid:
        fit.minos(cl=0.95)
    elif len(start) <= 30:
        fit.hesse()
    return best


def compare(model: pm.Model) -> dict[str, float]:
    start = DictToArrayBijection.map(model.initial_point()).data
    best = with_minos(compiled(model, model.datalogp), start, profile=True)
    peak = pm.find_MAP(model=model, progressbar=False)
    pm.find_hessian(
        {v.name: peak[v.name] for v in model.value_vars}, model=model, negate_output=False
    )
    sampler, draws = nutpie.compile_pymc_model(model), 600
    while True:
        trace = nutpie.sample(
            sampler, chains=4, draws=draws, adaptation="low_rank", progress_bar=False, seed=1
        )
        ess = az.summary(trace, var_names=[rv.name for rv in model.free_RVs], round_to="none")[
            "ess_bulk"
        ].min()
        if ess >= 1000 or draws >= 4000:
            return {"log_likelihood": -best.fun, "ess": ess}
        draws *= 2


def repeat(model: pm.Model, repeats: int) -> dict[str, float]:
    """Compile once and swap the data. Each replicate gets one chain, as in `bvm.repeat`."""
    start = DictToArrayBijection.map(model.initial_point()).data
    likelihood, posterior = (
        compiled(model, p) for p in (model.datalogp, model.logp(jacobian=False))
    )
    sampler, rng = nutpie.compile_pymc_model(model), np.random.default_rng(0)
    start = minimize(likelihood, start, jac=True).x
    for number in range(repeats):
        data = rng.normal(start[0], np.exp(start[1]), 30)
        model["data"].set_value(data)
        with_minos(likelihood, start, profile=True)
        with_minos(posterior, start, profile=False)
        trace = nutpie.sample(
            sampler.with_data(data=data),
            chains=1,
            draws=300,
            tune=150,
            progress_bar=False,
            seed=number + 1,
        )
        for name in ("mu", "sigma"):
            np.quantile(trace["posterior"][name].values, [0.025, 0.5, 0.975])
    return {}
