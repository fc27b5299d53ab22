"""The generated functions agree with PyMC's own density, compiled or not."""

import numpy as np
import pymc as pm
import pytest
from checks import close
from scipy.optimize import approx_fprime

from bayes_vs_mle.density.density import Density

LIKELIHOODS = {
    "gamma": lambda a, b: pm.Gamma("y", b, pm.math.exp(a), observed=[0.5, 2.0]),
    "student": lambda a, b: pm.StudentT("y", nu=b + 1, mu=a, sigma=b, observed=[0.5, -2.0]),
    "negative binomial": lambda a, b: pm.NegativeBinomial(
        "y", mu=b, alpha=pm.math.exp(a), observed=[0, 4]
    ),
    "zero inflated": lambda a, b: pm.ZeroInflatedPoisson(
        "y", pm.math.sigmoid(a), b, observed=[0, 3]
    ),
    "bernoulli": lambda a, b: pm.Bernoulli(
        "y", logit_p=a + b * np.array([-300, 1, 90]), observed=[1, 1, 0]
    ),
    "ordinal": lambda a, b: pm.OrderedLogistic(
        "y", a, pm.math.stack([-b, b]), observed=[0, 1, 2], compute_p=False
    ),
    "weibull": lambda a, b: pm.Weibull("y", b, pm.math.exp(a), observed=[0.5, 2.0]),
    "multivariate": lambda a, b: pm.MvNormal("y", [a, 0], b * np.eye(2) + 0.3, observed=np.eye(2)),
}


def build(name):
    with pm.Model() as model:
        LIKELIHOODS[name](pm.Normal("a"), pm.HalfNormal("b"))
    return model


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_value_and_gradient(name):
    model, point = build(name), np.array([0.3, 1.2])
    density = Density.of(model)
    known = model.compile_logp(jacobian=False, mode="FAST_COMPILE")(
        {"a": 0.3, "b_log__": np.log(1.2)}
    )
    with np.errstate(all="ignore"):
        value, gradient = density.value_and_gradient("map")(point)
        assert gradient == close(approx_fprime(point, density.value("map")), 1e-4)
    if np.isfinite(known):
        assert value == close(known, 1e-7)


def test_compiled_functions_follow_new_data():
    density, point = Density.of(build("gamma")), np.array([0.3, 1.2])
    for each in (density, density.with_data({"y": [4.0, 0.1]})):
        plain, compiled = (
            each.value_and_gradient("posterior", flag)(point) for flag in (False, True)
        )
        assert [compiled[0], *compiled[1]] == close([plain[0], *plain[1]], 1e-12)
    assert plain[0] != density.value("posterior")(point)
