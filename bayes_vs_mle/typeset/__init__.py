"""A model as MathML, read from its graph."""

from bayes_vs_mle.typeset.formula import equations
