"""The table of one comparison: unrounded for programs, rounded for people."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, fields, replace
from math import inf, isnan

import numpy as np
import pandas as pd

from bayes_vs_mle.report.findings import finding_items
from bayes_vs_mle.report.printout import METHOD_NAMES, Grid, Item, Printout, Row, Section, percent
from bayes_vs_mle.results.details import Why
from bayes_vs_mle.results.digits import MISSING, listed, number, resolution, rounded
from bayes_vs_mle.results.estimate import Estimate, Method
from bayes_vs_mle.results.fit import Diagnostics, Fit, Sampling
from bayes_vs_mle.results.record import Record
from bayes_vs_mle.results.variable import Variable

_NUMBERS = ("value", "error", "low", "high")
_MOST_LISTED = {"parameter": 250, "derived": 50, "latent": 20}
_FIRST_FEW, _SAME = 10, 1e-12  # rows; a relative difference between draws
_MOST_EXPLAINED = 12


def frame(record: Record, long: bool = False) -> pd.DataFrame:
    """Indexed by (method, label). `long` adds the Deterministics that are as long as the data."""
    rows = {}
    for method, fit in record.fits.items():
        diagnostics = fit.sampling.diagnostics if fit.sampling else {}
        estimates = {**fit.estimates, **(fit.long_estimates.value if long else {})}
        codes = _codes(fit, estimates)
        for label, estimate in estimates.items():
            exact = record.exact.get((method, label), Estimate())
            rows[method, label] = (
                *astuple(estimate),
                *astuple(diagnostics.get(label, Diagnostics())),
                *(getattr(exact, name) for name in _NUMBERS),
                codes[label],
            )
    known = [f"exact_{name}" for name in _NUMBERS]
    columns = [*(f.name for f in (*fields(Estimate), *fields(Diagnostics))), *known, "findings"]
    index = pd.MultiIndex.from_tuples(rows, names=["method", "label"])
    table = pd.DataFrame(list(rows.values()), index, columns)
    return table if record.exact else table.drop(columns=known)


def _codes(fit: Fit, estimates: Mapping[str, Estimate]) -> dict[str, str]:
    """The findings' codes by label. One that names no row concerns the whole fit."""
    named = [(finding.code, estimates.keys() & finding.labels) for finding in fit.findings]
    return {
        label: " ".join(dict.fromkeys(code for code, at in named if not at or label in at))
        for label in estimates
    }


def comparison_printout(record: Record, why: bool = False, effects: bool = False) -> Printout:
    """The table and the findings; with `why`, also the reasons that the answers differ."""
    sections = [table_section(record, effects)]
    if record.findings:
        sections.append(Section("Findings", items=finding_items(record.findings)))
    facts: dict[str, object] = {
        "level": record.level,
        "seed": record.seed,
        "log_likelihood": record.mle.log_likelihood,
        "findings": record.findings,
    }
    if sampling := record.posterior.sampling:
        facts |= {"sampler": sampling.sampler, "divergences": sampling.divergences}
    if why:
        facts["why"] = record.why.value
        if sentences := reasons(record.why.value):
            sections.append(Section("Why the answers differ", items=sentences))
    return Printout(sections, frame(record), facts)


def table_section(record: Record, effects: bool = False) -> Section:
    """The table, with notes on the sampling and on whatever it leaves out. With `effects`, it lists
    those, and the entries that are constant or repeat another."""
    sampling = record.posterior.sampling
    # An exact value alone fits beside the estimate; with an error or an interval it needs a row.
    beside = bool(record.exact) and all(
        np.isnan([e.error, e.low, e.high]).all() for e in record.exact.values()
    )
    headers = ["estimate", *["exact"] * beside, "error", interval_header(record.level), "kind"]
    headers += ["ESS", "R-hat"] if sampling else []
    rows: list[Row] = []
    notes = [Item(_sampled(sampling))] if sampling else []
    variables = [each for each in record.posterior.variables if not each.long]
    hidden, spare = [each for each in variables if each.effect and not effects], list[str]()
    for variable in sorted(
        variables,
        key=lambda each: (
            each.role != "parameter",
            each.effect,
            each.role == "derived" and each.size > _FIRST_FEW,
        ),
    ):
        labels = [] if variable in hidden else variable.labels
        if len(labels) > _MOST_LISTED[variable.role] and not variable.effect:
            labels = labels[:_FIRST_FEW] if variable.role == "parameter" else []
            notes.append(Item(_summarised(record, variable, len(labels))))
        redundant = [] if effects or not labels else _redundant(record, variable)
        spare += redundant
        for label in (each for each in labels if each not in redundant):
            rows += _rows(record, label, variable.integer, beside)
    if hidden or spare:
        notes.append(Item(_left_out(record, hidden, spare)))
    padded = [replace(r, cells=[*r.cells, *[""] * (len(headers) - len(r.cells))]) for r in rows]
    grid = Grid(headers, padded, words=["kind"], spare=["ESS", "R-hat"])
    return Section("", grid, notes)


def interval_header(level: float) -> str:
    return f"{percent(level)} interval"


def estimate_cells(
    estimate: Estimate,
    finest: float = inf,
    integer: bool = False,
    missing: str = MISSING,
    noise: Estimate | None = None,
) -> list[str]:
    """Value, error, interval and kind, with the digits of `finest` unless far too many."""
    own = resolution([estimate])
    text = asdict(rounded(estimate, own if 100 * finest < own < inf else min(finest, own), noise))
    for name in _NUMBERS:
        value = float(getattr(estimate, name))
        if isnan(value):
            text[name] = missing
        elif integer and name != "error" and value.is_integer():
            text[name] = f"{value:.0f}"
    if isnan(estimate.low) and isnan(estimate.high):
        return [text["value"], text["error"], missing, ""]
    kind = "" if estimate.interval == "none" else estimate.interval
    return [text["value"], text["error"], f"[{text['low']}, {text['high']}]", kind]


def _rows(record: Record, label: str, integer: bool, beside: bool) -> Iterator[Row]:
    estimates: dict[Method, Estimate] = {
        method: fit.estimates.get(label, Estimate()) for method, fit in record.fits.items()
    }
    finest = resolution(estimates.values())
    for method, estimate in estimates.items():
        cells = estimate_cells(estimate, finest, integer, noise=record.fits[method].noise(label))
        exact = record.exact.get((method, label))
        known = estimate_cells(exact or Estimate(), finest, integer, missing="")
        if beside:
            cells.insert(1, known[0])
        if sampling := record.fits[method].sampling:
            seen = sampling.diagnostics.get(label, Diagnostics())
            cells += [_fixed(np.fmin(seen.ess_bulk, seen.ess_tail), 0), _fixed(seen.r_hat, 3)]
        yield Row(label, METHOD_NAMES[method], cells, method)
        if exact and not beside and any(known):
            yield Row(label, "exact", known[:3], method, exact=True)


def _fixed(value: float, decimals: int) -> str:
    return MISSING if isnan(value) else f"{value:,.{decimals}f}"


def _sampled(sampling: Sampling) -> str:
    chains, draws = sampling.values.shape[:2]
    seen = pd.DataFrame(map(asdict, sampling.diagnostics.values()))
    return (
        f"Posterior: median and standard deviation of {chains} × {draws:,} draws "
        f"({sampling.sampler}), with {sampling.divergences:,} "
        f"divergence{'s' * (sampling.divergences != 1)}. ArviZ: lowest ESS "
        f"{_fixed(seen.ess_bulk.min(), 0)} (bulk) and {_fixed(seen.ess_tail.min(), 0)} (tail), "
        f"highest R-hat {_fixed(seen.r_hat.max(), 3)}."
    )


def _summarised(record: Record, variable: Variable, shown: int) -> str:
    spans = []
    for method, fit in record.fits.items():
        values = np.array([fit.estimates.get(at, Estimate()).value for at in variable.labels])
        if (values := values[~np.isnan(values)]).size:
            low, high = float(values.min()), float(values.max())
            ends = (number(end, (high - low) / 10) for end in (low, high))
            spans.append(f"from {' to '.join(ends)} ({METHOD_NAMES[method]})")
    listing = f"the first {shown} are listed" if shown else "they are not listed"
    extent = f" Their estimates run {listed(spans)}." if spans else ""
    return (
        f"{variable.name} has {variable.size:,} {'latent ' * (variable.role == 'latent')}entries; "
        f"{listing}.{extent} The CSV and JSON tables hold them all."
    )


def _redundant(record: Record, variable: Variable) -> list[str]:
    """The entries of a derived matrix that are constant, or mirror another."""
    if variable.role != "derived" or len(variable.shape) != 2 or not record.posterior.sampling:
        return []
    labels = np.reshape(variable.labels, variable.shape)
    draws = np.array([record.posterior.sampling.of(label).ravel() for label in variable.labels])
    draws, slack = draws.reshape(*variable.shape, -1), _SAME * abs(draws).max()
    flags = np.ptp(draws, axis=2) <= slack
    if len(labels) == len(labels.T) and (abs(draws - draws.swapaxes(0, 1)) <= slack).all():
        flags |= np.tri(len(labels), k=-1, dtype=bool)
    return labels[flags].tolist()


def _left_out(record: Record, effects: Sequence[Variable], spare: Sequence[str]) -> str:
    fit, parts = record.posterior if record.posterior.sampling else record.map, []
    for variable in effects[:_FIRST_FEW]:
        values = np.array([fit.estimates.get(at, Estimate()).value for at in variable.labels])
        ends = [float(each(values)) for each in (np.min, np.max)]
        span = " to ".join(number(end, (ends[1] - ends[0]) / 10) for end in ends)
        parts.append(f"{variable.name} ({variable.size:,}{f', from {span}' * (ends[0] < ends[1])})")
    parts += [f"and {len(effects) - _FIRST_FEW:,} more"] * (len(effects) > _FIRST_FEW)
    sentences = [f"Effects not listed: {', '.join(parts)}."] * bool(parts)
    sentences += [f"Constant or repeated, and not listed: {listed(spare)}."] * bool(spare)
    return " ".join([*sentences, "Use with_effects() to list them."])


def reasons(why: Why) -> Sequence[Item]:
    """The widest gaps first; those that agree share one sentence."""
    agreed = [label for label, each in why.explanations.items() if each.causes == ("agree",)]
    if len(agreed) < 2:
        agreed = []
    apart = [each for label, each in why.explanations.items() if label not in agreed]
    left_out = len(apart) - _MOST_EXPLAINED
    apart.sort(key=lambda each: -np.nansum(np.abs([each.prior_step, each.shape_step])))
    sentences = [each.sentence for each in apart[:_MOST_EXPLAINED]]
    if left_out > 0:
        sentences.append(f"Those are the widest gaps; {left_out:,} more are left out.")
    if agreed:
        sentences.append(f"The three answers agree for {listed(agreed)}.")
    if why.change_of_variable:
        sentences.append(why.change_of_variable.sentence)
    return [Item(sentence) for sentence in sentences]
