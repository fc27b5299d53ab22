"""A problem's story and inputs, in words."""

from typing import Any

import numpy as np
import pandas as pd

from bayes_vs_mle.catalogue.problem import Problem
from bayes_vs_mle.cli.targets import data_kinds
from bayes_vs_mle.inputs.kinds import Choice, Input, Numeric
from bayes_vs_mle.report.printout import Item, Section
from bayes_vs_mle.solve import Target

_MOST_SHOWN = 8


def description(target: Target) -> list[Section]:
    sections = []
    if isinstance(target, Problem):
        kinds, current, texts = dict(target.accepts), dict(target.inputs), target.texts
        words = {"Question": texts.question, "Story": texts.story, "Lesson": texts.lesson}
        words |= {"Priors": texts.priors, "Source": texts.credit}
        items = [Item(" ".join(text.split()), lead) for lead, text in words.items() if text]
        sections.append(Section(texts.title, items=items))
    else:
        kinds = data_kinds(target)
        current = {name: kind.default for name, kind in kinds.items()}
    inputs = [Item(_input(kind, current[name]), name) for name, kind in kinds.items()]
    title = "Inputs, for --set NAME=VALUE" if inputs else "The model has no inputs to replace."
    return [*sections, Section(title, items=inputs)]


def _input(kind: Input, value: Any) -> str:
    sentences = [kind.help.rstrip(".")]
    if isinstance(kind, Choice):
        sentences.append(f"One of {', '.join(kind.options)}")
    if isinstance(kind, Numeric) and kind.is_data:
        aliases = f", also from a column named {' or '.join(kind.aliases)}" if kind.aliases else ""
        sentences.append(f"Read from --data{aliases}")
    if kind.instead_of:
        sentences.append(f"Instead of {kind.instead_of}")
    sentences.append("Not set" if value is None else f"Now {_shown(value)}")
    return ". ".join(filter(None, sentences)) + "."


def _shown(value: Any) -> str:
    if not isinstance(value, float | np.ndarray | pd.DataFrame):
        return str(value)
    array = np.asarray(value)
    if array.ndim > 1 or array.size > _MOST_SHOWN:
        return f"{' × '.join(f'{length:,}' for length in array.shape)} values"
    return ",".join(f"{each:.8g}" for each in array.flat)
