"""Saved comparisons."""

import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayes_vs_mle as bvm
from bayes_vs_mle.report.encoding import Decoder, Encoder
from bayes_vs_mle.results.fit import Later
from bayes_vs_mle.solve import Options, Solver, read_target

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "version-1.nc"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    coords = {"day": pd.date_range("2020-01-01", periods=2), "g": ["a/b", 2]}
    with pm.Model(coords=coords) as model:
        effect = pm.Normal("1|g", dims="g")
        pm.Deterministic("twice", 2 * effect, dims="day")
        pm.Normal("y", effect, observed=[0.5, 1.5], dims="day")
    result = bvm.compare(model)
    return result, result.save(tmp_path_factory.mktemp("saved") / "result.nc")


def test_a_loaded_comparison_says_the_same(saved):
    result, loaded = saved[0], bvm.load(saved[1])
    pd.testing.assert_frame_equal(loaded.table(long=True), result.table(long=True))
    pd.testing.assert_frame_equal(loaded.posterior.summary, result.posterior.summary)
    xr.testing.assert_identical(loaded.posterior.draws, result.posterior.draws)
    assert (str(loaded), loaded.findings) == (str(result), result.findings)
    assert loaded.posterior.variables == result.posterior.variables
    assert str(loaded.explain()) == str(result.explain())


def test_a_loaded_comparison_gives_the_same_page(saved, tmp_path):
    saved[0].report(tmp_path / "before.html")
    bvm.load(saved[1]).report(tmp_path / "after.html")
    assert (tmp_path / "before.html").read_bytes() == (tmp_path / "after.html").read_bytes()


def test_arviz_opens_the_file(saved):
    with az.from_netcdf(saved[1]) as tree:
        means = az.summary(tree, var_names="1|g", round_to="none")["mean"]
    expected = saved[0].posterior.draws["posterior"]["1|g"].sel(g="a/b").mean()
    assert means["1|g[a/b]"] == pytest.approx(float(expected))


def test_the_file_is_closed_and_can_be_saved_over(saved, tmp_path):
    path = shutil.copy(saved[1], tmp_path)
    loaded = bvm.load(path)
    h5py.File(path, "w").close()
    loaded.save(path)
    xr.testing.assert_identical(bvm.load(path).posterior.draws, saved[0].posterior.draws)


def test_a_failed_save_leaves_the_old_file_whole(saved, tmp_path):
    path = tmp_path / "old.nc"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError):
        bvm.Comparison(replace(saved[0].record, why=Later(lambda: 1 / 0))).save(path)
    assert path.read_text() == "old"


def test_awkward_coordinates_keep_their_types():
    stamp = pd.Timestamp("2020-03-01 12:00", tz="UTC")
    coords = (("a", 1), date(2020, 1, 2), stamp, np.float32(0.1), np.datetime64("2020-01"), None)
    encoder = Encoder(dict)
    encoded = encoder(coords)
    decoded = Decoder(encoder.block, xr.DataTree)(encoded)
    assert decoded == coords
    assert list(map(type, decoded)) == list(map(type, coords))


def test_decoding_fills_in_new_fields_and_builds_only_results():
    decode = Decoder(b"", xr.DataTree)
    older = ["result", "Finding", {"code": "multimodal", "labels": ["tuple"], "message": "Two."}]
    assert decode(older) == bvm.Finding("multimodal", (), "Two.")
    with pytest.raises(KeyError):
        decode(["result", "Problem", {}])


def flip_a_draw(path):
    with h5py.File(path) as file:
        chunk = file["posterior/1|g"].id.get_chunk_info(0)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + chunk.size // 2] ^= 1
    path.write_bytes(content)


def raise_the_version(path):
    with h5py.File(path, "r+") as file:
        file["bayes_vs_mle"].attrs["format_version"] = 2


FAULTS = {
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
    "one bit": (flip_a_draw, "damaged"),
    "empty": (lambda path: path.write_bytes(b""), "damaged"),
    "text": (lambda path: path.write_text("x,y\n1,2\n"), "not a saved comparison"),
    "foreign": (lambda path: xr.Dataset({"a": 1}).to_netcdf(path), "not a comparison saved"),
    "newer": (raise_the_version, "newer bayes-vs-mle"),
    "missing": (Path.unlink, "cannot read"),
}


@pytest.mark.parametrize(("spoil", "cause"), FAULTS.values(), ids=FAULTS)
def test_unusable_files_get_a_clear_error(saved, tmp_path, spoil, cause):
    path = Path(shutil.copy(saved[1], tmp_path))
    spoil(path)
    with pytest.raises(bvm.InputError, match=cause):
        bvm.load(path)


def test_version_1_still_loads(tmp_path):
    """The fixture is `bvm.compare(model).save(...)` for a Beta(1, 1) fraction, 0 of 10."""
    loaded = bvm.load(VERSION_1)
    assert loaded.mle["b"].high == pytest.approx(0.174753, abs=1e-5)
    assert "at_boundary" in [finding.code for finding in loaded.findings]
    assert float(loaded.posterior.draws["posterior"]["b"].median()) == loaded.posterior["b"].value
    loaded.report(tmp_path / "page.html")
    assert "at_boundary" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_draws_hold_the_constant_data_of_their_own_fit(tmp_path):
    with pm.Model(coords={"row": ["a", "b"]}) as model:
        x, y = pm.Data("x", [1.0, 2.0], dims="row"), pm.Data("seen", [0.5, 1.0], dims="row")
        pm.Normal("y", pm.Normal("slope") * x, observed=y, dims="row")
    first = bvm.compare(model)
    swapped = Solver(read_target(model, Options()).with_data({"x": [5.0, 6.0]}), Options())
    pm.set_data({"x": [3.0, 4.0]}, model=model)
    loaded = bvm.load(first.save(tmp_path / "first.nc"))
    fits = (first.posterior, loaded.posterior, bvm.fit_posterior(model), swapped.posterior.fit)
    constants = [fit.draws["constant_data"] for fit in fits]
    assert [float(each["x"].sel(row="b")) for each in constants] == [2, 2, 4, 6]
    assert list(constants[0].data_vars) == ["x"]


def test_names_that_arviz_or_netcdf_cannot_take(tmp_path):
    names = ["draw", "draw_", "summary", "draw_dim_0", ".", "a\0b"]
    with pm.Model(coords={"a/b": ["p", "q"], "a_b": ["r", "s"]}) as model:
        for place, name in enumerate(names):
            pm.Normal(name, 10 * place, shape=2, dims={2: "a/b", 3: "a_b"}.get(place))
        pm.Normal("chain", model["draw"], observed=[0.0, 0.0])
    result = bvm.compare(model)
    loaded = bvm.load(result.save(tmp_path / "names.nc"))
    draws, summary = loaded.posterior.draws, loaded.posterior.summary
    xr.testing.assert_identical(draws, result.posterior.draws)
    assert list(summary.index) == list(result.posterior)
    assert list(summary["mean"]) == pytest.approx(np.repeat(range(0, 60, 10), 2), abs=0.2)
    assert float(draws["posterior"]["draw_"].mean()) == pytest.approx(10, abs=0.2)
    assert float(draws["posterior"]["draw__"].mean()) == pytest.approx(0, abs=0.2)
    assert draws["posterior"]["draw_dim_0"][0, 0].to_series().index.tolist() == ["r", "s"]
    assert list(draws["log_likelihood"].data_vars) == ["chain_"]
    assert "draw[0]" in loaded.report(tmp_path / "page.html").read_text(encoding="utf-8")


def test_table_and_summary_give_one_tail_ess(saved):
    fit = saved[0].posterior
    table = saved[0].table().loc["posterior", "ess_tail"]
    expected = [float(az.ess(fit.sampling.of(k), method="tail", prob=0.05)) for k in table.index]
    assert list(fit.summary["ess_tail"]) == pytest.approx(list(table))
    assert list(table) == pytest.approx(expected)
