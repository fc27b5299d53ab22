"""What a search and its diagnosis found, for intervals, findings and the sampler to use."""

from dataclasses import dataclass
from functools import cached_property
from math import nan

import numpy as np

from bayes_vs_mle.estimate.identifiability import Identifiability
from bayes_vs_mle.estimate.profile import Profile
from bayes_vs_mle.estimate.ranges import PriorRanges
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.numerics import LocalMaximum, Matrix, Vector


@dataclass(frozen=True)
class Solution:
    """`diagnosis` is that of the first of `maxima`."""

    marginal: Marginal
    maxima: tuple[LocalMaximum, ...]
    diagnosis: Identifiability
    is_rugged: bool  # Ascents ended in more than one place.
    unsettled: bool  # Higher points kept appearing.
    ranges: PriorRanges
    seconds: float  # estimated, for the search and the diagnosis
    ordinary: Vector  # a start, which lies beside no pole
    aliases: Matrix  # points on high peaks that a scan has seen
    unsearched: Vector  # flags the coordinates in which new peaks were still turning up

    @property
    def best(self) -> LocalMaximum:
        return self.maxima[0]

    @property
    def point(self) -> Vector:
        """The best maximum in all of the density's coordinates."""
        return self.marginal.expand(self.best.point)

    @cached_property
    def profilable(self) -> Vector:
        """Flags the main quantities that have a profile."""
        main = self.marginal.density.main
        defined = np.isfinite(self.marginal.quantities(self.best.point))
        usable = defined & ~main.uses_latent & ~main.uses_predictive & (self.diagnosis.errors != 0)
        return usable & (self.best.hessian is not None)

    def profile(self, index: int, strict: bool = False) -> Profile:
        """A new walk, which knows what the diagnosis saw and nothing of any other."""
        error = self.diagnosis.errors[index] if self.diagnosis.regular[index] else nan
        known = self.diagnosis.walks.get(index, ())
        return Profile(self.marginal, self.best, index, error, strict=strict, known=known)

    def rivals(self, depth: float) -> list[LocalMaximum]:
        """The other maxima within `depth` of the best."""
        return [m for m in self.maxima[1:] if m.converged and m.value > self.best.value - depth]

    def has_rival_peak(self, depth: float) -> bool:
        """If so, a finding says that the intervals are those of the peak shown."""
        return not self.diagnosis.unidentified and any(x.is_isolated for x in self.rivals(depth))
