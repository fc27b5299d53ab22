"""How fast the posterior falls off far from its peak: whether it, and its moments, exist.

Draws cannot tell: a chain on an improper posterior may look healthy for a long time.
"""

from dataclasses import dataclass
from math import inf, isfinite, log

import numpy as np

from bayes_vs_mle.mcmc.geometry import Geometry
from bayes_vs_mle.numerics import (
    AscentOptions,
    LocalMaximum,
    Matrix,
    Objective,
    ascend,
    diagonal_basis,
    measure,
)

_DEPTH = 20.0  # What lies further below the peak than this is out of any sampler's reach.
_MOST_WALKED = 30


@dataclass(frozen=True)
class Tail:
    """Probability beyond x falls as x ** -index: moments of lower order exist."""

    coordinate: int
    side: int
    index: float
    endless: bool  # towards infinity, not towards a bound

    @property
    def is_improper(self) -> bool:
        return self.index < (0.02 if self.endless else 5e-4)


def slow_tails(geometry: Geometry, thorough: bool = True) -> list[Tail]:
    """The tails that are improper, or too heavy for a variance."""
    surface, peak = geometry.surface, geometry.peaks[0]
    proper = geometry.marginal.density.blueprint.is_proper
    quick = thorough and surface.size <= 6 and surface.seconds < 3e-4
    flat = peak.curvature.flat if peak.curvature else peak.basis[:, :0]
    order = np.argsort(-abs(flat).sum(axis=1), kind="stable")
    tails, walked = [], 0
    for index in order[~surface.integer[order]].tolist():
        spread = float(np.linalg.norm(peak.basis[index]))
        along = peak.basis @ peak.basis[index] / max(spread, 1e-300)
        for side in (-1, 1):
            endless = geometry.warp.is_endless(index, side)
            # A scale's tail is slower than a normal one, and widens the other coordinates.
            steep = any(
                surface.value(peak.point + distance * side * along) < peak.height - drop
                for distance, drop in ((7, 17), (14, _DEPTH + 3 * surface.size))
            )
            regular = steep and peak.verdict == "converged" and not flat.size
            if (proper and not endless) or (regular and not quick) or walked >= 2 * _MOST_WALKED:
                continue
            walked += 1
            tail = Tail(index, side, _index(geometry, index, side), endless)
            if (tail.is_improper and not proper) or (endless and 0.02 <= tail.index < 2.05):
                tails.append(tail)
    return tails


def _index(geometry: Geometry, index: int, side: int) -> float:
    """Follow the marginal density outwards, by the Laplace approximation over the others."""
    surface, peak = geometry.surface, geometry.peaks[0]
    logarithmic, held = geometry.warp.bounded[index], np.arange(surface.size) == index
    unit = float(diagonal_basis(surface, peak.point, held)[index, 0])
    basis: Matrix | None = None
    if peak.verdict == "converged" and peak.curvature and not peak.curvature.flat.size:
        spread = float(np.linalg.norm(peak.basis[index]))
        unit = spread if not logarithmic or spread < 3 else unit
    unit = min(unit, 1.0) if logarithmic else unit
    origin = float(np.clip(peak.point[index], -60, 60)) if logarithmic else peak.point[index]
    previous, point = peak.point, peak.point
    top, slopes, last = -inf, [], (0.0, -inf)
    distance = unit
    while distance <= (50 if logarithmic else 1e9 * unit):
        level = origin + side * distance
        share = (level - point[index]) / ((point[index] - previous[index]) or inf)
        guesses = (np.where(held, level, at) for at in (point, point + share * (point - previous)))
        found = ascend(
            surface, max(guesses, key=surface.value), AscentOptions(1e-6, True, 60), basis, held
        )
        if not isfinite(found.height):
            return inf
        basis, volume = _width(surface, found)
        reach = distance if logarithmic else log(distance)
        mass = found.height + volume + (0 if logarithmic else reach)
        slopes.append((last[1] - mass) / (reach - last[0] or 1))
        last, top = (reach, mass), max(top, mass)
        if mass < top - _DEPTH:
            return slopes[-1] if slopes[-1] > 0.1 else inf
        previous, point = point, found.point
        distance = min(2 * distance, distance + 6) if logarithmic else 4 * distance
    # On a plateau the measured width is noise, which may make any one step look like a fall.
    return float(np.median(slopes[-3:]))


def _width(surface: Objective, peak: LocalMaximum) -> tuple[Matrix, float]:
    """A basis that fits the peak, and the log of its volume."""
    basis, moving = peak.basis, peak.basis.any(axis=1)
    if not moving.any() or moving.sum() != basis.shape[1]:
        return basis, 0.0
    # Edges have no curvature, but the climb's basis already reflects them.
    if peak.active_set is None or not (peak.active_set.signs.size or peak.active_set.active.any()):
        curvature = measure(surface, peak.point, basis)
        basis = basis if curvature.flat.size else curvature.basis
    return basis, float(np.linalg.slogdet(basis[moving])[1])
