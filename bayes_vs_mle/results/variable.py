"""A named array of a model, and the labels of its entries."""

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Literal

Role = Literal["parameter", "latent", "derived"]


@dataclass(frozen=True)
class Variable:
    """`long` marks an array as long as the data, which stays out of the default table.
    `effect` marks one that is, or is made from, variables that are integrated out."""

    name: str
    role: Role
    dims: tuple[str, ...]
    coords: tuple[tuple[Any, ...], ...]
    integer: bool = False
    long: bool = False
    effect: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def labels(self) -> list[str]:
        """The entries' labels as ArviZ writes them, in C order."""
        if not self.dims:
            return [self.name]
        return [f"{self.name}[{', '.join(map(str, at))}]" for at in product(*self.coords)]
