"""Every problem against its exact answers, on its default data and on a second data set."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, QuantileRegressor, Ridge

import bayes_vs_mle as bvm
from bayes_vs_mle.models import get_problem, list_problems, robust_line

rng = np.random.default_rng(7)
X = pd.DataFrame(rng.normal(50, 8, (40, 3)), columns=["heat", "load", "noise"])
Y = 900 + X @ [4.0, -2.0, 0.0] + rng.normal(0, 12, 40)

# The inputs of each second data set, in other units and often far from zero, and its findings.
SECOND = {
    "weighted-mean": ({"values": [60000.001, 60000.003, 60000.002], "errors": 0.001}, []),
    "line": ({"x": X["heat"] + 2000, "y": Y}, []),
    "psf-flux": ({"image": rng.normal(3e-12, 1e-12, (7, 9)), "psf_width": 2}, []),
    "multivariate-mean": ({"values": X}, []),
    "cyclones": ({"count": [1200, 1310, 1275]}, []),
    "gaussian": ({"values": rng.normal(3e-15, 1e-15, 25)}, []),
    "regression": ({"X": X, "y": Y}, []),
    "robust-line": ({"loss": "l2"}, []),
    "lighthouse": ({"positions": [1001.0, 1003.5, 1004.0, 1009.0]}, []),
    "box": ({"values": rng.uniform(-900, -700, 30)}, ["at_boundary"]),
    "black-hole-fraction": ({"k": 31, "n": 200, "prior": "jeffreys"}, []),
    "faint-source": ({"count": 61, "background": 30}, []),
    "ridge": ({"X": X, "y": Y}, []),
    "lasso": ({"X": X, "y": Y, "alpha": 40}, ["not_smooth"]),
    "bus-wait": ({"waits": rng.uniform(0, 900, 12)}, ["at_boundary"]),
    "parabola": ({"x": X["heat"], "y": Y, "errors": 20}, []),
    "separation": ({"x": X["heat"], "y": np.median(Y) < Y}, []),
    "eight-schools": ({"effects": Y[:12], "errors": 15}, ["latent_integrated"]),
    "many-parameters": ({"first": Y[:8], "second": Y[:8] + rng.normal(0, 3, 8)}, []),
    "abc": ({"values": rng.normal(5000, 40, 30)}, ["no_likelihood"]),
}
ESS = 1000
# Standard errors of a median, a standard deviation and a 2.5% quantile, in units of sd/sqrt(ESS).
# The last two allow for tails as heavy as an exponential distribution's.
MONTE_CARLO = {"value": 1.3, "error": 1.5, "low": 6.3, "high": 6.3}


def tolerance(method, field, exact, scale):
    if method != "posterior":
        if field == "value":
            return 0 if exact.value == 0 else 1e-6 * scale + 1e-13 * abs(exact.value)
        # A calibrated interval comes from simulation.
        return 0.2 * exact.high if exact.interval == "calibrated" else 1e-4 * scale
    if np.isnan(exact.error):
        # With no variance, a quantile's error is proportional to the quantile itself.
        scale = abs(getattr(exact, field))
    return 4.5 * MONTE_CARLO[field] * scale / np.sqrt(ESS)


@pytest.mark.parametrize("data", ["default", "second"])
@pytest.mark.parametrize("name", list_problems())
def test_exact_answers_and_findings(name, data):
    problem = get_problem(name)
    expected = set(problem.expected_findings)
    if data == "second":
        problem, expected = problem.with_inputs(**SECOND[name][0]), set(SECOND[name][1])
    result = bvm.compare(problem, seed=1)

    found = {finding.code for finding in result.findings}
    assert found - {"prior_sensitive"} <= expected <= found
    for (method, label), exact in (problem.exact() or REFERENCES[name](**problem.inputs)).items():
        computed, spread = getattr(result, method)[label], result.posterior[label]
        scale = exact.error if np.isfinite(exact.error) else (spread.high - spread.low) / 4
        for field in MONTE_CARLO:
            if not np.isnan(known := getattr(exact, field)):
                close = pytest.approx(known, rel=0, abs=tolerance(method, field, exact, scale))
                assert getattr(computed, field) == close, (method, label, field)


def huber_reference(x, y, errors, **_):
    fit = optimize.least_squares(
        lambda line: (y - line[0] - line[1] * x) / errors,
        [0, 2],
        jac=lambda line: -np.array([1 / errors, x / errors]).T,
        loss="huber",
        f_scale=robust_line.BEND,
        ftol=1e-15,
        xtol=1e-15,
    )
    return {("mle", "intercept"): bvm.Estimate(fit.x[0]), ("mle", "slope"): bvm.Estimate(fit.x[1])}


def cauchy_reference(positions, **_):
    def score(at):
        z = (positions - at[0]) / at[1]
        return [np.sum(z / (1 + z**2)), np.sum((z**2 - 1) / (1 + z**2))]

    mu, gamma = optimize.root(score, [np.median(positions), 1], tol=1e-13).x
    return {("mle", "mu"): bvm.Estimate(mu), ("mle", "gamma"): bvm.Estimate(gamma)}


# For the two problems whose default data have no formula.
REFERENCES = {"robust-line": huber_reference, "lighthouse": cauchy_reference}


@pytest.mark.parametrize(("name", "estimator"), [("ridge", Ridge), ("lasso", Lasso)])
def test_alpha_means_what_it_does_in_scikit_learn(name, estimator):
    diabetes = load_diabetes()
    reference = estimator(alpha=0.4, tol=1e-14, max_iter=10**5).fit(diabetes.data, diabetes.target)
    fit = bvm.fit_map(get_problem(name, alpha=0.4))
    beta = np.array([fit[f"beta[{column}]"].value for column in diabetes.feature_names])
    assert beta == pytest.approx(reference.coef_, abs=1e-6)
    assert np.array_equal(beta == 0, reference.coef_ == 0)


def test_l1_loss_is_weighted_median_regression():
    problem = get_problem("robust-line", loss="l1")
    x, y, errors = (problem.inputs[name] for name in ("x", "y", "errors"))
    reference = QuantileRegressor(alpha=0).fit(x[:, None], y, sample_weight=1 / errors)
    assert bvm.fit_mle(problem)["slope"].value == pytest.approx(reference.coef_[0])


def test_huber_noise_is_drawn_from_its_own_density():
    grid = np.linspace(-40, 40, 8001)
    density = np.exp(robust_line.huber_logp(grid, 1.0, 2.0).eval(mode="FAST_COMPILE"))
    cumulative = integrate.cumulative_trapezoid(density, grid, initial=0)
    draws = robust_line.huber_random(1.0, 2.0, np.random.default_rng(0), 20_000)
    assert cumulative[-1] == pytest.approx(1, abs=1e-4)
    assert stats.kstest(draws, lambda at: np.interp(at, grid, cumulative)).pvalue > 1e-4
