"""Which variables are predictive, and so are dropped from the optima."""

import pymc as pm
import pytest

from bayes_vs_mle.model.roles import read_roles

ORDERED = {"transform": pm.distributions.transforms.ordered, "shape": 2, "initval": [1.0, 2.0]}


@pytest.mark.parametrize(
    ("forecast", "is_dropped"),
    [
        (lambda a: pm.Gamma("x", a, 1), True),
        (lambda a: pm.Truncated("x", pm.Gumbel.dist(a, 1), lower=0), True),
        (lambda a: pm.Mixture("x", [0.5, 0.5], [pm.Gamma.dist(a, 1), pm.Gamma.dist(2, 1)]), True),
        (lambda a: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Exponential.dist(a)), True),
        (lambda a: pm.Normal("x", a, **ORDERED), False),
        (lambda a: pm.Gamma("x", a, 1, **ORDERED), False),
    ],
)
def test_only_a_transform_of_the_users_own_keeps_a_forecast(forecast, is_dropped):
    with pm.Model() as model:
        pm.Normal("y", a := pm.HalfNormal("a"), observed=1.0)
        forecast(a)
    assert (model["x"] in read_roles(model, None).predictive) == is_dropped
    assert model["x"].name == "x"
