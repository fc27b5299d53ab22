"""`python -m bayes_vs_mle` is the command."""

import sys

from bayes_vs_mle.cli import main

if __name__ == "__main__":
    sys.exit(main())
