"""Scan the objective along one axis, finely enough to show every peak on it.

The grid is doubled wherever neighbouring values rise and fall by turns, so that a frequency gets
tens of thousands of points and a smooth objective gets no more.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np
from scipy.ndimage import maximum_filter1d

from bayes_vs_mle.numerics import Resolution, Vector

_RIPPLE = Resolution(1e-3, 1e-7)  # A smaller change between neighbours is no rise or fall.
_CLOSE_TURNS, _NEIGHBOURS = 2, 17  # in grid points: two turns that call for more; how many get it
_MOST_DOUBLINGS, _JITTER = 16, 0.2  # A regular grid could alias a periodic objective.
_MANY_PEAKS = 12
_UNRESOLVED_SHARE = 0.02  # of the grid, at close turns; a resolved objective has a few by chance


@dataclass(frozen=True)
class Scan:
    """The objective's `values` at sorted `levels` of one coordinate."""

    levels: Vector
    values: Vector

    def _turns(self) -> tuple[Vector, Vector]:
        """The places where it turns, and for each whether that is a peak. The ends count."""
        values = np.maximum(self.values, np.finfo(float).min / 4)
        changes = np.diff(values, prepend=-inf, append=-inf)
        sizes = np.minimum(abs(np.append(values, 0)), abs(np.append(0, values)))
        moves = np.flatnonzero(abs(changes) > _RIPPLE.at(sizes))
        rising = changes[moves] > 0
        turning = rising[:-1] != rising[1:]
        return (moves[:-1] + moves[1:] - 1)[turning] // 2, rising[:-1][turning]

    def peaks(self) -> Vector:
        """Their places in the grid, highest first."""
        places, is_peak = self._turns()
        places = places[is_peak & np.isfinite(self.values[places])]
        return places[np.argsort(-self.values[places], kind="stable")]

    def close_turns(self) -> Vector:
        places = self._turns()[0]
        places = places[(places > 0) & (places < len(self.levels) - 1)]
        return places[:-1][np.diff(places) <= _CLOSE_TURNS]

    @property
    def oscillates(self) -> bool:
        return len(self.peaks()) > _MANY_PEAKS

    @property
    def is_resolved(self) -> bool:
        return len(self.close_turns()) <= max(_UNRESOLVED_SHARE * len(self.levels), _MANY_PEAKS)

    def joined(self, other: "Scan") -> "Scan":
        levels, first = np.unique(np.append(self.levels, other.levels), return_index=True)
        return Scan(levels, np.append(self.values, other.values)[first])


def refined(
    scan: Scan, function: Callable[[Vector], Vector], most: float, rng: np.random.Generator
) -> Scan:
    """`scan` with up to `most` more points."""
    for _ in range(_MOST_DOUBLINGS):
        rough = np.zeros(len(scan.levels) - 1, bool)
        rough[scan.close_turns()] = True
        split = np.flatnonzero(maximum_filter1d(rough, _NEIGHBOURS) if rough.any() else rough)
        if not 0 < len(split) <= most:
            break
        shares = 0.5 + rng.uniform(-_JITTER, _JITTER, len(split))
        levels = scan.levels[split] + shares * np.diff(scan.levels)[split]
        scan, most = scan.joined(Scan(levels, function(levels))), most - len(split)
    return scan
