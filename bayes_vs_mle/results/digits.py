"""Numbers as text, with as many digits as their uncertainty supports."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from decimal import Decimal
from math import ceil, floor, inf, isfinite, isnan, log10

from bayes_vs_mle.results.estimate import Estimate

MISSING = "n/a"
_SAMPLED, _LOPSIDED = ("equal-tailed", "hdi"), 3.0
_SIMULATED = 0.04  # the Monte Carlo error of a calibrated limit, as a share of its distance
_MOST_NOISE, _ALIKE = 2.0, 3.0  # in units of the last digit; a ratio of the two limits' noise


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
        if estimate.interval in _SAMPLED:  # A far tail must not hide the median's digits.
            found += [side for side in sides if 0 < side < min(found, default=0) / _LOPSIDED]
        sizes += found
    return min(sizes, default=inf)


def typical_noise(estimate: Estimate, ess: float = 1000) -> Estimate:
    """The Monte Carlo errors of a posterior whose draws are gone, taking each side as normal."""
    if estimate.interval not in _SAMPLED:
        return Estimate()
    below, above = (abs(end - estimate.value) / 2 for end in (estimate.low, estimate.high))
    sizes = 1.25 * min(below, above), 0.71 * estimate.error, 2.7 * below, 2.7 * above
    value, error, low, high = (size / ess**0.5 for size in sizes)
    return Estimate(value, error, low, high)


def number(value: float, uncertainty: float = inf, noise: float = 0.0) -> str:
    """`value` down to the second digit of `uncertainty`; to six digits without one. A digit that
    the Monte Carlo error, `noise`, would move by more than two is left out."""
    if isnan(value):
        return MISSING
    if not isfinite(value):
        return "inf" if value > 0 else "-inf"
    if value == 0:
        return "0"
    uncertainty = uncertainty if 0 < uncertainty < inf else 10 * noise
    if not 0 < uncertainty < inf:
        return f"{value:.6g}"
    last = floor(log10(float(f"{uncertainty:.1e}"))) - 1
    if 0 < noise < inf and (supported := ceil(log10(noise / _MOST_NOISE))) > min(last, 0):
        last = max(last, supported)
        if (value := round(value, -last)) == 0 and last >= 0:
            return "0"
    first = floor(log10(max(abs(value), uncertainty)))
    if -5 < first < 7 or (7 <= first < 15 and last <= 0):
        text = f"{value:z.{min(max(-last, 0), 15 - first)}f}"
        # A bare 0 is kept for exact zeros, such as the lasso's.
        return f"{value:z.1f}" if text == "0" else text
    return f"{Decimal(float(value)).scaleb(-first):z.{min(max(first - last, 0), 15)}f}e{first}"


def rounded(
    estimate: Estimate, uncertainty: float | None = None, noise: Estimate | None = None
) -> Rounded:
    """Each field as text. Pass one `uncertainty` to give several estimates the same digits.
    `noise` holds each field's Monte Carlo error."""
    size = resolution([estimate]) if uncertainty is None else uncertainty
    noises = list(astuple(noise or Estimate())[:4])
    if estimate.interval == "calibrated":
        noises[2:] = [
            _SIMULATED * abs(end - estimate.value) for end in (estimate.low, estimate.high)
        ]
    if max(noises[2:]) < _ALIKE * min(noises[2:]):  # An interval reads best with even digits.
        noises[2:] = [max(noises[2:])] * 2
    pairs = zip(astuple(estimate)[:4], noises, strict=True)
    value, error, low, high = (number(field, size, each) for field, each in pairs)
    return Rounded(value, error, low, high, estimate.interval)


def listed(labels: Iterable[str], most: int = 6) -> str:
    """Labels for a sentence: "a, b and c", cut short when there are many."""
    names = list(labels)
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
