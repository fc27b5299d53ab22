"""The tables of repeated experiments, bootstraps, sweeps and hypotheses."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from math import isnan

import pandas as pd

from bayes_vs_mle.report.findings import finding_items
from bayes_vs_mle.report.printout import METHOD_NAMES, Grid, Item, Printout, Row, Section, percent
from bayes_vs_mle.report.side_by_side import estimate_cells, interval_header
from bayes_vs_mle.results.details import Hypothesis
from bayes_vs_mle.results.digits import MISSING, listed, number, resolution, typical_noise
from bayes_vs_mle.results.estimate import Estimate
from bayes_vs_mle.results.replicates import Replicates, Series
from bayes_vs_mle.results.sweep import Sweep

_LEGEND = (
    "± is the Monte Carlo error. Failed replicates have no finite estimate: they are left out of "
    "bias and RMSE, and a missing interval counts as a miss."
)


def study_printout(replicates: Replicates) -> Printout:
    """Bias, RMSE, width and coverage; then calibration, if it applies, and the findings."""
    table = replicates.table(rivals=True)
    title = f"{replicates.finished:,} repeats, {percent(replicates.level)} intervals"
    notes = [Item(_truth(replicates)), Item(_LEGEND), *_open_intervals(table)]
    sections = [Section(title, study_grid(replicates), notes)]
    facts = _study_facts(replicates)
    if replicates.design == "prior":
        facts["calibration"] = calibration = replicates.calibration()
        sections.append(_calibration(calibration))
    if replicates.findings:
        sections.append(Section("Findings", items=list(_counted(replicates))))
    return Printout(sections, table, facts)


def study_grid(replicates: Replicates) -> Grid:
    table = replicates.table(rivals=True)
    rows = []
    for (method, label), row in table.iterrows():
        accuracy = [_measured(row, "bias"), _measured(row, "rmse")]
        own = method in METHOD_NAMES
        cells = [*accuracy, *(_coverage(row, "") if own else ["", ""]), f"{row.failed:,.0f}"]
        rows.append(Row(label, METHOD_NAMES.get(method, method), cells, method if own else ""))
        if method == "mle":
            rows.append(Row(label, "MLE, Wald", ["", "", *_coverage(row, "wald_"), ""], method))
    return Grid(["bias", "RMSE", "width", "coverage, %", "failed"], rows)


def series_printout(series: Series) -> Printout:
    """One study for each value of the axis; along the sample size, also the rates."""
    rows, findings = [], []
    for value, study in zip(series.values, series.studies, strict=True):
        at, grid = f"{series.axis} = {value:.10g}", study_grid(study)
        bounds = dict(zip(study.labels, study.information_bound, strict=True))
        for group in grid.groups():
            label = group[0].label
            if series.axis == "size" and not isnan(bounds[label]):
                bound = number(bounds[label], bounds[label] / 10)
                group.append(Row(label, "Cramér–Rao", ["", bound, "", "", ""]))
            rows += [replace(row, label=f"{label} at {at}") for row in group]
        findings += [Item(f"{item.text} at {at}", item.lead) for item in _counted(study)]
    title = f"{study.finished:,} repeats at each value, {percent(study.level)} intervals"
    sections = [Section(title, replace(grid, rows=rows), [Item(_LEGEND)])]
    facts: dict[str, object] = {
        "studies": [
            {"at": value, **_study_facts(each)}
            for value, each in zip(series.values, series.studies, strict=True)
        ]
    }
    if series.axis == "size" and len(set(series.values)) > 1:
        facts["rates"] = rates = series.rates().to_frame()
        powers = [
            Row(label, METHOD_NAMES.get(method, method), [number(rate, 0.1)])
            for (method, label), rate in rates["rate"].items()
        ]
        note = Item("The median error falls as this power of the sample size: −0.5 is 1/√N.")
        sections.append(Section("Rates", Grid(["power"], powers), [note]))
    if findings:
        sections.append(Section("Findings", items=findings))
    return Printout(sections, series.table(), facts)


def bootstrap_printout(spread: pd.DataFrame, kind: str, level: float) -> Printout:
    """`spread` is the table that `bootstrap` returns."""
    rows = []
    for label, row in spread.iterrows():
        estimate = Estimate(row.value, row.error, row.low, row.high)
        cells = [*estimate_cells(estimate)[:3], number(row.bias, row.error), f"{row.failed:,.0f}"]
        rows.append(Row(str(label), "MLE", cells, "mle"))
    grid = Grid(["estimate", "error", interval_header(level), "bias", "failed"], rows)
    title = "Jackknife" if kind == "jackknife" else f"Bootstrap ({kind}), percentile intervals"
    return Printout([Section(title, grid)], spread, {"kind": kind})


def sweep_printout(sweep: Sweep) -> Printout:
    """Each quantity's three answers at each value of the input."""
    rows, findings = [], []
    effects = {label for step in sweep.steps for label in step.effects}
    labels = (at for step in sweep.steps for at in step.estimates["map"] if at not in effects)
    for label in dict.fromkeys(labels):
        for step in sweep.steps:
            found = {
                method: each[label] for method, each in step.estimates.items() if label in each
            }
            finest, at = resolution(found.values()), f"{label} at {_setting(sweep, step.value)}"
            rows += [
                Row(
                    at,
                    METHOD_NAMES[method],
                    estimate_cells(each, finest, noise=typical_noise(each, sweep.ess)),
                    method,
                )
                for method, each in found.items()
            ]
    seen: dict[Item, list[str]] = {}
    for step in sweep.steps:
        for item in finding_items(step.findings):
            seen.setdefault(item, []).append(_setting(sweep, step.value))
    for item, settings in seen.items():
        findings.append(Item(item.text, f"{item.lead} at {listed(settings)}"))
    chosen = {"cross-validation": sweep.chosen_by_cross_validation, "LOO": sweep.chosen_by_loo}
    notes = [
        Item(f"Best by {score}: {_setting(sweep, value)}.")
        for score, value in chosen.items()
        if value is not None
    ]
    grid = Grid(["estimate", "error", interval_header(sweep.level), "kind"], rows, words=["kind"])
    sections = [Section("", grid, notes), *[Section("Findings", items=findings)] * bool(findings)]
    kept = ("value", "cross_validation", "loo", "findings")
    steps = [{name: getattr(step, name) for name in kept} for step in sweep.steps]
    return Printout(sections, sweep.table(), {"level": sweep.level, "steps": steps})


def hypothesis_printout(hypothesis: Hypothesis) -> Printout:
    """Each probability beside the question that it answers."""
    items = []
    for answer in hypothesis.answers:
        value = _plus_minus(answer.value, answer.error)
        items.append(Item(f"{value}. {answer.question}", answer.name))
    table = pd.DataFrame(map(asdict, hypothesis.answers)).set_index("name")
    section = Section(f"Claim: {hypothesis.claim}", items=items)
    return Printout([section], table, {"claim": hypothesis.claim})


def _setting(sweep: Sweep, value: float | str) -> str:
    return f"{sweep.name} = {value if isinstance(value, str) else format(value, '.10g')}"


def _plus_minus(value: float, error: float) -> str:
    if not error > 1e-4 * abs(value):
        return number(value, abs(value) / 10)
    # A Monte Carlo error is itself rough: one digit of it will do, or two when it is below 3.
    return f"{number(value, 3.3 * error)} ± {number(error, 3.3 * error)}"


def _measured(row: pd.Series, name: str, scale: float = 1) -> str:
    return _plus_minus(scale * row[name], scale * row[f"{name}_error"])


def _coverage(row: pd.Series, prefix: str) -> list[str]:
    return [_measured(row, f"{prefix}width"), _measured(row, f"{prefix}coverage", 100)]


def _truth(replicates: Replicates) -> str:
    if replicates.design == "prior":
        return "Each truth is drawn from the prior."
    pairs = zip(replicates.labels, replicates.truths[0], strict=True)
    return f"Truth: {listed((f'{label} = {value:.8g}' for label, value in pairs), 12)}."


def _open_intervals(table: pd.DataFrame) -> Iterator[Item]:
    counts = [
        f"{count:,.0f} for {label} ({METHOD_NAMES[method]})"
        for (method, label), count in table["open_or_missing"].items()
        if count > 0
    ]
    if counts:
        yield Item(f"Open or missing intervals, left out of the width: {listed(counts)}.")


def _counted(replicates: Replicates) -> Iterator[Item]:
    for key, count in sorted(replicates.findings.items()):
        method, _, code = key.partition(": ")
        lead = f"{code} ({METHOD_NAMES.get(method, method)})"
        yield Item(f"in {count:,} of {replicates.finished:,} replicates", lead)


def _calibration(table: pd.DataFrame) -> Section:
    rows = []
    for label, row in table.iterrows():
        verdict = MISSING if isnan(row.p_value) else "passed" if row.passed else "failed"
        cells = [number(row.p_value, row.p_value), verdict]
        rows.append(Row(str(label), "Posterior", cells, "posterior"))
    note = Item("A right posterior ranks the truth uniformly among its draws.")
    return Section("Calibration", Grid(["p-value", "test"], rows, words=["test"]), [note])


def _study_facts(replicates: Replicates) -> dict[str, object]:
    fixed = dict(zip(replicates.labels, replicates.truths[0], strict=True))
    return {
        "level": replicates.level,
        "seed": replicates.seed,
        "repeats": replicates.finished,
        "truth": "prior" if replicates.design == "prior" else fixed,
        "findings": replicates.findings,
    }
