"""The findings about an optimum, in plain words."""

from collections.abc import Iterable, Iterator

import numpy as np

from bayes_vs_mle.estimate.cutoffs import Cutoffs
from bayes_vs_mle.estimate.identifiability import Mode
from bayes_vs_mle.marginal import Marginal
from bayes_vs_mle.model import Density, MismatchError
from bayes_vs_mle.results.digits import listed, number
from bayes_vs_mle.results.estimate import Finding, FindingCode, Method
from bayes_vs_mle.runtime import summary

_NAMES = {"mle": ("MLE", "likelihood"), "map": ("MAP", "posterior density")}


def withheld(density: Density, method: Method) -> Finding | None:
    """Why this method cannot be run on the model at all."""
    roles = density.blueprint.roles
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
    if not names or reason.startswith("it has"):
        message = f"The {name} of this model is withheld: {reason}. The posterior is unaffected."
        return Finding("not_converged", (), message, method)
    message = (
        f"The {name} is withheld: the latent variables {listed(names)} would have to be integrated "
        f"out, but {reason}. The posterior is unaffected."
    )
    return Finding("latent_integrated", names, message, method)


def unverified(method: Method, error: Exception) -> Finding:
    """Why a method gives no numbers when even the plain path has failed."""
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


class Verdicts:
    """Reads a mode and says what a user must know about it."""

    def __init__(
        self, mode: Mode, method: Method, cutoff: float, calibration: Cutoffs | None
    ) -> None:
        self._mode, self._method = mode, method
        self._cutoff, self._calibration = cutoff, calibration
        self._estimator, self._objective = _NAMES[method]
        self._density = mode.marginal.density

    def findings(self) -> tuple[Finding, ...]:
        checks = (
            self._collapse,
            self._loose,
            self._edges,
            self._rivals,
            self._failure,
            self._latent,
            lambda: model_error(self._mode.marginal, self._method),
        )
        return tuple(finding for check in checks for finding in check())

    def _finding(self, code: FindingCode, indices: Iterable[int], message: str) -> Finding:
        labels = tuple(self._mode.main.labels[index] for index in indices)
        return Finding(code, labels, message.replace("{labels}", listed(labels), 1), self._method)

    def _moved_by(self, coordinates: np.ndarray) -> list[int]:
        """The parameters among the quantities that these coordinates stand for."""
        marginal, main = self._mode.marginal, self._mode.main
        symbolic = self._density.blueprint.symbolic
        found = []
        for coordinate in np.flatnonzero(coordinates):
            same = np.flatnonzero(marginal.coordinate == coordinate).tolist()
            position = marginal.kept[coordinate]
            owner = next(rv for rv, part in symbolic.slices.items() if position < part.stop)
            family = range(*main.slices[owner.name].indices(main.size))
            held = [index for index in family if self._mode.held[index]]
            offset = position - symbolic.slices[owner].start
            found += same or held or [family[min(offset, len(family) - 1)]]
        return list(dict.fromkeys(found))

    def _collapse(self) -> Iterator[Finding]:
        collapsed = self._mode.peak.collapsed
        if collapsed is not None:
            cause = (
                "The model can fit some of the data exactly; bound the scale away from zero."
                if self._method == "mle"
                else "Either the prior is infinite there or the model fits the data exactly."
            )
            yield self._finding(
                "no_maximum",
                self._moved_by(collapsed),
                f"The {self._objective} is unbounded: it grows without limit as {{labels}} nears "
                f"the edge of its range, so there is no {self._estimator}. The values shown are "
                f"the limits, and have no errors. {cause}",
            )

    def _loose(self) -> Iterator[Finding]:
        kinds = {
            kind: [
                index
                for index, unidentified in self._mode.unidentified.items()
                if unidentified.kind == kind
            ]
            for kind in ("runaway", "flat", "plateau")
        }
        if kinds["runaway"]:
            free = listed(self._mode.main.labels[index] for index in kinds["flat"])
            yield self._finding(
                "no_maximum",
                kinds["runaway"] + kinds["flat"],
                f"The {self._objective} never falls as "
                f"{listed(self._mode.main.labels[index] for index in kinds['runaway'])} runs to "
                f"infinity, so there is no finite {self._estimator}"
                + (f", and {free} is left undetermined" if free else "")
                + ". The data set a limit on one side only: quote it, or use a proper prior.",
            )
        elif kinds["flat"]:
            labels = [self._mode.main.labels[index] for index in kinds["flat"]]
            offsets = [
                name
                for name in self._density.blueprint.roles.offsets
                if any(label.startswith(f"{name}[") for label in labels)
            ]
            advice = f" If they are random effects, pass latent={offsets}." if offsets else ""
            yield self._finding(
                "not_unique",
                kinds["flat"],
                f"Many values of {{labels}} give the same highest {self._objective}, so no single "
                f"{self._estimator} exists for them. Fix one, report a combination that the data "
                f"determine as a Deterministic, or use an informative prior.{advice}",
            )
        if kinds["plateau"] and not kinds["runaway"]:
            first = self._mode.unidentified[kinds["plateau"][0]]
            width = first.high - first.low
            yield self._finding(
                "not_unique",
                kinds["plateau"],
                f"The {self._objective} has a flat top in {{labels}}: for "
                f"{self._mode.main.labels[kinds['plateau'][0]]}, all values from "
                f"{number(first.low, width)} to {number(first.high, width)} are equally good. One "
                "of them is shown, without an error.",
            )

    def _edges(self) -> Iterator[Finding]:
        mode, peak, surface = self._mode, self._mode.peak, self._mode.marginal.surface
        if peak.collapsed is not None:
            return
        pinned = [
            i for i in self._moved_by(surface.on_bound(peak.point)) if i not in mode.unidentified
        ]
        if pinned:
            sides = mode.point[surface.on_bound(peak.point)]
            chosen = not np.isin(sides, (0, 1)).all()
            cause = (
                "That edge is set by the prior's range, and the data point beyond it: widen the "
                "prior unless the limit is physical."
                if chosen
                else "Read the result as a one-sided limit."
            )
            yield self._finding(
                "at_boundary",
                pinned,
                f"The {self._estimator} of {{labels}} lies on the edge of its range, where the "
                f"curvature gives no error. {cause}",
            )
        held = [
            int(index)
            for index in np.flatnonzero(mode.held)
            if index not in pinned and index not in mode.unidentified
        ]
        whole = mode.main.flags([variable.integer for variable in mode.main.variables])
        if counted := [index for index in held if whole[index]]:
            yield self._finding(
                "not_smooth",
                counted,
                f"{{labels}} takes whole numbers only, so the {self._objective} has no curvature "
                "there to give an error. The other errors hold it fixed; intervals do not.",
            )
        held = [index for index in held if not whole[index]]
        if peak.active_set is not None and peak.active_set.walls.any():
            yield self._finding("at_boundary", held, self._wall_message(bool(held)))
        elif peak.active_set is not None and peak.active_set.on_kink and held:
            yield self._finding(
                "not_smooth",
                held,
                f"The {self._estimator} of {{labels}} sits on a kink of the {self._objective}, as "
                "an absolute value makes, where the curvature gives no error. Other errors hold "
                "it there. Use the profile or posterior interval.",
            )

    def _wall_message(self, named: bool) -> str:
        message = (
            f"The {self._estimator}{' of {labels}' if named else ''} lies on an edge of the "
            "support that depends on the parameters, where the curvature gives no error."
        )
        if self._calibration is None:
            return message
        count = self._calibration.simulations
        source = f"{count} simulated data sets" if count >= 20 else "its large-sample law"
        return f"{message} Chi-square does not apply, so the cut-off comes from {source}."

    def _rivals(self) -> Iterator[Finding]:
        mode = self._mode
        rivals = mode.rivals(max(self._cutoff, 2.0))
        others = np.array([mode.marginal.quantities(peak.point) for peak in rivals])
        tolerance = 0.1 * np.nan_to_num(mode.errors) + 1e-6 * abs(mode.values)
        if rivals and (differ := (abs(others - mode.values) > tolerance) & ~mode.conditional).any():
            row, index = np.argwhere(differ)[0]
            gap = mode.peak.height - rivals[row].height
            height = "is as high" if gap < 1e-4 else f"is {np.exp(-gap):.2g} times as high"
            yield self._finding(
                "multimodal",
                np.flatnonzero(differ.any(axis=0)),
                f"The {self._objective} has {differ.any(axis=1).sum() + 1} peaks of similar height "
                f"in {{labels}}; the one at {mode.main.labels[index]} = "
                f"{number(others[row, index], mode.errors[index])} {height}. Error and interval "
                "describe the peak shown. If the peaks are mirror images, constrain the order or "
                "sign.",
            )

    def _failure(self) -> Iterator[Finding]:
        mode, verdict = self._mode, self._mode.peak.verdict
        parameters = mode.main.is_parameter
        unsure = np.flatnonzero(parameters & ~mode.regular).tolist() or np.flatnonzero(parameters)
        if verdict == "imprecise" and not mode.unidentified:
            yield self._finding(
                "not_converged",
                unsure,
                f"Precision ran out: rounding error in the {self._objective} is as large as the "
                "uncertainty of {labels}. Centre and rescale the data.",
            )
        elif mode.sharp.any() and verdict == "converged":
            yield self._finding(
                "not_smooth",
                np.flatnonzero(mode.sharp),
                f"The {self._objective} is far from a parabola at its peak in {{labels}}, so the "
                "curvature gives no error. Use the profile or posterior interval.",
            )
        elif mode.unsettled or (verdict == "stalled" and not mode.unidentified):
            if self._density.blueprint.objectives.jumps(mode.marginal.objective):
                yield self._finding(
                    "not_smooth",
                    unsure,
                    f"The {self._objective} jumps or bends sharply in {{labels}}, so its maximum "
                    "was found without derivatives and the errors are unreliable. Use the "
                    "posterior interval.",
                )
            else:
                yield self._finding(
                    "not_converged",
                    unsure,
                    f"The search for the {self._estimator} stopped where the {self._objective} "
                    "still rises in {labels}. The values are the best found, not a maximum. Pass "
                    "start={...} or reparametrise.",
                )

    def _latent(self) -> Iterator[Finding]:
        if names := _latent_names(self._density):
            how = (
                "by the Laplace approximation; its values are modes given the parameters"
                if self._mode.marginal.laplace
                else "exactly: it touches no data, so it has no estimate"
            )
            message = f"For the {self._estimator}, {listed(names)} is integrated out {how}."
            yield Finding("latent_integrated", names, message, self._method)
