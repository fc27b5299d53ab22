"""The objective over the parameters alone, with latent variables integrated out."""

from bayes_vs_mle.marginal.integrator import Conditional, IntractableError, Spread
from bayes_vs_mle.marginal.marginal import MOST_PARAMETERS, Marginal
