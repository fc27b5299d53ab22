"""Which two quantities a 2-D figure shows."""

from collections.abc import Sequence

import numpy as np

from bayes_vs_mle.results.fit import Fit


def telling_pair(labels: Sequence[str], posterior: Fit) -> tuple[str, str] | None:
    """The most strongly correlated two, or the first two if none stand out."""
    if len(labels) < 2:
        return None
    if posterior.sampling is None:
        return labels[0], labels[1]
    draws = np.array([posterior.sampling.of(label).ravel() for label in labels])
    with np.errstate(all="ignore"):
        strength = np.triu(np.nan_to_num(abs(np.corrcoef(draws))), 1)
    # A Deterministic that mirrors a parameter gives a line, not a surface.
    own = {label for v in posterior.variables if v.role == "parameter" for label in v.labels}
    free = np.array([label in own for label in labels])
    strength *= np.outer(free, free) * (strength < 1 - 1e-12)
    first, second = np.unravel_index(strength.argmax(), strength.shape)
    if strength.max() > 0.3:
        return labels[first], labels[second]
    return (labels[0], labels[1]) if free[:2].all() else None
