"""Numbers as phrases, for captions, alt texts and verdicts."""

from collections.abc import Mapping, Sequence
from math import isinf, isnan

from bayes_vs_mle.results.details import Answer
from bayes_vs_mle.results.digits import listed, number, resolution, typical_noise
from bayes_vs_mle.results.estimate import METHODS, Estimate, Method

POINT_NAMES: dict[str, str] = {"mle": "MLE", "map": "MAP", "posterior": "posterior median"}


def percent(share: float) -> str:
    return f"{100 * share:.{2 if share < 0.1 else 3 if share < 0.999 else 6}g}%"


def typeset(text: str) -> str:
    """A number's text with a true minus sign and infinity."""
    return text.replace("-", "−").replace("inf", "∞")


def setting(name: str, value: float | str) -> str:
    return f"{name} = {value if isinstance(value, str) else typeset(f'{value:g}')}"


def chance(answer: Answer) -> str:
    if answer.error > 0:
        return f"{number(answer.value, answer.error)} ± {answer.error:.2g}"
    return number(float(f"{answer.value:.3g}"))


def three_answers(label: str, estimates: Mapping[Method, Estimate]) -> str:
    size, parts = resolution(estimates.values()), []
    for method in METHODS:
        value, name = estimates[method].value, POINT_NAMES[method]
        noise = typical_noise(estimates[method]).value
        if isnan(value):
            parts.append(f"there is no {name}")
        elif isinf(value):
            parts.append(f"the {name} runs off to {typeset(number(value))}")
        else:
            parts.append(f"the {name} is {typeset(number(value, size, noise))}")
    return f"For {label}, {listed(parts)}."


def zeros(answers: Mapping[Method, Mapping[str, Estimate]], labels: Sequence[str]) -> str:
    """A sentence on the estimates that the MAP alone puts exactly at zero; empty without any."""
    found = [
        label
        for label in labels
        if [answers[method][label].value == 0 for method in METHODS] == [False, True, False]
    ]
    if not found:
        return ""
    which = listed(found) if len(found) <= 4 else f"{len(found):,} of {len(labels):,} estimates"
    return f"The MAP sets {which} exactly to zero; the MLE and the posterior median do not."
