"""Random models of one to three parameters, of the kinds that scientists write."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, log, pi
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator

MOST_PARAMETERS = 3
# Past these sizes rounding swamps PyMC's logp: a difference of log gammas, or of two large terms.
SHAPE_CEILING, OFFSET_CEILING = 1e7, 1e8


@dataclass(frozen=True)
class Parameter:
    """`unit` is its natural size. Beyond `ceiling` the likelihood cannot be computed."""

    name: str
    truth: float
    unit: float
    low: float = -inf
    high: float = inf
    ceiling: float = inf
    periodic: bool = False
    prior: str = ""


@dataclass(frozen=True)
class Case:
    model: pm.Model
    parameters: list[Parameter]
    description: str
    details: str = ""


type Mean = tuple[list[Parameter], Callable[..., Any]]

CURVES = ["decay", "saturation", "michaelis-menten", "logistic", "power", "bump"]
REAL_MEANS = ["constant"] * 3 + ["linear"] * 3 + ["decay to a floor", "sine", *CURVES]
POSITIVE_MEANS = ["level"] * 3 + ["log-linear"] * 3 + ["log-constant", "background", *CURVES]
PROBABILITIES = ["fraction", "logit-constant", "logit", "logit", "probit", "cloglog", "one-hit"]
FAMILIES = {
    "Normal": (5, REAL_MEANS),
    "StudentT": (1.5, REAL_MEANS),
    "Cauchy": (1, REAL_MEANS),
    "Laplace": (1, REAL_MEANS),
    "LogNormal": (1, POSITIVE_MEANS),
    "Gamma": (1, POSITIVE_MEANS),
    "Weibull": (1, POSITIVE_MEANS),
    "Exponential": (1, POSITIVE_MEANS),
    "Poisson": (2, POSITIVE_MEANS),
    "NegativeBinomial": (1.5, POSITIVE_MEANS),
    "Beta": (1, PROBABILITIES),
    "Binomial": (1.5, PROBABILITIES),
    "Bernoulli": (1.5, PROBABILITIES),
    "NormalMixture": (1, ["two centres"]),
    "Uniform": (0.4, ["level"]),
}


def build(seed: int) -> Case:
    rng = np.random.default_rng(seed)
    weights = np.array([weight for weight, _ in FAMILIES.values()])
    family = str(rng.choice(list(FAMILIES), p=weights / weights.sum()))
    shape = str(rng.choice(FAMILIES[family][1]))
    n = round(_log_uniform(rng, 2, 200))
    x_unit, y_unit = (10.0 ** rng.choice([-3, -1, 0, 0, 0, 1, 2, 4]) for _ in range(2))
    if family in ("Poisson", "NegativeBinomial"):
        y_unit = _log_uniform(rng, 0.3, 300)
    x = np.sort(rng.uniform(0.02, 1, n))
    if rng.random() < 0.2:
        x = np.ceil(x * 5) / 5  # replicates at a few settings
    if shape in ("linear", "log-linear", "logit", "probit", "cloglog"):
        x += rng.choice([-0.5, 0, 0, 5], p=[0.4, 0.25, 0.25, 0.1])
    x *= x_unit

    of_mean, mean = _mean(rng, shape, x, x_unit, y_unit, signed=FAMILIES[family][1] is REAL_MEANS)
    of_noise = _noise(rng, family, y_unit)
    everything = of_mean + of_noise
    trials = int(rng.choice([2, 5, 20, 1000]))

    def distribution(values: list[Any]) -> tuple[Any, dict[str, Any]]:
        centre = mean(*values[: len(of_mean)])
        return getattr(pm, family), _arguments(family, centre, values[len(of_mean) :], trials)

    kind, arguments = distribution([pt.constant(p.truth, dtype="float64") for p in everything])
    y = pm.draw(kind.dist(**arguments, shape=n), random_seed=rng, mode="FAST_COMPILE")
    y, quirk = _spoil(rng, family, y, trials)

    free = [p for p in everything if p is everything[0] or rng.random() < 0.85]
    while len(free) > MOST_PARAMETERS:
        free.pop(rng.integers(len(free)))
    with pm.Model() as model:
        parameters = [_give_prior(rng, p) for p in free]
        known = {p.name: p.truth for p in everything if p not in free}
        kind, arguments = distribution(
            [known[p.name] if p.name in known else model[p.name] for p in everything]
        )
        kind("y", **arguments, observed=y)
    names = ", ".join(p.name for p in parameters)
    details = [f"{p.name} ~ {p.prior}, truly {p.truth:.6g}" for p in parameters]
    details += [f"known: {known}, trials: {trials}", f"x = {x.tolist()}", f"y = {y.tolist()}"]
    return Case(model, parameters, f"{family}, {shape} ({names}), n={n}{quirk}", "\n".join(details))


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(log(low), log(high))))


def _positive(
    rng: Generator, name: str, low: float, high: float, ceiling: float = inf
) -> Parameter:
    truth = _log_uniform(rng, low, high)
    return Parameter(name, truth, truth, low=0, ceiling=ceiling)


def _mean(
    rng: Generator, shape: str, x: np.ndarray, x_unit: float, y_unit: float, signed: bool
) -> Mean:
    def offset(name: str, unit: float, centre: float = 0) -> Parameter:
        return Parameter(name, rng.normal(centre, unit), unit, ceiling=OFFSET_CEILING * unit)

    def line(unit: float, steepness: float, level: float = 0) -> list[Parameter]:
        slope = offset("b", steepness * unit / x_unit)
        return [offset("a", unit, level - slope.truth * x.mean()), slope]

    height = _positive(rng, "A", y_unit / 2, 2 * y_unit)
    if signed and rng.random() < 0.4:
        height = replace(height, low=-inf)
    rate = _positive(rng, "k", 0.5 / x_unit, 10 / x_unit)
    middle = Parameter("m", rng.uniform(0.2, 0.8) * x_unit, x_unit)
    width = _positive(rng, "w", 0.04 * x_unit, 0.3 * x_unit)
    floor = _positive(rng, "c", y_unit / 20, y_unit)
    fraction = Parameter("p", rng.uniform(0.02, 0.98), 1, 0, 1)
    steepness = rng.choice([2, 5, 30], p=[0.45, 0.4, 0.15])  # the steepest separates the data
    frequency = _log_uniform(rng, 5, 100) / x_unit
    band = frequency * _log_uniform(rng, 1.5, 10)
    means: dict[str, Mean] = {
        "constant": ([offset("mu", y_unit, rng.choice([0, 0, 100]) * y_unit)], lambda mu: mu),
        "linear": (line(y_unit, 2), lambda a, b: a + b * x),
        "level": ([height], lambda a: a),
        "log-constant": ([offset("a", 1, log(y_unit))], pt.exp),
        "log-linear": (line(1, 2, log(y_unit)), lambda a, b: pt.exp(a + b * x)),
        "background": ([height, floor], lambda a, c: c + a * np.exp(-3 * x / x_unit)),
        "decay": ([height, rate], lambda a, k: a * pt.exp(-k * x)),
        "decay to a floor": (
            [height, rate, offset("c", y_unit)],
            lambda a, k, c: c + a * pt.exp(-k * x),
        ),
        "saturation": ([height, rate], lambda a, k: -a * pt.expm1(-k * x)),
        "michaelis-menten": (
            [height, _positive(rng, "K", 0.05 * x_unit, 2 * x_unit)],
            lambda a, k: a * x / (k + x),
        ),
        "logistic": ([height, middle, width], lambda a, m, w: a * pt.sigmoid((x - m) / w)),
        "power": (
            [height, Parameter("b", rng.uniform(-1, 2.5), 1)],
            lambda a, b: a * pt.power(x / x_unit, b),
        ),
        "bump": (
            [height, middle, width],
            lambda a, m, w: floor.truth + a * pt.exp(-0.5 * ((x - m) / w) ** 2),
        ),
        "sine": (
            [
                Parameter("f", frequency, frequency, 0.5 / x_unit, band, periodic=True),
                height,
                Parameter("phase", rng.uniform(-3, 3), 1, -pi, pi, periodic=True),
            ],
            lambda f, a, phase: a * pt.sin(f * x + phase),
        ),
        "fraction": ([fraction], lambda p: p),
        "logit-constant": ([offset("a", 2)], pt.sigmoid),
        "logit": (line(1, steepness), lambda a, b: pt.sigmoid(a + b * x)),
        "probit": (line(0.6, steepness), lambda a, b: pm.math.invprobit(a + b * x)),
        "cloglog": (line(0.6, 2), lambda a, b: -pt.expm1(-pt.exp(a + b * x))),
        "one-hit": ([rate], lambda k: -pt.expm1(-k * x)),
        "two centres": (
            [offset("mu1", y_unit), offset("mu2", y_unit), fraction],
            lambda first, second, p: (pt.stack([first, second]), pt.stack([p, 1 - p])),
        ),
    }
    parameters, mean = means[shape]
    if shape == "two centres":
        widths = y_unit * _log_uniform(rng, 0.1, 1) * np.array([1, rng.choice([1, 0.3])])
        return parameters, lambda *values: (*mean(*values), widths)
    return parameters, mean


def _noise(rng: Generator, family: str, y_unit: float) -> list[Parameter]:
    sigma = _positive(rng, "sigma", 0.02 * y_unit, y_unit)
    return {
        "Normal": [sigma],
        "Cauchy": [sigma],
        "Laplace": [sigma],
        "StudentT": [sigma, _positive(rng, "nu", 2, 30, SHAPE_CEILING)],
        "LogNormal": [_positive(rng, "sigma", 0.05, 1.5)],
        "Gamma": [_positive(rng, "alpha", 0.5, 50, SHAPE_CEILING)],
        "Weibull": [_positive(rng, "alpha", 0.5, 8, SHAPE_CEILING)],
        "NegativeBinomial": [_positive(rng, "alpha", 0.5, 50, SHAPE_CEILING)],
        "Beta": [_positive(rng, "kappa", 3, 100, SHAPE_CEILING)],
    }.get(family, [])


def _arguments(family: str, mean: Any, noise: list[Any], trials: int) -> dict[str, Any]:
    arguments: dict[str, Callable[..., dict[str, Any]]] = {
        "Normal": lambda sigma: {"mu": mean, "sigma": sigma},
        "StudentT": lambda sigma, nu: {"mu": mean, "sigma": sigma, "nu": nu},
        "Cauchy": lambda sigma: {"alpha": mean, "beta": sigma},
        "Laplace": lambda sigma: {"mu": mean, "b": sigma},
        "LogNormal": lambda sigma: {"mu": pt.log(mean), "sigma": sigma},
        "Gamma": lambda alpha: {"alpha": alpha, "beta": alpha / mean},
        "Weibull": lambda alpha: {"alpha": alpha, "beta": mean},
        "Exponential": lambda: {"lam": 1 / mean},
        "Poisson": lambda: {"mu": mean},
        "NegativeBinomial": lambda alpha: {"mu": mean, "alpha": alpha},
        # Kept off 0 and 1, where a steep link would leave the Beta distribution undefined.
        "Beta": lambda kappa: {
            "alpha": kappa * (0.01 + 0.98 * mean),
            "beta": kappa * (0.99 - 0.98 * mean),
        },
        "Binomial": lambda: {"n": trials, "p": mean},
        "Bernoulli": lambda: {"p": mean},
        "NormalMixture": lambda: dict(zip(("mu", "w", "sigma"), mean, strict=True)),
        "Uniform": lambda: {"lower": 0, "upper": mean},
    }
    return arguments[family](*noise)


def _spoil(rng: Generator, family: str, y: np.ndarray, trials: int) -> tuple[np.ndarray, str]:
    """Make four data sets in ten awkward, within the family's support."""
    quirk = rng.choice(["", "ties", "zeros", "outlier"], p=[0.6, 0.15, 0.1, 0.15])
    counts, signed = y.dtype.kind == "i", FAMILIES[family][1] is REAL_MEANS
    signed |= family == "NormalMixture"
    y, one = y.copy(), rng.integers(len(y))
    if quirk == "ties" and not counts:
        step = 10 ** np.floor(np.log10(y.std() or 1)) * rng.choice([1, 2])
        y = np.round(y / step) * step
        y = y if signed else np.maximum(y, step / 2)
    elif quirk == "ties":
        y[rng.random(len(y)) < 0.7] = y[one]
    elif quirk == "zeros" and (counts or signed):
        y[rng.random(len(y)) < rng.choice([0.3, 0.7, 1] if counts else [0.3, 0.6])] = 0
    elif quirk == "outlier" and family in ("Binomial", "Bernoulli"):
        most = trials if family == "Binomial" else 1
        y[one] = 0 if y[one] > most / 2 else most
    elif quirk == "outlier" and family != "Beta":
        y[one] += _log_uniform(rng, 5, 100) * (y.std() or 1)
    else:
        quirk = ""
    if family == "Beta":
        y = np.clip(y, 1e-4, 1 - 1e-4)
    return y, f", {quirk}" if quirk else ""


def _give_prior(rng: Generator, p: Parameter) -> Parameter:
    """Add the parameter to the current model, and return it with its prior's support."""
    slack = _log_uniform(rng, *[(0.05, 1), (1, 10), (10, 1e4)][rng.choice(3, p=[0.2, 0.45, 0.35])])
    width = slack * p.unit
    miss = rng.normal() * rng.choice([1, 4], p=[0.75, 0.25]) * min(slack, 1)
    options: list[tuple[str, dict[str, float]]]
    if p.periodic:  # Over an endless range, aliases would fit any data.
        options = [("Uniform", {"lower": p.low, "upper": p.high})]
    elif p.high == 1:
        count, centre = 2 + 2 / slack**2, np.clip(p.truth + miss / 4, 0.05, 0.95)
        options = [("Beta", {"alpha": a, "beta": a}) for a in (0.5, 1, 2)]
        options += [("Uniform", {"lower": 0, "upper": 1})]
        options += [("Beta", {"alpha": count * centre, "beta": count * (1 - centre)})] * 2
    elif p.low == 0:
        centre, size = p.truth * np.exp(miss / 2), max(slack, 0.3) * p.unit
        alpha = 1 / slack**2 if slack < 1 else rng.choice([0.5, 1, 2])
        options = [
            ("HalfNormal", {"sigma": size}),
            ("HalfCauchy", {"beta": size}),
            ("Exponential", {"lam": 1 / size}),
            ("Gamma", {"alpha": alpha, "beta": alpha / (centre * max(slack, 1))}),
            ("InverseGamma", {"alpha": 1 + alpha, "beta": alpha * centre}),
            ("LogNormal", {"mu": log(centre), "sigma": log(1 + slack) / 2}),
            ("TruncatedNormal", {"mu": centre, "sigma": width, "lower": 0}),
            ("Uniform", {"lower": 0, "upper": centre + 2 * width}),
            ("Uniform", {"lower": centre / (1 + slack), "upper": centre * (1 + slack)}),
        ]
    else:
        centre = 0 if width > abs(p.truth) else p.truth + miss * p.unit
        options = [("Normal", {"mu": centre, "sigma": width})] * 4 + [
            ("Cauchy", {"alpha": centre, "beta": width}),
            ("StudentT", {"nu": 3, "mu": centre, "sigma": width}),
            ("Laplace", {"mu": centre, "b": width}),
            ("Uniform", {"lower": centre - 2 * width, "upper": centre + 2 * width}),
        ]
    name, arguments = options[rng.integers(len(options))]
    # Double precision throughout: PyTensor stores a round Python float in single.
    getattr(pm, name)(p.name, **{key: np.float64(value) for key, value in arguments.items()})
    low, high = arguments.get("lower", p.low), arguments.get("upper", p.high)
    text = ", ".join(f"{key}={value:.6g}" for key, value in arguments.items())
    return replace(p, low=float(low), high=float(high), prior=f"{name}({text})")
