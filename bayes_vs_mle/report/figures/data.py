"""The data, with what each method makes of them."""

from functools import partial
from math import sqrt
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayes_vs_mle.report.figures import marks, style
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.style import DATA, KEYS
from bayes_vs_mle.report.wording import percent
from bayes_vs_mle.results.details import Band, DataView
from bayes_vs_mle.results.digits import number
from bayes_vs_mle.results.estimate import Method
from bayes_vs_mle.results.record import Record

_MOST_ENTRIES = 30
_MOST_BARS = 100
_LEAST_BINNED = 15
_BINNED = DATA.named("data", colour=style.MUTED, filled=True)
_CROWD = 250  # beyond this many points, a picture is smaller than their outlines


def data_chart(record: Record) -> Chart:
    panels: list[Panel] = []
    captions: list[str] = []
    for view in record.data.value:
        more, caption = _panels(view, percent(record.level))
        panels += more
        captions.append(caption)
        if view.rows > view.observed.size:
            captions.append(f"{view.observed.size:,} of the {view.rows:,} values are shown.")
    fitted = {method for view in record.data.value for method in _bands(view)}
    binned = any(v.kind == "sample" and v.observed.size >= _LEAST_BINNED for v in record.data.value)
    keys = [_BINNED if binned else DATA, *(key for method, key in KEYS.items() if method in fitted)]
    if panels and all(getattr(panel.draw, "func", None) is _against_fit for panel in panels):
        keys = []  # Those panels name their own method.
    if fitted and (absent := [KEYS[m].name for m in record.fits if m not in fitted]):
        captions.append(f"There is no fit by the {' or the '.join(absent)}.")
    return Chart(panels, keys, " ".join(dict.fromkeys(captions)))


def _bands(view: DataView) -> dict[Method, Band]:
    return {m: band for m, band in view.bands.items() if np.isfinite(band.centre).any()}


def _is_level(view: DataView) -> bool:
    """Whether every observation has the same fitted value."""
    return all(np.ptp(band.centre) == 0 for band in _bands(view).values())


def _panels(view: DataView, level: str) -> tuple[list[Panel], str]:
    name, bands = view.name, _bands(view)
    banded = f"Shading is the posterior's {level} band, and thin lines bound the other two."
    if view.kind == "curve":
        alt = f"{name} against {view.x_name}, with the fitted curves."
        return [Panel(partial(_curve, view), alt, 3.2)], f"The fitted curves. {banded}"
    if view.kind == "sample":
        caption = (
            "The distribution of one observation: at the MLE, at the MAP, and averaged over the "
            f"posterior. Shading is the posterior's {level} band."
        )
        alt = f"The values of {name}, with the fitted distributions."
        return [Panel(partial(_sample, view), alt, 2.9)], caption
    if view.kind == "image" and bands:
        return _image_panels(view), f"The image, and a cut through its brightest row. {banded}"
    if len(view.shape) == 2 and view.shape[1] == 2 and bands:
        alt = f"The two columns of {name} against each other, with the fitted centres."
        return [Panel(partial(_pairs, view), alt, 3.2)], f"Fitted centres, with {level} intervals."
    if not bands:
        alt = f"The values of {name}, in order."
        caption = "The model gives no fitted value to draw."
        if view.replicates.size:
            caption += " Blue bars hold the middle 90% of the data simulated from the posterior."
        return [Panel(partial(_entries, view), alt)], caption
    if view.observed.size <= _MOST_ENTRIES or _is_level(view):
        alt = f"Each value of {name} beside its three fitted values."
        caption = f"Each observation beside its fitted values and any {level} intervals."
        if _is_level(view):
            caption = f"The observations and their common fitted value. {banded}"
        if view.errors is not None and view.observed.size <= _MOST_BARS:
            caption += " The data's own bars are one standard error."
        return [Panel(partial(_entries, view), alt, 2.9)], caption
    panels = [
        Panel(partial(_against_fit, view, m), f"{name} against its fit by the {KEYS[m].name}.", 2.9)
        for m in bands
    ]
    return panels, (
        f"Each observation against its fitted value, with the fit's {level} interval as a pale "
        "bar. A perfect fit would lie on the diagonal."
    )


def points(axes: Axes, view: DataView, x: np.ndarray) -> None:
    """The observations over `x`, with their known errors unless those would hide them."""
    few = view.observed.size <= _CROWD
    if view.errors is not None and view.observed.size <= _MOST_BARS:
        low, high = view.observed - view.errors, view.observed + view.errors
        axes.vlines(x, low, high, color=DATA.colour, linewidth=0.8, zorder=4)
    dots = DATA.dots(markersize=3.8 if few else 2, alpha=1 if few else 0.4)
    axes.plot(x, view.observed, **dots, markeredgewidth=0, zorder=4, rasterized=not few)


def _fits(axes: Axes, x: np.ndarray, bands: dict[Method, Band], edges: bool = True) -> None:
    # Where the three coincide, each narrower line leaves the one beneath it showing.
    for method, width in (("posterior", 3.2), ("mle", 1.9), ("map", 1.5)):
        if (band := bands.get(method)) is None:  # type: ignore[call-overload]
            continue
        key = KEYS[method]
        if method == "posterior":
            axes.fill_between(x, band.low, band.high, color=key.colour, alpha=0.14, linewidth=0)
        elif edges:
            axes.plot(x, np.c_[band.low, band.high], **key.stroke(linewidth=0.6))
        axes.plot(x, band.centre, **key.stroke(linewidth=width))


def _curve(view: DataView, axes: Axes) -> None:
    assert view.x is not None
    bands = _bands(view)
    _fits(axes, view.grid, bands)
    points(axes, view, view.x)
    errors = 0 if view.errors is None else view.errors
    seen = [*(view.observed - errors), *(view.observed + errors)]
    if "posterior" in bands:
        seen += [*bands["posterior"].low, *bands["posterior"].high]
    axes.set(xlabel=style.short(view.x_name), ylabel=style.short(view.name))
    axes.set_ylim(marks.span_of(seen))


def _sample(view: DataView, axes: Axes) -> None:
    grid, observed, bands = view.grid, view.observed, _bands(view)
    possible = np.any([band.centre > 0 for band in bands.values()] or [grid == grid], axis=0)
    counted = view.discrete and possible.sum() <= 40
    shown = grid[possible] if counted and possible.any() else grid
    window = (shown[0] - 0.6, shown[-1] + 0.6) if counted else (grid[0], grid[-1])
    tallest = [np.nanmax(band.centre) for band in bands.values()]
    if observed.size >= _LEAST_BINNED:
        edges = np.linspace(*window, int(np.clip(2.5 * sqrt(observed.size), 8, 40)))
        if view.discrete:
            stride = max(round(edges[1] - edges[0]), 1) if not counted else 1
            edges = np.arange(shown[0] - 0.5, shown[-1] + stride, stride)
        heights = np.histogram(observed, edges)[0] / observed.size / np.diff(edges)
        axes.stairs(heights, edges, fill=True, color=style.FAINT)
        tallest.append(heights.max())
    if counted:
        parts = {method: band.part(np.isin(grid, shown)) for method, band in bands.items()}
        _dodged(axes, shown, parts, joined=True)
        tallest += [np.nanmax(band.high) / 1.25 for m, band in bands.items() if m == "posterior"]
        axes.xaxis.set_major_locator(MaxNLocator(11, integer=True))
    else:
        _fits(axes, grid, bands, edges=False)
    top = 1.3 * max(tallest, default=1)
    if observed.size < (_LEAST_BINNED if view.discrete else _CROWD):
        dots = DATA.dots(
            alpha=1 if observed.size < _LEAST_BINNED else 0.6,
            markeredgewidth=0,
        )
        axes.plot(observed, np.full(observed.size, -0.04 * top), **dots)
    if outside := round(marks.beyond(observed, window) * observed.size):
        style.note(
            axes,
            f"{outside:,} out of view; the data run\nfrom {number(observed.min())} "
            f"to {number(observed.max())}",
        )
    axes.set(xlim=window, ylim=(-0.08 * top, top), xlabel=style.short(view.name))
    axes.set_ylabel("probability" if view.discrete else "density")


def _dodged(axes: Axes, x: np.ndarray, bands: dict[Method, Band], joined: bool = False) -> None:
    """Each method's markers, a little apart; `joined` ones get a bar for the posterior only."""
    for place, (method, band) in enumerate(bands.items()):
        key, at = KEYS[method], x + 0.17 * (place + (-1 if joined else -0.5))
        if method == "posterior" or not joined:
            shade: dict[str, Any] = {"linewidth": 5, "alpha": 0.2} if joined else {"linewidth": 1.1}
            axes.vlines(at, band.low, band.high, color=key.colour, **shade)
        look = key.joined if joined else key.dots
        axes.plot(at, band.centre, **look(linewidth=0.7, markersize=4 if len(x) < 15 else 2.8))


def _entries(view: DataView, axes: Axes) -> None:
    x, bands = view.grid.astype(float), _bands(view)
    if not bands and view.replicates.size:
        low, high = np.quantile(view.replicates, [0.05, 0.95], axis=0)
        width, crowded = min(150 / len(x), 8), len(x) > _CROWD
        look: dict[str, Any] = {"linewidth": width, "alpha": 0.25, "rasterized": crowded}
        axes.vlines(x, low, high, color=KEYS["posterior"].colour, **look)
    if _is_level(view):
        _fits(axes, np.array([-0.7, x[-1] + 0.7]), {m: b.part([0, 0]) for m, b in bands.items()})
        points(axes, view, x)
    else:
        _dodged(axes, x, bands)
        points(axes, view, x - 0.255)
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    axes.set(xlabel="observation", ylabel=style.short(view.name), xlim=(-0.7, x[-1] + 0.7))


def _against_fit(view: DataView, method: Method, axes: Axes) -> None:
    band, key, crowded = view.bands[method], KEYS[method], view.observed.size > _CROWD
    shade: dict[str, Any] = {
        "color": key.colour,
        "linewidth": 0.7,
        "alpha": 0.15,
        "rasterized": crowded,
    }
    axes.hlines(view.observed, band.low, band.high, **shade)
    dots = key.dots(markersize=2.4, alpha=0.7, markeredgewidth=0)
    axes.plot(band.centre, view.observed, **dots, rasterized=crowded)
    window = marks.span_of(np.concatenate([b.centre for b in _bands(view).values()]))
    axes.plot(window, window, color=style.INK, linewidth=0.8)
    axes.set(xlim=window, xlabel="fitted", ylabel=style.short(view.name))
    miss = np.sqrt(np.nanmean((view.observed - band.centre) ** 2))
    style.title(axes, f"{key.name}: rms residual {miss:.3g}", key.colour)


def _pairs(view: DataView, axes: Axes) -> None:
    dots = DATA.dots(markersize=3.5, rasterized=view.observed.size > _CROWD)
    axes.plot(*view.observed.reshape(-1, 2).T, **dots, alpha=0.7, markeredgewidth=0)
    for (method, band), width in zip(reversed(_bands(view).items()), (3.4, 2, 1), strict=False):
        cells = np.unique(np.hstack([a.reshape(-1, 2) for a in vars(band).values()]), axis=0)
        x, y, left, bottom, right, top = cells[:_MOST_ENTRIES].T
        colour = KEYS[method].colour
        axes.hlines(y, left, right, color=colour, linewidth=width)
        axes.vlines(x, bottom, top, color=colour, linewidth=width)
        axes.plot(x, y, **KEYS[method].dots())
    name = style.short(view.name, 24)
    axes.set(xlabel=f"{name}, first column", ylabel=f"{name}, second column")


def _image_panels(view: DataView) -> list[Panel]:
    image, bands = view.observed.reshape(view.shape), _bands(view)
    method, band = list(bands.items())[-1]
    fit = band.centre.reshape(view.shape)
    row = int(np.nan_to_num(fit).sum(axis=1).argmax())

    def picture(values: np.ndarray, title: str, axes: Axes) -> None:
        axes.imshow(values, cmap="gray", vmin=image.min(), vmax=image.max(), interpolation="none")
        axes.set_axis_off()
        style.title(axes, title)

    def cut(axes: Axes) -> None:
        x = np.arange(image.shape[1])
        parts = {m: b.part(row * len(x) + x) for m, b in bands.items()}
        _fits(axes, x, parts)
        axes.plot(x, image[row], **DATA.dots(markersize=3))
        axes.set(xlabel="column", ylabel=style.short(view.name))

    return [
        Panel(partial(picture, image, view.name), f"The image {view.name}."),
        Panel(partial(picture, fit, f"fitted: {KEYS[method].name}"), "The fitted image."),
        Panel(cut, "The brightest row of the image, with the three fits."),
    ]
