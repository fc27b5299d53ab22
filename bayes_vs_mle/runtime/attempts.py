"""The record of what one fit tries, which becomes `Fit.attempts`."""

from collections.abc import Sequence

from bayes_vs_mle.results.fit import Attempt
from bayes_vs_mle.runtime.failures import logger


class AttemptLog:
    """Evaluators of the density add to `evaluations`; each attempt takes those since the last."""

    def __init__(self, earlier: Sequence[Attempt] = ()) -> None:
        self.attempts = tuple(earlier)
        self.evaluations = self._assigned = 0
        self.batched = 0  # those of them that were made many at once

    def record(self, step: str, outcome: str) -> None:
        attempt = Attempt(step, outcome, self.evaluations - self._assigned)
        self.attempts, self._assigned = (*self.attempts, attempt), self.evaluations
        logger.debug("%s", attempt)
