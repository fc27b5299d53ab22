"""The search for the highest peak, and the methods' checks on each other."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from checks import close, codes
from scipy import optimize

import bayes_vs_mle as bvm
from bayes_vs_mle.estimate import optimum
from bayes_vs_mle.estimate.multistart import SearchBudget
from bayes_vs_mle.estimate.scan import Scan, refined
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.solve import Options, read_target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def scanned(function, most):
    levels = np.linspace(0, 1, 101)
    return refined(Scan(levels, function(levels)), function, most, np.random.default_rng(0))


def test_a_scan_is_refined_until_it_shows_every_peak():
    scan = scanned(lambda x: np.sin(2 * np.pi * 777 * x), 1e6)
    assert scan.is_resolved
    assert len(scan.peaks()) == pytest.approx(777, abs=3)
    assert not scanned(lambda x: np.sin(2 * np.pi * 777 * x), 500).is_resolved
    assert len(scanned(lambda x: -((x - 0.3) ** 2), 1e6).levels) == 101


@pytest.mark.parametrize("seed", range(3))
def test_a_period_with_unknown_height_and_phase(seed):
    rng = np.random.default_rng(seed)
    times, period = np.sort(rng.uniform(0, 400, 60)), rng.uniform(1.5, 9)
    y = np.sin(2 * np.pi * times / period + rng.uniform(0, 6)) + rng.normal(0, 0.4, 60)
    with pm.Model() as model:
        angle = 2 * np.pi * times / pm.Uniform("period", 1, 50)
        mean = pm.Normal("a") * pt.sin(angle) + pm.Normal("b") * pt.cos(angle)
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=y)

    def squares(each):
        angle = 2 * np.pi * times / each
        return np.linalg.lstsq(np.transpose([np.sin(angle), np.cos(angle)]), y)[1][0]

    reach = period**2 / 2000
    known = optimize.minimize_scalar(squares, bounds=(period - reach, period + reach)).x
    fit = bvm.fit_mle(model)
    assert (fit["period"].value, codes(fit)) == (close(known), set())


def test_a_narrow_line_under_a_wide_prior():
    x = np.linspace(6500, 6620, 80)
    y = 5 * np.exp(-(((x - 6563) / 2) ** 2) / 2) + np.random.default_rng(0).normal(size=80)
    with pm.Model() as model:
        z = (x - pm.Uniform("centre", 0, 1e6)) / pm.HalfNormal("width", 5)
        pm.Normal("y", pm.HalfNormal("height", 10) * pt.exp(-(z**2) / 2), 1, observed=y)
    known = optimize.curve_fit(
        lambda x, m, w, h: h * np.exp(-(((x - m) / w) ** 2) / 2), x, y, [6563, 2, 5]
    )
    assert [each.value for each in bvm.fit_mle(model).values()] == close(list(known[0]), 1e-4)


def test_draws_that_find_a_higher_peak_restart_both_optima(monkeypatch):
    monkeypatch.setattr(optimum, "SearchBudget", lambda explore: SearchBudget(explore=False))
    with pm.Model() as model:
        means = pm.Normal("x", 0, 100) + np.array([0, -4.0])
        pm.NormalMixture("y", [0.5, 0.5], means, np.array([1, 0.05]), observed=[0.0])
    assert bvm.fit_mle(model, profile=False)["x"].value == close(0, abs=1e-6)
    result = bvm.compare(model, profile=False)
    assert [result.mle["x"].value, result.map["x"].value] == close([4, 4], 1e-4)
    assert "ascent from another method's higher point" in [
        each.step for each in result.mle.attempts
    ]


def test_components_written_as_scalars_are_seen_to_swap():
    with pm.Model() as model:
        p, means = pm.Beta("p", 2, 2), [pm.Normal("a", 50, 10), pm.Normal("b", 0, 300)]
        pm.NormalMixture("y", [p, 1 - p], means, 12, observed=[40, 45, 50, 62, 180, 190])
    assert codes(bvm.fit_mle(model)) == {"multimodal"}


@pytest.mark.parametrize("family", ["counts", "errors"])
def test_rounding_error_far_out_is_no_maximum(family):
    y = np.array([52, 52, 51, 53, 52, 50, 56])
    with pm.Model() as model:
        mean, shape = pm.Uniform("mean", 0, 100), pm.HalfCauchy("shape", 1000)
        if family == "counts":
            pm.NegativeBinomial("y", mu=mean, alpha=shape, observed=y)
        else:
            pm.StudentT("y", nu=shape, mu=mean, sigma=4, observed=y)
    result = bvm.compare(model)
    assert [result.mle["mean"].value, result.mle["shape"].value] == close([y.mean(), np.inf])
    assert codes(result) == {"no_maximum", "heavy_tail"}


def test_a_batch_gives_the_values_of_a_loop():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        mean = rng.normal(size=(20, 2)) @ pm.Normal("b", shape=2)
        width = pm.Normal("w", 3)
        pm.Uniform("y", mean - width, mean + width, observed=rng.normal(size=20))
    marginal, points = Marginal(read_target(model, Options()), "map"), rng.normal(1, 2, (300, 3))
    expected = [*map(marginal.objective.value, points)]
    assert marginal.is_batched
    assert 0 < np.isfinite(expected).sum() < len(points)
    np.testing.assert_allclose(marginal.values(points), expected)


def test_a_pulse_is_not_found_at_a_multiple_of_its_period():
    rng, times = np.random.default_rng(1), np.linspace(0, 27, 900)

    def dips(period, epoch, depth):
        return -depth * pt.exp(-((pt.sin(np.pi * (times - epoch) / period) * period / 0.25) ** 2))

    y = dips(2.9, 0.3, 2.5).eval() + rng.normal(size=900)
    with pm.Model() as model:
        mean = dips(pm.Uniform("period", 1, 12), pm.Uniform("epoch", 0, 1), pm.HalfNormal("d", 5))
        pm.Normal("y", mean, 1, observed=y)
    assert bvm.fit_mle(model, profile=False)["period"].value == close(2.9, 0.005)
