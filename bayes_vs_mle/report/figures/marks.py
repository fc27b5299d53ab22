"""Marks that several figures share: intervals that may be open, and smoothed draws."""

from collections.abc import Iterable
from math import isfinite, isnan

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from scipy.interpolate import make_smoothing_spline
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtri

from bayes_vs_mle.report.figures.style import OVERHANGING, Key
from bayes_vs_mle.results.estimate import Estimate

type Span = tuple[float, float]


def span_of(values: Iterable[float], margin: float = 0.06) -> Span:
    """Limits that hold the finite values."""
    finite = [value for value in values if isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    extra = margin * (high - low) if high > low else abs(low) / 2 or 1.0
    return low - extra, high + extra


def span_of_estimates(estimates: Iterable[Estimate]) -> Span:
    return span_of(mark for e in estimates for mark in (e.value, e.low, e.high))


def bulk(values: np.ndarray) -> Span:
    """Limits that hold all the values, unless a few far ones would hide the rest."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return span_of([])
    first, third = np.quantile(finite, [0.15, 0.85])
    near = abs(finite - (first + third) / 2) <= (3.5 * (third - first) or np.inf)
    return span_of([finite[near].min(), finite[near].max()] if near.any() else finite)


def interval(axes: Axes, y: float, estimate: Estimate, key: Key, weight: float = 1.8) -> None:
    """A bar and a marker within the current x limits; an arrowhead where it runs beyond them.

    The bar of an estimate that is itself out of view ends in an open arrowhead.
    """
    left, right = axes.get_xlim()
    ends = np.clip([estimate.low, estimate.high], left, right)
    axes.plot(ends, [y, y], color=key.colour, linewidth=weight, solid_capstyle="butt")
    for edge, head, beyond, gone in (
        (left, "<", estimate.low < left, estimate.value < left),
        (right, ">", estimate.high > right, estimate.value > right),
    ):
        if beyond or gone:
            face = "white" if gone else key.colour
            axes.plot(edge, y, head, color=key.colour, mfc=face, markersize=6, **OVERHANGING)
    if not isnan(estimate.value) and left <= estimate.value <= right:
        axes.plot(estimate.value, y, **key.dots(), zorder=3)


def smoothed(draws: np.ndarray, window: Span) -> tuple[np.ndarray, np.ndarray]:
    """ArviZ's density of the draws in and near `window`, with its peak at one.

    It ends at the outermost draws, so it never spills over a bound.
    """
    reach = window[1] - window[0]
    near = draws[(draws > window[0] - reach / 2) & (draws < window[1] + reach / 2)]
    if near.size < 10 or np.ptp(near) == 0:
        return np.zeros(0), np.zeros(0)
    low, size = near.min(), np.ptp(near)
    standard = (near - low) / size
    # Two distant peaks need a narrow kernel; one peak looks ragged with it.
    crowded = np.histogram(standard, 12)[0][3:-3].min() < near.size / 2000
    grid, heights, width = array_stats.kde(
        standard, bw="isj" if crowded else "scott", bw_fct=1.7, grid_len=256
    )
    # Adding back what a second smoothing would remove keeps the curve from looking too wide.
    heights = np.maximum(2 * heights - gaussian_filter1d(heights, float(width) * len(grid)), 0)
    grid = low + size * np.linspace(0, 1, len(grid))
    if max(heights[0], heights[-1]) > 0.15 * heights.max() and (sharp := _from_spacings(near)):
        grid, heights = sharp
    return np.r_[grid[0], grid, grid[-1]], np.r_[0, heights / heights.max(), 0]


def _from_spacings(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """A density from the gaps between quantiles. A kernel would round off a peak on an edge."""
    shares = (1 - np.cos(np.linspace(0, np.pi, 41))) / 2
    edges = np.quantile(draws, shares)
    if not np.diff(edges).all():
        return None
    # Smoothing along rank plus position is narrow where draws crowd and wide where they are few.
    along, masses = shares + (edges - edges[0]) / np.ptp(edges), np.diff(shares)
    logs = np.log(masses / np.diff(edges))
    if max(logs[:2].mean(), logs[-2:].mean()) < np.quantile(logs, 0.8) - 1:
        along += 0.3 * ndtri(np.clip(shares, 2e-4, 1 - 2e-4))  # A steep flank, not an edge.
    spline = make_smoothing_spline((along[1:] + along[:-1]) / 2, logs, masses, lam=3e-4)
    at = np.linspace(along[0], along[-1], 120)
    return np.interp(at, along, edges), np.exp(spline(at))


def beyond(values: np.ndarray, window: Span) -> float:
    """The share of the values that lie outside `window`."""
    return float(np.mean((values < window[0]) | (values > window[1]))) if values.size else 0.0
