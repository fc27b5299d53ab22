"""The regression that `ridge` and `lasso` share; they differ only in the prior on beta."""

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.datasets import load_diabetes

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.inputs import Column, Columns, Number
from bayes_vs_mle.models._shared import need_spread

_X, _y = load_diabetes(return_X_y=True, as_frame=True)

CREDIT = "Diabetes data: Efron, Hastie, Johnstone and Tibshirani (2004), scaled by scikit-learn."
INPUTS = {
    "X": Columns(_X, "Predictors; the penalty treats their units as comparable"),
    "y": Column(_y, "Response", aliases=("target", "response")),
    "alpha": Number(None, "The penalty, as scikit-learn defines it", positive=True),
    "prior_scale": Number(None, "The prior's scale", positive=True, instead_of="alpha"),
    "noise_sd": Number(None, "The noise; by default the least-squares estimate", positive=True),
}


def regression(
    X: pd.DataFrame, y: np.ndarray, noise_sd: float, prior: type[pm.Distribution], scale: float
) -> pm.Model:
    """A linear model with a free intercept and `prior` on each coefficient."""
    with pm.Model(coords={"predictor": X.columns}) as model:
        intercept = pm.Flat("intercept")
        beta = prior("beta", 0, pm.Data("prior_scale", scale), dims="predictor")
        mean = intercept + pm.Data("X", X.to_numpy()) @ beta
        data = pm.Data("y", y)
        pm.Normal("response", mean, pm.Data("noise_sd", noise_sd), observed=data, shape=data.shape)
    return model


def typical_spread(X: pd.DataFrame) -> float:
    """The predictors' root-mean-square standard deviation."""
    need_spread("X", X.to_numpy())
    return float(np.sqrt(X.var(ddof=0).mean()))


def residual_noise(X: pd.DataFrame, y: np.ndarray) -> float:
    """The usual estimate sqrt(RSS / (n - p)); the spread of y if the fit is perfect."""
    if np.ptp(y) == 0:
        raise InputError("y never varies, so its noise cannot be estimated; set noise_sd")
    centred, y = (X - X.mean()).to_numpy(), y - y.mean()
    beta, _, rank, _ = np.linalg.lstsq(centred, y)
    rss, free = np.sum((y - centred @ beta) ** 2), len(y) - rank - 1
    return float(np.sqrt(rss / free) if free > 0 and rss > 1e-20 * (y @ y) else y.std())
