"""The MLE and the MAP: multistart, identifiability, errors, intervals and findings."""

from bayes_vs_mle.estimate.angles import cut_opposite_peaks
from bayes_vs_mle.estimate.cross_check import higher_points
from bayes_vs_mle.estimate.delta_method import delta_errors, quantity_slopes
from bayes_vs_mle.estimate.findings import model_error, unverified
from bayes_vs_mle.estimate.optimum import MOST_PROFILED, Optimum, ProfileChoice, empty_fit, optimise
from bayes_vs_mle.estimate.profile import Profile, without_axis
from bayes_vs_mle.estimate.refit import Refitter, signed_root
from bayes_vs_mle.estimate.solution import Solution
from bayes_vs_mle.estimate.starts import feasible_start
from bayes_vs_mle.estimate.walk import Walk
