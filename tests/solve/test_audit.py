"""A slice of benchmarks/audit.py, and checks that its judge and its reference can be trusted."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayes_vs_mle as bvm

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))

from audit import FALSE_ALARM, SILENT, WITHHELD, audit, judge
from audit_models import Case, Parameter, build
from audit_reference import Reference

Y = np.array([4.1, 5.3, 3.8, 6.0, 5.1, 4.4, 4.9, 5.6])


@pytest.fixture(scope="module")
def normal():
    """Priors so wide that they are flat."""
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 1e4), pm.HalfNormal("sigma", 1e4)
        pm.Normal("y", mu, sigma, observed=Y)
    return Case(model, [Parameter("mu", 3, 1), Parameter("sigma", 2, 1, low=0)], "normal")


@pytest.fixture(scope="module")
def result(normal):
    return bvm.compare(normal.model)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, 6, 7, 9, 11, 12, 13, 14])
def test_a_random_model_is_right(seed):
    outcome = audit(seed)
    assert not outcome.complaints, str(outcome)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(101814, id="a limit far nearer to zero than a diverging estimate"),
        pytest.param(101061, id="a branch that only another parameter's profile finds"),
        pytest.param(201383, id="a plateau far beyond a limit"),
        pytest.param(101501, id="a valley between two peaks"),
    ],
)
def test_an_awkward_limit_is_right(seed):
    outcome = audit(seed)
    assert not outcome.complaints, str(outcome)


def test_a_seed_gives_one_model():
    assert build(3).details == build(3).details != build(4).details


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_reference_reproduces_closed_forms(normal):
    reference, n, sd = Reference(normal), len(Y), Y.std()
    heights, points = reference.peaks("mle", heavy=False)
    best = reference.to_x(points[0])
    assert best == pytest.approx([Y.mean(), sd], rel=1e-4)
    assert reference.errors("mle", best) == pytest.approx(sd / np.sqrt([n, 2 * n]), rel=1e-3)

    held = reference.to_u(best + np.array([sd, 0]))[:1]
    (height,) = reference.profile("mle", np.array([0]), held, heavy=False).value
    assert heights[0] - height == pytest.approx(n / 2 * np.log(2), abs=1e-3)

    marginal = stats.t(n - 2, Y.mean(), sd / np.sqrt(n - 2))
    sample, levels = reference.posterior(heavy=False), [0.025, 0.5, 0.975]
    assert marginal.cdf(sample.quantile(0, levels[1])) == pytest.approx(0.5, abs=0.015)
    assert marginal.cdf(sample.quantile(0, levels[::2])) == pytest.approx(levels[::2], abs=0.004)


@pytest.mark.parametrize(
    ("method", "number", "shift", "verdicts"),
    [
        ("mle", "high", 0, set()),
        ("mle", "high", 0.01, {SILENT}),
        ("mle", "low", 0.01, {SILENT}),
        ("mle", "high", np.inf, {SILENT}),
        ("mle", "low", np.nan, {WITHHELD}),
        ("mle", "value", 0.03, {SILENT}),
        ("map", "value", 0.03, {SILENT}),
        ("map", "error", 0.02, {SILENT}),
        ("posterior", "value", 0.1, {SILENT}),
        ("posterior", "error", 0.2, {SILENT}),
    ],
)
def test_the_judge_catches_a_corrupted_number(normal, result, method, number, shift, verdicts):
    fit = getattr(result, method)
    estimate = replace(fit["mu"], **{number: getattr(fit["mu"], number) + shift})
    fit = replace(fit, estimates={**fit.estimates, "mu": estimate})
    assert {verdict for verdict, _ in judge(normal, [fit])} == verdicts


@pytest.mark.parametrize(
    "code", ["not_converged", "no_maximum", "not_unique", "at_boundary", "multimodal"]
)
def test_the_judge_refutes_an_untrue_finding(normal, result, code):
    fit = replace(result.mle, findings=(bvm.Finding(code, ("mu",), "untrue"),))
    assert {verdict for verdict, _ in judge(normal, [fit])} == {FALSE_ALARM}
