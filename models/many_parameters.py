"""The Neyman–Scott problem: one nuisance parameter for every two measurements."""

from typing import Any

import numpy as np
import pymc as pm

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.exhibits import ErrorAgainstSize, GridCost
from bayes_vs_mle.inputs import Column
from bayes_vs_mle.models._exact import (
    LinearFit,
    unknown_noise,
)
from bayes_vs_mle.terms import prior_term

STORY = """
    Twenty stars are each measured twice, to learn the instrument's noise sigma. Every star's true
    brightness is a parameter too, which makes 21. A grid of 100 steps in each would need 10⁴²
    evaluations; optimisers and samplers follow the gradient and manage with far fewer. But the MLE
    places each brightness midway between its two readings, hiding half of the scatter, and no
    number of stars cures that. The posterior averages over the brightnesses and recovers sigma.
"""


def build(first: np.ndarray, second: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        prior_term("sigma_prior", -pm.math.log(sigma))
        mu = pm.Flat("mu", shape=len(first))
        for name, values in {"first": first, "second": second}.items():
            data = pm.Data(name, values)
            pm.Normal(f"{name}_reading", mu, sigma, observed=data, shape=data.shape)
    return model


def answers(first: np.ndarray, second: np.ndarray, level: float) -> Answers:
    stars, rss = len(first), float(np.sum((first - second) ** 2) / 2)
    fit = LinearFit((first + second) / 2, np.full(stars, np.sqrt(0.5)), rss)
    return unknown_noise([f"mu[{star}]" for star in range(stars)], fit, 2 * stars, level)


def noise_from_differences(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.sqrt(np.mean((first - second) ** 2) / 2))


def readings(
    centre: float, spread: float, noise: float, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    star, one, two = rng.standard_normal((size, 3)).T
    truth = centre + spread * star
    return {"first": truth + noise * one, "second": truth + noise * two}


def sized(
    first: np.ndarray, second: np.ndarray, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    return readings(first.mean(), first.std(), noise_from_differences(first, second), size, rng)


DATA = readings(20, 5, 1, 20, np.random.default_rng(4))

PROBLEM = Problem(
    "many-parameters",
    build,
    title="Many parameters",
    chapter="The MLE fails",
    question="How noisy is the instrument?",
    story=STORY,
    lesson="Optimising over nuisance parameters is not the same as integrating them out.",
    credit="The problem is Neyman and Scott's. Simulated readings, with a true sigma of 1.",
    accepts={
        "first": Column(DATA["first"], "Each object's first reading"),
        "second": Column(DATA["second"], "Each object's second reading"),
    },
    prior_note="Flat on each mu and 1/sigma on sigma.",
    answers=answers,
    sized=sized,
    slide="size",
    slide_over=(5, 10, 20, 40),
    rivals={
        "differences": (
            "sigma",
            lambda seen: noise_from_differences(seen["first_reading"], seen["second_reading"]),
        )
    },
    focus="sigma",
    exhibits=[
        ErrorAgainstSize(
            "More stars do not cure the MLE",
            "The MLE's error levels off at 29% of sigma. The estimate from the differences keeps "
            "improving.",
            label="sigma",
            sizes=(3, 8, 20, 50),
            truth={"sigma": 1.0},
            repeats=100,
        ),
        GridCost(
            "What a grid would cost",
            "Each new parameter multiplies a grid's cost by a hundred.",
            sizes=(3, 6, 12, 20),
        ),
    ],
    exercises=[
        (
            "To what does the MLE of sigma converge as more stars are added?",
            "To sigma/√2, or 71% of the truth, with an ever smaller error bar.",
        ),
        (
            "Can a likelihood get it right without a prior?",
            "Yes: the difference of each pair is Normal(0, √2 sigma) whatever the star's "
            "brightness, "
            "and the MLE from the differences alone is consistent.",
        ),
    ],
)
