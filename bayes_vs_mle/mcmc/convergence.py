"""Effective sample sizes and R-hat (Vehtari et al., 2021), for many quantities at once.

The numbers are ArviZ's. It takes one quantity at a time, which can cost more than the sampling.
Every function takes an array of (quantity, chain, draw).
"""

from functools import lru_cache

import numpy as np
import scipy.fft
from scipy.special import betaincinv, ndtr, ndtri

from bayes_vs_mle.numerics import Matrix, Vector
from bayes_vs_mle.runtime import shared_out, workers_for

_CELLS_AT_ONCE = 200_000  # few enough to stay in the processor's cache
_CELL_SECONDS = 2e-7  # estimated
_TAILS = (0.05, 0.95)  # as in the paper; ArviZ's default is (0.11, 0.89)


def ess_and_r_hat(series: np.ndarray) -> Matrix:
    """Three rows: bulk ESS, tail ESS and R-hat, which is NaN for a single chain."""
    step = max(_CELLS_AT_ONCE // series[0].size, 1)
    parts = [series[first : first + step] for first in range(0, len(series), step)]
    with np.errstate(all="ignore"):
        workers = workers_for(_CELL_SECONDS * series.size)
        return np.hstack(list(shared_out(_ess_and_r_hat, parts, workers)))


def tail_ess(series: np.ndarray) -> Vector:
    """The lower of the effective sample sizes of the two tails' quantiles."""
    ends = np.quantile(series, _TAILS, axis=(1, 2))
    return np.minimum(*(_share_ess(series, end) for end in ends))


def median_error(series: np.ndarray) -> Vector:
    """The Monte Carlo error of each median."""
    ordered = np.sort(series.reshape(len(series), -1))
    size = ordered.shape[1]
    half = _share_ess(series, np.median(ordered, axis=1)) / 2 + 1
    low, high = (betaincinv(half, half, chance) * size - 1 for chance in ndtr([-1, 1]))
    ends = np.floor(np.fmax(low, 0)), np.ceil(np.fmin(high, size - 1))
    lower, upper = (ordered[np.arange(len(series)), end.astype(int)] for end in ends)
    return (upper - lower) / 2


def _ess_and_r_hat(series: np.ndarray) -> Matrix:
    halves = _split(series)
    scores = _normal_scores(halves)
    r_hat = np.full(len(series), np.nan)
    if series.shape[1] > 1:
        folded = abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        r_hat = np.fmax(_r_hat(scores), _r_hat(_normal_scores(folded)))
    return np.array([_ess(scores), tail_ess(series), r_hat])


def _split(series: np.ndarray) -> np.ndarray:
    half = series.shape[2] // 2
    return np.concatenate([series[..., :half], series[..., -half:]], axis=1)


def _normal_scores(series: np.ndarray) -> np.ndarray:
    flat = series.reshape(len(series), -1)
    order, places = np.argsort(flat), np.arange(flat.shape[1])
    ordered = np.take_along_axis(flat, order, axis=1)
    # Ties share the mean of their first and last places.
    edges = np.ones((len(flat), len(places) + 1), bool)
    edges[:, 1:-1] = ordered[:, 1:] != ordered[:, :-1]
    first = np.maximum.accumulate(places * edges[:, :-1], axis=1)
    last = places[-1] - np.maximum.accumulate(places * edges[:, :0:-1], axis=1)[:, ::-1]
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, _score_table(len(places))[first + last], axis=1)
    return scores.reshape(series.shape)


@lru_cache(maxsize=4)
def _score_table(size: int) -> Vector:
    """Blom's scores at every half rank."""
    return ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))


def _r_hat(series: np.ndarray) -> Vector:
    between = series.mean(axis=2).var(axis=1, ddof=1)
    within = series.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(between / within + 1 - 1 / series.shape[2])


def _share_ess(series: np.ndarray, cuts: Vector) -> Vector:
    return _ess(_split(series <= cuts[:, None, None]).astype(float))


def _ess(series: np.ndarray) -> Vector:
    count, chains, length = series.shape
    means, padded = series.mean(axis=2), scipy.fft.next_fast_len(2 * length, real=True)
    # SciPy's transform starts a thread pool, which can hang a later fork.
    spectra = np.fft.rfft(series - means[..., None], padded)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power, padded)[:, :length] / length
    total = covariance[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    spread = np.where(total > 0, total, 1.0)
    correlation = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / spread
    correlation[:, 0] = 1
    # Geyer's rule: add pairs of lags while they stay positive, and let none exceed the last.
    end = 2 * max((length - 1) // 2, 1)
    even = correlation[:, 0:end:2]
    pairs = even + correlation[:, 1:end:2]
    kept = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    summed = (np.minimum.accumulate(pairs[:, :-1], axis=1) * kept).sum(axis=1)
    stop = np.arange(count), kept.sum(axis=1)
    time = 2 * summed - 1 + np.where(pairs[stop] >= 0, even[stop], np.maximum(even[stop], 0))
    size = chains * length
    return np.where(total[:, 0] > 0, size / np.maximum(time, 1 / np.log10(size)), size)
