"""Random small models, with every answer and limit compared with brute force.

Usage: python benchmarks/audit.py FIRST:LAST [--jobs N] [--verbose]

LAST is excluded, and a comma list of seeds also serves. A cheap search judges first. Whatever it
disputes is judged again by a heavy one at two resolutions, and is "unjudged" if those disagree.
"""

import argparse
import multiprocessing
import os
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np
from audit_models import Case, build
from audit_reference import Array, Maxima, Reference, Sample
from threadpoolctl import threadpool_limits

import bayes_vs_mle as bvm
from bayes_vs_mle.estimate import Solution, Walk
from bayes_vs_mle.solve import Options, Solver, read_target

SILENT, FALSE_ALARM, WITHHELD = "wrong in silence", "false alarm", "withheld"
UNJUDGED, CRASH, TIMEOUT, AUDIT_FAILED = "unjudged", "crash", "timeout", "audit failed"
VERDICTS = (SILENT, FALSE_ALARM, WITHHELD, UNJUDGED, CRASH, TIMEOUT, AUDIT_FAILED)
WRONG = "wrong"  # silent or withheld, according to the findings
WARNINGS = {"not_converged", "sampler_unreliable", "search_incomplete"}
OTHER_PIECES = {"multimodal", "not_unique", "no_maximum"}

REACH = 1.959964
CUT_OFF = REACH**2 / 2
# In log density: an optimum's shortfall, a limit's depth, what is clear, and what is level.
HEIGHT_TOLERANCE, DEPTH_TOLERANCE, CLEARLY, LEVEL = 2e-3, 0.01, 0.1, 1e-6
ERROR_TOLERANCE = 0.05
FAR_OUT = 13.0  # in `u`: some 400,000 natural units
SPIKE = 10.0  # in log density, above all that brute force finds: only a pole is so high
OVERFLOWING = 1e30
NOMINAL_ESS = 1000
MISS, SURE_MISS = 4.5, 6.0  # in Monte Carlo errors; between them, a second fit decides
SD_FACTORS = (1.25, 2.0)
VARIANCE_CONVERGED = 0.1  # the relative error of the reference's variance
CPU_SECONDS, AUDIT_SECONDS = 60, 600

type Complaint = tuple[str, str]  # a verdict, and the numbers on both sides


def _codes(fit: bvm.Fit) -> set[str]:
    return {finding.code for finding in fit.findings}


def _column(reference: Reference, fit: bvm.Fit, name: str) -> Array:
    return np.array([getattr(fit[label], name) for label in reference.names], float)


class OptimumJudge:
    """The complaints about one MLE or MAP, at one tier of effort."""

    def __init__(
        self, reference: Reference, fit: bvm.Fit, heavy: bool, solution: Solution | None
    ) -> None:
        """`solution` only proposes points, where a ridge is too thin or long for brute force. The
        value there is always the reference's own."""
        self.reference, self.fit, self.heavy, self.solution = reference, fit, heavy, solution
        self.method, self.codes = fit.method, _codes(fit)
        self.x = _column(reference, fit, "value")
        self.u = reference.to_u(self.x)
        reference.offer(reference.to_u(self.x[None], FAR_OUT))
        self.heights, self.peaks = reference.peaks(self.method, heavy)
        self.top, self.best = self.heights[0], self.peaks[0]
        self.height = self._height_of_estimate()
        if self.height > self.top and np.isfinite(self.x).all():
            self.best = self.u
        self.top = max(self.top, self.height)
        self.near: Array | None = None  # set where only a local maximum is claimed

    def complaints(self) -> Iterator[Complaint]:
        reference = self.reference
        collapse = "no_maximum" in self.codes and not np.isinf(self.x).any()
        spike = reference.is_collapsing(self.method, self.peaks[0])
        if self.solution and (last := self.solution.maxima[-1]).status == "unbounded":
            spike |= reference.objective(self.method, last.point[None])[0] > self.heights[0] + SPIKE
        if spike or ((self.heavy or collapse) and reference.is_unbounded(self.method, self.heavy)):
            if "no_maximum" not in self.codes:
                yield from self._local_maximum()
            return
        if collapse:
            yield FALSE_ALARM, f"no_maximum, but bounded: {self._place(self.best)}"
        yield from self._findings()
        if wrong := list(self._values()):
            yield from wrong
        else:
            yield from self._spread()

    def _place(self, u: Array) -> str:
        return np.array2string(self.reference.to_x(u), formatter={"all": "{:.6g}".format})

    def _height_of_estimate(self) -> float:
        """The objective at the estimate, maximised over entries that are only limits or NaN."""
        reference, (low, high) = self.reference, self.reference.box()
        if np.isfinite(self.x).all():
            # An estimate on an edge of the support may be a rounding error outside it.
            nudges = np.array(list(product((0, 1e-11, -1e-11), repeat=reference.size)))
            points = np.vstack([self.x, reference.to_x(self.u + nudges)])
            if np.isfinite(height := reference.objective(self.method, points).max()):
                return float(height)
        held = np.isfinite(self.x) & (self.x > reference.low) & (self.x < reference.high)
        low, high = (np.tile(np.where(held, self.u, edge), (3, 1)) for edge in (low, high))
        height = float(reference.maximise(self.method, low, high, self.heavy).value.max())
        if self.solution is not None:
            point = np.where(held, self.x, self.solution.best.point)
            height = max(height, float(reference.objective(self.method, point[None])[0]))
        return height

    def _proposed_depth(self, i: int, level: float) -> float:
        """The depth at the library's own point of the profile, which bounds the true one."""
        if self.solution is None or self.solution.best.hessian is None:
            return np.inf
        profile, value = self.solution.profile(i), self._at(i, level)
        Walk(profile, 1 if value > profile.centre else -1, CUT_OFF).limit()
        points = np.array([profile.at(value).point, profile.afresh(value).point])
        points[:, i] = value
        return float(self.top - self.reference.objective(self.method, points).max())

    def _local_maximum(self) -> Iterator[Complaint]:
        """Beside an unbounded region a regular peak is reported, so only its own slopes count."""
        if not np.isfinite(self.x).all():
            yield UNJUDGED, f"unbounded, and the estimate is {self.x}"
            return
        (height,), (point,) = self.reference.climb(self.method, self.u[None])
        if height > self.height + HEIGHT_TOLERANCE:
            regular = self.reference.errors(self.method, self.x) is not None
            kinked = "not_smooth" in self.codes
            if not regular:
                text = f"unbounded, and {self.x} is no peak: it climbs to {self._place(point)}"
                yield UNJUDGED if kinked else WRONG, text
                return
        for peak in self.peaks[self.heights > self.height + HEIGHT_TOLERANCE]:
            errors = self.reference.errors(self.method, self.reference.to_x(peak))
            if errors is not None and np.isfinite(errors).all():
                yield WRONG, f"value {self.x} is below the regular peak {self._place(peak)}"
                return
        self.top, self.best, self.near = self.height, self.u, self.u
        yield from self._spread()

    def _values(self) -> Iterator[Complaint]:
        reference = self.reference
        if self.height < self.top - HEIGHT_TOLERANCE:
            gap = self.top - self.height
            yield WRONG, f"value {self.x} is {gap:.3g} below {self._place(self.best)}"
            return
        for i in np.flatnonzero(~np.isfinite(self.x)):
            name, start = reference.names[i], self.best[i]
            if np.isinf(self.x[i]):
                levels = self._ladder(i, start, np.sign(self.x[i]))
                for verdict, text in self._stays_within(i, levels, DEPTH_TOLERANCE):
                    yield verdict, f"{name} = {self.x[i]}, but {text}; {self._place(self.best)}"
            elif abs(start) < FAR_OUT and self._is_determined(i):
                yield WITHHELD, f"{name} is NaN, but the maximum is at {self._place(self.best)}"

    def _is_determined(self, i: int) -> bool:
        low, high = self.reference.box()
        levels = self.best[i] + np.array([-0.1, 0.1])
        levels = levels[(levels > low[i]) & (levels < high[i])]
        if not levels.size:
            return True
        return bool((self.top - self._profile(i, levels).value > 100 * LEVEL).all())

    def _profile(self, i: int, levels: Array) -> Maxima:
        index = np.full(len(levels), i)
        return self.reference.profile(self.method, index, levels, self.heavy, self.near)

    def _follow(self, i: int, point: Array, end: float) -> tuple[float, Array]:
        """The depth and point at `end` on the ridge through `point`, if too thin to find anew."""
        for level in np.linspace(point[i], end, 13)[1:, None]:
            found = self.reference.profile(self.method, np.array([i]), level, False, point)
            point = found.point[0]
        return float(self.top - found.value[0]), point

    def _ladder(self, i: int, start: float, side: float) -> Array:
        """Levels from `start` out towards the bound."""
        end = self.reference.box(FAR_OUT)[int(side > 0)][i]
        shares = np.linspace(0, 1, 21 if self.heavy else 6)[1:] ** 2
        return start + (end - start) * shares if (end - start) * side > 0 else np.empty(0)

    def _at(self, i: int, level: float) -> float:
        return float(self.reference.to_x(np.full(self.reference.size, level))[i])

    def _stays_within(self, i: int, levels: Array, allowed: float) -> Iterator[Complaint]:
        if not levels.size:
            return
        found = self._profile(i, levels)
        previous = self.best
        for k, (level, point) in enumerate(zip(levels, found.point, strict=True)):
            # Once the other parameters outrun the search, a fall is no evidence.
            if found.out_of_range[k] and self.heavy:
                return
            depth = self.top - found.value[k]
            if depth > allowed and self.heavy:
                followed, point = self._follow(i, previous, level)
                depth = min(depth, followed, self._proposed_depth(i, level))
            if depth > allowed and self.heavy and self._overflows_before(i, level):
                return
            if depth > allowed:
                text = f"the depth is {depth:.4g} at {self._at(i, level):.6g}"
                yield WRONG if found.settled[k] else UNJUDGED, text
                return
            previous = point

    def _overflows_before(self, i: int, level: float) -> bool:
        """Whether a level ridge leaves the range of floating-point numbers on the way there."""
        if self.solution is None or self.solution.best.hessian is None:
            return False
        profile, value = self.solution.profile(i), self._at(i, level)
        Walk(profile, side := 1 if value > profile.centre else -1, CUT_OFF).limit()
        last = profile.last_inside(side, side * np.inf, CUT_OFF).point
        is_within = self.top - self.reference.objective(self.method, last[None])[0] < CUT_OFF
        return bool(is_within and (abs(np.delete(last, i)) > OVERFLOWING).any())

    def _spread(self) -> Iterator[Complaint]:
        reference = self.reference
        errors = reference.errors(self.method, self.x) if np.isfinite(self.x).all() else None
        for i, name in enumerate(reference.names):
            estimate = self.fit[name]
            if errors is not None and np.isfinite(errors[i]):
                yield from self._normal(i, errors[i])
            if self.method == "map":
                continue
            if estimate.low > estimate.value or estimate.high < estimate.value:
                yield WRONG, f"{name}: {estimate} does not hold its value"
                continue
            for side, limit in ((-1, estimate.low), (1, estimate.high)):
                if np.isnan(limit):
                    if self.near is None and not np.isnan(estimate.value):
                        yield WITHHELD, f"{name}: a limit is NaN in {estimate}"
                elif estimate.interval != "calibrated":
                    for verdict, text in self._limit(i, side, limit):
                        verdict = verdict if self.near is None else UNJUDGED
                        yield verdict, f"{name} has the limit {limit:.6g}, but {text}"
        if self.method == "mle" and self.near is None and not self.codes & OTHER_PIECES:
            yield from self._other_pieces()

    def _normal(self, i: int, error: float) -> Iterator[Complaint]:
        reference = self.reference
        estimate = self.fit[reference.names[i]]
        ours, theirs = [error], [estimate.error]
        if self.method == "map":
            limits = estimate.value + REACH * error * np.array([-1, 1])
            limits = limits.clip(reference.low[i], reference.high[i])
            ours += [
                self._unless_cut_short(i, *pair)
                for pair in zip(limits, (estimate.low, estimate.high), strict=True)
            ]
            theirs += [estimate.low, estimate.high]
        misses = abs(np.subtract(ours, theirs)) / error / np.array([1, REACH, REACH])[: len(ours)]
        if not (misses < ERROR_TOLERANCE).all():
            verdict = WRONG if (misses >= ERROR_TOLERANCE).any() else WITHHELD
            # The curvature of a peak that is far from a parabola is rightly not quoted.
            if verdict == WRONG or "not_smooth" not in self.codes:
                yield verdict, f"{reference.names[i]}: {estimate}, but the error is {error:.6g}"

    def _unless_cut_short(self, i: int, limit: float, shown: float) -> float:
        """`shown`, if the data's support ends there before `limit`."""
        trials = np.tile(self.x, (2, 1))
        trials[:, i] = shown + np.array([-1e-6, 1e-6]) * (limit - self.x[i])
        inside, outside = np.isfinite(self.reference.objective(self.method, trials))
        return (
            shown
            if inside and not outside and abs(shown - self.x[i]) < abs(limit - self.x[i])
            else limit
        )

    def _limit(self, i: int, side: int, limit: float) -> Iterator[Complaint]:
        reference = self.reference
        start = self.best[i] if np.isnan(self.x[i]) else self.u[i]
        start = start if np.isfinite(self.x[i]) else np.clip(start, -FAR_OUT, FAR_OUT)
        start = max(start, -FAR_OUT) if self.x[i] == reference.low[i] == 0 else start
        bound = (reference.low if side < 0 else reference.high)[i]
        if limit == bound:
            yield from self._stays_within(i, self._ladder(i, start, side), CUT_OFF + CLEARLY / 2)
            return
        end = reference.to_u(np.full(reference.size, limit))[i]
        nudge = side * 1e-4 * min(abs(end - start), 1)
        levels = end + np.array([-nudge, nudge])
        found = self._profile(i, levels)
        depths = self.top - found.value
        if self.heavy and depths[0] > CUT_OFF + DEPTH_TOLERANCE:
            depths = np.minimum(depths, [self._follow(i, self.best, at)[0] for at in levels])
            depths = np.minimum(depths, [self._proposed_depth(i, at) for at in levels])
        inside, outside = depths  # They differ where the profile jumps across the cut-off.
        if outside < CUT_OFF - DEPTH_TOLERANCE and not self._ends_own_peak(i, end):
            yield WRONG, f"the depth there is only {outside:.4g}"
        elif inside > CUT_OFF + DEPTH_TOLERANCE:
            yield WRONG if found.settled[0] else UNJUDGED, f"the depth there is {inside:.4g}"
        else:
            levels = np.linspace(start, end, 12 if self.heavy else 5)[1:-1]
            yield from self._stays_within(i, levels, CUT_OFF + CLEARLY / 2)

    def _ends_own_peak(self, i: int, end: float) -> bool:
        """Where other peaks are declared, the limit may be that of the estimate's own piece."""
        if "multimodal" not in self.codes or not np.isfinite(self.x).all():
            return False
        return abs(self._follow(i, self.u, end)[0] - CUT_OFF) < DEPTH_TOLERANCE

    def _other_pieces(self) -> Iterator[Complaint]:
        reference = self.reference
        low, high = (reference.to_u(_column(reference, self.fit, end)) for end in ("low", "high"))
        profiled = np.array([self.fit[name].interval == "profile" for name in reference.names])
        heights, points = self.heights, self.peaks
        beyond = [
            (i, level)
            for i in np.flatnonzero(profiled)
            for side, start in ((-1, low[i]), (1, high[i]))
            for level in self._ladder(i, start, side)
        ]
        if beyond:
            index, levels = map(np.array, zip(*beyond, strict=True))
            found = reference.profile("mle", index, levels, heavy=False)
            heights, points = np.append(heights, found.value), np.vstack([points, found.point])
        outside = (profiled & ((points < low - 1e-6) | (points > high + 1e-6))).any(axis=1)
        heights = np.where(outside, heights, -np.inf)
        if (depth := self.top - heights.max()) < CUT_OFF - CLEARLY:
            reference.offer(points[[heights.argmax()]])
            place = self._place(points[heights.argmax()])
            yield WRONG, f"{place} lies outside the intervals at a depth of only {depth:.3g}"

    def _findings(self) -> Iterator[Complaint]:
        reference = self.reference
        claims = self.codes & {"no_maximum", "not_unique", "at_boundary"}
        if not claims and "multimodal" not in self.codes:
            return
        x = reference.to_x(self.best)
        errors = reference.errors(self.method, x)
        if errors is None or not np.isfinite(errors).all():
            return
        apart = (abs(reference.to_x(self.peaks) - x) > 0.1 * errors).any(axis=1)
        if not (apart & (self.heights > self.top - HEIGHT_TOLERANCE)).any():
            for code in sorted(claims):
                yield FALSE_ALARM, f"{code}, but {self._place(self.best)} is a regular maximum"
        rival_depth = self.top - CUT_OFF - 1
        if "multimodal" in self.codes and not (apart & (self.heights > rival_depth)).any():
            # Climbs from all over the confidence set find the peaks with small basins.
            spread = reference.rng.normal(size=(200 if self.heavy else 30, reference.size))
            starts = reference.to_u(x + errors * spread * np.geomspace(1, 30, len(spread))[:, None])
            heights, points = reference.climb(self.method, starts)
            apart = (abs(reference.to_x(points) - x) > 0.1 * errors).any(axis=1)
            if not (apart & (heights > rival_depth)).any():
                yield FALSE_ALARM, f"multimodal, but the only peak is {self._place(self.best)}"


def _posterior_misses(
    reference: Reference, fit: bvm.Fit, sample: Sample, heavy: bool = True
) -> dict[str, tuple[float, str]]:
    """For each number, its distance from the reference in Monte Carlo errors, and both sides."""
    misses = {}
    for i, name in enumerate(reference.names):
        estimate, x = fit[name], sample.x[:, i]
        for which, level in (("low", 0.025), ("value", 0.5), ("high", 0.975)):
            number = getattr(estimate, which)
            share, error = sample.mean(x <= number)
            miss = (share - level) / np.sqrt(level * (1 - level) / NOMINAL_ESS + error**2)
            text = f"{number:.6g} is the {share:.2%} point, for {sample.quantile(i, level):.6g}"
            misses[f"{name}.{which}"] = (miss if np.isfinite(number) else np.nan, text)
        squares = (x - sample.mean(x)[0]) ** 2
        variance, error = sample.mean(squares)
        converged = error < VARIANCE_CONVERGED * variance
        if (converged or not heavy) and not _declared(fit, "heavy_tail", name):
            kurtosis = sample.mean((squares / variance) ** 2)[0]
            factor = np.clip(1 + MISS * np.sqrt((kurtosis - 1) / (4 * NOMINAL_ESS)), *SD_FACTORS)
            ratio = estimate.error / np.sqrt(variance)
            # Towards zero, 25% off is a larger factor than it is upwards.
            allowed = factor - 1 if ratio > 1 else min(factor - 1, 1 - 1 / SD_FACTORS[1])
            text = f"{estimate.error:.6g}, for {np.sqrt(variance):.6g}"
            misses[f"{name}.error"] = (MISS * (ratio - 1) / allowed, text)
    return misses


def _declared(fit: bvm.Fit, code: str, label: str, words: str = "") -> bool:
    named = (finding for finding in fit.findings if label in finding.labels)
    return any(finding.code == code and words in finding.message for finding in named)


def _far_tail(estimate: bvm.Estimate, name: str) -> Iterator[Complaint]:
    """The reference may itself miss so light a tail, so it cannot refute the finding."""
    if np.isnan(estimate.error):
        yield WITHHELD, f"{name}: the standard deviation is NaN"


def _has_variance(reference: Reference, i: int) -> bool:
    """Whether the prior's tails, or the posterior's by a wide margin, fall fast enough."""
    x = np.tile(reference.to_x(reference.prior_points[0]), (4, 1))
    x[:, i] = reference.unit[i] * np.array([1e60, 1e61, -1e60, -1e61])
    prior = reference.log_prior(x)
    if not (np.diff(prior)[::2] / np.log(10) > -3.5).any():
        return True
    levels = np.array([side * (FAR_OUT + step) for side in (1, -1) for step in (0, 2)])
    levels = levels[: 2 if reference.low[i] >= 0 else 4]
    found = reference.profile("map", np.full(len(levels), i), levels, heavy=True)
    # The volume of each other parameter may grow in proportion to this one.
    slopes = np.diff(found.value)[::2] / 2
    return bool(found.settled.all() and not (slopes > -3.5 - (reference.size - 1)).any())


def _posterior_findings(reference: Reference, fit: bvm.Fit, sample: Sample) -> Iterator[Complaint]:
    for i, name in enumerate(reference.names):
        heavy_tail = _declared(fit, "heavy_tail", name, "has no")
        if _declared(fit, "heavy_tail", name, "far tail"):
            yield from _far_tail(fit[name], name)
        if heavy_tail and _has_variance(reference, i) and not reference.is_unbounded("mle", True):
            yield FALSE_ALARM, f"heavy_tail, but {name} has a variance"
    if "multimodal" in _codes(fit):
        normal = np.array([-2.326, -1.282, -0.524, 0, 0.524, 1.282, 2.326])
        levels = [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]
        gaps = [
            np.diff(sample.quantile(i, levels)) / np.diff(normal) for i in range(reference.size)
        ]
        if all(gap.max() < 1.5 * gap.min() for gap in gaps):
            yield FALSE_ALARM, "multimodal, but every marginal is close to normal"


def _posterior(
    reference: Reference, fit: bvm.Fit, heavy: bool, refit: Callable[[], bvm.Fit]
) -> Iterator[Complaint]:
    draws = None
    if fit.sampling:
        draws = np.column_stack([fit.sampling.of(name).ravel() for name in reference.names])
    elif "improper_posterior" in _codes(fit):
        if not reference.is_unbounded("mle", heavy):
            yield FALSE_ALARM, "improper_posterior, with proper priors and a bounded likelihood"
            yield WITHHELD, "no numbers"
        elif not _piles_up_at_an_edge(reference):
            yield UNJUDGED, "improper_posterior, with an unbounded likelihood"
        return
    # The second heavy run does without the library's draws.
    samples = [reference.posterior(heavy, offered) for offered in (draws, None)[: 1 + heavy]]
    if not (samples := [sample for sample in samples if sample.size > NOMINAL_ESS]):
        yield UNJUDGED, "the reference's weights are too uneven"
        return
    yield from _posterior_findings(reference, fit, samples[0])
    runs = [_posterior_misses(reference, fit, sample, heavy) for sample in samples]
    again = None
    for key, (miss, text) in runs[0].items():
        least = min(abs(run[key][0]) if key in run else 0 for run in runs)
        if np.isnan(miss):
            yield WITHHELD, f"{key}: {text}"
        elif abs(miss) < MISS and (len(runs) < 2 or abs(runs[1].get(key, (0,))[0]) < SURE_MISS):
            continue
        elif not heavy:
            yield WRONG, f"{key}: {text}"
        elif len(runs) < 2 or least < MISS - 1:
            yield UNJUDGED, f"{key}: {text}"
        else:
            if least < SURE_MISS:
                again = again or _posterior_misses(reference, refit(), samples[0])
            if least >= SURE_MISS or abs(again.get(key, (0,))[0]) > MISS:
                yield WRONG, f"{key}: {text}"


def _piles_up_at_an_edge(reference: Reference) -> bool:
    """Whether the posterior's mass runs to a collapse, as it does when it has no finite total."""
    sample = reference.posterior(heavy=True)
    return sample.mean((abs(reference.to_u(sample.x)) > FAR_OUT).any(axis=1))[0] > 0.5


def _turns(case: Case) -> Array:
    """How far the library has turned each angle's range. Where to cut a circle is a convention, so
    the reference adopts it."""
    names = [p.name for p in case.parameters]
    if "phase" not in names:
        return np.zeros(len(names))
    density = read_target(case.model, Options())
    turns = Solver(density, Options()).density.lower - density.lower
    return np.nan_to_num([turns[density.main.labels.index(name)] for name in names])


def judge(case: Case, fits: list[bvm.Fit], solver: Solver | None = None) -> list[Complaint]:
    """What is not right in these fits. The posterior's reference gains from the optima's peaks."""

    def examine(fit: bvm.Fit, heavy: bool) -> list[Complaint]:
        if fit.method == "posterior":
            return list(_posterior(reference, fit, heavy, refit))
        solution = solver and getattr(solver, fit.method).solution
        return list(OptimumJudge(reference, fit, heavy, solution).complaints())

    def refit() -> bvm.Fit:
        return bvm.fit_posterior(case.model, seed=1, progress=False)

    complaints = []
    with np.errstate(all="ignore"):
        reference = Reference(case, _turns(case))
        for optimum in (solver.mle, solver.map) if solver else ():
            if optimum.solution:  # Brute force can miss a light, far peak.
                peaks = [each.point for each in optimum.solution.maxima if each.converged]
                reference.offer(reference.to_u(np.reshape(peaks, (-1, reference.size))))
        for fit in fits:
            found = examine(fit, heavy=False) and examine(fit, heavy=True)
            if not found:
                alarms = _codes(fit) & {*WARNINGS, "internal_error"}
                found = [(FALSE_ALARM, f"{code}, but the numbers are right") for code in alarms]
            wrong = WITHHELD if _codes(fit) & WARNINGS else SILENT
            heading = f"{fit.method} [{', '.join(sorted(_codes(fit)))}]"
            complaints += [(wrong if v == WRONG else v, f"{heading} {text}") for v, text in found]
    return complaints


@dataclass
class Outcome:
    seed: int
    description: str = ""
    complaints: list[Complaint] = field(default_factory=list)
    library_seconds: float = np.nan
    audit_seconds: float = np.nan

    def __str__(self) -> str:
        verdicts = dict(reversed(self.complaints))  # the first complaint of each kind
        found = " | ".join(f"{v.upper()}: {verdicts[v]}" for v in VERDICTS if v in verdicts)
        times = f"{self.library_seconds:.1f} + {self.audit_seconds:.1f} s"
        return f"{self.seed} {self.description} ({times}) | {found or 'right'}"


def _is_impossible(case: Case) -> bool:
    """Whether the priors' ranges rule the data out, so that a refusal is right."""
    with np.errstate(all="ignore"):
        return bool(Reference(case).peaks("mle", heavy=True)[0][0] == -np.inf)


def audit(seed: int, verbose: bool = False, send: Callable[[Outcome], Any] = id) -> Outcome:
    """`send` gets the outcome that will stand if the process dies in the library."""
    began = time.process_time()
    case = build(seed)
    if verbose:
        print(f"{seed} {case.description}\n{case.details}", flush=True)
    send(Outcome(seed, case.description, [(CRASH, "the process died")]))
    started = time.process_time()
    try:
        result = bvm.compare(case.model, progress=False)
    except Exception as error:
        if verbose:
            traceback.print_exc()
        if isinstance(error, bvm.InputError) and _is_impossible(case):
            return Outcome(seed, case.description)
        return Outcome(seed, case.description, [(CRASH, repr(error))])
    seconds, fits = time.process_time() - started, [result.mle, result.map, result.posterior]
    send(Outcome(seed, case.description, [(AUDIT_FAILED, "the judge did not finish")], seconds))
    if verbose:
        for fit in fits:
            print(repr(fit), *(f"  {attempt}" for attempt in fit.attempts), sep="\n", flush=True)
    complaints = judge(case, fits, result._solver)
    if verbose:
        print(*(f"{verdict}: {text}" for verdict, text in complaints), sep="\n")
    spent = time.process_time() - began - seconds
    return Outcome(seed, case.description, complaints, seconds, spent)


def _child(seed: int, verbose: bool, pipe: Connection) -> None:
    def send(outcome: Outcome) -> None:
        pipe.send(outcome)
        # The kernel enforces the limit, so compiled code that never returns is stopped too.
        allowed = CPU_SECONDS if np.isnan(outcome.library_seconds) else AUDIT_SECONDS
        hard = resource.getrlimit(resource.RLIMIT_CPU)[1]
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 1 + allowed, hard))

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(AUDIT_SECONDS)  # for a deadlock, which uses no processor time
    pipe.send(audit(seed, verbose, send))


def outcomes(seeds: list[int], jobs: int, verbose: bool) -> Iterator[Outcome]:
    """Each model in a forked process, so that one's crash or leftovers cannot touch another."""
    context, waiting, running = multiprocessing.get_context("fork"), seeds[::-1], {}
    while waiting or running:
        while waiting and len(running) < jobs:
            seed, (pipe, other_end) = waiting.pop(), context.Pipe(duplex=False)
            child = context.Process(target=_child, args=(seed, verbose, other_end))
            child.start()
            other_end.close()
            running[pipe] = child, Outcome(seed, "", [(AUDIT_FAILED, "no model was built")])
        for pipe in wait(list(running)):
            child, outcome = running[pipe]
            try:
                running[pipe] = child, pipe.recv()
            except EOFError:
                child.join()
                del running[pipe]
                stopped = child.exitcode in (-signal.SIGXCPU, -signal.SIGALRM)
                if stopped and outcome.complaints[0][0] == CRASH:
                    outcome.complaints = [(TIMEOUT, f"over {CPU_SECONDS} s")]
                yield outcome


def _seeds(text: str) -> list[int]:
    if ":" in text:
        return list(range(*map(int, text.split(":"))))
    return [int(seed) for seed in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seeds", type=_seeds, help="FIRST:LAST (LAST excluded), or a comma list")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="show each model and its fits")
    arguments = parser.parse_args()
    if not arguments.seeds or arguments.jobs < 1:
        parser.error("it takes at least one seed and one job")
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # one core a model, so that CPU time is all its time
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    print(f"Auditing {bvm.__file__}", flush=True)
    audit(0)  # Lazy imports and compiled loops are then inherited by every child.

    done = []
    for outcome in outcomes(arguments.seeds, arguments.jobs, arguments.verbose):
        done.append(outcome)
        if outcome.complaints or arguments.verbose:
            print(outcome, flush=True)
    counts = Counter(v for o in done for v in {v for v, _ in o.complaints} or {"right"})
    print(f"\n{len(done)} models; one can have several verdicts")
    for verdict in ("right", *VERDICTS):
        print(f"{verdict:>18} {counts[verdict]:5} {counts[verdict] / len(done):7.2%}")
    if timed := [o for o in done if np.isfinite(o.audit_seconds)]:
        slowest = max(timed, key=lambda o: o.audit_seconds)
        worst = max(timed, key=lambda o: o.library_seconds)
        print(
            f"CPU seconds. Library: median {np.median([o.library_seconds for o in timed]):.2f}, "
            f"worst {worst.library_seconds:.1f} (seed {worst.seed}). "
            f"Audit: mean {np.mean([o.audit_seconds for o in timed]):.2f}, "
            f"worst {slowest.audit_seconds:.1f} (seed {slowest.seed})."
        )
    sys.exit(any(counts[verdict] for verdict in (SILENT, CRASH, TIMEOUT, AUDIT_FAILED)))


if __name__ == "__main__":
    main()
