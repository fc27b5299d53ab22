"""Laws that hold for any data."""

import numpy as np
import pymc as pm
import pytest
from checks import close, codes, limits, scale_parameter
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_vs_mle as bvm

quick = settings(max_examples=6, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 10_000)


def counts_model(seed, prior):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=25)
    with pm.Model() as model:
        slope, rate = prior()
        pm.Poisson("y", rate * pm.math.exp(slope * x), observed=rng.poisson(4 * np.exp(x / 2)))
    return model


def flat():
    return pm.Flat("slope"), pm.HalfFlat("rate")


@quick
@given(seeds, st.floats(-3, 3), st.floats(0.05, 20))
def test_the_prior_does_not_move_the_mle(seed, centre, width):
    def informed():
        return pm.Laplace("slope", centre, width), pm.LogNormal("rate", centre, width)

    plain, other = (bvm.fit_mle(counts_model(seed, prior)) for prior in (flat, informed))
    for label, estimate in plain.items():
        assert [other[label].value, other[label].error] == close([estimate.value, estimate.error])
        assert limits(other[label]) == close(limits(estimate))


@quick
@given(seeds)
def test_a_flat_prior_makes_the_map_equal_the_mle(seed):
    model = counts_model(seed, flat)
    mle, peak = bvm.fit_mle(model), bvm.fit_map(model)
    for label, estimate in mle.items():
        assert [peak[label].value, peak[label].error] == close([estimate.value, estimate.error])


def located(values):
    with pm.Model() as model:
        pm.StudentT("y", nu=5, mu=pm.Flat("mu"), sigma=scale_parameter("sigma"), observed=values)
    return bvm.compare(model)


VALUES = np.random.default_rng(0).standard_t(5, 15)


@pytest.fixture(scope="module")
def standard():
    return located(VALUES)


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e35, 3), (1e-3, 6e7), (7e8, -1e4)])
def test_all_three_answers_follow_the_datas_units(standard, scale, shift):
    result = located(scale * (VALUES + shift))
    assert codes(result) == set()
    for label, origin in (("mu", shift), ("sigma", 0)):
        for method in ("mle", "map"):
            found, known = getattr(result, method)[label], getattr(standard, method)[label]
            restored = np.array([found.value, *limits(found)]) / scale - origin
            assert restored == close([known.value, *limits(known)], abs=1e-4)
            assert found.error / scale == close(known.error, 1e-3)
        errors = [r.posterior.sampling.diagnostics[label].mcse for r in (standard, result)]
        gap = result.posterior[label].value / scale - origin - standard.posterior[label].value
        assert (
            abs(gap)
            < 4.5 * np.hypot(errors[0], errors[1] / scale)
            < 0.3 * standard.posterior[label].error
        )
