"""Read a PyMC model. Other packages see one `Density`."""

from bayes_vs_mle.model.density import Density
from bayes_vs_mle.model.expectation import Expectation, expectation_of
from bayes_vs_mle.model.joint import Joint, Linear
from bayes_vs_mle.model.objectives import ObjectiveName, Term
from bayes_vs_mle.model.quantities import Quantities, describe_array
from bayes_vs_mle.model.reading import check_data, stray_values
from bayes_vs_mle.model.reuse import with_data_of
from bayes_vs_mle.model.roles import Integration
from bayes_vs_mle.model.routes import by_any_route, verified_density
from bayes_vs_mle.model.verification import MismatchError, outermost, verify, verify_start
