"""The kinds of input a problem can declare."""

from bayes_vs_mle.inputs.kinds import Choice, Column, Columns, Input, Matrix, Number

__all__ = ["Choice", "Column", "Columns", "Input", "Matrix", "Number"]
