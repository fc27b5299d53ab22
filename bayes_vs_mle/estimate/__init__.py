"""The MLE and the MAP: multistart, identifiability, errors, intervals and findings."""

from bayes_vs_mle.estimate.delta_method import sensitivities
from bayes_vs_mle.estimate.findings import model_error, unverified
from bayes_vs_mle.estimate.identifiability import Mode
from bayes_vs_mle.estimate.multistart import maximise_mixed, nearest_top
from bayes_vs_mle.estimate.optimum import (
    MOST_PROFILED,
    Optimum,
    ProfileChoice,
    empty_fit,
    optimise,
    profilable,
)
from bayes_vs_mle.estimate.profile import Profile, without_axis
from bayes_vs_mle.estimate.starts import feasible_start
