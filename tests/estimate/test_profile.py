"""Profiles, the diagnosis and the delta method, called directly."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import bayes_vs_mle as bvm
from bayes_vs_mle.estimate import Profile, Refitter, Walk, delta_errors, optimise, optimum
from bayes_vs_mle.estimate.cutoffs import Cutoffs
from bayes_vs_mle.estimate.identifiability import Identifiability, diagnose
from bayes_vs_mle.estimate.multistart import SearchBudget
from bayes_vs_mle.estimate.profile import BetterPoint
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model.reading import read_density
from bayes_vs_mle.numerics import maximise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
Y = np.array([2.7, 0.6, 2.7, 3.2, 1.7, 1.0, 2.1, 1.8])


@pytest.fixture(scope="module")
def solution():
    with pm.Model() as model:
        mu, sigma = pm.Flat("mu"), pm.HalfFlat("sigma")
        pm.Normal("y", mu, sigma, observed=Y)
        pm.Deterministic("variance", sigma**2)
    return optimise(read_density(model), "mle", 0.95, np.random.default_rng(0)).solution


def depth(index, level, y=Y):
    if index == 0:
        return len(y) / 2 * np.log1p((level - y.mean()) ** 2 / y.var())
    ratio = y.var() / (level**2 if index == 1 else level)
    return len(y) / 2 * (ratio - 1 - np.log(ratio))


@pytest.mark.parametrize("index", range(3))
def test_depths_match_the_closed_form(solution, index):
    profile = solution.profile(index)
    for level in (0.4, 0.9, 3.0, 2.5):
        assert profile.at(level).depth == pytest.approx(depth(index, level), abs=1e-4)


@pytest.mark.parametrize("walked", [False, True])
@pytest.mark.parametrize("index", range(3))
def test_limits_match_the_closed_form_by_either_method(solution, index, walked):
    profile = (
        Profile(solution.marginal, solution.best, index) if walked else solution.profile(index)
    )
    for side, end in ((-1, 0.01), (1, 20)):
        expected = optimize.brentq(lambda x: depth(index, x) - 2, profile.centre, end)
        assert Walk(profile, side, 2.0).limit() == pytest.approx(expected, rel=1e-5)
    assert all(each.is_direct for each in profile.points[1:]) != walked


def test_one_walk_leaves_no_trace_in_the_next(solution):
    before = solution.profile(2).at(1.5)
    for level in (1.4, 9.0, 0.1):
        solution.profile(2).at(level)
    assert solution.profile(2).at(1.5).depth == before.depth
    with pytest.raises(FrozenInstanceError):
        solution.diagnosis = None


def test_a_refit_gives_the_signed_root_of_the_deviance(solution):
    refitter, other = Refitter(solution, solution.best.point, {0: 2.0, 1: 0.5}, 1e-10), 1.3 * Y - 1
    expected = [-np.sqrt(2 * depth(0, 2.0, other)), np.sqrt(2 * depth(1, 0.5, other))]
    np.testing.assert_allclose(refitter.signed_roots({"y": other}), expected, rtol=1e-5)


def test_the_delta_method_is_the_sandwich():
    point, basis = np.array([2.0, 3.0]), np.array([[0.1, 0.0], [0.05, 0.2]])
    slopes = np.array([[3, 2], [1 / 3, -2 / 9]])
    found = delta_errors(lambda x: np.array([x[0] * x[1], x[0] / x[1]]), point, basis.T)
    np.testing.assert_allclose(found**2, np.diag(slopes @ basis @ basis.T @ slopes.T), rtol=1e-7)


def diagnosed(build):
    with pm.Model() as model:
        build()
    marginal = Marginal(read_density(model), "mle")
    return marginal, maximise(marginal.objective, marginal.start)


def test_the_diagnosis_tells_each_kind_apart_and_repeats_itself():
    def build():
        pm.Normal("sum", pm.Flat("a") + pm.Flat("b"), 1, observed=1.0)
        pm.Poisson("none", pt.exp(pm.Flat("c")), observed=0)
        pm.Normal("y", pm.Flat("d"), 2, observed=3.0)

    marginal, maximum = diagnosed(build)
    first, again = diagnose(marginal, maximum), diagnose(marginal, maximum)
    assert {k: v.kind for k, v in first.unidentified.items()} == {
        0: "flat",
        1: "flat",
        2: "diverging",
    }
    np.testing.assert_allclose(first.values, [np.nan, np.nan, -np.inf, 3])
    np.testing.assert_allclose(first.errors, [np.nan, np.nan, np.nan, 2], rtol=1e-4)
    np.testing.assert_array_equal(first.errors, again.errors)


def test_a_point_that_is_no_maximum_gives_a_better_one():
    marginal, maximum = diagnosed(lambda: pm.Normal("y", pm.Flat("mu"), 1, observed=0.0))
    false = replace(maximum, point=np.ones(1), value=marginal.objective.value(np.ones(1)))
    found = diagnose(marginal, false)
    assert isinstance(found, BetterPoint)
    assert marginal.objective.value(found.point) > false.value
    assert isinstance(diagnose(marginal, false, strict=False), Identifiability)


def test_a_profile_that_passes_above_the_maximum_restarts_the_fit(monkeypatch):
    monkeypatch.setattr(optimum, "SearchBudget", lambda explore: SearchBudget(explore=False))
    with pm.Model() as model:
        x = pm.Flat("x", initval=0.0)
        bvm.likelihood_term("bumps", pt.logaddexp(-(x**2), 1 - (x - 2.9) ** 2) + abs(x - 9) / 1e9)
    fit = bvm.fit_mle(model)
    assert [attempt.outcome for attempt in fit.attempts].count("found a higher point") == 1
    assert fit["x"].value == pytest.approx(2.9, abs=1e-3)


def test_beside_a_flat_direction_the_error_comes_from_the_profile(solution):
    assert solution.profile(0).error(1.0) == pytest.approx(Y.std() / np.sqrt(8), rel=1e-3)


@pytest.mark.parametrize("count", [0, 34, 233])
def test_cut_offs_tend_to_the_gamma_law(count):
    depths = stats.gamma.ppf((np.arange(count) + 0.5) / max(count, 1), 2)
    assert Cutoffs({0: depths}, 2).at(0, 0.99) == pytest.approx(stats.gamma.ppf(0.99, 2), rel=0.01)
