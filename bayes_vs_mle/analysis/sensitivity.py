"""How much the posterior depends on the prior, by ArviZ's power scaling."""

from dataclasses import replace

import numpy as np
from arviz_stats.base import array_stats

from bayes_vs_mle.mcmc import Posterior, Sample, evaluate_draws
from bayes_vs_mle.model import Term
from bayes_vs_mle.results.details import Sensitivity
from bayes_vs_mle.results.digits import listed
from bayes_vs_mle.results.estimate import Finding
from bayes_vs_mle.results.fit import Fit
from bayes_vs_mle.runtime import shared_out, silently, workers_for

# ArviZ's own threshold flags weak priors whose doubling moves a result by a quarter of its error.
# Alone it suffices only where the data matter far less than the prior.
_NOTICEABLE, _DECISIVE = 0.05, 0.15
_POWERS = (0.99, 1.01)
_MOST_LABELS = 300


@silently()
def power_scaling(sample: Sample, term: Term) -> dict[str, float]:
    """Each parameter's sensitivity to raising the prior, or the likelihood, to a power."""
    main = sample.density.main
    indices = np.flatnonzero(main.is_parameter & np.isfinite(sample.ess_bulk))[:_MOST_LABELS]
    labels = [main.labels[index] for index in indices]
    step = max(sample.values.shape[1] // 1000, 1)
    points = sample.chains.points[:, ::step]
    logs = sample.density.many_terms(term, points.reshape(-1, points.shape[-1]))
    if logs is None:
        (logs,) = evaluate_draws(sample, sample.density.term(term), step=step)
    logs = logs.reshape(points.shape[:2])
    if not np.ptp(logs) > 1e-9 or not labels:
        return dict.fromkeys(labels, 0.0)
    # Powers this near 1 give nearly equal weights, which need no smoothing.
    lower, upper = (np.exp((power - 1) * (logs - np.median(logs))) for power in _POWERS)
    series = np.moveaxis(sample.values[:, ::step, indices], -1, 0)
    tame = _are_tame(series)

    def score(at: int) -> float:
        values = series[at]
        if not tame[at]:
            values = np.argsort(np.argsort(values, None)).reshape(values.shape).astype(float)
        weights = (lower / lower.sum(), upper / upper.sum())
        return float(array_stats.power_scale_sense(values, *weights, *_POWERS))

    scores = shared_out(score, range(len(labels)), workers_for(2e-3 * len(labels)))
    return dict(zip(labels, scores, strict=True))


def _are_tame(series: np.ndarray) -> np.ndarray:
    """With a heavy tail the measure would follow a few wild draws, so ranks stand in."""
    low, first, third, high = np.quantile(series, [0, 0.25, 0.75, 1], axis=(1, 2))
    return high - low <= 12 * (third - first)


def sensitivities(posterior: Posterior) -> dict[str, Sensitivity]:
    sample = posterior.sample
    if sample is None or sample.density.roles.simulated:
        return {}
    prior, likelihood = power_scaling(sample, "prior"), power_scaling(sample, "likelihood")
    return {label: Sensitivity(prior[label], likelihood[label]) for label in prior}


def with_prior_check(posterior: Posterior) -> Fit:
    """The posterior's fit, with `prior_sensitive` added where the prior decides the answer."""
    fit, sample = posterior.fit, posterior.sample
    roles = sample.density.roles if sample else None
    if sample is None or roles is None or roles.unmarked or roles.simulated:
        return fit
    scores = {k: v for k, v in power_scaling(sample, "prior").items() if v > _NOTICEABLE}
    if scores and min(scores.values()) <= _DECISIVE:
        data = power_scaling(sample, "likelihood")
        scores = {k: v for k, v in scores.items() if v > min(_DECISIVE, 3 * data[k])}
    if not scores:
        return fit
    message = (
        f"The posterior of {listed(scores)} depends on the prior: strengthening or weakening it "
        f"changes the answer (power-scaling sensitivity up to {max(scores.values()):.2f}). That is "
        "no fault if the prior holds real knowledge; state it, and try another."
    )
    finding = Finding("prior_sensitive", tuple(scores), message, "posterior")
    return replace(fit, findings=(*fit.findings, finding))
