"""Linked normal effects, against the multivariate normal density that they add up to."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from checks import assert_mean, close, codes
from scipy import optimize, sparse, stats

import bayes_vs_mle as bvm
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import verified_density

N = 240
RNG = np.random.default_rng(0)
X, Y = np.linspace(0, 5, N), np.sin(np.linspace(0, 5, N)) + RNG.normal(0, 0.5, N)
ONE, TWO = RNG.integers(30, size=N), RNG.integers(8, size=N)
LAGS, PATH = abs(np.arange(N) - np.arange(N)[:, None]), np.eye(N, k=1) + np.eye(N, k=-1)
WALK = np.minimum(np.arange(N), np.arange(N)[:, None]) + 1.0
KERNEL = np.exp(-0.5 * (X - X[:, None]) ** 2)


def same(index):
    return index == index[:, None]


def normal(name, shape, scale=1.0):
    return pm.Normal(name, 0, scale, shape=shape)


def two_slopes(s):
    root = s * np.array([[1, 0], [0.5, 0.8]])
    effects = (root @ normal("z", (2, 30))).T[ONE]
    return effects[:, 0] + effects[:, 1] * X


def icar(s):
    return s * pm.ICAR("u", PATH.astype(int))


def icar_covariance():
    return np.linalg.inv(np.diag(PATH.sum(0)) - PATH + 1 / (0.001 * N) ** 2)


def hsgp(s):
    basis = np.sin(np.outer(X + 1, np.arange(1, 13)) / 3)
    return basis @ (normal("z", 12) * (s / np.arange(1, 13)))


# An effect given its scale, and its covariance for a scale of one.
EFFECTS = {
    "crossed": (lambda s: normal("a", 30, s)[ONE] + s * normal("b", 8)[TWO], lambda: same(ONE) + 1.0 * same(TWO)),
    "nested": (lambda s: pm.Normal("b", normal("a", 6, s)[np.arange(30) % 6], s)[ONE], lambda: same(ONE) + 1.0 * same(ONE % 6)),
    "correlated slopes": (two_slopes, lambda: same(ONE) * (np.outer(1 + 0.5 * X, 1 + 0.5 * X) + 0.64 * np.outer(X, X))),
    "random walk": (lambda s: pm.GaussianRandomWalk("u", sigma=s, init_dist=pm.Normal.dist(0, s), steps=N - 1), lambda: WALK),
    "running sum": (lambda s: pt.cumsum(s * normal("z", N)), lambda: WALK),
    "summed twice": (lambda s: s * normal("z", N).cumsum().cumsum() / 50, lambda: np.tri(N) @ WALK @ np.tri(N).T / 2500),
    "autoregression": (lambda s: pm.AR("u", [0.8], s, init_dist=pm.Normal.dist(0, s / 0.6), steps=N - 1), lambda: 0.8**LAGS / 0.36),
    "CAR": (lambda s: pm.CAR("u", np.zeros(N), sparse.csr_matrix(PATH), 0.9, 1 / s**2), lambda: np.linalg.inv(np.diag(PATH.sum(0)) - 0.9 * PATH)),
    "ICAR": (icar, icar_covariance),
    "latent GP": (lambda s: pm.gp.Latent(cov_func=s**2 * pm.gp.cov.ExpQuad(1, 1.0)).prior("f", X[:, None], jitter=1e-9), lambda: KERNEL),
    "basis functions": (hsgp, lambda: (b := np.sin(np.outer(X + 1, np.arange(1, 13)) / 3) / np.arange(1, 13)) @ b.T),
    "zero sum": (lambda s: pm.ZeroSumNormal("u", s, shape=30)[ONE], lambda: same(ONE) - 1 / 30),
    "indicators": (lambda s: np.eye(30)[ONE] @ normal("u", 30, s), lambda: 1.0 * same(ONE)),
}  # fmt: skip


@pytest.mark.parametrize("kind", EFFECTS)
def test_the_integral_and_its_gradient(kind):
    effect, covariance = EFFECTS[kind][0], EFFECTS[kind][1]()
    with pm.Model() as model:
        mean, scale, noise = pm.Normal("mean"), pm.HalfNormal("scale"), pm.HalfNormal("noise")
        pm.Normal("y", mean + effect(scale), noise, observed=Y)
    marginal = Marginal(verified_density(model), "mle")

    def exact(p):
        spread = p[1] ** 2 * covariance + p[2] ** 2 * np.eye(N)
        return stats.multivariate_normal.logpdf(Y, np.full(N, p[0]), spread)

    point, other = np.array([0.3, 0.4, 0.6]), np.array([-0.2, 0.1, 0.9])
    value, gradient = marginal.integrator.value_and_gradient(marginal.fill(point))
    assert marginal.integrator.is_exact
    # PyMC leaves a constant out of some of these densities.
    assert value - marginal.objective.value(other) == close(exact(point) - exact(other), 1e-6)
    slopes = [(exact(point + h) - exact(point - h)) / 2e-4 for h in 1e-4 * np.eye(3)]
    assert gradient[marginal.kept] == close(slopes, 1e-4, 1e-4)
    marginal.verify(point)


def test_a_walk_of_thirty_thousand_steps_matches_the_kalman_filter():
    rng = np.random.default_rng(1)
    y = rng.normal(0, 0.2, 30_000).cumsum() + rng.normal(size=30_000)
    with pm.Model() as model:
        level = pm.Flat("first") + (pm.HalfNormal("q") * normal("z", len(y) - 1)).cumsum()
        pm.Normal(
            "y", pt.concatenate([model["first"][None], level]), pm.HalfNormal("s"), observed=y
        )
    fit = bvm.fit_mle(model, reml=True, profile=False)
    filtered = sm.tsa.UnobservedComponents(y, "local level", use_exact_diffuse=True)
    found = [fit["s"].value ** 2, fit["q"].value ** 2]
    assert abs(filtered.score(found) * [0.01, 0.001]).max() < 1e-3  # per standard error, roughly
    assert fit["first"].value == close(filtered.smooth(found).smoothed_state[0, 0], 1e-6)


def crossed():
    with pm.Model() as model:
        first = pm.Deterministic("a", pm.HalfNormal("sa") * normal("za", 30))
        mean = pm.Flat("b", shape=2) @ np.array([np.ones(N), X])
        pm.Normal(
            "y", mean + first[ONE] + normal("c", 8, pm.HalfNormal("sc"))[TWO], 0.5, observed=Z
        )
    return model


Z, DESIGN = Y + RNG.normal(size=30)[ONE] + RNG.normal(size=8)[TWO], np.c_[np.ones(N), X]


def restricted(sa, sc):
    """The restricted log likelihood, the coefficients, and the first effects' means."""
    inverse = np.linalg.inv(sa**2 * same(ONE) + sc**2 * same(TWO) + 0.25 * np.eye(N))
    b = np.linalg.solve(information := DESIGN.T @ inverse @ DESIGN, DESIGN.T @ inverse @ Z)
    miss, logs = Z - DESIGN @ b, np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(information)[1]
    value = (logs - miss @ inverse @ miss - (N - 2) * np.log(2 * np.pi)) / 2
    return value, b, sa**2 * np.eye(30)[ONE].T @ inverse @ miss


def test_reml_with_crossed_effects():
    known = optimize.minimize(lambda p: -restricted(*p)[0], [1, 1])
    fit = bvm.fit_mle(crossed(), reml=True)
    assert fit.log_likelihood == close(-known.fun, 1e-8)
    assert [fit["sa"].value, fit["sc"].value] == close(list(known.x), 1e-4)
    _, b, effects = restricted(*known.x)
    assert [fit[x].value for x in ("b[0]", "b[1]", "a[3]")] == close([*b, effects[3]], 1e-4)
    assert (fit["b[0]"].interval, fit["sa"].interval) == ("wald", "profile")


def test_reml_without_effects_divides_by_the_degrees_of_freedom():
    with pm.Model() as model:
        pm.Normal("y", DESIGN @ pm.Normal("b", shape=2), pm.HalfNormal("s"), observed=Y)
    fit, known = bvm.fit_mle(model, reml=True), sm.OLS(Y, DESIGN).fit()
    assert [fit["s"].value, fit["b[1]"].error] == close([known.scale**0.5, known.bse[1]], 1e-6)


def test_reml_is_refused_where_it_means_nothing():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=3)
    with pytest.raises(bvm.InputError, match="no parameter is a coefficient"):
        bvm.fit_mle(model, reml=True)


def test_the_posterior_of_crossed_effects_matches_quadrature():
    grid = [(a, c) for a in np.linspace(0.5, 1.8, 16) for c in np.linspace(0.2, 2.8, 24)]
    found = [restricted(*each) for each in grid]
    logs = np.array([value for value, _, _ in found]) - np.square(grid).sum(axis=1) / 2
    rows = [
        [*scales, b[1], effects[3]] for scales, (_, b, effects) in zip(grid, found, strict=True)
    ]
    result = bvm.compare(crossed())
    means = np.average(rows, axis=0, weights=np.exp(logs - logs.max()))
    for label, mean in zip(("sa", "sc", "b[1]", "a[3]"), means, strict=True):
        assert_mean(result.posterior, label, mean)
    assert result.posterior.sampling.sampler == "independence Metropolis"
    assert codes(result) <= {"latent_integrated", "prior_sensitive"}
    assert "za (30" in repr(result)
    assert "za[3]" not in repr(result)
    assert "za[3]" in repr(result.with_effects())


def test_the_explanation_names_the_forgetting_of_coefficients():
    means = np.array([-3.0, -1, 0, 1, 3])
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("u", pm.Flat("m"), pm.HalfNormal("s", 9), shape=5), 1, observed=means
        )
    sentence = bvm.compare(model).explain().explanations["s"].sentence
    assert (
        f"REML allows for that, as the posterior does, and gives {(means.var(ddof=1) - 1) ** 0.5:.1f}"
        in sentence
    )


def test_many_rows_are_reduced_to_a_few_for_each_group():
    rng = np.random.default_rng(2)
    group, x, weights = rng.integers(25, size=6000), rng.normal(size=6000), rng.uniform(1, 2, 6000)
    y = rng.normal(size=25)[group] * (1 + x) + rng.normal(size=25)[group] + rng.normal(0, weights)
    with pm.Model() as model:
        a, scales = pm.Normal("a"), pm.HalfNormal("s", shape=3)
        effects = (scales[:2] * normal("z", (25, 2)))[group] * np.c_[np.ones(6000), x]
        pm.Normal("y", a + 0.1 * x + effects.sum(axis=1), scales[2] * weights, observed=y)
    density, point = verified_density(model), np.array([0.2, 1.1, 0.9, 1.05])
    assert density.joint("mle").pattern.shape[0] <= 25 * 3 + 50
    for data in (y, y[::-1]):
        expected = 0
        for rows in (group == at for at in range(25)):
            spread = (
                1.1**2 + 0.9**2 * np.outer(x[rows], x[rows]) + np.diag((1.05 * weights[rows]) ** 2)
            )
            expected += stats.multivariate_normal.logpdf(data[rows], 0.2 + 0.1 * x[rows], spread)
        assert Marginal(density.with_data({"y": data}), "mle").objective.value(point) == close(
            expected, 1e-10
        )


@pytest.mark.parametrize("vanishing", ["q", "s"])
def test_a_walk_whose_steps_or_noise_vanish(vanishing):
    steps = np.random.default_rng(0).normal(size=61)
    y = np.diff(steps) if vanishing == "q" else (steps[1:] + steps[:-1]).cumsum()
    with pm.Model() as model:
        first = pm.Normal.dist(0, 5)
        level = pm.GaussianRandomWalk("u", sigma=pm.HalfNormal("q"), init_dist=first, steps=59)
        pm.Normal("y", level, pm.HalfNormal("s"), observed=y)

    def cost(q, s):
        spread = 25 + q**2 * (WALK[:60, :60] - 1) + s**2 * np.eye(60)
        return -stats.multivariate_normal.logpdf(y, cov=spread)

    def profile(level):
        pair = (lambda x: (level, x)) if vanishing == "q" else (lambda x: (x, level))
        return optimize.minimize_scalar(lambda x: cost(*pair(x)), bounds=(0.1, 5)).fun

    fit = bvm.fit_mle(model)
    assert (fit[vanishing].value, fit[vanishing].low) == (0, 0)
    assert fit.log_likelihood == close(-profile(0), 0, 1e-5)
    assert profile(fit[vanishing].high) - profile(0) == close(1.920729, 0, 1e-4)
    assert codes(fit) == {"at_boundary", "latent_integrated"}


def test_a_tiny_precision_is_not_taken_for_a_vanished_scale():
    with pm.Model() as model:
        effects = pm.Normal("u", 0, tau=pm.Gamma("t", 1e-3, 1e-3), shape=30)
        pm.Normal("y", effects[ONE], tau=pm.Gamma("n", 1e-3, 1e-3), observed=3e4 * Z)

    def cost(p):
        return -stats.multivariate_normal.logpdf(
            Z, cov=p[0] ** 2 * same(ONE) + p[1] ** 2 * np.eye(N)
        )

    fit, known = bvm.fit_mle(model), optimize.minimize(cost, [1, 1]).x
    assert [fit["t"].value ** -0.5, fit["n"].value ** -0.5] == close(list(3e4 * known), 1e-4)


def test_reml_keeps_to_the_priors_support():
    def fitted(slope, ordered):
        with pm.Model() as model:
            scale, noise = pm.HalfNormal("t"), pm.HalfNormal("s")
            bvm.prior_term("order", pt.switch(scale < ordered * noise, 0, -np.inf))
            pm.Normal("y", slope() * X + normal("u", 30, scale)[ONE], noise, observed=Z)
        return bvm.fit_mle(model, reml=True, profile=False, start={"t": 0.1})

    fit = fitted(lambda: pm.Normal("b"), 0.3)
    assert fit["t"].value <= 0.3 * fit["s"].value
    fit = fitted(lambda: pm.Uniform("b", 1, 5), 99)
    assert np.isnan(fit["b"].value)
    assert "outside its prior's range" in fit.findings[0].message


def test_an_icar_field_with_a_free_sigma_is_named():
    with pm.Model() as model:
        pm.Normal(
            "y", pm.ICAR("u", PATH[:20, :20].astype(int), pm.HalfNormal("t")), 1, observed=Y[:20]
        )
    assert "model_error" in codes(bvm.fit_map(model))
