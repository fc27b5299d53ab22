"""The share of a fit that goes into checking it against PyMC.

python benchmarks/check_cost.py [MODEL ...]
"""

import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import pymc as pm
import speed_models

import bayes_vs_mle as bvm
from bayes_vs_mle.model import routes, verification
from bayes_vs_mle.solve import solver

spent: list[float] = []


def timed(check: Callable[..., None]) -> Callable[..., None]:
    def call(*arguments: Any, **keywords: Any) -> None:
        before = perf_counter()
        check(*arguments, **keywords)
        spent.append(perf_counter() - before)

    return call


def build(name: str) -> pm.Model:
    if name != "counts":
        return speed_models.build(name)
    # The worst case: the fit reads a few distinct rows, and PyMC all million.
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, shape=4)[rng.integers(4, size=1_000_000)]
        pm.Poisson("y", rate, observed=rng.poisson(3, 1_000_000))
    return model


def main(names: list[str]) -> None:
    solver.verify = timed(verification.verify)
    solver.verify_start = routes.verify_start = timed(verification.verify_start)
    bvm.compare(build("gaussian"))
    print("| Model | `fit_mle`, s | Check | `compare`, s | Check |\n|---|---|---|---|---|")
    for name in names:
        cells = [name]
        bvm.fit_mle(build(name))  # The check is often the first to call what Numba must load.
        for fit in (bvm.fit_mle, bvm.compare):
            model = build(name)
            spent.clear()
            before = perf_counter()
            fit(model)
            seconds = perf_counter() - before
            cells += [f"{seconds:.2f}", f"{sum(spent) / seconds:.0%}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    everything = [builder.__name__ for builder in speed_models.SMALL + speed_models.OTHERS]
    main(sys.argv[1:] or [*everything, "counts"])
