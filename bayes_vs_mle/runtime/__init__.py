"""How work is run: the executor that shares it among processes, and the handling of failures."""

from bayes_vs_mle.runtime.executor import (
    WORKERS_DIE,
    as_finished,
    can_fork,
    is_repeatable,
    is_worker,
    shared_out,
    workers_for,
)
from bayes_vs_mle.runtime.failures import (
    GraphError,
    NumericalError,
    from_model,
    is_from_model,
    is_numerical,
    logger,
    passed_evaluator,
    passed_user_code,
    quietly,
    silently,
    summary,
)
