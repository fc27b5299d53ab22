"""Pieces of MathML that know when they need brackets. All text is escaped on its way in."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from math import isinf

from markupsafe import Markup

_GREEK = {
    unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK |= {name.title(): letter.upper() for name, letter in _GREEK.items()}
_SUBSCRIPTED = re.compile(r"([A-Za-z]+|[^\W\d_])(?:_(\w+)|(\d+))")


class Binding(IntEnum):
    """How tightly a piece holds together."""

    RELATION = 0
    SUM = 1
    PRODUCT = 2
    POWER = 3
    ATOM = 4


@dataclass(frozen=True)
class Piece:
    markup: Markup
    binding: Binding = Binding.ATOM

    def within(self, binding: Binding) -> "Piece":
        """This piece as an operand, in brackets if it binds less tightly than `binding`."""
        return self if self.binding >= binding else fenced([self])


def element(tag: str, *content: Piece | str, binding: Binding = Binding.ATOM) -> Piece:
    inner = Markup().join(c.markup if isinstance(c, Piece) else c for c in content)
    return Piece(Markup("<{0}>{1}</{0}>").format(tag, inner), binding)


def row(*pieces: Piece | str, binding: Binding = Binding.ATOM) -> Piece:
    """Pieces side by side; a string is an operator."""
    parts = (element("mo", piece) if isinstance(piece, str) else piece for piece in pieces)
    return element("mrow", *parts, binding=binding)


def joined(operator: str, pieces: Iterable[Piece], binding: Binding = Binding.ATOM) -> Piece:
    return row(*[part for piece in pieces for part in (operator, piece)][1:], binding=binding)


def fenced(pieces: Iterable[Piece], opening: str = "(", closing: str = ")") -> Piece:
    return row(opening, joined(",", pieces), closing)


def call(function: str, arguments: Iterable[Piece]) -> Piece:
    return row(element("mi", function), fenced(arguments))


def identifier(name: str) -> Piece:
    """`sigma` is σ, and `beta_1` or `x0` has a subscript; other names stay as they are."""
    match = _SUBSCRIPTED.fullmatch(name)
    if match and (match[1] in _GREEK or len(match[1]) == 1):
        return element("msub", identifier(match[1]), identifier(match[2] or match[3]))
    return element("mn" if name.isdecimal() else "mi", _GREEK.get(name, name))


def numeral(value: float) -> Piece:
    if value < 0:
        return row("−", numeral(-value), binding=Binding.SUM)
    if isinf(value):
        return element("mn", "∞")
    mantissa, _, exponent = f"{value:.7g}".partition("e")
    if not exponent:
        return element("mn", mantissa)
    power = element("msup", numeral(10), numeral(int(exponent)), binding=Binding.POWER)
    if mantissa == "1":
        return power
    return row(element("mn", mantissa), "×", power, binding=Binding.PRODUCT)
