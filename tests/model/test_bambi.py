"""Bambi models as targets, against statsmodels and Bambi's own log density."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from checks import close, codes
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayes_vs_mle as bvm
from bayes_vs_mle.bambi_models import as_pymc

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(2, 5, 144), "g": np.repeat(list("abcdefghijkl"), 12)})
TABLE["kind"], TABLE["years"] = np.tile(list("pqr"), 48), RNG.uniform(1, 3, 144)
TABLE["y"] = 10 + 2 * TABLE.x + RNG.normal(size=12).repeat(12) + RNG.normal(size=144)
TABLE["count"] = RNG.negative_binomial(3, 3 / (3 + TABLE.years * np.exp(0.3 * TABLE.x)))
TABLE["hit"], TABLE["grade"] = (TABLE["count"] > 5) * 1, np.minimum(TABLE["count"] // 4, 2)


@pytest.mark.parametrize(
    ("formula", "family", "theirs"),
    [
        ("y ~ x + kind", "gaussian", sm.families.Gaussian()),
        ("y ~ bs(x, df=4) + years", "gaussian", sm.families.Gaussian()),
        ("hit ~ x * kind", "bernoulli", sm.families.Binomial()),
        ("count ~ x + offset(np.log(years))", "poisson", sm.families.Poisson()),
        ("y ~ x", "gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_a_glm_has_the_plain_intercept(formula, family, theirs):
    fixed, offset, _ = formula.partition(" + offset")
    known = smf.glm(fixed, TABLE, family=theirs, offset=np.log(TABLE.years) if offset else None)
    link = "log" if family == "gamma" else None
    fit = bvm.fit_mle(bmb.Model(formula, TABLE, family=family, link=link), profile=False)
    assert fit["Intercept"].value == close(known.fit(tol=1e-12).params["Intercept"], 1e-5)
    assert not fit.findings


def test_several_responses_have_an_intercept_each():
    table = TABLE.assign(grade=pd.Categorical(TABLE.grade, ordered=True))
    fit = bvm.fit_mle(bmb.Model("grade ~ x + kind", table, family="categorical"), profile=False)
    known = smf.mnlogit("grade ~ x + kind", TABLE).fit(disp=0).params.loc["Intercept"]
    assert [fit["Intercept[1]"].value, fit["Intercept[2]"].value] == close(list(known), 1e-5)
    fit = bvm.fit_mle(bmb.Model("grade ~ x", table, family="cumulative"), profile=False)
    assert fit.log_likelihood == close(
        OrderedModel(TABLE.grade, TABLE[["x"]], distr="logit").fit(disp=0, method="newton").llf,
        1e-7,
    )


@pytest.mark.parametrize("prior", [None, bmb.Prior("Uniform", lower=0, upper=50)])
def test_the_prior_stays_on_the_centred_intercept(prior):
    model = bmb.Model("y ~ x", TABLE, priors={"Intercept": prior} if prior else None)
    fit = bvm.fit_map(model)
    centred = fit["Intercept"].value + fit["x"].value * TABLE.x.mean()
    inner = bvm.fit_map(model.backend.model)
    assert "Intercept" not in inner
    assert [inner["Intercept_centred"].value, inner["x"].value] == close(
        [centred, fit["x"].value], 1e-6
    )
    assert "Intercept" in model.backend.model.named_vars


def test_group_effects_and_bambis_own_predictions():
    model = bmb.Model("y ~ x + (1|g)", TABLE)
    result, known = (
        bvm.compare(model),
        smf.mixedlm("y ~ x", TABLE, groups="g").fit(reml=False, gtol=1e-9),
    )
    assert result.mle.log_likelihood == close(known.llf, 1e-7)
    assert result.mle["Intercept"].value == close(known.params["Intercept"], 1e-5)
    assert codes(result) == {"latent_integrated"}
    means = model.predict(result.posterior.draws, data=TABLE[:5], inplace=False).posterior["mu"]
    assert means.mean(["chain", "draw"]).values == close(known.fittedvalues[:5].to_numpy(), 0, 0.1)
    assert len(repr(result).splitlines()) < 40
    restricted = smf.mixedlm("y ~ x", TABLE, groups="g").fit(gtol=1e-9)
    assert bvm.fit_mle(model, reml=True).log_likelihood == close(restricted.llf, 1e-7)


def test_a_model_of_the_noise_has_its_own_intercept():
    model = bmb.Model(bmb.Formula("y ~ x", "sigma ~ x"), TABLE)
    names = {rv.name for rv in as_pymc(model).free_RVs}
    assert names == {"Intercept", "x", "sigma_Intercept", "sigma_x"}
    fit = bvm.fit_mle(model, profile=False)
    scaled = (TABLE.y - fit["Intercept"].value - fit["x"].value * TABLE.x) / np.exp(
        fit["sigma_Intercept"].value + fit["sigma_x"].value * TABLE.x
    )
    assert (scaled**2).mean() == close(1, 1e-6)


def test_a_potential_applies_to_the_centred_intercept_as_in_bambi():
    shifted = TABLE.assign(x=TABLE.x + 100)
    potentials = [("Intercept", lambda x: pt.switch(x > 0, 0, -np.inf))]
    fit = bvm.fit_mle(bmb.Model("y ~ x", shifted, potentials=potentials), profile=False)
    assert fit["Intercept"].value == close(
        smf.ols("y ~ x", shifted).fit().params["Intercept"], 1e-6
    )
