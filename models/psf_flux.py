"""A star's flux from an image in which its shape is known."""

from typing import Any

import numpy as np
import pymc as pm
from scipy import special

from bayes_vs_mle.catalogue.problem import Answers, Problem
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.exhibits import Repeats
from bayes_vs_mle.inputs import Matrix, Number
from bayes_vs_mle.models._exact import (
    normal,
)
from bayes_vs_mle.models._shared import (
    multiples,
)

STORY = """
    A telescope spreads a star's light over many pixels in a known pattern, the point-spread
    function, and the sky adds Gaussian noise to every pixel. Only the total flux is unknown. Its
    MLE is Σ image·psf / Σ psf², which weights each pixel by how much starlight it should hold.
    Simply adding up the pixels collects the same light and far more noise.
"""


def gaussian_spot(shape: tuple[int, ...], width: float) -> np.ndarray:
    """A round profile at the centre of the image, adding up to one."""
    rows, columns = (np.arange(length) - (length - 1) / 2 for length in shape)
    return special.softmax(-np.add.outer(rows**2, columns**2) / (2 * width**2))


def build(image: np.ndarray, psf: np.ndarray, noise_sd: float) -> pm.Model:
    with pm.Model() as model:
        star = pm.Flat("flux") * pm.Data("psf", psf)
        data = pm.Data("image", image)
        pm.Normal("pixels", star, pm.Data("noise_sd", noise_sd), observed=data, shape=data.shape)
    return model


def best_flux(image: np.ndarray, psf: np.ndarray) -> float:
    return float(np.sum(image * psf) / np.sum(psf**2))


def prepare(
    image: np.ndarray, psf: np.ndarray | None, psf_width: float, noise_sd: float | None
) -> dict[str, Any]:
    if psf is None:
        psf = gaussian_spot(image.shape, psf_width)
    if psf.shape != image.shape:
        raise InputError(f"psf must have the image's shape, {image.shape}; got {psf.shape}")
    if not psf.any():
        raise InputError("psf is zero everywhere")
    noise = noise_sd or np.std(image - best_flux(image, psf) * psf)
    if not noise:
        raise InputError("the image shows no noise to measure; set noise_sd")
    return {"psf": psf, "noise_sd": noise}


def answers(image: np.ndarray, psf: np.ndarray, noise_sd: float, level: float) -> Answers:
    return normal(["flux"], [best_flux(image, psf)], [noise_sd / np.linalg.norm(psf)], level)


IMAGE = np.random.default_rng(1).normal(500 * gaussian_spot((15, 15), 1.5), 5)

PROBLEM = Problem(
    "psf-flux",
    build,
    title="The flux of a star",
    chapter="They agree",
    question="How bright is the star?",
    story=STORY,
    lesson="The likelihood tells you how to weight each pixel.",
    credit="A simulated image, with a true flux of 500.",
    accepts={
        "image": Matrix(IMAGE, "Pixel values, with the sky's mean subtracted", image=True),
        "psf_width": Number(
            1.5, "Standard deviation of a centred Gaussian profile, in pixels", positive=True
        ),
        "psf": Matrix(None, "The share of the flux in each pixel", instead_of="psf_width"),
        "noise_sd": Number(
            5,
            "Noise per pixel; for your own image, measured unless set",
            positive=True,
            optional=True,
        ),
    },
    prior_note="Flat on the flux. The noise is fixed at {noise_sd:.4g} per pixel.",
    prepare=prepare,
    answers=answers,
    slide="noise_sd",
    slide_over=lambda noise_sd: multiples(noise_sd, (0.25, 0.5, 1, 2, 4, 8)),
    rivals={"sum of all pixels": ("flux", lambda seen: seen["pixels"].sum())},
    exhibits=[
        Repeats(
            "Weighting the pixels against adding them up",
            "Both recipes are right on average, but the plain sum scatters far more widely.",
            label="flux",
            repeats=400,
            methods=["mle"],
        )
    ],
    exercises=[
        (
            "What is the error of the plain sum of the 225 pixels?",
            "5 × √225 = 75, against 26.6 for the MLE.",
        ),
        (
            "What happens to the error if the star's image is twice as wide?",
            "It doubles: Σ psf² is close to 1/(4π width²), so the error is proportional to the "
            "width.",
        ),
    ],
)
