"""The models that the speed benchmark times. Each builder fills the enclosing `pm.Model`."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

type Builder = Callable[[np.random.Generator], None]


def fraction(rng: np.random.Generator) -> None:
    pm.Binomial("y", 40, pm.Beta("b", 2, 2), observed=pm.Data("data", 13))


def gaussian(rng: np.random.Generator) -> None:
    data = pm.Data("data", rng.normal(5, 2, 30))
    pm.Normal("y", pm.Normal("mu", 0, 20), pm.HalfNormal("sigma", 10), observed=data)


def poisson(rng: np.random.Generator) -> None:
    x = rng.normal(size=(80, 3))
    rate = pt.exp(pm.Normal("a", 0, 3) + x @ pm.Normal("b", 0, 2, shape=3))
    pm.Poisson("y", rate, observed=rng.poisson(np.exp(1 + x @ [0.3, -0.2, 0.1])))


def robust(rng: np.random.Generator) -> None:
    x = rng.uniform(0, 100, 50)
    mean = pm.Normal("a", 0, 100) + pm.Normal("b", 0, 10) * x
    y = 5 + 0.7 * x + 3 * rng.standard_t(4, 50)
    pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("s", 20), observed=y)


def linear(rng: np.random.Generator, rows: int = 200_000) -> None:
    x = rng.normal(size=(rows, 12))
    mean = pm.Normal("a", 0, 5) + x @ pm.Normal("b", 0, 5, shape=12)
    y = x @ rng.normal(size=12) + rng.normal(size=rows)
    pm.Normal("y", mean, pm.HalfNormal("s", 5), observed=y)


def logistic(rng: np.random.Generator) -> None:
    x = rng.normal(size=(15_000, 12))
    y = rng.logistic(size=15_000) < x @ rng.normal(0, 0.5, 12)
    pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 5, shape=12), observed=y)


def hierarchy(rng: np.random.Generator) -> None:
    group = np.repeat(np.arange(30), 6)
    means = pm.Normal("m", pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 5), shape=30)
    y = rng.normal(3, 1.5, 30)[group] + rng.normal(size=180)
    pm.Normal("y", means[group], pm.HalfNormal("s", 5), observed=y)


def process(rng: np.random.Generator) -> None:
    x = np.sort(rng.uniform(0, 10, 60))
    kernel = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
    y = np.sin(x) + rng.normal(0, 0.2, 60)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, pm.HalfNormal("s"))


def mixture(rng: np.random.Generator) -> None:
    ordered = pm.distributions.transforms.ordered
    means = pm.Normal("m", 0, 5, shape=2, transform=ordered, initval=[-1, 1])
    y = np.r_[rng.normal(-2, 1, 180), rng.normal(3, 1.5, 120)]
    weights = pm.Dirichlet("w", np.ones(2))
    pm.NormalMixture("y", weights, means, pm.HalfNormal("s", 3, shape=2), observed=y)


def curve(rng: np.random.Generator) -> None:
    t = np.linspace(0, 20, 40)
    rise = pt.sigmoid(pm.HalfNormal("rate", 2) * (t - pm.Normal("middle", 10, 5)))
    y = 50 / (1 + np.exp(-0.6 * (t - 9))) + rng.normal(0, 2, 40)
    pm.Normal("y", pm.HalfNormal("top", 100) * rise, pm.HalfNormal("s", 10), observed=y)


def scan(rng: np.random.Generator) -> None:
    y = np.cumsum(rng.normal(0, 0.3, 200)) + rng.normal(size=200)
    level = pytensor.scan(
        lambda seen, level, gain: level + gain * (seen - level),
        sequences=[pt.as_tensor(y[:-1])],
        outputs_info=[pt.zeros((), "float64")],
        non_sequences=[pm.Beta("gain", 2, 2)],
        return_updates=False,
    )
    pm.Normal("y", level, pm.HalfNormal("s", 3), observed=y[1:])


def lasso(rng: np.random.Generator) -> None:
    x = rng.normal(size=(400, 200))
    y = x[:, :10] @ rng.normal(0, 2, 10) + rng.normal(size=400)
    pm.Normal("y", x @ pm.Laplace("b", 0, 0.1, shape=200), pm.HalfNormal("s", 3), observed=y)


SMALL: list[Builder] = [fraction, gaussian, poisson, robust]
OTHERS: list[Builder] = [linear, logistic, hierarchy, process, mixture, curve, scan, lasso]


def build(name: str) -> pm.Model:
    with pm.Model() as model:
        {builder.__name__: builder for builder in SMALL + OTHERS}[name](np.random.default_rng(1))
    return model
