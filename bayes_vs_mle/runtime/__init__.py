"""How work is run: the executor that shares it among processes, and the handling of failures."""

from bayes_vs_mle.runtime.attempts import AttemptLog
from bayes_vs_mle.runtime.executor import can_fork, is_repeatable, shared_out, workers_for
from bayes_vs_mle.runtime.failures import (
    GraphError,
    NumericalError,
    from_model,
    is_from_model,
    is_numerical,
    log_fallback,
    logger,
    may_be_ours,
    passed_evaluator,
    passed_user_code,
    quietly,
    silently,
    summary,
)
