"""The findings about an MLE or a MAP, in plain words. Each check is a function in `_CHECKS`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf, isinf
from typing import Any

import numpy as np

from bayes_vs_mle.estimate.bias import approximation_shifts
from bayes_vs_mle.estimate.cutoffs import FEWEST_FOR_SHAPE, Cutoffs
from bayes_vs_mle.estimate.limits import Doubt, Limit
from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.marginal import MOST_PARAMETERS, Marginal
from bayes_vs_mle.model import Density, MismatchError, Quantities
from bayes_vs_mle.numerics import Vector, rounding_error
from bayes_vs_mle.results.digits import listed, number
from bayes_vs_mle.results.estimate import Finding, FindingCode, Method, wilks_depth
from bayes_vs_mle.runtime import summary

_NAMES = {"mle": ("MLE", "likelihood"), "map": ("MAP", "posterior density")}
_RIVAL_DEPTH, _AS_HIGH = 2.0, 1e-4  # below the best maximum: the least that is reported, and a tie
_FEWEST_EFFECTS = 4
_BIAS = 0.25  # in standard errors
_TOO_NOISY = 0.01  # rounding error in the objective, which can pass for a flat direction
_ELSEWHERE, _ELSEWHERE_RELATIVE = 0.1, 1e-6  # a quantity's change, in errors and in its value


def withheld(density: Density, method: Method) -> Finding | None:
    """Why this method cannot be run on the model at all."""
    roles = density.roles
    if roles.simulated:
        message = (
            f"The model only simulates its data, so there is no likelihood and no "
            f"{_NAMES[method][0]}. The posterior is approximate (ABC): it approaches the true one "
            "as the Simulator's epsilon shrinks."
        )
        return Finding("no_likelihood", (), message, method)
    if method == "mle" and roles.unmarked:
        message = (
            f"The Potential {listed(map(repr, roles.unmarked))} could be prior or likelihood, so "
            "the MLE is withheld. Write bvm.prior_term or bvm.likelihood_term in place of "
            f"pm.Potential, or pass potentials={{{roles.unmarked[0]!r}: 'prior'}}."
        )
        return Finding("unmarked_potential", roles.unmarked, message, method)
    return None


def intractable(density: Density, method: Method, reason: str) -> Finding:
    names = _latent_names(density)
    name = _NAMES[method][0]
    if (
        not names
        or density.form.restricted
        or np.sum(~density.latent & ~density.predictive) > MOST_PARAMETERS
    ):
        message = f"The {name} of this model is withheld: {reason}. The posterior is unaffected."
        return Finding("not_converged", (), message, method)
    message = (
        f"The {name} is withheld: the latent variables {listed(names)} would have to be integrated "
        f"out, but {reason}. The posterior is unaffected."
    )
    return Finding("latent_integrated", names, message, method)


def unverified(method: Method, error: Any) -> Finding:
    """Why a method gives no numbers when even the plain route has failed."""
    name = _NAMES[method][0] if method in _NAMES else "posterior"
    if isinstance(error, MismatchError):
        message = f"The {name} is withheld, as its density could not be confirmed: {error}."
        return Finding("density_mismatch", (), message, method)
    message = (
        f"The {name} is withheld, as bayes-vs-mle failed on this model ({summary(error)}). The "
        "fault is the library's and not the model's; please report it."
    )
    return Finding("internal_error", (), message, method)


def model_error(marginal: Marginal, method: Method) -> Iterator[Finding]:
    if (error := marginal.errors.first) is not None:
        message = (
            f"The model fails at values far from the result ({summary(error)}). The density is "
            "negligible on the way there, but a second peak beyond would not have been found."
        )
        yield Finding("model_error", (), message, method)
    if (error := marginal.errors.arithmetic_nearby) is not None:
        message = (
            f"The model's own code fails at values near the result ({summary(error)}). They were "
            "taken as impossible; if they are not, the numbers are wrong. Bound the prior, or "
            "return -inf there."
        )
        yield Finding("model_error", (), message, method)


def _latent_names(density: Density) -> tuple[str, ...]:
    return tuple(variable.name for variable in density.main.variables if variable.role == "latent")


@dataclass(frozen=True)
class Examined:
    """What each check is given."""

    solution: Solution
    method: Method
    level: float
    cutoffs: Cutoffs | None
    limits: Mapping[int, Sequence[Limit]]  # the lower and the upper, by a quantity's index

    @property
    def main(self) -> Quantities:
        return self.solution.marginal.density.main

    def finding(self, code: FindingCode, chosen: Any, message: str) -> Finding:
        """`chosen` picks the quantities, whose labels replace the first "{labels}" in `message`."""
        labels = self.main.labelled(chosen)
        return Finding(code, labels, message.replace("{labels}", listed(labels), 1), self.method)

    def tied(self, indices: Sequence[int]) -> list[int]:
        """Those of the quantities that equal a neighbour, as in an ordered vector."""
        values = self.solution.diagnosis.values
        pairs = (pair for pair in pairwise(indices) if values[pair[0]] == values[pair[1]])
        return list(dict.fromkeys(index for pair in pairs for index in pair))

    def standing_for(self, coordinates: Vector) -> list[int]:
        """The parameters among the quantities that these coordinates of the objective stand for."""
        marginal, found = self.solution.marginal, []
        at_end = (self.solution.diagnosis.values == marginal.density.support(self.main)).any(axis=0)
        for coordinate in np.flatnonzero(coordinates):
            name, offset = marginal.density.owner(marginal.kept[coordinate])
            family = range(self.main.size)[self.main.slices[name]]
            same = np.flatnonzero(marginal.coordinate == coordinate).tolist()
            held = [index for index in family if self.solution.diagnosis.held[index]]
            ended = [index for index in family if at_end[index]]
            found += (
                same or ended or self.tied(family) or held or [family[min(offset, len(family) - 1)]]
            )
        return list(dict.fromkeys(found))


def optimum_findings(fit: Examined) -> tuple[Finding, ...]:
    found = [finding for check in _CHECKS for finding in check(fit, *_NAMES[fit.method])]
    return (*model_error(fit.solution.marginal, fit.method), *found)


def _collapse(fit: Examined, estimator: str, objective: str) -> Iterator[Finding]:
    if (collapsed := fit.solution.best.collapsed).any():
        message = (
            f"The {objective} is unbounded: it grows without limit as {{labels}} nears the edge of "
            f"its range, so there is no {estimator}. The values shown are the limits, and have no "
            "errors. "
        )
        if fit.method == "mle":
            message += "The model can fit some of the data exactly; bound the scale away from zero."
        else:
            message += "Either the prior is infinite there or the model fits the data exactly."
        yield fit.finding("no_maximum", fit.standing_for(collapsed), message)


def _unidentified(fit: Examined, estimator: str, objective: str) -> Iterator[Finding]:
    found, labelled = fit.solution.diagnosis.unidentified, fit.main.labelled
    kinds = ("diverging", "flat", "plateau")
    diverging, flat, plateau = ([i for i in found if found[i].kind == kind] for kind in kinds)
    following = [index for index in diverging if not isinf(found[index].value)]
    if diverging := [index for index in diverging if index not in following]:
        also = f", and {listed(labelled(flat))} is left undetermined" if flat else ""
        also += (
            f"; the value shown for {listed(labelled(following))} is a limit" if following else ""
        )
        runs = "run" if len(diverging) > 1 else "runs"
        message = (
            f"The {objective} never falls as {listed(labelled(diverging))} {runs} to infinity, so "
            f"there is no finite {estimator}{also}. The data set a limit on one side only: quote "
            "it, or use a proper prior."
        )
        if peaks := [
            x
            for x in fit.solution.rivals(inf)
            if x.is_isolated and x.value < fit.solution.best.value - _AS_HIGH
        ]:
            message += (
                f" A search from one start may stop at a local peak, whose log {objective} is "
                f"lower by {fit.solution.best.value - peaks[0].value:.2g}."
            )
        message += _if_effects(fit, diverging + flat)
        yield fit.finding("no_maximum", diverging + flat + following, message)
        return
    if flat:
        message = (
            f"Many values of {{labels}} give the same highest {objective}, so no single "
            f"{estimator} exists for them. Fix one, report a combination that the data determine "
            "as a Deterministic, or use an informative prior."
        )
        yield fit.finding("not_unique", flat, message + _if_effects(fit, flat))
    if plateau:
        low, high = found[plateau[0]].low, found[plateau[0]].high
        message = (
            f"The {objective} has a flat top in {{labels}}: for {labelled(plateau)[0]}, all values "
            f"from {number(low, high - low)} to {number(high, high - low)} are equally good. One "
            "of them is shown, without an error."
        )
        yield fit.finding("not_unique", plateau, message)


def _if_effects(fit: Examined, indices: Sequence[int]) -> str:
    arrays = (v for v in fit.main.variables if v.role == "parameter" and v.size >= _FEWEST_EFFECTS)
    every = range(fit.main.size)
    names = [v.name for v in arrays if set(every[fit.main.slices[v.name]]) <= set(indices)]
    wanted = [*_latent_names(fit.solution.marginal.density), *names]
    return f" If those of {listed(names)} are random effects, pass latent={wanted}." * bool(names)


def _held(fit: Examined, estimator: str, objective: str) -> Iterator[Finding]:
    best, diagnosis = fit.solution.best, fit.solution.diagnosis
    box = fit.solution.marginal.objective
    if best.collapsed.any():
        return
    touching = box.on_bound(best.point)
    if pinned := [i for i in fit.standing_for(touching) if i not in diagnosis.unidentified]:
        advice = (
            "Read the result as a one-sided limit."
            if np.isin(box.nearer_bound(best.point)[touching], (0, 1)).all()
            else "That edge is set by the prior's range, and the data point beyond it: widen the "
            "prior unless the limit is physical."
        )
        message = (
            f"The {estimator} of {{labels}} lies on the edge of its range, where the curvature "
            f"gives no error. {advice}"
        )
        is_end = (diagnosis.values == fit.solution.marginal.density.support(fit.main)).any(axis=0)
        tied = fit.tied([index for index in pinned if not is_end[index]])
        if others := [index for index in pinned if index not in tied]:
            yield fit.finding("at_boundary", others, message)
        if tied:
            message = (
                f"The {estimator} of {{labels}} has a tie, which is the edge of what their order "
                "allows. Errors hold them together; profile intervals do not."
            )
            yield fit.finding("at_boundary", tied, message)
    held = diagnosis.held & ~np.isin(np.arange(fit.main.size), [*pinned, *diagnosis.unidentified])
    if (held & fit.main.is_integer).any():
        message = (
            f"{{labels}} can take whole numbers only, so the {objective} has no curvature there to "
            "give an error. The other errors hold it fixed; intervals do not."
        )
        yield fit.finding("not_smooth", held & fit.main.is_integer, message)
    held &= ~fit.main.is_integer
    if best.active_set and best.active_set.constraints.any():
        message = (
            f"The {estimator}{' of {labels}' if held.any() else ''} lies on an edge of the support "
            "that depends on the parameters, where the curvature gives no error."
        )
        if fit.cutoffs is not None:
            count = fit.cutoffs.simulations
            source = f"{count} simulated data sets"
            source = "its large-sample law" if count < FEWEST_FOR_SHAPE else source
            message += f" Chi-square does not apply, so the cut-off comes from {source}."
        yield fit.finding("at_boundary", held, message)
    elif fit.cutoffs is not None and not box.integer.any():
        message = (
            f"The {estimator} lies on an edge of the support that depends on the parameters. "
            "Chi-square does not apply, so the cut-off comes from its large-sample law."
        )
        yield fit.finding("at_boundary", fit.main.is_parameter & ~diagnosis.regular, message)
    elif best.is_constrained and held.any():
        message = (
            f"The {estimator} of {{labels}} sits on a kink of the {objective}, as an absolute "
            "value makes, where the curvature gives no error. Other errors hold it there. Use the "
            "profile or posterior interval."
        )
        yield fit.finding("not_smooth", held, message)


def _rivals(fit: Examined, estimator: str, objective: str) -> Iterator[Finding]:
    solution = fit.solution
    values, errors = solution.diagnosis.values, solution.diagnosis.errors
    rivals = solution.rivals(max(wilks_depth(fit.level), _RIVAL_DEPTH))
    is_ridge = bool(solution.diagnosis.unidentified)
    rivals = [
        each
        for each in rivals
        if (each.is_isolated and not is_ridge) or not _is_within_limits(fit, each.point)
    ]
    others = np.array([solution.marginal.quantities(rival.point) for rival in rivals])
    allowed = _ELSEWHERE * np.nan_to_num(errors) + _ELSEWHERE_RELATIVE * abs(values)
    if rivals and (differ := (abs(others - values) > allowed) & ~fit.main.uses_latent).any():
        row, index = np.argwhere(differ)[0]
        gap = solution.best.value - rivals[row].value
        how = "is as high" if gap < _AS_HIGH else f"is {np.exp(-gap):.2g} times as high"
        message = (
            f"The {objective} has {differ.any(axis=1).sum() + 1} peaks of similar height in "
            f"{{labels}}; the one at {fit.main.labels[index]} = "
            f"{number(others[row, index], errors[index])} {how}. Error and interval describe the "
            "peak shown. If the peaks are mirror images, constrain the order or sign."
        )
        yield fit.finding("multimodal", differ.any(axis=0), message)


def _is_within_limits(fit: Examined, point: Vector) -> bool:
    """A point on a curved ridge may seem a separate peak, but the intervals then take it in."""
    values = fit.solution.marginal.quantities(point)
    ends = ((low.value, values[at], high.value) for at, (low, high) in fit.limits.items())
    return bool(fit.limits) and not any(x < low or x > high for low, x, high in ends)


def _failure(fit: Examined, estimator: str, objective: str) -> Iterator[Finding]:
    solution, diagnosis, status = fit.solution, fit.solution.diagnosis, fit.solution.best.status
    unsure = fit.main.is_parameter & ~diagnosis.regular
    unsure = unsure if unsure.any() else fit.main.is_parameter
    stalled = solution.unsettled or (status == "stalled" and not diagnosis.unidentified)
    is_noise = rounding_error(solution.marginal.objective, solution.best.point) > _TOO_NOISY
    is_noise = is_noise and not solution.marginal.density.has_jumps(solution.marginal.name)
    if is_noise if diagnosis.unidentified else status == "imprecise":
        message = (
            f"Precision ran out: rounding error in the {objective} is as large as the uncertainty "
            "of {labels}. Centre and rescale the data."
        )
        yield fit.finding("not_converged", unsure, message)
    elif diagnosis.sharp.any() and status == "converged":
        message = (
            f"The {objective} is far from a parabola at its peak in {{labels}}, so the curvature "
            "gives no error. Use the profile or posterior interval."
        )
        yield fit.finding("not_smooth", diagnosis.sharp, message)
    elif stalled and solution.marginal.density.has_jumps(solution.marginal.name):
        message = (
            f"The {objective} jumps or bends sharply in {{labels}}, so its maximum was found "
            "without derivatives and the errors are unreliable. Use the posterior interval."
        )
        yield fit.finding("not_smooth", unsure, message)
    elif stalled:
        message = (
            f"The search for the {estimator} stopped where the {objective} still rises in "
            "{labels}. The values are the best found, not a maximum. Pass start={...} or "
            "reparametrise."
        )
        yield fit.finding("not_converged", unsure, message)


def _unsearched(fit: Examined, estimator: str, objective: str) -> Iterator[Finding]:
    if (flags := fit.solution.unsearched).any():
        message = (
            f"New peaks of the {objective} in {{labels}} were still turning up when the search "
            f"ended, so a higher one than this {estimator} may exist. Narrow the prior's range, or "
            "pass start={...}."
        )
        yield fit.finding("search_incomplete", fit.standing_for(flags), message)


_DOUBTS: Mapping[Doubt | None, tuple[FindingCode, str]] = {
    None: (
        "open_interval",
        "is infinite: the profile levels off before it falls to the cut-off, so the data rule out "
        "nothing on that side.",
    ),
    "unbounded": (
        "open_interval",
        "is left open: before the profile falls to the cut-off, it meets values at which the "
        "likelihood is unbounded. The estimate is the highest regular peak.",
    ),
    "imprecise": (
        "limit_not_found",
        "is withheld: rounding error in the likelihood there is too large to place it. Centre and "
        "rescale the data, or use the posterior interval.",
    ),
    "unconfirmed": (
        "limit_not_found",
        "is withheld: the search for it failed its check. Use the posterior interval.",
    ),
}


def _open_limits(fit: Examined, estimator: str, objective: str) -> Iterator[Finding]:
    explained, ends = fit.solution.diagnosis.unidentified, dict[Doubt | None, dict[int, str]]()
    for index, pair in fit.limits.items():
        for end, limit in zip(("lower", "upper"), pair, strict=True):
            if limit.doubt or (isinf(limit.value) and index not in explained):
                known = ends.setdefault(limit.doubt, {})
                known[index] = f"{known[index]} and {end}" if index in known else end
    for doubt, found in ends.items():
        code, reason = _DOUBTS[doubt]
        which = listed(f"{fit.main.labels[index]} ({end})" for index, end in found.items())
        message = f"The limit of {which} {reason}"
        if doubt is None and not fit.main.is_parameter[list(found)].all():
            message += " For a ratio, values far out on the other side are allowed as well."
        yield Finding(code, fit.main.labelled(list(found)), message, fit.method)


def _latent(fit: Examined, estimator: str, objective: str) -> Iterator[Finding]:
    marginal = fit.solution.marginal
    if names := _latent_names(marginal.density):
        exactly = "exactly: what touches no data has no estimate"
        how = marginal.integrator.description if marginal.integrator else exactly
        verb = "are" if len(names) > 1 else "is"
        message = f"For the {estimator}, {listed(names)} {verb} integrated out {how}."
        if (marginal.density.integer & marginal.density.latent).any():
            is_derived = (
                v.role == "derived" and fit.main.uses_latent[fit.main.slices[v.name]].any()
                for v in fit.main.variables
            )
            message += " A Deterministic of them has only a posterior." * any(is_derived)
        if fit.method == "mle" and marginal.density.has_unnormalised_effects:
            message += " Their density may lack a constant, and then so does the log likelihood."
        yield Finding("latent_integrated", names, message, fit.method)
    if scaled := marginal.density.icar_with_free_sigma:
        message = (
            f"PyMC's ICAR density leaves out the term in its sigma, so for {listed(scaled)} every "
            "method's scale is too large. Keep sigma at 1, and multiply the field by the scale."
        )
        yield Finding("model_error", (), message, fit.method)
    if marginal.density.form.restricted:
        message = (
            "This is REML: it also integrates {labels} out, under a flat prior, and then estimates "
            "the mean given the other parameters. The log likelihood is the restricted one."
        )
        yield fit.finding(
            "latent_integrated", fit.main.is_parameter & fit.main.uses_latent, message
        )


def _biased(fit: Examined, estimator: str, objective: str) -> Iterator[Finding]:
    marginal, diagnosis = fit.solution.marginal, fit.solution.diagnosis
    if not (shifts := approximation_shifts(fit.solution)).any():
        return
    point = fit.solution.best.point
    moved = marginal.quantities(marginal.objective.clip(point + shifts))
    sizes = np.nan_to_num(abs(moved - diagnosis.values) / diagnosis.errors, posinf=0)
    if (sizes := sizes * fit.main.is_parameter).max() > _BIAS:
        worst = int(sizes.argmax())
        side = "low" if moved[worst] > diagnosis.values[worst] else "high"
        # Beyond one error, the first order says little about the size.
        size = f"roughly {sizes[worst]:.1f}" if sizes[worst] < 1 else "one or more"
        advice = ", or leave integration at auto" * (marginal.density.roles.integration != "auto")
        message = (
            f"The integral over the latent variables is approximate, which biases the {estimator} "
            f"of {{labels}}: {fit.main.labels[worst]} is too {side} by {size} standard errors. Use "
            f"the posterior{advice}."
        )
        yield fit.finding("approximation_bias", sizes > _BIAS, message)


_CHECKS = (
    _collapse, _unidentified, _held, _rivals, _failure, _unsearched, _open_limits, _latent, _biased,
)  # fmt: skip
