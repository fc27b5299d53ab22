"""The generated functions agree with PyMC's own density, as NumPy code and as tapes."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from checks import close
from pymc.distributions import dist_math
from pytensor.tensor.elemwise import Elemwise
from scipy.optimize import approx_fprime

from bayes_vs_mle.backend.machine import Code, run_tape
from bayes_vs_mle.backend.tape import record
from bayes_vs_mle.graph import evaluate
from bayes_vs_mle.model.reading import read_density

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
    "mixture": lambda a, b: pm.NormalMixture(
        "y", [0.3, 0.7], [a, -a], [b, 1], observed=[0.5, -2.0, 90.0]
    ),
    "beta binomial": lambda a, b: pm.BetaBinomial(
        "y", n=9, alpha=b, beta=pm.math.exp(a), observed=np.arange(120) % 10
    ),
    "indexed": lambda a, b: pm.Normal(
        "y", pt.cumsum(pt.stack([a, b, a * b]))[[0, 2, 2, 1]], b, observed=[0, 1, 2, 3]
    ),
    "counted": lambda a, b: pm.Normal(
        "y", pt.cumsum(pt.stack([a, b, b]) > 0) + a, 1, observed=[0, 1, 2]
    ),
    "censored": lambda a, b: pm.Censored("y", pm.Normal.dist(a, b), 0, 2, observed=[0, 1.5, 2]),
}


def build(name):
    with pm.Model() as model:
        LIKELIHOODS[name](pm.Normal("a"), pm.HalfNormal("b"))
    return model


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_value_and_gradient(name):
    model, point = build(name), np.array([0.3, 1.2])
    density = read_density(model)
    known = model.compile_logp(jacobian=False, mode="FAST_COMPILE")(
        {"a": 0.3, "b_log__": np.log(1.2)}
    )
    with np.errstate(all="ignore"):
        value, gradient = density.value_and_gradient("map")(point)
        assert gradient == close(approx_fprime(point, density.value("map")), 1e-4)
    if np.isfinite(known):
        assert value == close(known, 1e-7)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_tape_gives_what_numpy_does(name):
    density, rng = read_density(build(name)), np.random.default_rng(0)
    tape = record(density.blueprint.objectives.smooth("posterior"), density.data, 2, np.inf)
    for point in zip(rng.normal(0, 3, 20), rng.lognormal(0, 2, 20), strict=True):
        with np.errstate(all="ignore"):
            plain = density.value_and_gradient("posterior")(np.array(point))
        np.testing.assert_allclose(np.hstack(tape(np.array(point))), np.hstack(plain), 1e-9, 1e-10)


@pytest.mark.parametrize("code", list(Code)[2:], ids=lambda code: code.name)
def test_each_code_computes_its_operation(code):
    known = [*vars(ps).values(), *vars(ps.math).values(), *vars(dist_math).values()]
    op = next(each for each in known if type(each).__name__ == code.name)
    logical, count = code.name in ("AND", "OR", "Invert"), op.nin if op.nin > 0 else 2
    numbers = [False, True] if logical else [-30.0, -0.4, 0.0, 0.7, 3.0, 50.0, np.inf, np.nan]
    arguments = np.array(list(product(numbers, repeat=count))).T
    with np.errstate(all="ignore"):
        (expected,) = evaluate([Elemwise(op)(*map(pt.constant, arguments))], {})
    for operands, wanted in zip(arguments.T, expected, strict=True):
        cells = np.r_[0.0, operands, 0.0, 0.0]
        run_tape(np.array([[code, 0, 1, 2, 3]], np.uint32), cells)
        np.testing.assert_allclose(cells[0], wanted, 1e-12, 1e-15, err_msg=str(operands))


def test_tapes_follow_new_data():
    density, point = read_density(build("gamma")), np.array([0.3, 1.2])
    for each in (density, density.with_data({"y": [4.0, 0.1]})):
        plain = each.value_and_gradient("posterior")(point)
        tape = each.tape(each.blueprint.objectives.smooth("posterior"))
        assert np.hstack(tape(point)) == close(np.hstack(plain), 1e-12)
    assert plain[0] != density.value("posterior")(point)
