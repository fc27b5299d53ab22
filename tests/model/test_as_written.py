"""The density that is solved is the model's own, whatever the model is made of."""

import gc
import math
import tracemalloc
import warnings

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import scipy.sparse
from checks import assert_mean, close, codes, limits
from scipy import integrate, optimize, stats
from scipy.interpolate import interp1d

import bayes_vs_mle as bvm
from bayes_vs_mle.backend.tape import record
from bayes_vs_mle.mcmc.pymc_steps import model_with_data
from bayes_vs_mle.model.reading import read_density

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

X = np.random.default_rng(0).normal(size=20)
Y = 1 + 2 * X + np.random.default_rng(1).normal(size=20)


def black_box(function):
    return pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(
        lambda x: np.asarray(function(float(x)), float)
    )


def with_mean(mean, data=Y, spread=10):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("a", 0, spread)), 1, observed=data)
    return model


def assert_maximum(fit, log_likelihood, start):
    best = optimize.minimize(
        lambda p: -log_likelihood(*p), list(start.values()), method="Nelder-Mead", tol=1e-10
    )
    assert [*(fit[name].value for name in start), fit.log_likelihood] == close([*best.x, -best.fun])


def test_missing_entries_of_a_joint_distribution_are_integrated_out():
    data = np.c_[X, np.where(X > 0, np.nan, Y / 2)]
    with pm.Model() as model:
        rho, mu = pm.Uniform("rho", -1, 1), pm.Flat("mu")
        pm.MvNormal("y", pt.stack([0, mu]), pt.stack([[1, rho], [rho, 1]]), observed=data)

    def log_likelihood(rho, mu):
        second = stats.norm.logpdf(data[:, 1], mu + rho * X, np.sqrt(1 - rho**2))
        return stats.norm.logpdf(X).sum() + np.nansum(second)

    assert_maximum(bvm.fit_mle(model), log_likelihood, {"rho": 0.5, "mu": 0})


def test_gaps_in_a_random_walk_are_integrated_out():
    walk, kept = np.cumsum(X), np.setdiff1d(np.arange(20), [4, 5, 11])
    with pm.Model() as model:
        seen = np.where(np.isin(np.arange(20), kept), walk, np.nan)
        first = pm.Normal.dist()
        pm.GaussianRandomWalk("y", 0, pm.HalfFlat("s"), init_dist=first, steps=19, observed=seen)
    steps = np.diff(walk[kept]) / np.sqrt(np.diff(kept))
    assert bvm.fit_mle(model)["s"].value == close(np.sqrt(np.mean(steps**2)))


@pytest.mark.parametrize("centre", [-1, 0, 2])
def test_the_scale_of_an_effect_stays_positive(centre):
    data = np.array([-0.5, 0.2, 0.9, -0.4])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0, pm.Normal("tau", centre, 2), shape=4), 1, observed=data)
    result = bvm.compare(model)
    grid = np.linspace(0, 15, 3000)
    weights = stats.norm.pdf(data[:, None], 0, np.hypot(1, grid)).prod(0)
    weights *= stats.norm.pdf(grid, centre, 2)
    assert_mean(result.posterior, "tau", np.average(grid, weights=weights), spread=0.003)
    assert (result.mle["tau"].value, codes(result.mle)) == (0, {"at_boundary", "latent_integrated"})


def test_a_computed_scale_of_an_effect_stays_positive():
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.Normal("tau") - 0.5, shape=4)
        pm.Normal("y", effects, 1, observed=[-3, -1, 1, 3])
    assert bvm.fit_posterior(model).sampling.of("tau").min() > 0.5


@pytest.mark.parametrize(
    "link", [lambda r: r, lambda r: pt.maximum(r - 0.3, 0) * 0.99 / 0.69], ids=["", "region"]
)
def test_a_link_between_effects_that_vanishes_at_the_start_is_found(link):
    data = np.cumsum(X)[:12] + 2
    lags = abs(np.subtract.outer(np.arange(12), np.arange(12)))
    with pm.Model() as model:
        rho = pm.Deterministic("rho", link(pm.Uniform("r", -0.99, 0.99)))
        u = pm.Flat("u", shape=12)
        bvm.likelihood_term("chain", pm.logp(pm.Normal.dist(rho * u[:-1], 1), u[1:]))
        bvm.likelihood_term("first", pm.logp(pm.Normal.dist(0, (1 - rho**2) ** -0.5), u[0]))
        pm.Normal("y", u, 1, observed=data)

    def log_likelihood(rho):
        rho = min(rho, 0.99)
        return stats.multivariate_normal(cov=rho**lags / (1 - rho**2) + np.eye(12)).logpdf(data)

    assert_maximum(bvm.fit_mle(model, latent=["u"], profile=False), log_likelihood, {"rho": 0.9})


def test_names_play_no_part():
    with pm.Model() as model:
        mean = pm.Normal("y_unobserved")
        pm.Normal("y_observed", pm.Deterministic("y", mean + 0), 1, observed=Y)
    fit = bvm.fit_mle(model)
    assert (fit["y"].value, fit.findings) == (close(Y.mean()), ())


def test_a_potential_without_parameters_withholds_nothing():
    with with_mean(lambda a: a) as model:
        pm.Potential("number", pt.as_tensor(3.0))
        pm.Potential("of the data", pm.Data("x", X).sum() + model["y"].sum())
        pm.Potential("of a shape", pt.zeros_like(model["a"]) + 1)
        bvm.likelihood_term("counted", 2.0)
    fit = bvm.fit_mle(model)
    assert fit.log_likelihood == close(stats.norm.logpdf(Y, Y.mean()).sum() + 2)
    assert fit.findings == ()
    study = bvm.repeat(model, truth="prior", repeats=4, methods=["mle"])
    assert np.isfinite(study.replicates.estimates["mle"]).all()


MEANS = {
    "minus infinity": lambda a: pt.switch(pt.isneginf(pm.Data("x", [-np.inf, 0]) + a), a, a + 0),
    "exp is zero": lambda a: a * pt.eq(pt.exp(a + np.array([-np.inf])), 0),
    "complex data": lambda a: a * pt.abs(pm.Data("x", [0.6]) + 0.8j),
    "complex parameter": lambda a: pt.imag((2 + 1j) * a),
    "ifelse": lambda a: pytensor.ifelse(a > 0, a, 2 * a),
    "branch not taken": lambda a: pytensor.ifelse(a > -50, a, black_box(lambda x: [][0])(a) + 0),
    "median": lambda a: pt.median(a + np.array([-1, 0, 3])),
    "sparse": lambda a: pytensor.sparse.structured_dot(
        pytensor.sparse.as_sparse_variable(scipy.sparse.csr_matrix([[0.25, 0.75]])),
        a * np.ones((2, 1)),
    )[0],
    "crossed clip": lambda a: a * pt.clip(a - 100, 1, 0),
    "many terms": lambda a: pt.add(*(a / 40 + pm.Data(f"x{i}", 0.0) for i in range(40))),
    "singular start": lambda a: pt.linalg.inv(pt.linalg.inv(pt.stack([[a, 0], [0, 1]])) + 0)[0, 0],
    "outside a domain": black_box(lambda x: math.exp(math.log(x + 5)) - 5),
}


@pytest.mark.parametrize("name", MEANS)
def test_a_mean_that_equals_its_parameter(name):
    fit = bvm.fit_mle(with_mean(lambda a: MEANS[name](a).ravel()[0]))
    assert [fit["a"].value, fit["a"].error] == close([Y.mean(), 20**-0.5], 1e-4)


def test_an_operation_with_compiled_code_only():
    from pytensor.link.numba.dispatch import basic, numba_funcify

    class Halve(pytensor.graph.Op):
        itypes = otypes = (pt.dvector,)

        def perform(self, node, inputs, outputs):
            raise NotImplementedError

    numba_funcify.register(Halve)(lambda op, **_: basic.numba_njit(lambda x: x / 2))
    model = with_mean(lambda a: Halve()(a * pm.Data("ones", np.ones(20))))
    assert bvm.fit_mle(model)["a"].value == close(2 * Y.mean())


@pytest.mark.parametrize(
    "mean",
    [
        lambda a: pt.clip(a, 1, -1),
        lambda a: pt.dot(pt.stack([a, a, -a]) > 0, np.ones((3, 2), bool))[0] * a,
        lambda a: pt.arange(3)[1].set(2.7 * a).sum() * a,
    ],
    ids=["crossed clip", "boolean dot", "floats set into integers"],
)
def test_tapes_keep_pytensors_corner_cases(mean):
    model = with_mean(mean)
    density, known = read_density(model), model.compile_logp(mode="FAST_COMPILE")
    program = density.blueprint.objectives.value("posterior")
    for a in (-1.6, 0.3, 1.6):
        for function in (density.bound(program), record(program, density.data, 1, np.inf)):
            assert function(np.array([a]))[0] == close(known({"a": a}), 1e-12)


def test_a_sparse_car_field():
    ring = np.roll(np.eye(8), 1, 0) + np.roll(np.eye(8), -1, 0)
    with pm.Model() as model:
        field = pm.CAR("u", np.zeros(8), scipy.sparse.csr_matrix(ring), 0.5, pm.HalfFlat("tau"))
        pm.Normal("y", field, 1, observed=Y[:8])

    def log_likelihood(tau):
        covariance = np.linalg.inv(tau * (2 * np.eye(8) - 0.5 * ring)) + np.eye(8)
        return stats.multivariate_normal(cov=covariance).logpdf(Y[:8])

    best = optimize.minimize_scalar(lambda tau: -log_likelihood(tau), bounds=(0.01, 9))
    assert bvm.fit_mle(model, profile=False)["tau"].value == close(best.x, 1e-3)


def test_infinite_bounds_in_data():
    with pm.Model() as model:
        low = pm.Normal("low", -5, 1)
        a = pm.TruncatedNormal("a", 0, 9, lower=low, upper=pm.Data("top", np.inf))
        pm.Normal("z", low, 1, observed=-4)
        limit = pm.Data("limit", np.where(X > 0, np.inf, 0.0))
        pm.Censored("y", pm.Normal.dist(a, 1), None, limit, observed=np.minimum(Y, limit.eval()))
    censored = (X <= 0) & (Y > 0)
    known = stats.CensoredData.right_censored(np.where(censored, 0, Y), censored)
    assert bvm.fit_mle(model)["a"].value == close(stats.norm.fit(known, fscale=1)[0], 1e-3)


def test_single_precision_loses_nothing():
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model() as model:
            mean = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * pm.Data("x", X + 30)
            pm.Normal("y", mean, pm.HalfNormal("s", 3), observed=Y)
        fit = bvm.compare(model).mle
    known = stats.linregress(X + 30, Y)
    assert [fit["b"].value, fit["b"].error] == close([known.slope, known.stderr * 0.9**0.5])


def test_single_precision_inside_composite_operations():
    def fit(precision):
        with pytensor.config.change_flags(floatX=precision), pm.Model() as model:
            x = np.linspace(0, 5, 10, dtype=precision)
            process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1)))
            process.marginal_likelihood("y", x[:, None], np.sin(x), sigma=0.2)
            length = bvm.fit_mle(model, profile=False)["length"]
        return [length.value, length.error]

    assert fit("float32") == close(fit("float64"))


def test_a_deterministic_that_is_not_finite():
    with with_mean(lambda a: a) as model:
        pm.Deterministic("z", model["a"] + np.array([0, np.inf, np.nan]))
    fit = bvm.fit_mle(model)
    assert (fit["z[0]"].error, fit["z[1]"].value, fit.findings) == (close(20**-0.5), np.inf, ())


@pytest.mark.falls_back
def test_infinite_edges_of_bins():
    edges, counts = np.array([-np.inf, -1, 0, 1, 2, np.inf]), [4, 10, 20, 12, 5]
    with pm.Model() as model:
        z = (edges - pm.Normal("mu", 0, 5)) / pm.HalfNormal("s", 5)
        pm.Multinomial("y", 51, pt.diff(pm.math.invprobit(z)), observed=counts)

    def log_likelihood(mu, s):
        return stats.multinomial.logpmf(counts, 51, np.diff(stats.norm.cdf(edges, mu, s)))

    fit = bvm.fit_mle(model)
    assert_maximum(fit, log_likelihood, {"mu": 0.5, "s": 1})
    assert fit.findings == ()


def test_missing_shares_withhold_the_mle_and_blame_no_data():
    shares = np.random.default_rng(0).dirichlet([2, 3, 4, 5], 6)
    shares[2, :2] = np.nan
    with pm.Model() as model:
        pm.Dirichlet("y", pm.HalfNormal("a", 10) * np.array([2, 3, 4, 5]), observed=shares)
    (finding,) = bvm.fit_mle(model).findings
    assert "no regular peak" in finding.message


def test_a_black_box_may_write_in_its_argument():
    @pytensor.wrap_py(itypes=[pt.dvector], otypes=[pt.dscalar])
    def doubled(values):
        values *= 2
        return np.asarray(values[0])

    with pm.Model() as model:
        pm.Normal("y", doubled(pm.Normal("a", 1, 5, shape=1)), 1, observed=Y)
    assert bvm.fit_mle(model)["a[0]"].value == close(Y.mean() / 2)


def test_named_dimensions():
    with pm.Model(coords={"kind": ["p", "q", "r"], "side": [0, 1], "row": range(20)}) as model:
        zeros = pmd.as_xtensor(np.zeros((3, 2)), dims=("kind", "side"))
        cells = pmd.Normal("cell", zeros, 5, dims=("side", "kind"))
        scale, contrast = (
            pmd.Uniform("s", 0.1, 9),
            pmd.ZeroSumNormal("z", 1, core_dims="kind", dims=("kind",)),
        )
        pmd.Normal("table", cells, 1, observed=zeros + np.float64(1.5))
        pmd.Normal("levels", contrast, 1, observed=pmd.as_xtensor([1.0, 2, 6], dims=("kind",)))
        mean = pmd.Deterministic("mean", pmd.Normal("b", 0, 9) * pmd.Data("x", X, dims="row"))
        pmd.Normal("y", mean, scale, observed=pmd.as_xtensor(Y, dims=("row",)))
        bvm.prior_term("wide", -scale)
    result, slope = bvm.compare(model), X @ Y / (X @ X)
    found = [result.mle[label].value for label in ("cell[1, q]", "z[r]", "b", "s", "mean[0]")]
    assert found == close([1.5, 3, slope, np.sqrt(np.mean((Y - slope * X) ** 2)), slope * X[0]])
    assert_mean(result.posterior, "z[r]", 1.5)


def test_a_sweep_finds_walls_that_the_first_data_kept_out_of_reach():
    def build(least):
        with pm.Model() as model:
            top = pm.Uniform("top", pm.Data("least", least), 10)
            pm.Uniform("y", 0, top, observed=[0.2, 0.5, 0.8, 1.0])
        return model

    swept = bvm.sweep(build(3.0), "least", [0.0]).table().iloc[0]
    assert [swept["value"], swept["high"]] == close([1, 0.05**-0.25], 0.02)


def test_draws_after_a_scan_are_fresh():
    with pm.Model() as model:
        start = pm.Normal.dist()
        u = pm.AR("u", pm.Uniform("rho", -1, 1, shape=1), 1, init_dist=start, shape=2000)
        pm.Normal("y", u, 1, observed=np.zeros(2000))
    density, rng = read_density(model), np.random.default_rng(0)
    first, second = (density.simulate(density.start, rng)["y"] for _ in range(2))
    shifted = [
        first[5:],
        *(y[5 - lag : 2000 - lag] for y in (first, second) for lag in range(1, 5)),
    ]
    assert abs(np.corrcoef(shifted)[0, 1:]).max() < 0.1
    assert first.var() == close(2, 0.15)


class TableError(Exception):
    pass


@pytest.mark.parametrize("kind", [TableError, ValueError, IndexError, RuntimeError])
@pytest.mark.parametrize("edge", [0.3, 0.7])
def test_the_users_exception_reaches_them(kind, edge):
    def lookup(x):
        if x > Y.mean() + edge:
            raise kind("expected a value, got past the table's end")
        return x

    with pytest.raises(kind, match="past the table's end") as caught:
        bvm.compare(with_mean(black_box(lookup)))
    assert "at a = " in caught.value.__notes__[0]


def test_the_users_exception_reaches_them_from_a_sampler():
    def lookup(x):
        if x > Y.mean() + 0.3:
            raise TableError
        return x

    with with_mean(black_box(lookup)) as model:
        effects = pm.Poisson("k", pm.Gamma("rate", 2, 2))  # It withholds the MAP.
        pm.Normal("z", effects, 1, observed=1)
    with pytest.raises(TableError):
        bvm.fit_posterior(model)
    with pytest.raises(TableError):
        bvm.repeat(with_mean(black_box(lookup)), truth={"a": 1.0}, repeats=9, methods=["mle"])


def test_an_exception_far_from_the_result_is_reported():
    fit = bvm.fit_mle(with_mean(black_box(interp1d([-8, 8], [-8, 8])), spread=100))
    assert limits(fit["a"]) == close(list(stats.norm.interval(0.95, Y.mean(), 20**-0.5)))
    (finding,) = fit.findings
    assert finding.code == "model_error"
    assert "ValueError" in finding.message


@pytest.mark.falls_back
def test_an_index_past_the_end_is_no_zero_likelihood():
    model = with_mean(lambda a: a + pm.Data("table", np.zeros(9))[abs(10 * a).astype(int)])
    with pytest.raises(bvm.InputError, match="IndexError"):
        bvm.fit_mle(model)


def test_many_integers_with_an_initial_value():
    with pm.Model() as model:
        shift = pm.Normal("a", initval=0.5) + 0 * pm.Bernoulli("z", 0.5, shape=9).sum()
        pm.Normal("y", shift, 1, observed=2.0)
    assert set(model_with_data(read_density(model)).named_vars) == {"a", "z", "y"}


def test_empty_arrays_beside_others():
    with with_mean(lambda a: a + pm.Normal("none", shape=0).sum()) as model:
        pm.Normal("unseen", model["a"], 1, observed=np.full(3, np.nan))
    assert bvm.fit_mle(model)["a"].value == close(Y.mean())


@pytest.mark.falls_back
def test_a_wrong_shape_is_no_zero_likelihood():
    with pm.Model() as model:
        change = pm.DiscreteUniform("k", 1, 19)
        mean = pt.concatenate([pt.zeros(change), pt.ones(pt.maximum(20 - change, 8))])
        pm.Normal("y", mean, 0.5, observed=np.arange(20) >= 16)
    with pytest.raises(bvm.InputError, match="ValueError"):
        bvm.fit_mle(model)


def test_failed_arithmetic_near_the_result_is_reported():
    fit = bvm.fit_mle(with_mean(black_box(lambda x: x / int(x < Y.mean() + 0.3))))
    assert fit["a"].value == close(Y.mean())
    assert "ZeroDivisionError" in fit.findings[0].message


def test_an_index_that_the_prior_rules_out_is_no_error():
    with pm.Model() as model:
        pm.Normal("y", pm.Data("table", [0.0, 1, 2])[pm.DiscreteUniform("k", 0, 2)], 1, observed=2)
    result = bvm.compare(model)
    assert result.mle["k"].value == 2
    assert "model_error" not in codes(result)


def test_probing_prints_nothing(capfd):
    def decay(rate):
        warnings.warn("ill-conditioned", scipy.linalg.LinAlgWarning, stacklevel=1)
        if abs(rate) > 2:
            warnings.warn(f"a rate of {rate} is absurd", stacklevel=1)
        return integrate.odeint(lambda y, _: rate * y**2, 1.0, [0, 0.2])[1, 0]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = bvm.fit_mle(with_mean(black_box(decay), data=np.full(400, 1.25)))
    assert fit["a"].value == close(1, 1e-3)
    assert (caught, *capfd.readouterr()) == ([], "", "")


@pytest.mark.parametrize("repeated", [False, True])
def test_a_finished_fit_keeps_no_data(repeated):
    def fit():
        x = np.random.default_rng(0).normal(size=100_000)
        with pm.Model() as model:
            if repeated:
                pm.Poisson("y", pt.exp(pm.Normal("b") * x.round()), observed=x > 0)
            else:
                pm.Normal("y", pm.Normal("b") * x, 1, observed=x[::-1])
        bvm.fit_mle(model)

    fit()
    tracemalloc.start()
    fit()
    fit()
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 600_000
