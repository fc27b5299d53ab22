"""Why the answers differ, hypotheses, sweeps and repeated experiments."""
