"""The MLE and the MAP: one routine with two objectives."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite, nan
from typing import Literal

import numpy as np

from bayes_vs_mle.estimate.cutoffs import Cutoffs, calibrate
from bayes_vs_mle.estimate.findings import Verdicts, intractable, withheld
from bayes_vs_mle.estimate.identifiability import Mode
from bayes_vs_mle.estimate.profile import HigherGroundError
from bayes_vs_mle.marginal import IntractableError, Marginal
from bayes_vs_mle.model import Density
from bayes_vs_mle.numerics import LocalMaximum
from bayes_vs_mle.results.estimate import Estimate, Finding, IntervalKind, Method, normal_reach
from bayes_vs_mle.results.fit import Fit, Later
from bayes_vs_mle.runtime import silently

MOST_PROFILED = 30

type ProfileChoice = bool | Sequence[str] | None


@dataclass(frozen=True)
class Optimum:
    """A fit with the working behind it; `mode` is None where the method was withheld."""

    fit: Fit
    mode: Mode | None = None
    calibration: Cutoffs | None = None

    def cutoff(self, index: int, level: float) -> float:
        """The drop in log likelihood that bounds an interval at `level`."""
        return _cutoff(self.calibration, index, level)


def empty_fit(density: Density, method: Method, level: float, finding: Finding) -> Fit:
    """A fit with no numbers, and the reason."""
    main, long = density.main, density.blueprint.long
    return Fit(
        method,
        level,
        (*main.variables, *long.variables),
        dict.fromkeys(main.labels, Estimate()),
        (finding,),
        long_estimates=Later(lambda: dict.fromkeys(long.labels, Estimate())),
    )


@silently()
def optimise(
    density: Density,
    method: Literal["mle", "map"],
    level: float,
    rng: np.random.Generator,
    *,
    profile: ProfileChoice = None,
    hints: Sequence[LocalMaximum] = (),
    thorough: bool = True,
    calibration: Cutoffs | None = None,
) -> Optimum:
    """Maximise, check and give intervals. `hints` and `calibration` come from a similar fit."""
    if (reason := withheld(density, method)) is not None:
        return Optimum(empty_fit(density, method, level, reason))
    try:
        marginal = Marginal(density, method)
        mode = Mode.find(marginal, rng, hints, thorough)
        while True:
            try:
                profiled = _profiled(mode, profile) if method == "mle" else []
                if not (profiled and marginal.is_held_by_data(mode.peak)):
                    calibration = None
                elif calibration is None:
                    calibration = calibrate(mode, profiled, rng)
                estimates = _estimates(mode, method, level, profiled, calibration)
                break
            except HigherGroundError as higher:
                mode.restart(higher.point)
    except IntractableError as error:
        return Optimum(empty_fit(density, method, level, intractable(density, method, str(error))))
    marginal.judge_errors(mode.peak.point)
    long = density.blueprint.long

    def long_estimates() -> dict[str, Estimate]:
        with silently():
            rows = zip(*mode.long_values(), *density.support(long), strict=True)
        kind = _NORMAL[method]
        return dict(zip(long.labels, (_normal(*row, level, kind) for row in rows), strict=True))

    height = (
        inf
        if mode.peak.verdict == "unbounded"
        else mode.peak.height * (abs(mode.peak.height) > 1e-90) + 0.0
    )
    fit = Fit(
        method,
        level,
        (*density.main.variables, *long.variables),
        estimates,
        Verdicts(mode, method, _cutoff(None, 0, level), calibration).findings(),
        height if method == "mle" else nan,
        long_estimates=Later(long_estimates),
    )
    return Optimum(fit, mode, calibration)


_NORMAL: dict[str, IntervalKind] = {"mle": "wald", "map": "normal"}


def _cutoff(calibration: Cutoffs | None, index: int, level: float) -> float:
    if calibration is not None:
        return calibration.cutoff(index, level)
    return normal_reach(level) ** 2 / 2


def profilable(mode: Mode) -> np.ndarray:
    """Flags the quantities that have a profile."""
    defined = np.isfinite(mode.marginal.quantities(mode.peak.point))
    usable = defined & ~mode.conditional & ~mode.unknown & (mode.errors != 0)
    return usable & (mode.peak.curvature is not None)


def _profiled(mode: Mode, choice: ProfileChoice) -> list[int]:
    main, usable = mode.main, profilable(mode)
    if choice is None:
        chosen = np.zeros(main.size, bool)
        if mode.marginal.surface.size <= MOST_PROFILED:
            chosen = main.flags([v.role != "derived" or v.size <= 10 for v in main.variables])
        chosen[[index for index in mode.unidentified if mode.was_walked(index)]] = True
    elif isinstance(choice, bool):
        chosen = np.full(main.size, choice)
    else:
        chosen = main.flags([v.name in choice for v in main.variables])
        chosen |= np.isin(main.labels, list(choice))
    return np.flatnonzero(chosen & usable).tolist()


def _estimates(
    mode: Mode, method: str, level: float, profiled: list[int], calibration: Cutoffs | None
) -> dict[str, Estimate]:
    lows, highs = mode.marginal.density.support(mode.main)
    estimates = {}
    for index, label in enumerate(mode.main.labels):
        value, error = float(mode.values[index]), float(mode.errors[index])
        kind = "conditional" if mode.conditional[index] else _NORMAL[method]
        estimates[label] = _normal(value, error, lows[index], highs[index], level, kind)
    for index in profiled:
        label, cutoff = mode.main.labels[index], _cutoff(calibration, index, level)
        low, high = (float(mode.profile(index).limit(side, cutoff)) for side in (-1, 1))
        kind = "profile" if calibration is None else "calibrated"
        estimates[label] = Estimate(estimates[label].value, estimates[label].error, low, high, kind)
    return estimates


def _normal(
    value: float, error: float, floor: float, ceiling: float, level: float, kind: IntervalKind
) -> Estimate:
    """The normal approximation's interval, kept inside the support."""
    if not (isfinite(value) and isfinite(error)):
        return Estimate(float(value))
    reach = normal_reach(level) * error
    low, high = max(value - reach, floor), min(value + reach, ceiling)
    return Estimate(float(value), float(error), float(low), float(high), kind)
