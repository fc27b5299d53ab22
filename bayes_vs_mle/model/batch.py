"""One function of the coordinates, at many points in one call."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bayes_vs_mle.backend import Program
from bayes_vs_mle.graph import Data
from bayes_vs_mle.numerics import Matrix, Vector
from bayes_vs_mle.runtime import log_fallback

_CHUNK_SECONDS, _MOST_ROWS = 1e-3, 4096  # in one call, so that its arrays stay in the cache
_LEAST_GAIN = 2.0  # over a loop, for a batch to be used
_TOLERANCE = 1e-8  # relative


class Batch:
    """`program` as a batch where that is quicker. `seconds` is the estimate for one point."""

    def __init__(self, program: Program, data: Data, entries: int, probes: Matrix) -> None:
        """The batch must agree with `program` at the `probes`."""
        self._function = None
        self.seconds, row_seconds = program.seconds(entries), program.row_seconds(entries)
        if _LEAST_GAIN * row_seconds > self.seconds:
            return
        try:
            if found := program.batched:
                function, single = found.bind(data), program.bind(data)
                expected = [single(probe)[0] for probe in probes]
                if np.allclose(function(probes)[0], expected, _TOLERANCE, 0, equal_nan=True):
                    self._function, self.seconds = function, row_seconds
        except Exception as error:  # The loop meets it again if it is the model's.
            log_fallback("evaluating many points at once", error)

    @property
    def is_vectorised(self) -> bool:
        return self._function is not None

    def __call__(self, points: Matrix, single: Callable[[Vector], object]) -> np.ndarray:
        """The first output at each row. `single` gives it at one point, and handles failures."""
        rows = min(max(int(_CHUNK_SECONDS / self.seconds), 1), _MOST_ROWS)
        chunks = (points[first : first + rows] for first in range(0, len(points), rows))
        return np.concatenate([self._chunk(chunk, single) for chunk in chunks] or [np.zeros(0)])

    def _chunk(self, points: Matrix, single: Callable[[Vector], object]) -> np.ndarray:
        if self._function is not None:
            with suppress(Exception):  # One point fails, and the loop finds which.
                return self._function(points)[0]
        return np.array([*map(single, points)], float)
