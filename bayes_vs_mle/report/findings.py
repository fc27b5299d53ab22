"""Findings as paragraphs, with nothing said twice."""

import re
from collections.abc import Iterable

from bayes_vs_mle.report.printout import METHOD_NAMES, Item
from bayes_vs_mle.results.estimate import Finding

_OWN_WORDS = re.compile("MLE|MAP|likelihood|posterior density")


def finding_items(findings: Iterable[Finding]) -> list[Item]:
    """One item for each finding; those that differ only in their method's words share one."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.code, _OWN_WORDS.sub("", finding.message)), []).append(finding)
    items = []
    for first, *others in alike.values():
        names = dict.fromkeys(METHOD_NAMES[f.method] for f in (first, *others) if f.method)
        differs = any(other.message != first.message for other in others)
        also = f" The same holds for the {list(names)[-1]}." if differs and names else ""
        lead = f"{first.code} ({', '.join(names)})" if names else first.code
        items.append(Item(first.message + also, lead))
    return items
