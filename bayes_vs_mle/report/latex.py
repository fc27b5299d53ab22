"""Set a printout as a LaTeX fragment that needs no package and stays within the page."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from bayes_vs_mle.report.latex_text import CHARACTER_MACRO, latex_numbers, latex_width, latex_words
from bayes_vs_mle.report.plain_text import runs_within
from bayes_vs_mle.report.printout import Grid, Section

# Widths are in digits. The standard classes fit this many on a line of \footnotesize.
_LINE, _GAP, _WIDEST_COLUMN = 77, 2, 30
_MOST_ROWS = 36  # in one tabular, which cannot be split between pages


def as_latex(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        if section.title:
            blocks.append(rf"\noindent\textbf{{{latex_words(section.title)}}}")
        if section.grid:
            blocks += _tabulars(section.grid)
        blocks += [
            r"\noindent "
            + rf"\textbf{{{latex_words(item.lead)}:}} " * bool(item.lead)
            + latex_words(item.text)
            for item in section.items
        ]
    body = "\n\n".join(blocks)
    macros = [CHARACTER_MACRO] * (r"\bvmchar" in body)
    return "\n".join([*macros, r"\begingroup\raggedright", body, r"\par\endgroup"])


def _tabulars(grid: Grid) -> Iterator[str]:
    """Short of room, labels move to their own lines, and then the columns stack."""
    heading, *body = grid.lines()
    needed = [max(map(latex_width, column)) for column in zip(heading, *body, strict=True)]
    left = grid.flush_left()
    wraps = [words and width > _WIDEST_COLUMN for words, width in zip(left, needed, strict=True)]
    sizes = [(_WIDEST_COLUMN if w else n) + _GAP for w, n in zip(wraps, needed, strict=True)]
    labels_apart = wraps[0] or sum(sizes) > _LINE

    def paragraph(text: str, width: str) -> str:
        return rf"\parbox[t]{{{width}}}{{\raggedright\strut {latex_words(text)}\strut}}"

    def cell(text: str, column: int, is_heading: bool) -> str:
        if wraps[column]:
            return paragraph(text, f"{_WIDEST_COLUMN / 2:g}em")
        return latex_words(text) if left[column] or is_heading else latex_numbers(text)

    def line(cells: Sequence[str], columns: Sequence[int]) -> str:
        return " & ".join(cell(cells[c], c, cells is heading) for c in columns) + r" \\"

    front = [1] if labels_apart else [0, 1]
    groups = grid.groups()
    starts = [0, *accumulate(map(len, groups))]
    heights = [len(g) + labels_apart * (1 + latex_width(g[0].label) // _LINE) for g in groups]
    for run in runs_within(sizes[2:], _LINE - sum(sizes[c] for c in front)):
        columns = [*front, *(c + 2 for c in run)]
        sides = "".join("l" if left[c] else "r" for c in columns)
        for page in runs_within(heights, _MOST_ROWS):
            lines = [
                r"{\medskip\footnotesize\setlength{\tabcolsep}{0.45em}",
                r"\renewcommand{\arraystretch}{1.15}\noindent",
                rf"\begin{{tabular}}{{{sides}}}",
                *(r"\hline", line(heading, columns), r"\hline"),
            ]
            for at in page:
                rows = body[starts[at] : starts[at + 1]]
                if labels_apart:
                    label = paragraph(rows[0][0], r"0.95\linewidth")
                    lines.append(rf"\rlap{{\bfseries{label}}} \\")
                lines += [line(row, columns) for row in rows]
            yield "\n".join([*lines, r"\hline", r"\end{tabular}\par\medskip}"])
