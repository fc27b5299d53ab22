"""Mixed models beside lme4, glmmTMB and Bambi: agreement with their results, and speed.

Usage: python benchmarks/mixed.py FOLDER accuracy|mle|posterior [NAME ...] [--rscript PATH]

FOLDER holds the results in R, as `mixed_models` reads them. Each timing runs in a fresh process,
after its imports, and with the compile caches as an earlier run has left them.
"""

import argparse
import json
import multiprocessing
import resource
import shutil
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
from mixed_models import FORMS, SPECIFICATIONS, build, read

from bayes_vs_mle import Fit, compare, fit_mle

LARGE = ("verbagg", "insteval")
SCRIPT = Path(__file__).with_name("mixed_peer.R")


def _pairs(name: str, known: dict[str, Any], fit: Fit) -> Iterator[tuple[list[float], list[float]]]:
    """Our values and theirs, for the coefficients and for the scales. The order of each differs
    among the forms, so they are sorted."""

    def ours(wanted: Callable[[str], bool]) -> list[float]:
        variables = (v for v in fit.variables if v.role != "latent" and not v.long and not v.effect)
        return sorted(fit[label].value for v in variables if wanted(v.name) for label in v.labels)

    if name == "nile":
        theirs = {label: each["estimate"] for label, each in known["estimates"].items()}
        yield ours(theirs.__contains__), sorted(theirs.values())
        return
    scales = [sd for group in known["random"].values() for sd in group["sd"].values()]
    scales += [known["sigma"]] if "sigma" in known else []
    is_scale = lambda x: x.startswith("sd_") or x.endswith(("sigma", "_stds"))  # noqa: E731
    yield ours(is_scale), sorted(scales)
    others = ("chol", "zi", "psi", "alpha")
    fixed = ours(lambda x: not (is_scale(x) or x.startswith(others)))
    yield fixed, sorted(each["estimate"] for each in known["fixed"].values())


def accuracy(folder: Path, name: str) -> None:
    known, table = read(folder, name)
    integration = "auto" if "agq" in name else "laplace"
    keys = ("ml_first_level_fixed", "ml_diffuse") if name == "nile" else ("ml", "reml")
    for form, (key, reml) in ((x, y) for x in FORMS for y in zip(keys, (False, True), strict=True)):
        if key not in known or (model := build(name, table, form)) is None:
            continue
        given = {} if reml else known.get("profile", {}).get("limits", {})
        # TMB's are those of the logarithm of a scale.
        limits = [np.exp(x) if k.startswith("theta:") else x for k, x in given.items()]
        fit = fit_mle(model, integration=integration, reml=reml, profile=None if limits else False)
        gaps = [
            abs(np.subtract(*x)) / np.fmax(np.abs(x[1]), 1) for x in _pairs(name, known[key], fit)
        ]
        ends = np.array([[each.low, each.high] for each in fit.estimates.values()])
        misses = [np.nanmin(abs(ends - x).max(axis=1)) / (x[1] - x[0]) for x in limits]
        print(
            f"{name:24} {form:12} {key[:4]:5} estimates {np.concatenate(gaps).max():7.1e}",
            f"log likelihood {fit.log_likelihood - known[key]['log_likelihood']:+8.1e}",
            f"limits {max(misses):7.1e}" if misses else "",
            *{each.code for each in fit.findings} - {"latent_integrated"},
            flush=True,
        )


def _timed(folder: Path, name: str, form: str, work: str) -> tuple[float, float, str]:
    """Seconds, gigabytes, and the findings or the effective sample size."""
    warnings.simplefilter("ignore")
    model = build(name, read(folder, name)[1], form)
    start, note = time.perf_counter(), ""
    if work == "mle":
        fit_mle(model, integration="laplace", profile=False if name in LARGE else None)
    elif work == "compare":
        codes = {each.code for each in compare(model).posterior.findings}
        note = " ".join(codes - {"prior_sensitive"}) or "converged"
    else:
        draws = model.fit(chains=4, random_seed=0, progressbar=False)
    seconds = time.perf_counter() - start
    if work == "bambi":
        sizes = (
            az.ess(draws, method=method, prob=prob)
            for method, prob in (("bulk", None), ("tail", (0.05, 0.95)))
        )
        least = min(float(each.min()) for tree in sizes for each in tree.data_vars.values())
        note = str(least)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, note


def _fresh(*job: Any) -> tuple[float, float, str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, *job).result()


def mle(folder: Path, name: str, rscript: str | None) -> None:
    """With errors alone for the large models, and with profile intervals for the others."""
    seconds, known = _fresh(folder, name, "non-centred", "mle")[0], read(folder, name)[0]
    theirs: dict[str, float] = {}
    if rscript and name not in ("nile", "salamanders"):
        given = [folder / known["data"]["csv"], known["formula"], known["family"], name in LARGE]
        done = subprocess.run([rscript, SCRIPT, *map(str, given)], capture_output=True, check=True)
        theirs = json.loads(done.stdout)
    peers = (f"{peer} {each:6.2f} s ({each / seconds:.1f}x)" for peer, each in theirs.items())
    print(f"{name:24} ours {seconds:6.2f} s", *peers, flush=True)


def posterior(folder: Path, name: str, with_peer: bool) -> None:
    """Bambi's time is not scaled: its ESS stands beside it."""
    for form in FORMS:
        if build(name, read(folder, name)[1], form) is not None:
            seconds, memory, note = _fresh(folder, name, form, "compare")
            print(f"{name:24} {form:12} {seconds:6.1f} s {memory:.1f} GB {note}", flush=True)
            if form == "formula" and with_peer:
                theirs, _, ess = _fresh(folder, name, form, "bambi")
                note = f"ESS {float(ess):.0f}, {theirs / seconds:.1f}x"
                print(f"{name:24} {'Bambi':12} {theirs:6.1f} s {note}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", choices=["accuracy", "mle", "posterior"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rscript", default=shutil.which("Rscript"))
    arguments = parser.parse_intermixed_args()
    every = [name for name in SPECIFICATIONS if arguments.work == "accuracy" or "agq" not in name]
    for name in arguments.names or every:
        if arguments.work == "accuracy":
            accuracy(arguments.folder, name)
        elif arguments.work == "mle":
            mle(arguments.folder, name, arguments.rscript)
        else:
            posterior(arguments.folder, name, with_peer=name != "insteval")


if __name__ == "__main__":
    main()
