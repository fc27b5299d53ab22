"""The posterior: precondition, sample, diagnose and export."""

from bayes_vs_mle.mcmc.export import evaluate_draws
from bayes_vs_mle.mcmc.geometry import inside_box
from bayes_vs_mle.mcmc.posterior import Posterior, PosteriorChecks, sample_posterior
from bayes_vs_mle.mcmc.sample import MOST_DRAWS, Sample, SamplingGoal
