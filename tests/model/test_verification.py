"""Faults are planted in each quick step; the fit must notice, and be right or give no numbers."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from checks import assert_distribution, close, codes, limits
from scipy import stats

import bayes_vs_mle as bvm
from bayes_vs_mle import comparison, graph
from bayes_vs_mle.analysis import hypothesis
from bayes_vs_mle.backend import expressions, tape
from bayes_vs_mle.backend.machine import Code
from bayes_vs_mle.graph import sufficient
from bayes_vs_mle.mcmc import posterior
from bayes_vs_mle.model.reading import read_density

Y = np.array([2.9, 3.4, 2.2, 3.5])


def normal_mean(mean=lambda a: a, data=Y):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Flat("a")), 1, observed=data)
    return model


@pytest.mark.falls_back
def test_a_wrong_operation_is_noticed(monkeypatch):
    monkeypatch.setitem(expressions._FUNCTIONS, ps.Sinh, np.cosh)
    result = bvm.compare(normal_mean(pt.sinh))
    assert result.mle["a"].value == close(np.arcsinh(3))
    assert limits(result.mle["a"]) == close(list(np.arcsinh([3 - 0.97998, 3 + 0.97998])))
    assert result.posterior["a"].value == close(1.79, abs=0.03)
    assert result.findings == ()


@pytest.mark.falls_back
@pytest.mark.parametrize("start_of_fault", [2.5, 3.9], ids=["at the optimum", "in the tail"])
def test_a_fault_away_from_the_start_is_noticed(monkeypatch, start_of_fault):
    def faulty(x):
        return np.arcsinh(x) + 0.2 * (np.arcsinh(x) > start_of_fault)

    monkeypatch.setitem(expressions._FUNCTIONS, ps.ArcSinh, faulty)
    result = bvm.compare(normal_mean(lambda a: pt.arcsinh((pt.exp(a) - pt.exp(-a)) / 2)))
    assert limits(result.mle["a"]) == close([3 - 0.97998, 3 + 0.97998])
    assert_distribution(result.posterior, "a", stats.norm(3, 0.5))


@pytest.mark.falls_back
def test_every_analysis_leaves_a_faulty_route(monkeypatch):
    def faulty(x):
        return np.arcsinh(x) + (np.arcsinh(x) > 3.9)

    monkeypatch.setitem(expressions._FUNCTIONS, ps.ArcSinh, faulty)
    model = normal_mean(lambda a: pt.arcsinh((pt.exp(a) - pt.exp(-a)) / pm.Data("two", 2.0)))
    assert bvm.fit_mle(model)["a"].high == close(3.97998)
    assert bvm.sweep(model, "two", [2.0]).table()["high"].iloc[0] == close(3.97998)
    monkeypatch.setattr(hypothesis, "_PRECISION", 0.5)
    assert bvm.hypothesis(model, "a > 3.95").likelihood_ratio.value == close(stats.norm.sf(1.9))
    study = bvm.repeat(model, truth={"a": 5.0}, repeats=12, methods=["mle"])
    assert study.table()["bias"].iloc[0] == close(0, abs=0.5)


@pytest.mark.falls_back
def test_the_plain_path_knows_maxima_on_bounds_and_at_infinity(monkeypatch):
    monkeypatch.setattr(graph, "split_support", None)
    x = np.array([-2, -1, 1, 2])
    with pm.Model() as model:
        p = pm.Deterministic("p", pt.sigmoid(pm.Normal("b", 0, 2.5) * x))
        pm.Deterministic("odds", p[3] / (1 - p[3]))
        pm.Bernoulli("y", p, observed=x > 0)
    assert bvm.fit_mle(model)["b"].low == close(0.328156, 1e-4)
    with pm.Model() as model:
        pm.Binomial("k", 10, pm.Beta("b", 1, 1), observed=0)
    assert limits(bvm.fit_mle(model)["b"]) == close([0, 0.174753])


def test_a_deterministic_that_magnifies_rounding_is_no_mismatch():
    with normal_mean() as model:
        p = pm.Deterministic("p", pt.sigmoid(model["a"] * np.array([1, 6, 9, 11])))
        pm.Deterministic("odds", p[1:] / (1 - p[1:]))
        pm.Deterministic("soft", pt.softplus(model["a"]))
    assert bvm.compare(model).mle["odds[0]"].value == close(np.exp(18))


@pytest.mark.falls_back
def test_a_wrong_deterministic_is_noticed(monkeypatch):
    monkeypatch.setitem(expressions._FUNCTIONS, ps.Sinh, np.cosh)
    with normal_mean() as model:
        pm.Deterministic("d", pt.sinh(model["a"]))
    assert bvm.fit_mle(model)["d"].value == close(np.sinh(3))


@pytest.mark.falls_back
def test_wrong_sufficient_statistics_are_noticed(monkeypatch):
    right = sufficient._triangle
    monkeypatch.setattr(sufficient, "_triangle", lambda *given: [1.001 * right(*given)[0]])
    data = np.random.default_rng(0).normal(size=400)
    assert bvm.fit_mle(normal_mean(data=data))["a"].error == close(0.05)


@pytest.mark.falls_back
def test_a_dropped_condition_is_noticed(monkeypatch):
    right = graph.split_support
    monkeypatch.setattr(graph, "split_support", lambda logp: (right(logp)[0], []))
    with normal_mean() as model:
        bvm.prior_term("cap", pt.switch(model["a"] < 2, 0, -np.inf))
    fit = bvm.fit_mle(model)
    assert fit["a"].value == close(2)
    assert codes(fit) == {"not_smooth"}


@pytest.mark.falls_back
def test_a_crash_in_a_rewrite_costs_nothing(monkeypatch):
    monkeypatch.setattr(graph, "split_kinks", None)
    assert bvm.fit_mle(normal_mean())["a"].value == close(3)
    study = bvm.repeat(normal_mean(), repeats=20, methods=["mle"])
    assert study.replicates.estimates["mle"][:, 0, 1] == close(0.5)


def test_a_wrong_tape_is_not_used(monkeypatch):
    density = read_density(normal_mean(pt.sin))
    program = density.blueprint.objectives.smooth("posterior")
    assert density.tape(program) is not None
    right = tape._Recorder._emit

    def wrong(self, code, *operands, **keywords):
        return right(self, Code.Sin if code is Code.Cos else code, *operands, **keywords)

    monkeypatch.setattr(tape._Recorder, "_emit", wrong)
    assert density.with_data({}).tape(program) is None


@pytest.mark.falls_back
def test_a_wrong_gradient_gives_way_to_differences():
    class Double(pytensor.graph.Op):
        itypes = otypes = (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(2 * inputs[0])

        def pullback(self, inputs, outputs, cotangents):
            return [2.01 * cotangents[0]]

    fit = bvm.fit_mle(normal_mean(Double()))
    assert [fit["a"].value, fit["a"].error] == close([1.5, 0.25])


@pytest.mark.falls_back
def test_a_density_that_cannot_be_confirmed_gives_no_numbers(tmp_path):
    rng = np.random.default_rng(0)

    @pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def noisy(a):
        return np.asarray(a + rng.normal())

    result = bvm.compare(normal_mean(noisy))
    assert [finding.code for finding in result.findings] == ["density_mismatch"] * 3
    assert "not repeatable" in result.findings[0].message
    assert result.table()["value"].isna().all()
    assert bvm.load(result.save(tmp_path / "kept.nc")).findings == result.findings


@pytest.mark.falls_back
def test_our_own_failure_is_named_and_keeps_the_other_answers(monkeypatch, tmp_path):
    monkeypatch.setattr(posterior, "Strategy", None)
    monkeypatch.setattr(comparison, "data_views", None)
    result = bvm.compare(normal_mean())
    (finding,) = result.findings
    assert (finding.code, finding.method) == ("internal_error", "posterior")
    assert "TypeError" in finding.message
    assert bvm.load(result.save(tmp_path / "kept.nc")).mle["a"].value == close(3)


def test_rounding_in_pymcs_formula_is_no_mismatch():
    x, y = np.array([-2000.0, -1, 1, 2, 3, 40]), [0, 1, 0, 1, 1, 1]
    with pm.Model() as model:
        b = pm.Normal("b", initval=1.0)
        bvm.likelihood_term("y", pt.log(pt.switch(y, pt.sigmoid(b * x), 1 - pt.sigmoid(b * x))))
        bvm.likelihood_term("far", pt.log(1 - pt.sigmoid(b + 50)) + b + 50)
    b = bvm.fit_mle(model)["b"].value
    assert x @ (y - stats.logistic.cdf(b * x)) == close(0, abs=1e-6)
