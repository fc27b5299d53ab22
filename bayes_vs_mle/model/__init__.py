"""Read a PyMC model. Other packages see one `Density`."""

from bayes_vs_mle.model.black_box import black_box_model, model_with_data
from bayes_vs_mle.model.density import Density
from bayes_vs_mle.model.expectation import Expectation, expectation_of
from bayes_vs_mle.model.objectives import ObjectiveName, Term
from bayes_vs_mle.model.quantities import Quantities, describe
from bayes_vs_mle.model.reuse import with_data_of
from bayes_vs_mle.model.verification import (
    MismatchError,
    fallback,
    outermost,
    verified_density,
    verify,
    verify_start,
)
