"""Each kind of input, and the checks that every value passes on its way into a model."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from reprlib import repr as brief
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayes_vs_mle.errors import InputError


@dataclass(frozen=True, eq=False)
class Input:
    """A value that is passed on unchecked; the base of the other kinds.

    A default of None is left for the problem's `prepare` to fill in. An `optional` input's default
    belongs to the default data, and becomes None once those are replaced. Setting an input unsets
    the one it is `instead_of`, and the reverse.
    """

    default: Any = None
    help: str = ""
    _: KW_ONLY
    optional: bool = False
    instead_of: str | None = None

    @property
    def is_data(self) -> bool:
        """Whether a table can supply this input."""
        return False

    def convert(self, name: str, value: Any) -> Any:
        """Return `value` in the form that the model receives, or refuse it."""
        return value


@dataclass(frozen=True, eq=False, kw_only=True)
class Choice(Input):
    """One of a few words."""

    options: tuple[str, ...]

    def convert(self, name: str, value: Any) -> str:
        for option in self.options:
            if str(value).casefold() == option.casefold():
                return option
        raise InputError(f"{name} must be one of {', '.join(self.options)}; got {brief(value)}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Numeric(Input):
    """Finite numbers within limits. `aliases` are other headers that a table may use.

    With `integral`, whole numbers are passed on as integers, as a size or an index must be.
    """

    least: float | None = None
    most: float | None = None
    positive: bool = False
    whole: bool = False
    integral: bool = False
    aliases: tuple[str, ...] = ()
    # pm.Data wraps an array of larger integers round to 32 bits without a word.
    largest_whole: ClassVar[int] = 2**31 - 1

    def check(self, name: str, values: np.ndarray, place: Callable[[int], str]) -> None:
        """Refuse the first value out of bounds; `place` says where a flat index is."""
        rules = [(np.isfinite(values), "finite, with nothing missing")]
        if self.positive:
            rules.append((values > 0, "positive"))
        if self.least is not None:
            bound = f"at least {self.least:g}" if self.least else "non-negative"
            rules.append((values >= self.least, bound))
        if self.most is not None:
            rules.append((values <= self.most, f"at most {self.most:,.15g}"))
        if self.whole:
            rules.append((values == np.round(values), "a whole number"))
            rules.append((abs(values) <= self.largest_whole, f"at most {self.largest_whole:,}"))
        for passed, rule in rules:
            if not passed.all():
                index = int(np.argmin(passed))
                got = f"{values.flat[index]:.15g}{place(index)}"
                raise InputError(f"{name} must be {rule}; got {got}")

    def _array(self, name: str, value: Any, ndim: int, expected: str) -> np.ndarray:
        """A checked, read-only copy with exactly `ndim` axes."""
        array = _floats(value)
        if array is not None and array.ndim > ndim and array.shape[-1] == 1:
            array = array[..., 0]
        if array is None or array.ndim > ndim:
            raise InputError(f"{name} must be {expected}; got {' '.join(brief(value).split())}")
        if array.size == 0:
            raise InputError(f"{name} is empty; give {expected}")
        shape = array.shape + (1,) * (ndim - array.ndim)

        def place(index: int) -> str:
            position = ", ".join(map(str, np.unravel_index(index, shape)))
            return f" at {name}[{position}]" if array.size > 1 else ""

        self.check(name, array, place)
        whole = self.whole or (
            self.integral and not (array % 1).any() and abs(array).max() <= self.largest_whole
        )
        result = array.reshape(shape).astype(np.int64 if whole else float)
        result.flags.writeable = False
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Number(Numeric):
    """One number. If `summed`, a table supplies it as the total of a column."""

    summed: bool = False
    largest_whole: ClassVar[int] = 2**53

    @property
    def is_data(self) -> bool:
        return self.summed

    def convert(self, name: str, value: Any) -> float:
        if isinstance(value, bool):
            raise InputError(f"{name} must be one number; got {value}")
        return self._array(name, value, 0, "one number").item()


@dataclass(frozen=True, eq=False, kw_only=True)
class Column(Numeric):
    """One number for each observation. If `shared`, a single number serves for all of them."""

    shared: bool = False

    @property
    def is_data(self) -> bool:
        return True

    def convert(self, name: str, value: Any) -> np.ndarray:
        return self._array(name, value, 1, "a list of numbers")


@dataclass(frozen=True, eq=False, kw_only=True)
class Columns(Numeric):
    """Named columns with one row for each observation, passed on as a DataFrame."""

    @property
    def is_data(self) -> bool:
        return True

    def convert(self, name: str, value: Any) -> pd.DataFrame:
        if isinstance(value, pd.Series) and value.name is not None:
            value = value.to_frame()
        named = isinstance(value, pd.DataFrame | Mapping)
        headers = [str(header) for header in value] if named else None
        if isinstance(value, Mapping) and (by_column := _floats(list(value.values()))) is not None:
            value = by_column.T
        array = self._array(name, value, 2, "a table of numbers")
        if headers and len(set(headers)) != array.shape[1]:
            raise InputError(f"{name} needs one distinct name for each column; got {headers}")
        return pd.DataFrame(array, columns=headers or list(map(str, range(array.shape[1]))))


@dataclass(frozen=True, eq=False, kw_only=True)
class Matrix(Numeric):
    """A 2-D array. If it is an `image`, a table supplies it from all of its cells."""

    image: bool = False

    @property
    def is_data(self) -> bool:
        return self.image

    def convert(self, name: str, value: Any) -> np.ndarray:
        return self._array(name, value, 2, "rows of numbers of equal length")


@dataclass(frozen=True, eq=False, kw_only=True)
class Array(Numeric):
    """Numbers with as many axes as the default has."""

    def convert(self, name: str, value: Any) -> np.ndarray:
        axes = np.ndim(self.default)
        return self._array(name, value, axes, f"a {axes}-D array" if axes else "one number")


def infer_kind(default: Any) -> Input:
    """The kind of an input that was declared only by a default in the build function."""
    if isinstance(default, pd.DataFrame):
        return Columns(default)
    if isinstance(default, Real) and not isinstance(default, bool):
        return Number(default, integral=isinstance(default, Integral))
    if isinstance(default, list | tuple | np.ndarray | pd.Series):
        array = _floats(default)
        if array is not None and array.ndim in (1, 2):
            kind = Column if array.ndim == 1 else Matrix
            return kind(default, integral=np.asarray(default).dtype.kind in "iu")
    return Input(default)


def align_rows(kinds: Mapping[str, Input], values: dict[str, Any]) -> None:
    """Spread shared numbers over the rows, and refuse columns of unequal length."""
    lengths, shared = {}, []
    for name, kind in kinds.items():
        if isinstance(kind, Column | Columns) and values[name] is not None:
            if isinstance(kind, Column) and kind.shared and len(values[name]) == 1:
                shared.append(name)
            else:
                lengths[name] = len(values[name])
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"{' and '.join(lengths)} must have equal lengths; {counts}")
    for name in shared:
        values[name] = np.repeat(values[name], max(lengths.values(), default=1))


def _floats(value: Any) -> np.ndarray | None:
    """`value` as floats, with NaN where it is masked; None if it is not made of real numbers."""
    try:
        array = np.asanyarray(value)
        if array.dtype.kind not in "biufOU":
            return None
        return np.ma.filled(array.astype(float), np.nan)
    except (TypeError, ValueError, OverflowError):
        return None
