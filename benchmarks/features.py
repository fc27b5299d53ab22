"""Time every feature at a usual size and at ten times that, each run in a fresh process.

Usage: python benchmarks/features.py [feature ...]

The models are not those of speed.py, so what was tuned there is checked here.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayes_vs_mle as bvm

type Job = Callable[[], Any]


def counts(rows: int, columns: int = 4) -> pm.Model:
    """A negative binomial regression, which has no sufficient statistics."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=(rows, columns))
    mean = np.exp(1 + x @ rng.normal(0, 0.6 / np.sqrt(columns), columns))
    with pm.Model() as model:
        slopes = pm.Normal("b", 0, pm.Data("width", 1.0), shape=columns)
        rate = pt.exp(pm.Normal("a", 0, 3) + x @ slopes)
        y = rng.negative_binomial(3, 3 / (3 + mean))
        pm.NegativeBinomial("y", mu=rate, alpha=pm.Gamma("shape", 2, 0.5), observed=y)
    return model


def grouped(groups: int) -> pm.Model:
    rng = np.random.default_rng(3)
    group, x = np.repeat(np.arange(groups), 8), rng.normal(size=8 * groups)
    y = rng.poisson(np.exp(0.5 + 0.3 * x + rng.normal(0, 0.6, groups)[group]))
    with pm.Model() as model:
        effects = pm.Normal("effect", 0, pm.HalfNormal("spread", 2), shape=groups)
        line = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x
        pm.Poisson("y", pt.exp(line + effects[group]), observed=y)
    return model


def lifetimes(rows: int = 40) -> pm.Model:
    y = 8 * np.random.default_rng(4).weibull(1.7, rows)
    with pm.Model() as model:
        pm.Weibull("y", pm.LogNormal("shape", 0, 1), pm.LogNormal("scale", 2, 1), observed=y)
    return model


def simulated(rows: int) -> pm.Model:
    y = np.random.default_rng(5).gumbel(3, 1, rows)
    with pm.Model() as model:
        pm.Simulator(
            "y",
            lambda rng, place, size: rng.gumbel(place, 1, size),
            pm.Normal("place", 0, 5),
            sum_stat="mean",
            epsilon=0.1,
            observed=y,
        )
    return model


def table(rows: int) -> str:
    rng = np.random.default_rng(6)
    x = rng.uniform(0, 10, rows)
    pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(size=rows)}).to_csv("table.csv", index=False)
    return "table.csv"


def solved(target: Any, then: Callable[[Any], Any]) -> Job:
    result = bvm.compare(target)
    return lambda: then(result)


def on(target: Any, job: Callable[..., Any], *arguments: Any, **keywords: Any) -> Job:
    return lambda: job(target, *arguments, **keywords)


def command(*words: Any) -> Job:
    line = [sys.executable, "-m", "bayes_vs_mle", *map(str, words)]
    return lambda: subprocess.run(line, capture_output=True, check=True)


def saved(rows: int) -> str:
    return str(bvm.compare(counts(rows)).save("saved.nc"))


# What grows, its usual size, and a function from the size to the job that is timed.
FEATURES: dict[str, tuple[str, int, Callable[[int], Job]]] = {
    "fit_mle": ("rows", 5000, lambda n: on(counts(n), bvm.fit_mle)),
    "fit_map": ("rows", 5000, lambda n: on(counts(n), bvm.fit_map)),
    "fit_posterior": ("rows", 5000, lambda n: on(counts(n), bvm.fit_posterior)),
    "compare": ("parameters", 10, lambda n: on(counts(2000, n), bvm.compare)),
    "profiles": ("parameters", 10, lambda n: on(counts(2000, n), bvm.fit_mle, profile=True)),
    "latent": ("groups", 100, lambda n: on(grouped(n), bvm.compare)),
    "contours": ("rows", 500, lambda n: solved(counts(n), lambda r: r.contours("a", "shape"))),
    "hypothesis": ("rows", 500, lambda n: solved(counts(n), lambda r: r.hypothesis("shape < 3"))),
    "explain": ("rows", 500, lambda n: solved(counts(n), lambda r: r.explain())),
    "sweep": ("values", 3, lambda n: on(counts(500), bvm.sweep, "width", np.linspace(0.1, 2, n))),
    "repeat": ("replicates", 200, lambda n: on(lifetimes(), bvm.repeat, repeats=n)),
    "bootstrap": ("replicates", 1000, lambda n: on(lifetimes(), bvm.bootstrap, repeats=n)),
    "smc_abc": ("rows", 50, lambda n: on(simulated(n), bvm.compare)),
    "rejection_abc": (
        "simulations",
        100_000,
        lambda n: on(simulated(50), bvm.rejection_abc, [0.1], simulations=n),
    ),
    "report": ("rows", 500, lambda n: solved(counts(n), lambda r: r.report("page.html"))),
    "save": ("rows", 500, lambda n: solved(counts(n), lambda r: r.save("saved.nc"))),
    "load": ("rows", 500, lambda n: on(saved(n), lambda path: bvm.load(path).table())),
    "command_run": ("rows", 100_000, lambda n: command("run", "line", "--data", table(n))),
    "command_report": (
        "rows",
        500,
        lambda n: command("run", "robust-line", "--data", table(n), "--report", "page.html"),
    ),
    "command_repeat": ("replicates", 200, lambda n: command("repeat", "line", "--repeats", n)),
    "command_sweep": (
        "values",
        3,
        lambda n: command(
            *("sweep", "ridge", "--score", "--along"),
            "alpha=" + ",".join(map(str, np.geomspace(0.1, 10, n))),
        ),
    ),
    "command_show": ("rows", 500, lambda n: command("show", saved(n))),
}


def measure(name: str, size: int) -> dict[str, float]:
    """Runs inside the fresh process."""
    warnings.simplefilter("ignore")
    _ = bvm.compare, bvm.repeat  # Imports are not counted, except in a command.
    job = FEATURES[name][2](size)
    started = time.perf_counter()
    job()
    seconds = time.perf_counter() - started
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {"seconds": seconds, "megabytes": max(usage.ru_maxrss for usage in usages) / 1024}


def main(names: list[str]) -> None:
    print("| Feature | Usual size | Seconds | At ten times the size | Peak MB there |")
    print("|---" * 5 + "|")
    for name in names or FEATURES:
        unit, size, _ = FEATURES[name]
        found = []
        for each in (size, 10 * size):
            line = [sys.executable, Path(__file__).resolve(), "--measure", name, str(each)]
            with tempfile.TemporaryDirectory() as folder:
                output = subprocess.run(line, cwd=folder, stdout=subprocess.PIPE, check=True)
            found.append(json.loads(output.stdout.splitlines()[-1]))
        cells = [f"`{name}`", f"{size:,} {unit}", *(f"{run['seconds']:.1f}" for run in found)]
        print("|", " | ".join([*cells, f"{found[1]['megabytes']:.0f}"]), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
    else:
        main(sys.argv[1:])
