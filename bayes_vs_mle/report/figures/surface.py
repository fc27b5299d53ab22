"""Two quantities at a time: the likelihood's contours over the posterior's."""

from collections.abc import Callable
from itertools import compress
from math import isfinite
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from scipy import ndimage, spatial, special
from scipy.interpolate import Akima1DInterpolator

from bayes_vs_mle.report.figures import marks, style
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.marginals import LIKELIHOOD, POSTERIOR, Marginal
from bayes_vs_mle.report.figures.style import KEYS
from bayes_vs_mle.results.details import Contours, Curves
from bayes_vs_mle.results.record import Record

_SHARES = special.erf(np.array([3, 2, 1]) / np.sqrt(2))
_CELLS = 120
_KEYS = (LIKELIHOOD, KEYS["map"].named("MAP", line="none"), POSTERIOR)


def surface_chart(record: Record, pair: tuple[str, str], contours: Contours | None) -> Chart:
    sampling, parts = record.posterior.sampling, []
    if contours is None and sampling is None:
        return Chart()
    if contours is not None:
        parts.append(
            "Lines bound the likelihood's 68.3, 95.5 and 99.7% confidence regions, by the "
            "large-sample rule for two parameters."
        )
        codes = {finding.code for finding in record.mle.findings}
        if codes & {"at_boundary", "no_maximum", "not_smooth", "not_unique"}:
            parts.append("That rule needs a smooth peak, so here they only mark heights.")
        if "multimodal" in codes:
            parts.append("They may miss the likelihood's other peaks.")
    if sampling is not None:
        parts.append(
            "Shading holds 68.3, 95.5 and 99.7% of the posterior; the outermost edge rests on few "
            "draws."
        )
    peak = record.map[pair[0]].value + record.map[pair[1]].value
    keys = list(compress(_KEYS, [contours, isfinite(peak), sampling]))
    return Chart([_surface(record, pair, contours, 3.7)], keys, " ".join(parts))


def corner_chart(
    record: Record, curves: list[Curves], contours: Callable[[str, str], Contours | None]
) -> Chart:
    panels: list[Panel | None] = []
    for row, own in enumerate(curves):
        pairs = [(each.label, own.label) for each in curves[:row]]
        panels += [_surface(record, pair, contours(*pair), 2.4) for pair in pairs]
        panels += [Marginal.of(record, own).answers(), *[None] * (len(curves) - row - 1)]
    return Chart(panels, _KEYS, most_columns=len(curves), aligned=True)


def _surface(
    record: Record, pair: tuple[str, str], contours: Contours | None, height: float
) -> Panel:
    def draw(axes: Axes) -> None:
        peaks = {m: [record.fits[m][label].value for label in pair] for m in ("mle", "map")}
        seen = [np.array(list(peaks.values()))]
        if sampling := record.posterior.sampling:
            draws = np.column_stack([sampling.of(label).ravel() for label in pair])
            walled = contours is None or bool(np.isneginf(contours.profile).any())
            held = record.curves.value
            supports = [
                held[label].support if label in held else (column.min(), column.max())
                for label, column in zip(pair, draws.T, strict=True)
            ]
            _shade(axes, draws, supports, walled)
            seen.append(np.transpose([marks.bulk(column) for column in draws.T]))
        if contours is not None:
            # For two parameters, the chi-square rule puts a share p inside a drop of -log(1 - p).
            roots = np.sqrt(np.clip(-np.nan_to_num(contours.profile, nan=-np.inf), 0, 50))
            levels, grid = np.sqrt(-np.log1p(-_SHARES))[::-1], [contours.x, contours.y]
            if np.isfinite(contours.profile).all():
                # A coarse grid would draw an ellipse as a polygon.
                grid = [_refined(coordinate) for coordinate in grid]
                roots = np.sqrt(np.clip(_refined(-contours.profile), 0, 50))
            lines: dict[str, Any] = {"colors": LIKELIHOOD.colour, "linewidths": [1.8, 1.2, 0.7]}
            drawn = axes.contour(*grid, roots, levels, **lines)
            seen += [np.asarray(path.vertices) for path in drawn.get_paths()]
        for method, size in (("mle", 7), ("map", 5)):
            if all(map(isfinite, peaks[method])):
                dots = KEYS[method].dots(markersize=size)
                axes.plot(*peaks[method], **dots, mec="white", mew=0.6, zorder=5)
        x, y = np.vstack(seen).T
        axes.set(xlim=marks.span_of(x, 0.04), ylim=marks.span_of(y, 0.04))
        axes.set(xlabel=style.short(pair[0]), ylabel=style.short(pair[1]))

    return Panel(draw, f"Likelihood and posterior contours of {pair[1]} against {pair[0]}.", height)


def _refined(values: np.ndarray) -> np.ndarray:
    coarse = [np.linspace(0, 1, count) for count in values.shape]
    for axis, at in enumerate(coarse):
        values = Akima1DInterpolator(at, values, axis, method="makima")(np.linspace(0, 1, 81))
    return values


def _shade(axes: Axes, draws: np.ndarray, supports: list[marks.Span], walled: bool) -> None:
    """The posterior's densest regions, smoothed along its own axes so that a ridge stays thin."""
    colour, centre = POSTERIOR.colour, np.median(draws, axis=0)
    inside = np.all([(c >= a) & (c <= b) for c in draws.T for a, b in [marks.bulk(c)]], axis=0)
    covariance = np.cov(draws[inside].T)
    few_values = min(len(np.unique(column)) for column in draws.T) < 30
    if few_values or not abs(covariance[0, 1]) < (1 - 1e-12) * np.sqrt(
        covariance.diagonal().prod()
    ):
        some = draws[:: max(len(draws) // 1500, 1)]
        axes.plot(*some.T, ".", color=colour, markersize=3, alpha=0.15, rasterized=True)
        return
    root = np.linalg.cholesky(covariance)
    white = np.linalg.solve(root, (draws - centre).T)
    edges = [np.linspace(*marks.span_of(marks.bulk(w), 0.2), _CELLS + 1) for w in white]
    # The kernel follows the distance between neighbours, so separate peaks are not merged.
    near = spatial.KDTree(white.T).query(white.T[::10], [int(len(draws) ** 0.6)])[0]
    widths = [0.85 * np.median(near) / (edge[1] - edge[0]) for edge in edges]
    counts = np.histogramdd(white.T, edges)[0]
    middles = [(edge[1:] + edge[:-1]) / 2 for edge in edges]
    cells = [
        np.interp(w, m, np.arange(_CELLS), -9, -9) for w, m in zip(white, middles, strict=True)
    ]
    x, y = np.tensordot(root, np.meshgrid(*middles, indexing="ij"), 1) + centre[:, None, None]
    # Smoothing must not carry probability over a bound, or over a wall that the data set.
    (left, right), (bottom, top) = np.clip(supports, [[x.min()], [y.min()]], [[x.max()], [y.max()]])
    box = [(left, bottom), (right, bottom), (right, top), (left, top)]
    corners = draws[spatial.ConvexHull(white.T).vertices] if walled else box
    outline = Polygon(corners, transform=axes.transData)
    for share, blur in zip(_SHARES, (1.9, 1.3, 1.1), strict=True):  # Sparser draws need more.
        heights = ndimage.gaussian_filter(counts, blur * np.array(widths))
        level = np.quantile(ndimage.map_coordinates(heights, cells, order=1), 1 - share)
        level = max(level, 1e-4 * heights.max())
        region = axes.contourf(x, y, heights, [level, np.inf], colors=[colour], alpha=0.17)
        region.set_clip_path(outline)
