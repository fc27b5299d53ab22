"""Everything that a table, a page or a saved file shows of one comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bayes_vs_mle.results.details import Contours, Curves, DataView, Why
from bayes_vs_mle.results.estimate import Estimate, Finding, Method
from bayes_vs_mle.results.fit import Fit, Later
from bayes_vs_mle.results.lesson import Lesson, Texts
from bayes_vs_mle.results.origin import Origin


@dataclass(frozen=True)
class Record:
    """The parts held as `Later` cost time, and are worked out when first shown."""

    mle: Fit
    map: Fit
    posterior: Fit
    level: float
    seed: int
    why: Later[Why]
    curves: Later[Mapping[str, Curves]]
    contours: Later[Contours | None]
    data: Later[tuple[DataView, ...]]
    exact: Mapping[tuple[Method, str], Estimate] = field(default_factory=dict)
    texts: Texts = field(default_factory=Texts)
    lesson: Later[Lesson] = field(default_factory=lambda: Later(Lesson))
    equations: Later[tuple[str, ...]] = field(default_factory=lambda: Later(tuple))  # MathML
    origin: Origin = field(default_factory=Origin)

    @property
    def fits(self) -> dict[Method, Fit]:
        return {"mle": self.mle, "map": self.map, "posterior": self.posterior}

    def is_integer(self, label: str) -> bool:
        return any(v.integer and label in v.labels for v in self.posterior.variables)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for fit in self.fits.values() for finding in fit.findings)
