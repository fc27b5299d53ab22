import logging

import pytest


@pytest.fixture(autouse=True)
def fallbacks(request, caplog):
    """The plain route would hide a fault in the quick one, so a test must ask to see it taken."""
    caplog.set_level(logging.INFO, "bayes_vs_mle")
    yield
    taken = [r.getMessage() for r in caplog.get_records("call") if r.name == "bayes_vs_mle"]
    assert bool(taken) == bool(request.node.get_closest_marker("falls_back")), taken
