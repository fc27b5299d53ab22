"""Explanations, hypotheses, sweeps, contours and rejection ABC."""

import numpy as np
import pymc as pm
import pytest
from checks import close, scale_parameter
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso

import bayes_vs_mle as bvm


def normal_mean(prior_sd):
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("mu", 0, pm.Data("prior_sd", prior_sd)), 1, observed=[2.0, 3.0, 4.0]
        )
    return model


def test_the_prior_is_named_where_only_the_prior_differs():
    result = bvm.compare(normal_mean(0.5))
    why = result.explain().explanations["mu"]
    assert (why.causes, why.prior) == (("prior",), "mu")
    assert why.prior_step == close((9 / 7 - 3) * np.sqrt(7), 0.1)
    assert [finding.code for finding in result.findings] == ["prior_sensitive"]


def test_a_weak_prior_raises_nothing():
    result = bvm.compare(normal_mean(100.0))
    assert result.explain().explanations["mu"].causes == ("agree",)
    assert result.findings == ()


def test_skew_is_named_where_only_skew_differs():
    with pm.Model() as model:
        pm.Poisson("k", pm.HalfFlat("rate"), observed=2)
    why = bvm.compare(model).explain()
    assert why.explanations["rate"].causes == ("skew",)
    assert [why.change_of_variable.declared, why.change_of_variable.moved] == close([2, 3])


def test_a_boundary_is_named():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfFlat("t"), 1, observed=-0.5)
    assert bvm.compare(model).explain().explanations["t"].causes == ("boundary",)


def test_averaging_is_named():
    with pm.Model() as model:
        pairs = np.random.default_rng(0).normal(size=(2, 12))
        pm.Normal("y", pm.Flat("mu", shape=12), pm.HalfFlat("sigma"), observed=pairs)
    assert bvm.compare(model).explain().explanations["sigma"].causes == ("averaging",)


def test_the_black_hole_claim():
    weighed = bvm.hypothesis(bvm.get_problem("black-hole-fraction"), "b < 0.1")
    assert abs(weighed.posterior.value - 0.002751) < 4 * weighed.posterior.error < 0.0015
    assert [answer.value for answer in weighed.answers[1:]] == close(
        [0.006299, 0.02640, 0.012795], 2e-4
    )


@pytest.fixture(scope="module")
def gaussian():
    values = np.array([2.7, 0.6, 2.7, 3.2, 1.7, 1.0, 2.1, 1.8, 1.6, 2.3])
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), scale_parameter("sigma"), observed=values)
    return values, bvm.compare(model)


def test_a_simulated_p_value_matches_students(gaussian):
    values, result = gaussian
    simulated = result.hypothesis("mu > 2.3").simulated
    known = stats.ttest_1samp(values, 2.3, alternative="less").pvalue
    assert abs(simulated.value - known) < 4 * simulated.error < 0.05


@pytest.mark.parametrize("claim", ["mu", "nu < 1", "sigma < -1", "mu < 1.2.3"])
def test_bad_claims_are_refused(gaussian, claim):
    with pytest.raises(bvm.InputError):
        gaussian[1].hypothesis(claim)


def test_contours_are_the_log_likelihood(gaussian):
    values, result = gaussian
    grid = result.contours("mu", "sigma")
    known = stats.norm.logpdf(values[:, None, None], grid.x, grid.y).sum(axis=0)
    assert grid.profile == close(known - result.mle.log_likelihood, 1e-8, 1e-8)


def test_a_sweep_of_a_models_data_needs_no_rebuild():
    swept = bvm.sweep(normal_mean(1.0), "prior_sd", [0.5, 2.0])
    assert swept.rebuilds == 0
    assert [step.estimates["map"]["mu"].value for step in swept.steps] == close([9 / 7, 9 / 3.25])


def test_the_lasso_path_matches_scikit_learn_and_both_scores_reject_a_huge_penalty():
    swept = bvm.sweep(bvm.get_problem("lasso"), "alpha", [0.1, 2.0], score=True)
    for step in swept.steps:
        found = [e.value for label, e in step.estimates["map"].items() if label.startswith("beta")]
        known = Lasso(step.value, tol=1e-14, max_iter=100_000).fit(*load_diabetes(return_X_y=True))
        assert found == close(list(known.coef_), 1e-6)
    assert (swept.rebuilds, swept.chosen_by_cross_validation, swept.chosen_by_loo) == (0, 0.1, 0.1)


def test_rejection_abc_narrows_to_the_posterior():
    kept = bvm.rejection_abc(bvm.get_problem("abc"), [2.0, 0.2], simulations=30_000)
    for tolerance, draws in kept.items():
        expected = np.sqrt(0.25 + tolerance**2 / 3)
        assert draws["mu"].std() == close(expected, 4 / np.sqrt(2 * len(draws)))
        assert len(draws) > 300
