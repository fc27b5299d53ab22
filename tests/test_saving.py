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

VERSION_1 = Path(__file__).parent / "fixtures" / "version-1.nc"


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
