"""Repeated experiments."""

import json
import os
import re
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from checks import close
from dask.distributed import Client, LocalCluster
from scipy import stats

import bayes_vs_mle as bvm
from bayes_vs_mle.analysis import repeat
from bayes_vs_mle.runtime.executor import can_fork, is_worker

VALUES = np.array([2.7, 0.6, 2.7, 3.2, 1.7, 1.0, 2.1, 1.8, 1.6, 2.3])


def normal_mean(size=4):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 2), 1, observed=np.resize(VALUES, size))
    return model


@pytest.mark.parametrize(
    ("truth", "exact"), [(0.1, (0.6497, 0.9872, 0.9298)), (0.4, (0.8989, 0.9413, 0.9817))]
)
def test_binomial_coverage_matches_the_exact_table(truth, exact):
    table = bvm.repeat(bvm.get_problem("black-hole-fraction"), truth={"b": truth}).table()
    mle, posterior = table.loc["mle", "b"], table.loc["posterior", "b"]
    found = (mle.wald_coverage, mle.coverage, posterior.coverage)
    for coverage, known in zip(found, exact, strict=True):
        assert abs(coverage - known) < 4 * np.sqrt(known * (1 - known) / 1000)
    assert abs(mle.bias) < 4 * mle.bias_error < 0.025
    assert table.failed.sum() == 0


def test_replicates_with_no_estimate_are_counted():
    with pm.Model() as model:
        pm.Binomial("k", 3, logit_p=pm.Normal("b"), observed=1)
    study = bvm.repeat(model, truth={"b": 0.0}, repeats=400, methods=["mle"])
    failed = study.table().loc["mle", "b"].failed
    assert failed == study.replicates.findings["mle: no_maximum"]
    assert failed == close(100, 0, 4 * np.sqrt(400 * 3 / 16))


def test_calibration_passes_on_a_right_model_and_fails_on_a_wrong_one():
    def noisier(truth, rng):
        return {"y": rng.normal(truth["mu"], 2.5, 4)}

    settings = {"truth": "prior", "repeats": 120, "methods": ["posterior"], "workers": 1}
    assert bvm.repeat(normal_mean(), **settings).calibration().passed.all()
    assert not bvm.repeat(normal_mean(), simulator=noisier, **settings).calibration().passed.any()


QUICK = {"methods": ["mle"], "profile": False, "workers": 1}


def test_the_gaussian_error_follows_the_cramer_rao_bound():
    series = bvm.error_curve(normal_mean, [4, 400], truth={"mu": 1}, repeats=200, **QUICK)
    table = series.table()
    assert list(table.cramer_rao) == close([0.5, 0.05])
    assert (abs(table.rmse - table.cramer_rao) < 4 * table.rmse_error).all()
    assert series.rates()["mle", "mu"] == close(-0.5, 0, 0.1)


def test_the_box_converges_as_one_over_n():
    series = bvm.error_curve(bvm.get_problem("box"), [10, 1000], repeats=80, **QUICK)
    assert [series.rates()[name, "mu"] for name in ("mle", "mean")] == close([-1, -0.5], 0, 0.16)
    assert series.table().cramer_rao.isna().all()


def test_the_lighthouses_mean_does_not_converge():
    rates = bvm.error_curve(bvm.get_problem("lighthouse"), [10, 1000], repeats=80, **QUICK).rates()
    assert [rates[name, "mu"] for name in ("mle", "mean")] == close([-0.5, 0], 0, 0.2)


def test_coverage_follows_the_truth():
    series = bvm.coverage_curve(
        normal_mean(), "mu", [0.0, 15.0], repeats=150, methods=["map"], workers=1
    )
    sd = 4.25**-0.5
    for truth, row in series.table().droplevel([1, 2]).iterrows():
        miss = stats.norm(-truth / 17, 8 / 17)
        assert (
            abs(row.coverage - (miss.cdf(1.96 * sd) - miss.cdf(-1.96 * sd)))
            < 4 * row.coverage_error
        )


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("parametric", 10**-0.5),
        ("resample", VALUES.std() / 10**0.5),
        ("jackknife", stats.sem(VALUES)),
    ],
)
def test_bootstrap_and_jackknife(kind, expected):
    row = bvm.bootstrap(normal_mean(10), kind, repeats=300, workers=1).loc["mu"]
    assert abs(row.error - expected) <= 4 * row.error_error + 1e-8 < 0.25 * expected


def test_a_potential_needs_a_simulator():
    with pm.Model() as model:
        pm.Potential("fit", -0.5 * (pm.Data("y", 1.0) - pm.Flat("mu")) ** 2)
    with pytest.raises(bvm.InputError, match="simulator="):
        bvm.repeat(model, repeats=5)
    study = bvm.repeat(model, repeats=5, simulator=lambda truth, rng: {"y": truth["mu"] + 3})
    assert study.table().loc["mle", "mu"].bias == close(3)


@pytest.mark.parametrize("truth", [{"nu": 1}, {"b": 2}, {"b": np.nan}, {"b": [0.1, 0.2]}, "other"])
def test_a_bad_truth_is_refused(truth):
    with pytest.raises(bvm.InputError, match="truth"):
        bvm.repeat(bvm.get_problem("black-hole-fraction"), truth=truth, repeats=5)


SMALL = {"truth": {"mu": 1.0}, "repeats": 48, "seed": 5}


@pytest.fixture(scope="module")
def alone():
    return bvm.repeat(normal_mean(), workers=1, **SMALL).table()


def test_two_workers_give_the_same_study(alone):
    pd.testing.assert_frame_equal(
        bvm.repeat(normal_mean(), workers=2, **SMALL).table(), alone, check_exact=True
    )


def test_an_interrupted_study_goes_on(alone, monkeypatch):
    real, batches = repeat.run_batch, []

    def interrupted(*arguments):
        batches.append(arguments[2])
        if len(batches) == 4:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(repeat, "run_batch", interrupted)
    with pytest.raises(bvm.StudyInterrupted) as stop:
        bvm.repeat(normal_mean(), workers=1, **SMALL)
    path = stop.value.checkpoint
    with path.open("a") as file:
        file.write('\n{"number": 47, "estim')
    resumed = bvm.repeat(normal_mean(), workers=1, checkpoint=path, **SMALL)
    pd.testing.assert_frame_equal(resumed.table(), alone, check_exact=True)
    assert sum(map(len, batches[4:])) == 48 - stop.value.finished < 48
    with pytest.raises(bvm.InputError, match="another"):
        bvm.repeat(normal_mean(), checkpoint=path, **(SMALL | {"seed": 6}))


def test_a_checkpoint_of_format_1_goes_on(tmp_path):
    path = Path(
        shutil.copy(Path(__file__).parents[1] / "fixtures" / "checkpoint-1.jsonl", tmp_path)
    )
    kept = [json.loads(line) for line in path.read_text().splitlines()[1:] if line]
    study = bvm.repeat(normal_mean(), checkpoint=path, **(SMALL | {"repeats": 5}))
    medians = study.replicates.estimates["posterior"][:, 0, 0]
    assert medians[:3].tolist() == [outcome["estimates"]["posterior"][0][0] for outcome in kept]
    assert np.isfinite(medians[3:]).all()


def test_a_simulator_with_its_own_generator_repeats_no_data():
    own = np.random.default_rng(0)
    study = bvm.repeat(
        normal_mean(),
        simulator=lambda truth, rng: {"y": own.normal(truth["mu"], 1, 4)},
        **(SMALL | {"methods": ["mle"], "workers": 2}),
    )
    assert len(set(study.replicates.estimates["mle"][:, 0, 0])) == 48


def test_another_file_is_never_used_as_a_checkpoint(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x\n1\n")
    with pytest.raises(bvm.InputError, match="not a study"):
        bvm.repeat(normal_mean(), checkpoint=path, **SMALL)
    assert path.read_text() == "x\n1\n"


def test_a_dask_study_survives_a_killed_worker(alone, tmp_path):
    path, killed = tmp_path / "study.jsonl", []
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings) as cluster, Client(cluster):

        def kill_midway():
            deadline = time.monotonic() + 120
            while time.monotonic() < deadline and not (
                path.exists() and "number" in path.read_text()
            ):
                time.sleep(0.01)
            killed.append(path.read_text().count("number"))
            cluster.workers[0].process.process._process.kill()

        killer = threading.Thread(target=kill_midway)
        killer.start()
        study = bvm.repeat(
            normal_mean(), scheduler=cluster.scheduler_address, checkpoint=path, **SMALL
        )
        killer.join()
    assert 0 < killed[0] < 48
    pd.testing.assert_frame_equal(study.table(), alone, check_exact=True)


def own_functions(outlier=0.0, share=0.5):
    """A simulator and a rival that keep their names and source, whatever they close over."""

    def simulate(truth, rng):
        y = rng.normal(truth["mu"], 1, 4)
        return {"y": np.where(y > 2.9, y + outlier, y)}  # The first data set has no such value.

    rivals = {"middle": ("mu", lambda data: np.quantile(data["y"], share))}
    return SMALL | {"repeats": 6, "workers": 1, "simulator": simulate, "rivals": rivals}


@pytest.fixture(params=["released", "current"])
def kept(request, tmp_path):
    path = tmp_path / "study.jsonl"
    if request.param == "released":
        shutil.copy(Path(__file__).parents[1] / "fixtures" / "checkpoint-1-simulator.jsonl", path)
    else:
        bvm.repeat(normal_mean(), checkpoint=path, **own_functions())
    return path


def test_a_checkpoint_with_a_rival_and_a_simulator_goes_on(kept):
    stored = [json.loads(line) for line in kept.read_bytes().splitlines()[1:] if line]
    study = bvm.repeat(normal_mean(), checkpoint=kept, **own_functions() | {"repeats": 7})
    for name, estimates in study.replicates.estimates.items():
        np.testing.assert_array_equal(estimates[:6], [each["estimates"][name] for each in stored])
    assert kept.read_bytes().count(b"number") == 7


def test_a_changed_rival_gets_its_own_numbers(kept):
    changed = own_functions(share=0.9)
    resumed = bvm.repeat(normal_mean(), checkpoint=kept, **changed).replicates
    fresh = bvm.repeat(normal_mean(), **changed | {"methods": ["map"]}).replicates
    np.testing.assert_array_equal(resumed.estimates["middle"], fresh.estimates["middle"])


def test_a_changed_simulator_is_refused_but_rounding_is_not(kept):
    before = kept.read_bytes()
    with pytest.raises(bvm.InputError, match="another simulator"):
        bvm.repeat(normal_mean(), checkpoint=kept, **own_functions(outlier=0.5))
    bvm.repeat(normal_mean(), checkpoint=kept, **own_functions(outlier=1e-14))
    assert kept.read_bytes() == before


def with_rival(action, workers=1):
    """A quick study whose rival calls `action` on about one data set in ten."""

    def rival(data):
        if data["y"][0] > 2.3:
            action()
        return data["y"][0]

    return SMALL | {"methods": ["map"], "workers": workers, "rivals": {"first": ("mu", rival)}}


@pytest.fixture(scope="module")
def undisturbed():
    return bvm.repeat(normal_mean(), **with_rival(lambda: None)).table(rivals=True)


def kill_worker():
    if is_worker():
        os._exit(1)


@pytest.mark.skipif(not can_fork(), reason="needs fork")
def test_a_killed_workers_replicates_run_again(undisturbed, tmp_path):
    def kill_once():
        if is_worker() and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            kill_worker()

    study = bvm.repeat(normal_mean(), **with_rival(kill_once, workers=2))
    assert (tmp_path / "died").exists()
    pd.testing.assert_frame_equal(study.table(rivals=True), undisturbed, check_exact=True)


@pytest.mark.parametrize("cause", ["exception", "death", "lost file"])
def test_finished_replicates_outlast_an_error(undisturbed, tmp_path, monkeypatch, cause):
    if cause == "death" and not can_fork():
        pytest.skip("needs fork")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    path = tmp_path / "study.jsonl"
    kind, settings = {
        "exception": (KeyError, with_rival(lambda: {}["mine"])),
        "death": (bvm.InputError, with_rival(kill_worker, workers=2)),
        "lost file": (bvm.InputError, with_rival(lambda: path.unlink(True)) | {"checkpoint": path}),
    }[cause]
    with pytest.raises(kind) as stop:
        bvm.repeat(normal_mean(), **settings)
    count, rescued = re.match(
        r"(\d+) finished .* checkpoint (.*)", stop.value.__notes__[-1]
    ).groups()
    assert 0 < int(count) == Path(rescued).read_bytes().count(b"number") < 48
    study = bvm.repeat(normal_mean(), checkpoint=rescued, **with_rival(lambda: None))
    pd.testing.assert_frame_equal(study.table(rivals=True), undisturbed, check_exact=True)
