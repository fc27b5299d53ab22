"""One netCDF file for a comparison: ArviZ's groups as ArviZ expects them, and one for the rest."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.report.encoding import Decoder, Encoder
from bayes_vs_mle.report.files import check_destination, write_atomically
from bayes_vs_mle.results.record import Record

# Raise it when an older reader would misread a new file. A field with a default needs no raise.
FORMAT_VERSION = 1
_GROUP = "bayes_vs_mle"
_MOST_COMPRESSED_BYTES = 20_000_000


def save_record(record: Record, path: str | PathLike[str]) -> Path:
    groups: dict[str, xr.Dataset] = {}

    def keep_tree(tree: xr.DataTree) -> dict[str, Any]:
        layout = {}
        for name, node in tree.children.items():
            groups[name], layout[name] = _storable(node.to_dataset())
        return layout

    check_destination(path)
    encoder = Encoder(keep_tree)
    manifest = bytearray(json.dumps(encoder(record)).encode())
    parts = {"manifest": manifest, "arrays": encoder.block}
    groups[_GROUP] = xr.Dataset(
        {name: (f"{name}_byte", np.frombuffer(part, np.uint8)) for name, part in parts.items()},
        attrs={"format_version": FORMAT_VERSION, "written_by": version("bayes-vs-mle")},
    )
    # The checksum turns a damaged number into an error.
    encoding = {
        f"/{group}": {
            name: {"fletcher32": True, "zlib": array.nbytes < _MOST_COMPRESSED_BYTES}
            for name, array in data.variables.items()
            if array.ndim and array.size and array.dtype.kind in "biuf"
        }
        for group, data in groups.items()
    }
    # HDF5 crashes the interpreter when a write fails, so it writes to memory only.
    content = xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf", encoding=encoding)
    return write_atomically(path, content)


def load_record(path: str | PathLike[str]) -> Record:
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    try:
        with file, xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as tree:
            return _read(tree, path)
    except InputError:
        raise
    except Exception as error:  # HDF5 reports damage under many types.
        raise InputError(f"{path} is damaged, or is not a saved comparison") from error


def _read(tree: xr.DataTree, path: object) -> Record:
    if _GROUP not in tree.children:
        raise InputError(f"{path} is a netCDF file, but not a comparison saved by bayes-vs-mle")
    own = tree[_GROUP].to_dataset()
    if (found := int(own.attrs["format_version"])) > FORMAT_VERSION:
        raise InputError(
            f"{path} was saved by a newer bayes-vs-mle, in format {found}; this one reads up to "
            f"format {FORMAT_VERSION}, so upgrade it"
        )

    def fetch_tree(layout: Mapping[str, Any]) -> xr.DataTree:
        groups = {name: tree[name].to_dataset().load().drop_encoding() for name in layout}
        return xr.DataTree.from_dict({k: _with_coords(v, layout[k]) for k, v in groups.items()})

    decoder = Decoder(own["arrays"].values.tobytes(), fetch_tree)
    record = decoder(json.loads(own["manifest"].values.tobytes()))
    if not isinstance(record, Record):
        raise TypeError("the manifest holds no record")
    return record


def _storable(data: xr.Dataset) -> tuple[xr.Dataset, dict[Any, np.ndarray]]:
    """`data` with text for the coordinates that netCDF may not hold, and their originals."""
    coords = {name: at.values for name, at in data.coords.items() if at.dtype.kind not in "iuf"}
    texts = {name: np.array([str(each) for each in at], object) for name, at in coords.items()}
    return _with_coords(data, texts), coords


def _with_coords(data: xr.Dataset, coords: Mapping[Any, np.ndarray]) -> xr.Dataset:
    return data.assign_coords({name: (data[name].dims, at) for name, at in coords.items()})
