"""From a PyMC graph to callable terms: the only place that reads or compiles graphs."""
