"""The few sentences that open a page, written from the numbers."""

from collections.abc import Sequence
from math import isfinite, isinf, isnan

import numpy as np

from bayes_vs_mle.report.wording import POINT_NAMES, percent, typeset, zeros
from bayes_vs_mle.results.details import Cause, Explanation
from bayes_vs_mle.results.digits import listed, number
from bayes_vs_mle.results.record import Record
from bayes_vs_mle.results.replicates import Replicates

_SHAPES: dict[Cause, str] = {
    "skew": "the posterior is skewed",
    "boundary": "an edge cuts the posterior off",
    "averaging": "the posterior averages over the other parameters",
    "peaks": "the posterior has several peaks",
}
_WARNINGS = {
    "unmarked_potential": "The MLE is withheld: a Potential may be prior or likelihood.",
    "no_likelihood": "With no likelihood to maximise, the posterior comes from simulation.",
    "improper_posterior": "The posterior does not exist: its probability does not add up to one.",
    "sampler_unreliable": "The sampler did not pass its checks, so the posterior is in doubt.",
    "not_converged": "An optimiser did not converge, so its answer is in doubt.",
    "search_incomplete": "The search did not cover every peak, so the answers are in doubt.",
    "multimodal": "There is more than one peak, and no single estimate describes them all.",
}
_CLOSE = 0.5  # posterior widths
_SAME_END = 0.35  # posterior widths: four times the sampling noise of a 95% limit
_INTERVAL_NAMES = {"mle": "confidence", "map": "MAP's", "posterior": "credible"}


def _gap(each: Explanation) -> float:
    """The range of the three answers. A missing MLE outranks any distance, and infinity that."""
    if isnan(each.prior_step) and "prior" in each.causes:
        return 1e9
    return float(
        np.ptp(np.nan_to_num([-each.prior_step, 0, each.shape_step], posinf=1e10, neginf=-1e10))
    )


def by_gap(record: Record) -> list[Explanation]:
    """The explanations, the widest gap first; those that agree keep the model's order."""
    explanations = record.why.value.explanations.values()
    return sorted(explanations, key=lambda each: 0 if "agree" in each.causes else -_gap(each))


def leading_labels(record: Record) -> list[str]:
    """The labels that have curves, the most telling first: the problem's choice, then by gap."""
    curves = record.curves.value
    labels = [each.label for each in by_gap(record) if each.label in curves] or list(curves)
    labels.sort(key=lambda label: not zeros(record.fits, [label]))
    return sorted(labels, key=lambda label: label != record.texts.focus)


def all_agree(record: Record) -> bool:
    """A median between two peaks is so noisy that any gap is within its Monte Carlo error."""
    return all("agree" in each.causes and _gap(each) < _CLOSE for each in by_gap(record))


def verdict(record: Record) -> list[str]:
    """A headline, then the reasons for it."""
    ranked, codes = by_gap(record), {finding.code for finding in record.findings}
    labels = [each.label for each in ranked]
    endless = [label for label in labels if isinf(record.mle[label].value)]
    undecided = [
        e.label for e in ranked if "prior" in e.causes and isnan(record.mle[e.label].value)
    ]
    pulled = [e for e in ranked if "prior" in e.causes and isfinite(e.prior_step)]
    peakless = {k for f in record.map.findings if f.code == "no_maximum" for k in f.labels}
    shaped = [e for e in ranked if _SHAPES.keys() & set(e.causes) and e.label not in peakless]
    sentences = [_headline(record, ranked)]
    sentences += [text for code, text in _WARNINGS.items() if code in codes]
    if endless:
        sentences.append(f"The MLE of {listed(endless, 3)} is infinite.")
    if undecided:
        sentences.append(f"The data alone do not settle {listed(undecided, 3)}; the prior does.")
    if pulled:
        most = max(pulled, key=lambda each: abs(each.prior_step))
        sentences.append(
            f"The prior pulls the MAP away from the MLE {_extent(pulled, most, most.prior_step)}."
        )
    sentences.append(
        zeros(record.fits, [label for label in record.map.estimates if label in labels])
    )
    if shaped:
        most = max(shaped, key=lambda each: abs(each.shape_step))
        reason = next(_SHAPES[cause] for cause in most.causes if cause in _SHAPES)
        extent = _extent(shaped, most, most.shape_step)
        sentences.append(f"The posterior median differs from the MAP {extent}, because {reason}.")
    if all_agree(record):
        sentences.append(
            "Neither the prior nor the posterior's shape moves an estimate by enough to matter."
        )
    return [sentence for sentence in sentences if sentence]


def _headline(record: Record, ranked: Sequence[Explanation]) -> str:
    labels = {each.label for each in ranked}
    answering = [
        POINT_NAMES[method].removesuffix(" median")
        for method, fit in record.fits.items()
        if any(isfinite(fit[each.label].value) for each in ranked)
        and not any(f.code == "no_maximum" and labels <= set(f.labels) for f in fit.findings)
    ]
    if not answering:
        return "None of the three methods gives an estimate."
    if len(answering) < 3:
        verb = "gives" if len(answering) == 1 else "give"
        return f"Only {listed(f'the {name}' for name in answering)} {verb} an estimate."
    if all_agree(record):
        if any(_ends_apart(record, each) for each in ranked):
            return "The three estimates agree, but their intervals differ."
        return "The three methods agree."
    if all(round(_gap(e), 2) < _CLOSE and _credible(record, e.label) for e in ranked):
        return "The three methods differ, but by less than half their uncertainty."
    apart = [each.label for each in ranked if "agree" not in each.causes]
    if 0 < len(apart) <= min(len(ranked) / 2, 3):
        return f"The three methods disagree on {listed(apart)}, and agree on the rest."
    return "The three methods disagree."


def _credible(record: Record, label: str) -> bool:
    """Whether the MLE and the MAP lie inside the posterior's interval."""
    bounds = record.posterior[label]
    return all(bounds.low <= fit[label].value <= bounds.high for fit in record.fits.values())


def _ends_apart(record: Record, each: Explanation) -> bool:
    ends = [(fit[each.label].low, fit[each.label].high) for fit in record.fits.values()]
    with np.errstate(invalid="ignore"):
        return not (np.ptp(ends, axis=0) <= _SAME_END * each.width).all()


def _extent(affected: Sequence[Explanation], most: Explanation, step: float) -> str:
    size = f"{abs(step):,.{2 if abs(step) < 1 else 1}f} posterior widths"
    if len(affected) == 1:
        return f"by {size} for {most.label}"
    return f"for {len(affected):,} quantities, most of all for {most.label} ({size})"


def accuracy(study: Replicates, label: str) -> str:
    """Each estimator's typical error, and how often it fell short."""
    own = study.only(label)
    table, truths, parts = own.table(rivals=True), own.truths[:, 0], []
    for (name, _), row in table.iterrows():
        low = np.mean(own.estimates[name][:, 0, 0] < truths)
        called = f"the {POINT_NAMES[name]}" if name in POINT_NAMES else f"“{name}”"
        parts.append(
            f"{number(float(f'{row.median_miss:.3g}'))} for {called} (too low in {percent(low)})"
        )
    truth = f" at a truth of {typeset(f'{truths[0]:.4g}')}" if np.ptp(truths) == 0 else ""
    return f"The median error of {label}{truth} is {listed(parts)}."


def study_verdict(study: Replicates) -> list[str]:
    """Which intervals kept their promise, allowing three Monte Carlo errors."""
    table, level = study.table(), study.level
    noise = 3 * np.sqrt(level * (1 - level) / study.finished)
    sentences, kept = [], []
    for method, rows in table.groupby("method", sort=False):
        name, worst = _INTERVAL_NAMES[method], rows["coverage"].idxmin()
        if (least := rows["coverage"].min()) < level - noise:
            sentences.append(
                f"The {name} interval held the true {worst[1]} only {percent(least)} of the time."
            )
        else:
            kept.append(name)
        if failed := int(rows["failed"].max()):
            sentences.append(f"{failed:,} gave no finite {POINT_NAMES[method]}.")
    if kept:
        sentences.append(
            f"The {listed(kept)} intervals held the truth at least {percent(level)} of the time, "
            "within Monte Carlo error."
        )
    if study.design == "prior" and np.isfinite(study.ranks).any():
        tests = study.calibration()
        failing = list(tests.index[~tests["passed"]])
        outcome = f"fails for {listed(failing)}" if failing else "passes"
        sentences.append(f"Simulation-based calibration {outcome}.")
    truth = "each with a truth drawn from the prior" if study.design == "prior" else "at one truth"
    return [f"{study.finished:,} simulated experiments, {truth}.", *sentences]
