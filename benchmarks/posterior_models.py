"""posteriordb's models in plain PyMC, by the posterior's name. Each takes that posterior's data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

import bayes_vs_mle as bvm


def earnings(earn: Any, height: Any, **_: Any) -> None:
    beta = pm.Flat("beta", shape=2)
    pm.Normal("earn", beta[0] + beta[1] * height, pm.HalfFlat("sigma"), observed=earn)


def kid_score(kid_score: Any, mom_iq: Any, **_: Any) -> None:
    beta = pm.Flat("beta", shape=2)
    pm.Normal("score", beta[0] + beta[1] * mom_iq, pm.HalfCauchy("sigma", 2.5), observed=kid_score)


def regression(X: Any, y: Any, **_: Any) -> None:
    beta = pm.Normal("beta", 0, 10, shape=X.shape[1])
    pm.Normal("y", X @ beta, pm.HalfNormal("sigma", 10), observed=y)


def eight_schools(y: Any, sigma: Any, **_: Any) -> None:
    effects = pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=len(y))
    pm.Normal("y", pm.Deterministic("theta", pm.Normal("mu", 0, 5) + effects), sigma, observed=y)


def mixture(y: Any, **_: Any) -> None:
    ordered = pm.distributions.transforms.ordered
    mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=[-1, 1])
    theta, sigma = pm.Beta("theta", 5, 5), pm.HalfNormal("sigma", 2, shape=2)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma, observed=y)


def garch(y: Any, sigma1: Any, **_: Any) -> None:
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1")
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    bvm.prior_term("flat_on_triangle", pt.log(1 - alpha1))
    first = pt.as_tensor(np.float64(sigma1) ** 2)
    later = pytensor.scan(
        lambda shock, variance, beta: shock + beta * variance,
        sequences=[alpha0 + alpha1 * (y[:-1] - mu) ** 2],
        outputs_info=[first],
        non_sequences=[beta1],
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


MODELS: dict[str, Callable[..., None]] = {
    "earnings-earn_height": earnings,
    "kidiq-kidscore_momiq": kid_score,
    "sblrc-blr": regression,
    "eight_schools-eight_schools_noncentered": eight_schools,
    "low_dim_gauss_mix-low_dim_gauss_mix": mixture,
    "garch-garch11": garch,
}
