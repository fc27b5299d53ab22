"""Time `compare` and `repeat` beside an expert's script, each side in a fresh process.

Usage: python benchmarks/speed.py [model ...] [repeat]

Each side runs with an empty compile cache ("cold") and then with the cache that run left ("warm").
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from statistics import geometric_mean
from typing import Any

import speed_models


def measure(side: str, name: str) -> dict[str, Any]:
    """Runs inside the fresh process."""
    import speed_peer

    import bayes_vs_mle as bvm

    compare, repeat = (bvm.compare, bvm.repeat) if side == "ours" else (None, None)
    warnings.simplefilter("ignore")
    model, started = (
        speed_models.build("gaussian" if name == "repeat" else name),
        time.perf_counter(),
    )
    found: dict[str, Any] = {}
    if compare is None or repeat is None:
        found = speed_peer.repeat(model, 1000) if name == "repeat" else speed_peer.compare(model)
    elif name == "repeat":
        repeat(model, repeats=1000).table()
    else:
        result = compare(model, seed=1)
        result.table()
        ess = min(d.ess_bulk for d in result.posterior.sampling.diagnostics.values())
        found = {"log_likelihood": result.mle.log_likelihood, "ess": ess}
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {**found, "work": time.perf_counter() - started, "megabytes": megabytes}


def run(side: str, name: str, cache: str) -> dict[str, Any]:
    settings = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
    command, started = [sys.executable, __file__, "--measure", side, name], time.perf_counter()
    output = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, check=True
    )
    return json.loads(output.stdout.splitlines()[-1]) | {"whole": time.perf_counter() - started}


def main(names: list[str]) -> None:
    small = [builder.__name__ for builder in speed_models.SMALL]
    ratios: dict[str, list[float]] = {"cold": [], "warm": []}
    print(
        "| Model | Cache | Peer, s | Ours, s | Ratio | Whole process | "
        "Peak MB | Bulk ESS | Log likelihood gained |"
    )
    print("|---" * 9 + "|")
    for name in names or [*small, *(builder.__name__ for builder in speed_models.OTHERS), "repeat"]:
        with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as own:
            for cache in ("cold", "warm"):
                peer, ours = run("peer", name, theirs), run("ours", name, own)
                ratios[cache] += [peer["work"] / ours["work"]] * (name in small)
                cells = [name, cache, f"{peer['work']:.1f}", f"{ours['work']:.1f}"]
                cells += [f"{peer[key] / ours[key]:.1f}x" for key in ("work", "whole")]
                cells += [
                    f"{peer[k]:.0f} / {ours[k]:.0f}" if k in ours else ""
                    for k in ("megabytes", "ess")
                ]
                gained = ours.get("log_likelihood", 0) - peer.get("log_likelihood", 0)
                print("|", " | ".join([*cells, f"{gained:z.3f}"]), "|", flush=True)
    for cache, found in ratios.items():
        if found:
            print(f"Small models, {cache}: geometric mean {geometric_mean(found):.1f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main(sys.argv[1:])
