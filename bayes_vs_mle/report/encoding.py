"""Results as JSON beside one block of bytes. Decoding builds nothing but the types listed here."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from functools import cache
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_vs_mle import results
from bayes_vs_mle.results.fit import Later

_SCALARS = (type(None), bool, int, float, str)
# Subclasses come before their bases.
_TIMES: Mapping[str, tuple[type, Callable[[str], Any]]] = {
    "timestamp": (pd.Timestamp, pd.Timestamp),
    "timedelta": (pd.Timedelta, pd.Timedelta),
    "datetime": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
}


@cache
def result_types() -> dict[str, Any]:
    """The dataclasses of the results package, by name."""
    names = (module.name for module in pkgutil.iter_modules(results.__path__))
    modules = (import_module(f"{results.__name__}.{name}") for name in names)
    return {
        name: member
        for module in modules
        for name, member in vars(module).items()
        if is_dataclass(member) and member.__module__ == module.__name__
    }


class Encoder:
    """Anything but a JSON scalar becomes `[kind, *parts]`. `keep_tree` stores ArviZ's groups."""

    def __init__(self, keep_tree: Callable[[xr.DataTree], Any]) -> None:
        self.block, self._keep_tree = bytearray(), keep_tree

    def __call__(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        if isinstance(value, np.float64 | np.str_):
            return value.item()
        # A subclass that only adds methods is kept as its base.
        for kind in type(value).__mro__:
            if result_types().get(kind.__name__) is kind:
                content = {field.name: self(getattr(value, field.name)) for field in fields(kind)}
                return ["result", kind.__name__, content]
        match value:
            case Later():
                return ["later", self(value.value)]
            case xr.DataTree():
                return ["tree", self(self._keep_tree(value))]
            case pd.DataFrame():
                columns = {name: column.to_numpy() for name, column in value.items()}
                return ["frame", self(columns), self(value.index.tolist())]
            case Mapping():
                return ["mapping", *([self(key), self(each)] for key, each in value.items())]
            case tuple() | list():
                return ["tuple" if isinstance(value, tuple) else "list", *map(self, value)]
            case np.generic():
                return ["scalar", self(np.asarray(value))]
            case np.ndarray() if value.dtype.hasobject:
                return ["objects", value.shape, *map(self, value.flat)]
            case np.ndarray():
                start = len(self.block)
                self.block += value.tobytes()
                return ["array", value.dtype.str, value.shape, start]
        for name, (time, _) in _TIMES.items():
            if isinstance(value, time):
                return ["time", name, value.isoformat()]  # type: ignore[attr-defined]
        if is_dataclass(value) and type(value).__module__.startswith("bayes_vs_mle."):
            raise TypeError(f"{type(value).__name__} must be in the results package to be saved")
        # A coordinate may be any object. Its text is all that a label shows of it.
        return str(value)


class Decoder:
    """The inverse of `Encoder`. A field that the file lacks takes its default."""

    def __init__(self, block: bytes, fetch_tree: Callable[[Any], xr.DataTree]) -> None:
        self._block, self._fetch_tree = bytearray(block), fetch_tree

    def __call__(self, encoded: Any) -> Any:
        if isinstance(encoded, _SCALARS):
            return encoded
        match encoded:
            case ["result", name, content]:
                kind = result_types()[name]
                known = [field.name for field in fields(kind) if field.name in content]
                return kind(**{name: self(content[name]) for name in known})
            case ["later", value]:
                return Later.of(self(value))
            case ["tree", layout]:
                return self._fetch_tree(self(layout))
            case ["frame", columns, index]:
                return pd.DataFrame(self(columns), self(index))
            case ["mapping", *pairs]:
                return {self(key): self(value) for key, value in pairs}
            case ["tuple", *items]:
                return tuple(map(self, items))
            case ["list", *items]:
                return list(map(self, items))
            case ["scalar", array]:
                return self(array)[()]
            case ["objects", shape, *items]:
                return np.fromiter(map(self, items), object).reshape(shape)
            case ["array", dtype, shape, start]:
                return np.frombuffer(self._block, dtype, prod(shape), start).reshape(shape).copy()
            case ["time", name, text]:
                return _TIMES[name][1](text)
        raise ValueError("unknown kind of entry")
