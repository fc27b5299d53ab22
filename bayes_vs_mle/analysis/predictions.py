"""The three fits in the data's own terms."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil, inf, prod

import numpy as np

from bayes_vs_mle.estimate import Solution, delta_errors
from bayes_vs_mle.model import Density, Expectation, expectation_of
from bayes_vs_mle.numerics import Vector
from bayes_vs_mle.results.details import Band, DataView
from bayes_vs_mle.results.estimate import Method, normal_reach
from bayes_vs_mle.runtime import logger, passed_user_code, silently, summary
from bayes_vs_mle.solve import Solver

_MOST_SHOWN = 2000
_GRID = 120
_LEAST_IMAGE_SIDE = 8
_MOST_IMAGE_SIDE = 64

type Prediction = Callable[[Density], Callable[[Vector], Vector]]


def data_views(solver: Solver) -> tuple[DataView, ...]:
    """One view for each of the first few observed variables."""
    with silently():
        names = [name for name, data in solver.density.observed.items() if data.size]
        return tuple(_view(solver, name) for name in names[:3])


def _view(solver: Solver, name: str) -> DataView:
    density = solver.density
    data = density.observed[name]
    is_image = data.ndim == 2 and min(data.shape) >= _LEAST_IMAGE_SIDE
    index = _thinned(data.shape, is_image)
    shown = index.ravel()
    observed, discrete = data.ravel()[shown], data.dtype.kind in "iub"
    replicates = _replicates(solver, name, shown)
    view = DataView(
        name, "entries", observed, index.shape, data.size, shown, {}, replicates, discrete
    )
    if density.roles.simulated:
        return view
    expected = expectation_of(density, name)
    if expected and expected.errors is not None:
        view = replace(view, errors=expected.errors[shown])
    if _is_one_sample(solver, name):
        grid = _sample_grid(observed, replicates, discrete)
        bands = _bands(solver, lambda each: _density_over(each, name, grid), (0, inf), average=True)
        return replace(view, kind="sample", grid=grid, bands=bands)
    if expected is None:
        return view

    def at_data(each: Density) -> Callable[[Vector], Vector]:
        found = _expected(each, name, density, expected)
        return lambda point: np.broadcast_to(found.at_data(point)[0], data.shape).ravel()[shown]

    if expected.x is None:
        return replace(
            view,
            kind="image" if is_image else "entries",
            bands=_bands(solver, at_data, expected.support),
        )
    x = expected.x[shown]
    view = replace(view, kind="curve", x=x, x_name=expected.x_name)
    margin = np.ptp(x) * (0.05 if len(x) > 3 else 0.5)
    grid = np.linspace(x.min() - margin, x.max() + margin, _GRID)
    if _extends(expected, density.start, grid):

        def along(each: Density) -> Callable[[Vector], Vector]:
            function = _expected(each, name, density, expected).along
            assert function is not None
            return lambda point: function(point, grid)[0].ravel()

        return replace(view, grid=grid, bands=_bands(solver, along, expected.support))
    order = np.argsort(x)
    bands = {
        method: band.part(order)
        for method, band in _bands(solver, at_data, expected.support).items()
    }
    return replace(view, grid=x[order], bands=bands)


def _thinned(shape: tuple[int, ...], is_image: bool) -> np.ndarray:
    """The flat indices of evenly spaced entries, in whole rows where the rows are short."""
    index = np.arange(prod(shape)).reshape(shape)
    if is_image:
        return index[tuple(slice(None, None, ceil(side / _MOST_IMAGE_SIDE)) for side in shape)]
    if index.ndim != 2 or shape[1] >= _LEAST_IMAGE_SIDE:
        index = index.ravel()
    return index[:: ceil(index.size / _MOST_SHOWN)]


def _expected(each: Density, name: str, density: Density, known: Expectation) -> Expectation:
    return known if each is density else expectation_of(each, name) or known


def _extends(expected: Expectation, point: Vector, grid: Vector) -> bool:
    try:
        return expected.along is not None and expected.along(point, grid)[0].size == grid.size
    except Exception:  # The model was written for its own data, and need not take a grid.
        return False


def _some_draws(solver: Solver, most: int) -> tuple[Density, Vector]:
    sample = solver.posterior.sample
    if sample is None:
        return solver.density, np.zeros((0, solver.density.size))
    points = sample.chains.points.reshape(-1, sample.density.size)
    rows = solver.density.observations
    count = min(most, len(points), max(20, 20_000_000 // max(rows, 1)))
    return sample.density, points[np.linspace(0, len(points) - 1, count).astype(int)]


def _replicates(solver: Solver, name: str, shown: np.ndarray) -> np.ndarray:
    density, points = _some_draws(solver, 1000 if len(shown) < 10 else 50)
    position, rng = list(density.observed).index(name), solver.rng("predictive")
    try:
        draw = density.bound(density.simulation.predictive)
        shape = density.observed[name].shape
        rows = [np.broadcast_to(draw(p, rng)[position], shape).ravel()[shown] for p in points]
    except Exception as error:  # A model need not be one that can be drawn from.
        if passed_user_code(error) and not isinstance(error, NotImplementedError):
            logger.warning("No data could be simulated for the figures: %s", summary(error))
        rows = []
    return np.array(rows, dtype=float) if rows else np.zeros((0, 0))


def _pointwise(density: Density, name: str, values: np.ndarray) -> Callable[[Vector], Vector]:
    function = density.pointwise("likelihood", **{name: values})
    return lambda point: function(point)[name]


def _is_one_sample(solver: Solver, name: str) -> bool:
    density, points = _some_draws(solver, 1)
    data, solution = density.observed[name], solver.map.solution
    point = points[0] if len(points) else solution.point if solution else density.start
    logps = _pointwise(density, name, np.full_like(data, data.flat[0]))(point)
    return np.shape(logps) == data.shape and bool(np.ptp(logps) == 0)


def _sample_grid(observed: np.ndarray, replicates: np.ndarray, discrete: bool) -> np.ndarray:
    pooled = replicates.ravel() if len(observed) < 20 and replicates.size else observed
    low, first, third, high = np.quantile(pooled, [0.02, 0.25, 0.75, 0.98])
    low, high = max(low, first - 3 * (third - first)), min(high, third + 3 * (third - first))
    if len(observed) < 20:
        low, high = min(low, observed.min()), max(high, observed.max())
    margin = 0.3 * (high - low) or max(abs(low), 1)
    grid = np.linspace(low - margin, high + margin, 2 * _GRID)
    return np.unique(np.round(grid)) if discrete else grid


def _density_over(density: Density, name: str, grid: np.ndarray) -> Callable[[Vector], Vector]:
    like = density.observed[name]
    parts = [
        _pointwise(density, name, np.resize(grid[first:], like.shape).astype(like.dtype))
        for first in range(0, len(grid), like.size)
    ]
    return lambda point: np.exp(np.concatenate([np.ravel(f(point)) for f in parts])[: len(grid)])


def _bands(
    solver: Solver, prediction: Prediction, support: tuple[float, float], average: bool = False
) -> dict[Method, Band]:
    """With `average`, the posterior's centre is its mean: for densities, the predictive one."""
    level, predict = solver.options.level, prediction(solver.density)
    bands: dict[Method, Band] = {}
    for method, solution in (("mle", solver.mle.solution), ("map", solver.map.solution)):
        if solution is not None and solution.best.status != "unbounded":
            band = _normal_band(solution, predict, level)
            # Beyond the data, the curve itself may leave the range that it has at the data.
            floor, ceiling = np.fmin(support[0], band.centre), np.fmax(support[1], band.centre)
            ends = {"low": np.maximum(band.low, floor), "high": np.minimum(band.high, ceiling)}
            bands[method] = replace(band, **ends)  # type: ignore[index]
    density, points = _some_draws(solver, 1200)
    if len(points):
        predict = predict if density is solver.density else prediction(density)
        values = np.array([predict(point) for point in points])
        low, middle, high = np.quantile(values, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
        bands["posterior"] = Band(values.mean(axis=0) if average else middle, low, high)
    return bands


def _normal_band(solution: Solution, predict: Callable[[Vector], Vector], level: float) -> Band:
    point, expand = solution.best.point, solution.marginal.expand
    centre = predict(expand(point))
    if (
        solution.best.hessian is None
        or solution.diagnosis.unidentified
        or solution.diagnosis.held.any()
        or solution.marginal.integrator
    ):
        # A fit at the point where the optimiser gave up would pass for an answer.
        unique = not any(
            unidentified.kind in ("diverging", "flat")
            for unidentified in solution.diagnosis.unidentified.values()
        )
        return Band(centre if unique else centre * np.nan, centre * np.nan, centre * np.nan)
    reach = normal_reach(level) * delta_errors(
        lambda x: predict(expand(x)), point, solution.best.hessian.basis.T
    )
    return Band(centre, centre - reach, centre + reach)
