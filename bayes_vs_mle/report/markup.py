"""Set a printout as Markdown, in which a user's text stays text."""

import re
from collections.abc import Sequence

from bayes_vs_mle.report.plain_text import one_line
from bayes_vs_mle.report.printout import Section

# An underscore inside a word is no emphasis, and a bracket is no link unless one of ([: follows.
_MARKDOWN = re.compile(
    r"[\\`*<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|^[-+](?= )|(?<=^\d)[.)](?= )"
)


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
            heading, *body = ([*map(_markdown, row)] for row in grid.lines())
            rule = [":--" if left else "--:" for left in grid.flush_left()]
            blocks += [
                "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *body)),
                *items,
            ]
        else:
            blocks.append("\n".join(f"- {item}" for item in items))
    return "\n\n".join(blocks)


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text).strip())
