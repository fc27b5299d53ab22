"""Small pieces that several problems use to declare their data."""

from collections.abc import Iterable
from importlib.resources import files

import numpy as np
import pandas as pd

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.inputs import Column

AFTER_IVEZIC = "After Željko Ivezić's lecture on likelihood (LSSTC Data Science Fellowship, 2017)."
SIZES = (2, 5, 10, 20, 50, 100, 300)
VALUE_HEADERS = ("value", "x", "y")


def shipped(name: str) -> pd.DataFrame:
    """One of the tables in data/."""
    with (files(__package__) / "data" / name).open(encoding="utf-8") as file:
        return pd.read_csv(file)


def error_bars(default: object, optional: bool = False) -> Column:
    """The input for known standard errors."""
    return Column(
        default,
        "Known standard errors, or one for all",
        positive=True,
        shared=True,
        optional=optional,
        aliases=("error", "err", "se", "sigma", "sigma_y", "y_err", "y_error", "dy", "uncertainty"),
    )


def rounded(value: float, digits: int = 1) -> float:
    """A scale taken from the data, cut to a number that a report can state exactly."""
    return float(f"{value:.{digits}g}")


def multiples(centre: float, factors: Iterable[float] = (0.03, 0.1, 0.3, 1, 3, 10)) -> list[float]:
    """Slider positions on both sides of the current value."""
    return [rounded(centre * factor, 12) for factor in factors]


def need_spread(name: str, values: np.ndarray) -> None:
    """Refuse a predictor that cannot set the scale of a prior."""
    if not np.ptp(values, axis=0).any():
        raise InputError(f"{name} never varies, so it cannot predict anything")
