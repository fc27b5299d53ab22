"""Set a printout as Markdown or LaTeX, in which a user's text stays text."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence

from bayes_vs_mle.report.plain_text import one_line
from bayes_vs_mle.report.printout import Grid, Section

# An underscore inside a word is no emphasis, and a bracket is no link unless one of ([: follows.
_MARKDOWN = re.compile(
    r"[\\`*<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^[-+](?= )|(?<=^\d)[.)](?= )"
)
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # A bracket after a row's end would be read as an optional argument.
    **{char: f"{{{char}}}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "√": r"$\surd$",
    "→": r"$\to$",
    "∞": r"$\infty$",
    "–": "--",
    "ς": r"$\varsigma$",
}
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _LATEX[_letter] = f"$\\{_name.title() if _letter.isupper() else _name.lower()}$"
_NUMBER = re.compile(r"(-?)(?:(\d[\d.]*)e([-+]?\d+)|(inf)|(\d[\d.,]*\d|\d))")


def as_markdown(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        if section.title:
            blocks.append(f"**{_markdown(section.title)}**")
        items = [
            f"**{_markdown(item.lead)}:** " * bool(item.lead) + _markdown(item.text)
            for item in section.items
        ]
        if grid := section.grid:
            heading, *body = _cells(grid, _markdown, _markdown)
            rule = [":--" if left else "--:" for left in _flush_left(grid)]
            blocks += [
                "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *body)),
                *items,
            ]
        else:
            blocks.append("\n".join(f"- {item}" for item in items))
    return "\n\n".join(blocks)


def as_latex(sections: Sequence[Section]) -> str:
    """A fragment that needs no package."""
    blocks = []
    for section in sections:
        if section.title:
            blocks.append(rf"\noindent\textbf{{{_latex(section.title)}}}")
        if grid := section.grid:
            rows = _cells(grid, _latex, _latex_numbers)
            heading, *body = (" & ".join(row) + r" \\" for row in rows)
            sides = "".join("l" if left else "r" for left in _flush_left(grid))
            lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", heading, r"\hline", *body]
            blocks.append("\n".join([*lines, r"\hline", r"\end{tabular}"]))
        blocks += [
            r"\noindent "
            + rf"\textbf{{{_latex(item.lead)}:}} " * bool(item.lead)
            + _latex(item.text)
            for item in section.items
        ]
    return "\n\n".join(blocks)


def _flush_left(grid: Grid) -> list[bool]:
    return [True, True, *(header in grid.words for header in grid.headers)]


def _cells(
    grid: Grid, words: Callable[[str], str], numbers: Callable[[str], str]
) -> Iterator[list[str]]:
    yield list(map(words, [*grid.corner, *grid.headers]))
    for group in grid.groups():
        for row in group:
            cells = [row.label if row is group[0] else "", row.name, *row.cells]
            sides = zip(cells, _flush_left(grid), strict=True)
            yield [words(cell) if left else numbers(cell) for cell, left in sides]


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text).strip())


def _latex(text: str) -> str:
    return one_line(text).translate(str.maketrans(_LATEX))


def _latex_numbers(text: str) -> str:
    def typeset(match: re.Match[str]) -> str:
        sign, mantissa, exponent, infinite, plain = match.groups()
        if mantissa:
            return rf"${sign}{mantissa}\times10^{{{int(exponent)}}}$"
        return rf"${sign}\infty$" if infinite else f"${sign}{plain.replace(',', '{,}')}$"

    return _NUMBER.sub(typeset, _latex(text))
