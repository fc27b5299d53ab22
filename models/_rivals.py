"""Recipes for a centre or a width that compete with the three methods."""

import numpy as np


def half_quartile_range(values: np.ndarray) -> float:
    """Half the distance between the quartiles, which is a Cauchy distribution's scale."""
    return float(np.ptp(np.quantile(values, [0.25, 0.75])) / 2)


def clipped_mean(values: np.ndarray, cut: float = 3) -> float:
    """The mean after repeatedly dropping values more than `cut` standard deviations from it."""
    while (far := abs(values - values.mean()) > cut * values.std()).any():
        values = values[~far]
    return float(values.mean())


def mixture_mean(values: np.ndarray, steps: int = 100) -> float:
    """The shared centre of a narrow and a wide Gaussian, fitted by expectation-maximisation."""
    centre, core = np.median(values), half_quartile_range(values)
    if core == 0:
        return float(centre)
    widths, shares = np.array([[core], [core + 3 * values.std()]]), np.array([[0.5], [0.5]])
    for _ in range(steps):
        log_weights = np.log(shares / widths) - ((values - centre) / widths) ** 2 / 2
        members = np.exp(log_weights - np.logaddexp(*log_weights)) + 1e-300
        centre = np.average(values, weights=(members / widths**2).sum(axis=0))
        shares = members.mean(axis=1, keepdims=True)
        variances = (members * (values - centre) ** 2).mean(axis=1, keepdims=True) / shares
        # The floor stops a component from collapsing onto one value.
        widths = np.maximum(np.sqrt(variances), core / 10)
    return float(centre)
