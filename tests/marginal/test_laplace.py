"""The Laplace approximation as an integrator, against closed forms and a direct computation."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, sparse, special, stats

from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import Joint, MismatchError
from bayes_vs_mle.model.reading import read_density

ROWS = np.arange(24)
DATA = np.random.default_rng(0).poisson(3, 24)
POINTS = np.random.default_rng(1).uniform(0.3, 2, (4, 2))


def marginal(likelihood, crossed=False):
    with pm.Model() as model:
        mean, scale = pm.Normal("mean"), pm.HalfNormal("scale")
        mean += pm.Normal("u", 0, scale, shape=6)[ROWS % 6]
        likelihood(mean + pm.Normal("v", 0, scale, shape=4)[ROWS // 6] if crossed else mean)
    return Marginal(read_density(model, integration="laplace"), "mle")


def normal(mean):
    pm.Normal("y", mean, 1, observed=DATA)


def poisson(mean):
    pm.Poisson("y", pt.exp(mean), observed=DATA)


@pytest.mark.parametrize("crossed", [False, True])
def test_it_is_exact_for_normal_effects(crossed):
    found = marginal(normal, crossed)
    design = np.c_[np.eye(6)[ROWS % 6], np.eye(4)[ROWS // 6]][:, : 10 if crossed else 6]
    for mean, scale in POINTS:
        covariance, point = np.eye(24) + scale**2 * design @ design.T, np.array([mean, scale])
        expected = stats.multivariate_normal.logpdf(DATA, np.full(24, mean), covariance)
        assert found.objective.value(point) == pytest.approx(expected, abs=1e-10)
        # The coordinates of normal effects are standardised.
        spread = np.linalg.inv(np.eye(design.shape[1]) + scale**2 * design.T @ design)
        given = found.conditional(point)
        factor = given.spread.matrix().toarray()
        np.testing.assert_allclose(factor @ factor.T, spread, atol=1e-12)
        np.testing.assert_allclose(given.point[2:], spread @ design.T @ (DATA - mean) * scale)


def direct(point):
    """The same approximation, one group at a time."""
    (mean, scale), total = point, -special.gammaln(DATA + 1).sum()
    for count in np.bincount(ROWS % 6, DATA):
        u = optimize.brentq(lambda u, k=count: k - 4 * np.exp(mean + u) - u / scale**2, -20, 20)
        rate = 4 * np.exp(mean + u)
        total += count * (mean + u) - rate - (u / scale) ** 2 / 2 - np.log1p(rate * scale**2) / 2
    return total


def test_the_value_and_gradient_for_counts():
    objective = marginal(poisson).objective
    for point in POINTS:
        value, gradient = objective.gradient(point, np.eye(2))
        expected = [(direct(point + h) - direct(point - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
        assert value == pytest.approx(direct(point), abs=1e-8)
        np.testing.assert_allclose(gradient, expected, atol=1e-6)


@pytest.mark.parametrize(
    "likelihood",
    # The second gives each effect two modes, so that a start from the last one would stick there.
    [poisson, lambda mean: pm.StudentT("y", nu=1, mu=mean, sigma=0.3, observed=ROWS % 6 * 1.0)],
)
def test_no_value_depends_on_the_calls_before_it(likelihood):
    points = [*POINTS, np.array([5.0, 0.8]), np.array([-3.0, 0.8]), np.array([2.0, 30.0])]
    forwards, backwards = marginal(likelihood).objective, marginal(likelihood).objective
    first = [forwards.value(point) for point in points * 200][-len(points) :]
    assert first == [backwards.value(point) for point in points[::-1]][::-1]


def test_an_integrator_prepared_near_a_point_gives_the_same_integral():
    found = marginal(poisson, crossed=True)
    near = found.near(POINTS[0])
    for point in POINTS:
        assert near.objective.value(point) == pytest.approx(found.objective.value(point), abs=1e-7)


@pytest.mark.parametrize("crossed", [False, True])
def test_a_sequential_integrator_gives_the_same_integral(crossed):
    found = marginal(poisson, crossed)
    path = found.sequential()
    for point in POINTS:
        assert path.objective.value(point) == pytest.approx(found.objective.value(point), abs=1e-7)


def test_the_estimated_error_is_near_the_true_one():
    found = marginal(poisson)
    for point in POINTS:
        counts = np.bincount(ROWS % 6, DATA)[:, None]
        eta = point[0] + point[1] * (nodes := np.linspace(-9, 9, 4001))
        logs = counts * eta - 4 * np.exp(eta) + stats.norm.logpdf(nodes) + np.log(18 / 4000)
        exact = special.logsumexp(logs, axis=1).sum() - special.gammaln(DATA + 1).sum()
        error = found.integrator._laplace.error(found.fill(point))
        assert error == pytest.approx(exact - found.objective.value(point), rel=0.1, abs=5e-4)


def test_a_pattern_that_misses_a_link_is_caught(monkeypatch):
    def neighbours(mean):
        pm.Normal("y", mean * mean[::-1], 1, observed=DATA)

    diagonal = property(lambda self: sparse.eye_array(self.pattern.shape[0], format="csr"))
    marginal(neighbours).verify(POINTS[0])
    monkeypatch.setattr(Joint, "curvature_pattern", diagonal)
    with pytest.raises(MismatchError, match="Hessian"):
        marginal(neighbours).verify(POINTS[0])
