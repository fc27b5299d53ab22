"""What the solvers return: frozen data, no solving."""
