"""Accuracy on problems with certified answers, beside pm.find_MAP, iminuit and least_squares.

Usage: python benchmarks/accuracy.py FOLDER [nist] [nist_linear] [posteriordb] [minos]
"""

import json
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from iminuit import Minuit
from posterior_models import MODELS
from scipy.optimize import least_squares

import bayes_vs_mle as bvm

# Findings that warn of a wrong optimum. `multimodal` is not one: mirror images are equally right.
WARNINGS = {"not_converged", "no_maximum", "not_unique", "not_smooth"}
type Case = dict[str, Any]


def cases(folder: Path) -> Iterator[Case]:
    for path in sorted(folder.glob("*.json")):
        yield json.loads(path.read_text())


def digits(found: Any, certified: Any) -> float:
    """The fewest correct significant digits, as NIST counts them."""
    errors = np.abs(np.subtract(found, certified)) / np.where(
        np.equal(certified, 0), 1, np.abs(certified)
    )
    return float(np.nan_to_num(np.clip(-np.log10(np.max(errors) + 1e-15), 0, 15)))


def curve(case: Case, parameters: Any, library: Any) -> Any:
    names = {f"b{i + 1}": value for i, value in enumerate(parameters)}
    names |= {name: np.array(case[name]) for name in ("x", "x1", "x2") if name in case}
    names |= {name: getattr(library, name) for name in ("exp", "log", "sin", "cos", "arctan")}
    return eval(case["formula"], {"__builtins__": {}, "pi": np.pi}, names)


def curve_model(case: Case, start: list[float]) -> pm.Model:
    with pm.Model() as model:
        parameters = [pm.Flat(f"b{i + 1}", initval=value) for i, value in enumerate(start)]
        pm.Normal("y", curve(case, parameters, pt), pm.HalfFlat("sigma"), observed=case["y"])
    return model


def by_this_library(case: Case, start: list[float]) -> tuple[Any, bool]:
    fit = bvm.fit_mle(curve_model(case, start), profile=False)
    warned = any(finding.code in WARNINGS for finding in fit.findings)
    return [fit[f"b{i + 1}"].value for i in range(len(start))], not warned


def by_find_map(case: Case, start: list[float]) -> tuple[Any, bool]:
    point, raw = pm.find_MAP(model=curve_model(case, start), return_raw=True, progressbar=False)
    return [point[f"b{i + 1}"] for i in range(len(start))], bool(raw and raw.success)


def minuit(case: Case, start: Any) -> Minuit:
    def cost(parameters: Any) -> float:  # Minus twice the log likelihood, with sigma profiled out.
        return len(case["y"]) * np.log(np.sum((case["y"] - curve(case, parameters, np)) ** 2))

    fit = Minuit(cost, start)
    fit.tol, fit.strategy = 1e-6, 2
    return fit.migrad(ncall=100_000)


def by_iminuit(case: Case, start: list[float]) -> tuple[Any, bool]:
    fit = minuit(case, start)
    return list(fit.values), fit.valid


def by_least_squares(case: Case, start: list[float]) -> tuple[Any, bool]:
    tight = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14, "max_nfev": 20_000}
    fit = least_squares(lambda b: case["y"] - curve(case, b, np), start, x_scale="jac", **tight)
    return fit.x, fit.success


def nonlinear(folder: Path) -> None:
    solvers: dict[str, Callable[[Case, list[float]], tuple[Any, bool]]] = {
        "bayes-vs-mle": by_this_library,
        "find_MAP": by_find_map,
        "iminuit": by_iminuit,
        "least_squares": by_least_squares,
    }
    tallies: dict[str, Counter[str]] = {name: Counter() for name in solvers}
    print("Correct digits; ! marks fewer than four with a claim of success.")
    print(f"{'':12}", *(f"{name:>14}" for name in solvers))
    for case in cases(folder / "nist"):
        for start in ("start1", "start2"):
            print(f"{case['name']:10} {start[-1]}", end="")
            for name, solver in solvers.items():
                found, claimed = solver(case, case[start])
                right = digits(found, case["certified"])
                silent = claimed and right < 4
                tallies[name].update(
                    runs=1, six=int(right >= 6), four=int(right >= 4), silently_wrong=int(silent)
                )
                print(f" {right:13.1f}{'!' if silent else ' '}", end="")
            print(flush=True)
    for name, tally in tallies.items():
        print(name, dict(tally))


def linear(folder: Path) -> None:
    print("Correct digits in coefficients and in errors.")
    for case in cases(folder / "nist_linear"):
        design = np.column_stack([case["X"][column] for column in case["columns"]])
        with pm.Model() as model:
            mean = design @ pm.Flat("b", shape=design.shape[1])
            pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=case["y"])
        fit = bvm.fit_mle(model)
        found = [fit[f"b[{i}]"] for i in range(design.shape[1])]
        errors = np.multiply(case["certified_sd"], np.sqrt(case["dof"] / len(design)))
        print(
            f"{case['name']:10} {digits([e.value for e in found], case['certified']):5.1f}",
            f"{digits([e.error for e in found], errors):5.1f}" if errors.any() else "    -",
            *(finding.code for finding in fit.findings),
            flush=True,
        )


def posteriors(folder: Path) -> None:
    print("The largest miss of a posterior mean or sd, in Monte Carlo errors of both sides.")
    for case in cases(folder / "posteriordb"):
        if case["name"] not in MODELS:
            print(f"{case['name']}: no model is written for it")
            continue
        with pm.Model() as model:
            MODELS[case["name"]](**{name: np.array(v) for name, v in case["data"].items()})
        fit = bvm.fit_posterior(model)
        summary, misses = az.summary(fit.draws, round_to="none"), []
        for name, known in case["reference"].items():
            stem, _, index = name.rstrip("]").partition("[")
            row = summary.loc[f"{stem}[{int(index) - 1}]" if index else stem]
            for moment in ("mean", "sd"):
                error = np.hypot(row[f"mcse_{moment}"], known["sd"] / 100)
                misses.append(abs(row[moment] - known[moment]) / error)
        print(f"{case['name']:45} {max(misses):4.1f}", *(f.code for f in fit.findings), flush=True)


def minos(folder: Path) -> None:
    print("The largest gap between a profile limit and MINOS's, as a share of the interval.")
    for case in cases(folder / "nist"):
        fit, peer = (
            bvm.fit_mle(curve_model(case, case["certified"])),
            minuit(case, case["certified"]),
        )
        gaps = []
        for i, limits in enumerate(peer.minos(cl=0.95).merrors.values() if peer.valid else ()):
            ours, centre = fit[f"b{i + 1}"], peer.values[i]
            if limits.is_valid:
                misses = (ours.low - centre - limits.lower, ours.high - centre - limits.upper)
                gaps.append(np.abs(misses).max() / (limits.upper - limits.lower))
        print(
            f"{case['name']:10} {max(gaps, default=np.nan):8.1e} over {len(gaps)} parameters",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"nist": nonlinear, "nist_linear": linear, "posteriordb": posteriors, "minos": minos}
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
        print()
