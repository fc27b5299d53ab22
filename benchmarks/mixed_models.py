"""The mixed models that lme4 and glmmTMB have fitted, as PyMC and Bambi users write them.

A folder holds one JSON file of results for each, which names its table of data.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from formulae import design_matrices

FORMS = ("centred", "non-centred", "formula")


@dataclass(frozen=True)
class Specification:
    """`groups` maps a column to the slopes that vary with it, beside its intercept."""

    response: str
    fixed: str
    groups: dict[str, tuple[str, ...]]
    family: str = "gaussian"
    correlated: bool = False


SPECIFICATIONS = {
    "dyestuff": Specification("Yield", "1", {"Batch": ()}),
    "dyestuff2": Specification("Yield", "1", {"Batch": ()}),
    "penicillin": Specification("diameter", "1", {"plate": (), "sample": ()}),
    "sleepstudy": Specification("Reaction", "Days", {"Subject": ("Days",)}, correlated=True),
    "sleepstudy_uncorrelated": Specification("Reaction", "Days", {"Subject": ("Days",)}),
    "cbpp": Specification("incidence", "C(period)", {"herd": ()}, "binomial"),
    "toenail": Specification("y", "treatment * time", {"patientID": ()}, "bernoulli"),
    "salamanders": Specification("count", "spp + mined", {"site": ()}, "zero-inflated"),
    "nile": Specification("value", "", {}),
    "verbagg": Specification(
        "y", "Anger + Gender + btype + situ", {"id": (), "item": ()}, "bernoulli"
    ),
    "insteval": Specification("y", "service", {"s": (), "d": (), "dept": ()}),
}
SPECIFICATIONS |= {
    "cbpp_agq25": SPECIFICATIONS["cbpp"],
    "toenail_agq100": SPECIFICATIONS["toenail"],
}


def read(folder: Path, name: str) -> tuple[dict[str, Any], pd.DataFrame]:
    known = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
    table = pd.read_csv(folder / known["data"]["csv"])
    if "outcome" in table:
        table["y"] = (table.outcome == "moderate or severe").astype(int)
    if "r2" in table:
        table["y"] = (table.r2 == "Y").astype(int)
    return known, table


def build(name: str, table: pd.DataFrame, form: str) -> Any:
    """None where Bambi cannot write the model."""
    if name == "nile":
        return None if form == "formula" else _local_level(table.value.to_numpy(float), form)
    spec = SPECIFICATIONS[name]
    return _formula(spec, table) if form == "formula" else _pymc(spec, table, form == "centred")


def _local_level(flows: np.ndarray, form: str) -> pm.Model:
    with pm.Model() as model:
        first, steps = pm.Normal("first_level", 1000, 1000), len(flows) - 1
        noise, drift = pm.HalfNormal("sd_observation", 500), pm.HalfNormal("sd_level", 500)
        if form == "centred":
            second = pm.Normal.dist(first, drift)
            later = pm.GaussianRandomWalk("level", sigma=drift, init_dist=second, steps=steps - 1)
        else:
            later = first + pt.cumsum(drift * pm.Normal("steps", shape=steps))
        pm.Normal("y", pt.concatenate([first[None], later]), noise, observed=flows)
    return model


def _pymc(spec: Specification, table: pd.DataFrame, centred: bool) -> pm.Model:
    y, x = table[spec.response].to_numpy(), design_matrices(spec.fixed, table).common.design_matrix
    unit, level = (y.std(), y.mean()) if spec.family == "gaussian" else (1.0, 0.0)
    with pm.Model() as model:
        eta = x @ pm.Normal("b", level * np.eye(x.shape[1])[0], 10 * unit, shape=x.shape[1])
        for column, slopes in spec.groups.items():
            index, levels = pd.factorize(table[column], sort=True)
            z = np.column_stack([np.ones(len(y)), *(table[each] for each in slopes)])
            effects = _effects(
                column, (len(levels), z.shape[1]), 3 * unit, spec.correlated, centred
            )
            eta = eta + ((effects[index] * z).sum(axis=1) if slopes else effects[index])
        if spec.family == "gaussian":
            pm.Normal("y", eta, pm.HalfNormal("sigma", 3 * unit), observed=y)
        elif spec.family == "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        elif spec.family == "binomial":
            pm.Binomial("y", table["size"].to_numpy(), logit_p=eta, observed=y)
        else:
            present = pt.sigmoid(-(x @ pm.Normal("zi", 0, 2.5, shape=x.shape[1])))
            alpha = pm.HalfNormal("alpha", 5)
            pm.ZeroInflatedNegativeBinomial("y", present, pt.exp(eta), alpha, observed=y)
    return model


def _effects(
    name: str, shape: tuple[int, int], unit: float, correlated: bool, centred: bool
) -> Any:
    if correlated:
        root = pm.LKJCholeskyCov("chol", n=shape[1], eta=2, sd_dist=pm.HalfNormal.dist(unit))[0]
        if centred:
            return pm.MvNormal(name, 0, chol=root, shape=shape)
        return pm.Deterministic(name, (root @ pm.Normal(f"z_{name}", shape=shape[::-1])).T)
    size = shape if shape[1] > 1 else shape[:1]
    scale = pm.HalfNormal(f"sd_{name}", unit, shape=size[1:])
    if centred:
        return pm.Normal(name, 0, scale, shape=size)
    return pm.Deterministic(name, scale * pm.Normal(f"z_{name}", shape=size))


def _formula(spec: Specification, table: pd.DataFrame) -> Any:
    import bambi

    if spec.correlated:
        return None
    groups = (f"({' + '.join(slopes) or 1}|{column})" for column, slopes in spec.groups.items())
    response = "p(incidence, size)" if spec.family == "binomial" else spec.response
    formula = f"{response} ~ {' + '.join([spec.fixed, *groups])}"
    if spec.family == "zero-inflated":
        both = bambi.Formula(formula, f"psi ~ {spec.fixed}")
        return bambi.Model(both, table, family="zero_inflated_negativebinomial")
    return bambi.Model(formula, table, family=spec.family)
