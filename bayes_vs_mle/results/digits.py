"""Numbers as text, with as many digits as their uncertainty supports."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from math import floor, inf, isfinite, isnan, log10

from bayes_vs_mle.results.estimate import Estimate

MISSING = "n/a"


@dataclass(frozen=True)
class Rounded:
    value: str
    error: str
    low: str
    high: str
    interval: str


def resolution(estimates: Iterable[Estimate]) -> float:
    """The smallest uncertainty among these; an interval stands in where there is no error."""
    sizes = []
    for estimate in estimates:
        sides = (estimate.high - estimate.value, estimate.value - estimate.low)
        spans = (estimate.error, (estimate.high - estimate.low) / 4)
        found = [size for size in spans if 0 < size < inf]
        if not 0 < estimate.error < inf:
            # A lopsided interval's short side sets the digits, unless the value all but touches it.
            found += [s / 2 for s in sides if max(found, default=0) / 50 < s < inf]
        sizes += found
    return min(sizes, default=inf)


def number(value: float, uncertainty: float = inf) -> str:
    """`value` down to the second digit of `uncertainty`; to six digits without one."""
    if isnan(value):
        return MISSING
    if not isfinite(value):
        return "inf" if value > 0 else "-inf"
    if value == 0:
        return "0"
    if not 0 < uncertainty < inf:
        return f"{value:.6g}"
    last = floor(log10(float(f"{uncertainty:.1e}"))) - 1
    first = floor(log10(max(abs(value), uncertainty)))
    if -5 < first < 7 or (7 <= first < 15 and last <= 0):
        text = f"{value:z.{min(max(-last, 0), 15 - first)}f}"
        # A bare 0 is kept for exact zeros, such as the lasso's.
        return f"{value:z.1f}" if text == "0" else text
    return f"{Decimal(float(value)).scaleb(-first):z.{min(max(first - last, 0), 15)}f}e{first}"


def rounded(estimate: Estimate, uncertainty: float | None = None) -> Rounded:
    """Each field as text. Pass one `uncertainty` to give several estimates the same digits."""
    size = resolution([estimate]) if uncertainty is None else uncertainty
    fields = (estimate.value, estimate.error, estimate.low, estimate.high)
    value, error, low, high = (number(field, size) for field in fields)
    return Rounded(value, error, low, high, estimate.interval)


def listed(labels: Iterable[str], most: int = 6) -> str:
    """Labels for a sentence: "a, b and c", cut short when there are many."""
    names = list(labels)
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
