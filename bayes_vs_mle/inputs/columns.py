"""Decide which columns of a table supply which inputs, and read them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.inputs.kinds import Columns, Input, Matrix, Number, Numeric
from bayes_vs_mle.tables import Table, TableLike, read_table

ColumnMap = Mapping[str, str | int | Sequence[str]]


def read_inputs(
    kinds: Mapping[str, Input],
    source: TableLike,
    columns: ColumnMap,
    given: Collection[str],
    decimal: str | None,
) -> tuple[dict[str, Any], dict[str, tuple[str, ...]]]:
    """Return the values that `source` supplies, and the headers that each came from.

    The inputs in `given` have a value already and are not looked for.
    """
    data = {
        name: kind
        for name, kind in kinds.items()
        if isinstance(kind, Numeric) and kind.is_data and name not in given
    }
    if not data:
        raise InputError("no input of this problem is left to be read from a table")
    if not isinstance(columns, Mapping):
        raise InputError(f"columns must map inputs to headers; got {columns!r}")
    for name in columns:
        if name not in data:
            raise InputError(f"{name!r} is not read from the table; these are: {', '.join(data)}")
    wanted = [header for name, kind in data.items() for header in (name, *kind.aliases)]
    wanted += [header for choice in columns.values() for header in _listed(choice)]
    table = read_table(source, wanted, decimal)
    chosen = _assign(table, data, columns)
    values = {name: _read(table, name, data[name], at) for name, at in chosen.items()}
    return values, {name: tuple(table.headers[i] for i in at) for name, at in chosen.items()}


def _listed(choice: object) -> list[str]:
    parts = choice if isinstance(choice, list | tuple | pd.Index) else str(choice).split(",")
    return [str(part) for part in parts]


def _takes_many(kind: Input) -> bool:
    return isinstance(kind, Columns | Matrix)


def _assign(table: Table, data: Mapping[str, Numeric], columns: ColumnMap) -> dict[str, list[int]]:
    """Columns named by the user first, then by their headers, then whatever is left."""
    chosen = {name: _named(table, name, data[name], choice) for name, choice in columns.items()}

    def unused() -> list[int]:
        taken = {index for positions in chosen.values() for index in positions}
        # A first column without a header is the row index that pandas and R write.
        return [i for i, header in enumerate(table.headers) if i not in taken and (header or i)]

    for name, kind in data.items():
        if name not in chosen and not _takes_many(kind):
            found = [i for i in map(table.find, (name, *kind.aliases)) if i in unused()]
            if found and found[0] is not None:
                chosen[name] = [found[0]]
    for name in sorted(data, key=lambda name: _takes_many(data[name])):
        if name in chosen or data[name].optional:
            continue
        rest = unused()
        if not (rest and (_takes_many(data[name]) or len(rest) == len(data) == 1)):
            raise InputError(
                f"{table.name} has no column for {name!r} among {_headers(table)}; "
                f"say which column it is, as {name}=HEADER, or set {name} itself"
            )
        chosen[name] = rest
    return chosen


def _named(table: Table, name: str, kind: Input, choice: object) -> list[int]:
    # A header may itself contain a comma.
    whole = table.find(choice) if isinstance(choice, str) else None
    if whole is not None:
        return [whole]
    positions = []
    for header in _listed(choice):
        if (position := table.find(header)) is None:
            raise InputError(f"{table.name} has no column {header!r}; it has {_headers(table)}")
        positions.append(position)
    if not positions or (len(positions) > 1 and not _takes_many(kind)):
        raise InputError(f"{name} takes one column; got {choice!r}")
    return positions


def _headers(table: Table) -> str:
    return ", ".join(map(repr, table.headers[:12])) + ", ..." * (len(table.headers) > 12)


def _read(table: Table, name: str, kind: Numeric, positions: list[int]) -> Any:
    width = len(positions)
    values = np.column_stack([table.numbers(position) for position in positions])
    kind.check(name, values, lambda i: f" in {table.place(positions[i % width], i // width)}")
    if isinstance(kind, Number):
        return values.sum()
    if isinstance(kind, Columns):
        return pd.DataFrame(values, columns=[table.headers[i] for i in positions])
    return values
