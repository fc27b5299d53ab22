"""Which variables are latent, however a model is written."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from checks import close, codes

import bayes_vs_mle as bvm
from bayes_vs_mle.model.reading import read_density

RNG = np.random.default_rng(0)
T, X, SQUARE = np.linspace(0, 2, 60), RNG.normal(size=(60, 20)), RNG.normal(size=(60, 60))
FEW, MANY = np.arange(60) % 4, np.arange(60) % 20


def z(shape=4, name="z"):
    return pm.Normal(name, shape=shape)


def s(name="s", **shape):
    return pm.HalfNormal(name, **shape)


def shared_array(noise):
    scales = s(shape=2)
    return scales[1] + (scales[0] * z())[FEW]


def in_a_loop(noise):
    scale = s()
    return pt.stack([scale * z((), f"z{at}") for at in range(4)])[FEW]


def also_unscaled(noise):
    fitted = X[:, :4] @ z()
    return fitted + s() * fitted[::-1]


def by_potential(noise):
    effects = pm.Flat("z", shape=4)
    bvm.prior_term("spread", pm.logp(pm.Normal.dist(0, s()), effects))
    return effects[FEW]


def innovations(noise):
    given = {"sequences": z(60), "outputs_info": pt.zeros(()), "non_sequences": s()}
    return pytensor.scan(lambda new, old, q: old / 2 + q * new, **given, return_updates=False)


MEANS = {
    "an offset": (lambda noise: (s() * z())[FEW], "z"),
    "scaled after indexing": (lambda noise: s() * T * z()[FEW], "z"),
    "a log scale": (lambda noise: pt.exp(z((), "log_s")) * z()[FEW], "z"),
    "a precision": (lambda noise: z()[FEW] / pt.sqrt(s()), "z"),
    "relative to the noise": (lambda noise: (noise * s() * z())[FEW], "z"),
    "scales in one array": (shared_array, "z"),
    "a scale for each class": (lambda noise: s(shape=2)[FEW % 2] * z()[FEW], "z"),
    "two parts with one scale": (lambda noise: s() * (z()[FEW] + 2 * z(4, "w")[FEW[::-1]]), "w z"),
    "a Cholesky factor": (lambda noise: (pm.LKJCholeskyCov("c", n=2, eta=1, sd_dist=pm.HalfNormal.dist())[0] @ z((2, 4)))[0, FEW], "z"),
    "a zero-sum offset": (lambda noise: (s() * pm.ZeroSumNormal("z", shape=4))[FEW], "z"),
    "spline weights": (lambda noise: X @ (s() * z(20)), "z"),
    "an HSGP": (lambda noise: pm.gp.HSGP([8], c=2, cov_func=s() * pm.gp.cov.ExpQuad(1, s("l"))).prior("f", T[:, None]), "f_hsgp_coeffs"),
    "offsets in a loop": (in_a_loop, "z0 z1 z2 z3"),
    "a true value for each row": (lambda noise: z((), "b") * z(60) + z((), "b2") * z(60, "w") ** 2, "w z"),
    "an ability for each subject": (lambda noise: z(20)[MANY] - z(3, "item")[np.arange(60) // 20], "z"),
    "a label for each row": (lambda noise: z(2)[pm.Categorical("k", [0.5, 0.5], shape=60)], "k"),
    "a walk with a scale in one array": (lambda noise: (lambda x: x[0] + pm.GaussianRandomWalk("w", sigma=x[1], init_dist=pm.Normal.dist(), steps=59))(s(shape=2)), "w"),
    "scales after indexing": (lambda noise: (z((4, 2))[FEW] * s(shape=2)).sum(axis=1), "z"),
    "a factor after indexing": (lambda noise: (z((4, 2))[FEW] @ s(shape=(2, 2)).T)[:, 0], "z"),
    "a factor by einsum": (lambda noise: pt.einsum("ij,gj->gi", s(shape=(2, 2)), z((4, 2)))[FEW, 0], "z"),
    "a masked offset": (lambda noise: pt.switch(T > 1, z()[FEW], 0) * s(), "z"),
    "a positive offset": (lambda noise: s() * s("z", shape=4)[FEW], "z"),
    "a horseshoe": (lambda noise: X @ (z(20) * s("local", shape=20) * s()), "z"),
    "a scale that is the noise": (lambda noise: pm.Normal("z", 0, noise, shape=4)[FEW], "z"),
    "the same non-centred": (lambda noise: (noise * z())[FEW], "z"),
    "a corrected mean": (lambda noise: pt.exp((t := s()) * z()[FEW] - t**2 / 2), "z"),
    "a prior as a Potential": (by_potential, "z"),
    "known spread beside an intercept": (lambda noise: z((), "mu") + z(13)[np.arange(60) % 13], "z"),
    "innovations of a scan": (innovations, "z"),
    "an amplitude times a curve": (lambda noise: s() * (1 + X[:, :4] @ z()), ""),
    "harmonics with phases": (lambda noise: X[:, :4] @ ((a := z()) * pt.cos(p := s(shape=4))) - X[:, 4:8] @ (a * pt.sin(p)), ""),
    "a conjugate prior by hand": (lambda noise: (X[:, :4] * pm.Normal("z", 0, noise, shape=4)).sum(axis=1), ""),
    "a handful of means": (lambda noise: z()[FEW], ""),
    "many coefficients": (lambda noise: X @ z(20), ""),
    "coefficients summed by hand": (lambda noise: (X * z(20)).sum(axis=1), ""),
    "as many coefficients as rows": (lambda noise: SQUARE @ z(60), ""),
    "coefficients of indicators": (lambda noise: np.eye(20)[MANY] @ z(20), ""),
    "a flat prior for each subject": (lambda noise: pm.Flat("z", shape=20)[MANY], ""),
    "a conjugate prior": (lambda noise: X @ pm.Normal("z", 0, noise, shape=20), ""),
    "that prior non-centred": (lambda noise: X @ (noise * z(20)), ""),
    "amplitudes of a decay": (lambda noise: z()[FEW] * pt.exp(-s() * T), ""),
    "those as a table": (lambda noise: (z((4, 1)) * pt.exp(-s() * T[:15])).ravel(), ""),
    "a proportional effect": (also_unscaled, ""),
    "shares of a total": (lambda noise: s() * pm.Dirichlet("z", np.ones(4))[FEW], ""),
    "a product of two numbers": (lambda noise: s() * z(()) * T, ""),
}  # fmt: skip


@pytest.mark.parametrize("kind", MEANS)
def test_what_is_latent(kind):
    mean, expected = MEANS[kind]
    with pm.Model() as model:
        noise = s("noise")
        pm.Normal("y", mean(noise), noise, observed=np.sin(T))
    assert sorted(rv.name for rv in read_density(model).roles.latent) == expected.split()


@pytest.mark.parametrize("seed", range(4))
def test_centred_and_non_centred_forms_give_one_answer(seed):
    rng = np.random.default_rng(seed)
    count, width = int(rng.integers(4, 14)), rng.choice([0.1, 3.0])
    group, x = np.repeat(np.arange(count), 6), rng.normal(size=6 * count)
    eta = 1 + 0.3 * x + rng.normal(0, rng.choice([0.05, 1.0]), count)[group]
    y = rng.poisson(np.exp(eta)) if seed % 2 else rng.normal(eta)

    def solved(centred):
        with pm.Model() as model:
            mu, tau = pm.Normal("mu", 0, width), pm.HalfNormal("tau", 3)
            means = pm.Normal("u", mu, tau, shape=count) if centred else mu + tau * z(count)
            eta = means[group] + pm.Normal("b", 0, 3) * x
            if seed % 2:
                pm.Poisson("y", pt.exp(eta), observed=y)
            else:
                pm.Normal("y", eta, pm.HalfNormal("sigma", 3), observed=y)
        return bvm.compare(model)

    one, other = solved(True), solved(False)
    assert codes(one) == codes(other)
    for method in ("mle", "map"):
        for label in ("mu", "tau", "b"):
            pair = [getattr(each, method)[label] for each in (one, other)]
            assert [pair[0].value, np.nan_to_num(pair[0].high)] == close(
                [pair[1].value, np.nan_to_num(pair[1].high)], 1e-4, 1e-5
            )
