"""Why the three answers differ: two measured steps for each parameter."""

from dataclasses import replace
from functools import cached_property
from math import inf, isfinite, isnan, nan

import numpy as np

from bayes_vs_mle.analysis.curves import profile_curve
from bayes_vs_mle.estimate import MOST_PROFILED, Solution
from bayes_vs_mle.mcmc import inside_box
from bayes_vs_mle.numerics import BoxTransform, Objective, Vector, derivative, maximise
from bayes_vs_mle.results.details import Cause, ChangeOfVariable, Explanation
from bayes_vs_mle.results.digits import number
from bayes_vs_mle.results.estimate import Method
from bayes_vs_mle.results.fit import Fit
from bayes_vs_mle.runtime import silently
from bayes_vs_mle.solve import Solver

_NEGLIGIBLE = 0.1  # posterior widths
_MOST_REML_SECONDS = 5.0  # estimated, for the MLE
_FEW_PARAMETERS = 4
_MOST_SPLIT = 12  # steps that are split into skew and averaging, at the cost of a profile each

_SHAPES: dict[Cause, str] = {
    "skew": "the posterior is skewed, so its peak is not its middle",
    "boundary": "an edge of the allowed range cuts the posterior off on one side",
    "averaging": "the posterior averages over the other parameters, where the MAP picks their best",
    "peaks": "the posterior has several peaks, and the MAP is only one",
}


def promises(level: float) -> dict[Method, str]:
    share = f"{100 * level:g}%"
    return {
        "mle": f"A confidence interval aims to contain the true value in {share} of repeated "
        "experiments, whatever that value is. It gives no probability for this one.",
        "map": "The MAP's interval is a normal approximation to the credible interval, and is "
        "only as good as the posterior is bell-shaped.",
        "posterior": f"A credible interval holds {share} of the probability, given these data and "
        f"this prior. It covers {share} of truths drawn from the prior, but not each one alike.",
    }


def explanations(solver: Solver) -> dict[str, Explanation]:
    """One for each parameter and each scalar Deterministic."""
    main, splitter = solver.density.main, _Splitter(solver)
    wanted = main.flags(
        [v.role == "parameter" or (v.role == "derived" and v.size == 1) for v in main.variables]
    )
    with silently():
        return {main.labels[i]: splitter.explain(i) for i in np.flatnonzero(wanted).tolist()}


class _Splitter:
    def __init__(self, solver: Solver) -> None:
        self._solver, self._splits = solver, 0

    def explain(self, index: int) -> Explanation:
        solver = self._solver
        label, posterior = solver.density.main.labels[index], solver.posterior.fit
        mle, peak, median = (
            fit[label].value for fit in (solver.mle.fit, solver.map.fit, posterior)
        )
        if posterior.sampling is None:
            sentence = f"{label} has no posterior, so the answers have no common scale."
            return Explanation(label, nan, nan, nan, nan, ("missing",), None, sentence)
        draws = posterior.sampling.of(label)
        width = float(np.subtract(*np.quantile(draws, [0.8413, 0.1587])) / 2 or draws.std() or inf)
        noise = np.nan_to_num(posterior.sampling.diagnostics[label].mcse / width)
        restricted = mle
        if solver.options.reml and self._twin:  # The MAP is to be compared with the plain MLE.
            mle = self._twin[label].value
        steps = ((peak - mle) / width, (median - peak) / width)
        parts: list[tuple[float, Cause, str]] = []
        prior = None
        if isnan(peak):
            parts.append((0, "missing", "there is no MAP to compare the posterior with"))
        elif not isfinite(mle):
            decides = bool(
                solver.mle.solution and index in solver.mle.solution.diagnosis.unidentified
            )
            text = "the data alone give no MLE, so the prior settles the MAP"
            parts.append(
                (inf, "prior", text) if decides else (inf, "missing", "the MLE is withheld")
            )
        elif abs(steps[0]) > _NEGLIGIBLE:
            prior = self._strongest_prior(index, steps[0])
            text = f"{_named(prior)} pulls the MAP {_distance(steps[0])} the MLE"
            parts.append((abs(steps[0]), "prior", text))
        # Between two peaks the median is all Monte Carlo error, yet it is nowhere near the MAP.
        if abs(steps[1]) > max(_NEGLIGIBLE, 3 * noise) or (
            self._has_peaks(label) and not isnan(peak)
        ):
            cause = self._shape_cause(index, draws, width)
            text = (
                f"the posterior median lies {_distance(steps[1])} the MAP, because {_SHAPES[cause]}"
            )
            parts.append((abs(steps[1]), cause, text + self._forgetting(label, width, steps[1])))
        if abs(gap := (restricted - mle) / width) > _NEGLIGIBLE:
            text = f"REML lies {_distance(gap)} the plain MLE, allowing for the fitted mean"
            parts.append((abs(gap), "averaging", text))
        parts.sort(key=lambda part: -part[0])
        if not parts:
            within = (
                "Monte Carlo error"
                if abs(steps[0]) <= 3 * noise
                else "a tenth of the posterior's width"
            )
            parts = [(0, "agree", f"the three answers agree within {within}")]
        sentence = f"For {label}, " + ". Also, ".join(text for _, _, text in parts) + "."
        causes = tuple(cause for _, cause, _ in parts)
        return Explanation(label, width, *steps, float(noise), causes, prior, sentence)

    @cached_property
    def _twin(self) -> Fit | None:
        """The plain MLE if REML was asked for; else REML, where it may differ and is quick."""
        solver, density = self._solver, self._solver.density
        if not solver.options.reml:
            if not (solution := solver.mle.solution) or solution.seconds > _MOST_REML_SECONDS:
                return None
            count = len(solution.best.point)
            is_few = count < _FEW_PARAMETERS or count**2 < _NEGLIGIBLE * density.observations
            if (is_few and not density.latent.any()) or density.why_not_restricted:
                return None
        options = replace(solver.options, reml=not solver.options.reml, profile=False)
        return Solver(density, options).mle.fit

    def _forgetting(self, label: str, width: float, step: float) -> str:
        """The part of a step that REML would make too."""
        if self._solver.options.reml or self._twin is None:
            return ""
        value = self._twin[label].value
        share = (value - self._solver.mle.fit[label].value) / width
        if not (abs(share) > _NEGLIGIBLE and share * step > 0):
            return ""
        return (
            f". The MLE forgets that the mean's coefficients were fitted to the same data; REML "
            f"allows for that, as the posterior does, and gives {number(value, width)}, which is "
            f"{_distance(share)} the MLE"
        )

    def _has_peaks(self, label: str) -> bool:
        findings = self._solver.posterior.fit.findings
        return any(f.code == "multimodal" and label in f.labels for f in findings)

    def _strongest_prior(self, index: int, step: float) -> str | None:
        """To first order, a prior moves a quantity by the covariance times its own gradient."""
        density, solution = self._solver.density, self._solver.map.solution
        priors = density.pointwise("prior")
        names, slices = list(priors(density.start)), density.main.slices
        own = next(
            (k for k in names if index in range(density.main.size)[slices.get(k, slice(0))]), None
        )
        if solution is None or not solution.diagnosis.regular[index] or not names:
            return own
        marginal, point, basis = solution.marginal, solution.best.point, solution.best.basis
        slopes = marginal.quantity(index).gradient(point, basis)[1]

        def totals(at: Vector) -> Vector:
            return np.array([np.sum(logp) for logp in priors(marginal.fill(at)).values()])

        pulls = np.nan_to_num(
            derivative(totals, point, basis @ slopes / np.linalg.norm(slopes))
        ) * np.sign(step)
        return names[int(pulls.argmax())] if pulls.max() > 0 else own

    def _shape_cause(self, index: int, draws: np.ndarray, width: float) -> Cause:
        solver, solution = self._solver, self._solver.map.solution
        label, density = solver.density.main.labels[index], solver.density
        assert solution is not None
        if self._has_peaks(label):
            return "peaks"
        edged = any(
            f.code in ("at_boundary", "no_maximum") and label in f.labels
            for f in solver.map.fit.findings
        )
        value, bounds = (
            solution.diagnosis.values[index],
            [side[index] for side in density.support(density.main)],
        )
        if edged or any(
            self._leans_on(solution, index, bound)
            for bound in bounds
            if abs(bound - value) < 2 * width
        ):
            return "boundary"
        if density.size == 1:
            return "skew"
        self._splits += 1
        if (
            self._splits > _MOST_SPLIT
            or solution.marginal.objective.size > MOST_PROFILED
            or not solution.profilable[index]
        ):
            first, median, third = np.quantile(draws, [0.1, 0.5, 0.9])
            return (
                "skew"
                if solution.diagnosis.held[index]
                or abs(first + third - 2 * median) > abs(median - value)
                else "averaging"
            )
        # The profile of the posterior has its skew but none of its averaging.
        low, high = np.quantile(draws, [0.002, 0.998])
        grid = np.linspace(
            max(min(low, value - 3 * width), bounds[0]),
            min(max(high, value + 3 * width), bounds[1]),
            161,
        )
        grid, logs = profile_curve(solution.profile(index), grid, solution)
        masses = np.exp(logs) * np.gradient(grid)
        middle = np.interp(0.5, (np.cumsum(masses) - masses / 2) / masses.sum(), grid)
        return "skew" if abs(middle - value) >= abs(np.median(draws) - middle) else "averaging"

    def _leans_on(self, solution: Solution, index: int, bound: float) -> bool:
        """Whether the density is still appreciable at the bound."""
        return bool(solution.profilable[index]) and solution.profile(index).at(bound).depth < 2


def _named(prior: str | None) -> str:
    return f"the prior on {prior.removesuffix('_prior')}" if prior else "the prior"


def _distance(step: float) -> str:
    places, side = 2 if abs(step) < 0.995 else 1, "above" if step > 0 else "below"
    return f"{abs(step):.{places}f} posterior widths {side}"


def change_of_variable(solver: Solver) -> ChangeOfVariable | None:
    """Seek one parameter's MAP on another scale. The Jacobian joins the density, and moves it."""
    solution = solver.map.solution
    if solution is None or not solution.best.converged:
        return None
    objective, coordinates = solution.marginal.objective, solution.marginal.coordinate
    bounded = np.isfinite(objective.lower) | np.isfinite(objective.upper)
    usable = [
        index
        for index, at in enumerate(coordinates)
        if at >= 0
        and not objective.integer[at]
        and index not in solution.diagnosis.unidentified
        and (bounded[at] or solution.diagnosis.regular[index])
    ]
    if not usable:
        return None
    index = max(usable, key=lambda index: bounded[coordinates[index]])
    label, at = solution.marginal.density.main.labels[index], coordinates[index]
    with silently():
        name, changed, box = _rescaled(objective, at, label, solution.diagnosis.errors[index])
        peak = maximise(
            changed,
            box.free(inside_box(objective, solution.best.point, solution.best.basis)),
            integers=False,
        )
        moved = float(box.point(peak.point)[at])
    if not peak.converged or solver.posterior.sample is None:
        return None
    declared = float(solution.diagnosis.values[index])
    size = abs(moved - declared) or inf
    verb = f"moves from {number(declared, size)} to {number(moved, size)}"
    if abs(moved - declared) <= 1e-7 * abs(declared):
        verb = f"happens to stay at {number(declared)}, though in general it moves"
    sentence = (
        f"Sought in {name} instead, the MAP of {label} {verb}: a density's peak depends on the "
        "variable. The MLE and the posterior's quantiles stay where they are."
    )
    return ChangeOfVariable(label, name, declared, moved, sentence)


def _rescaled(
    objective: Objective, at: int, label: str, error: float
) -> tuple[str, Objective, BoxTransform]:
    only = np.arange(objective.size) == at
    box = BoxTransform(objective.lower, objective.upper, only)
    low, high = objective.lower[at], objective.upper[at]
    if box.bounded[at]:
        lower, upper = np.where(only, -inf, objective.lower), np.where(only, inf, objective.upper)
        name = f"the log odds of {label}" if isfinite(high - low) else f"log({label})"
        if not isfinite(high - low) and low != 0:
            name = f"the logarithm of {label}'s distance from its bound"
        return (
            name,
            replace(box.objective(objective, as_density=True), lower=lower, upper=upper),
            box,
        )
    unit = float(f"{2 * error:.1g}")

    tilted = objective.plus(lambda x: -x[at] / unit, lambda x, b: (-x[at] / unit, -b[at] / unit))
    return f"exp({label} / {unit:g})", tilted, box
