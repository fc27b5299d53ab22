"""A model in typeset mathematics, read from its graph."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from markupsafe import Markup
from pytensor.graph.traversal import ancestors

from bayes_vs_mle.graph import Var, equals_constant
from bayes_vs_mle.typeset.mathml import (
    Binding,
    Piece,
    call,
    element,
    fenced,
    identifier,
    joined,
    numeral,
    row,
)

_MOST_NODES = 45
_MOST_ENTRIES = 4
_MOST_ARGUMENTS = 8
# Operations that change only a shape or a type, or that check something.
_TRANSPARENT = {
    *("Alloc", "Assert", "Cast", "CheckAndRaise", "CheckParameterValue", "DeepCopyOp"),
    *("DimShuffle", "Identity", "Reshape", "ScalarFromTensor", "SpecifyShape"),
    *("TensorFromScalar", "ViewOp", "JoinDims", "SplitDims"),
}
_RELATIONS = {"LT": "<", "GT": ">", "LE": "≤", "GE": "≥", "EQ": "=", "NEQ": "≠"}
_RELATIONS |= {"AND": "∧", "OR": "∨"}
_IN_LOWER_CASE = (
    "Exp Expm1 Log Log10 Log1p Log2 Softplus Softmax Erf Erfc Sin Cos Tan ArcSin ArcCos ArcTan "
    "ArcTan2 Sinh Cosh Tanh Maximum Minimum Max Min Clip Floor Ceil Sign Cholesky Prod"
)
_FUNCTIONS = {"Sigmoid": "logistic", "Switch": "where", "GammaLn": "lnΓ", "CumOp": "cumsum"}
_FUNCTIONS |= {name: name.lower() for name in _IN_LOWER_CASE.split()}
_RENAMED = {"MultivariateNormal": "MvNormal", "lkjcholeskycov": "LKJCholeskyCov"}
# PyMC stores these distributions with other parameters than it is usually given.
_LOCATED = ("HalfNormal", "HalfCauchy")
_KEYWORDS = {
    "Exponential": ("scale",),
    "Gamma": ("shape", "scale"),
    "NegativeBinomial": ("n", "p"),
    "StudentT": ("nu", "mu", "sigma"),
    "AsymmetricLaplace": ("b", "kappa", "mu"),
    "BetaBinomial": ("n", "alpha", "beta"),
    "HyperGeometric": ("good", "bad", "n"),
    "SkewNormal": ("mu", "sigma", "alpha"),
    "Triangular": ("lower", "c", "upper"),
}


def equations(model: pm.Model, sides: Mapping[Var, str | None]) -> tuple[str, ...]:
    """One `<math>` element for each variable and Potential, in the order of definition."""
    writer, lines = _Writer(model), []
    random, observed = set(model.basic_RVs), set(model.observed_RVs)
    for name, variable in model.named_vars.items():
        if variable in random:
            line = row(identifier(name), "∼", writer.distribution(variable))
            note = "observed" if variable in observed else ""
        elif variable in model.potentials:
            side = element("mtext", f"log\u00a0{sides.get(variable) or 'density'}")
            line, note = row(side, "+=", writer.definition(variable)), name
        elif variable in model.deterministics:
            line, note = row(identifier(name), "=", writer.definition(variable)), ""
        else:
            continue
        remark = element("mtext", f"\u2003({note})").markup if note else ""
        lines.append(str(Markup('<math display="block">{}{}</math>').format(line.markup, remark)))
    return tuple(lines)


class _TooLongError(Exception):
    pass


def _operation(variable: Var) -> str:
    op = variable.owner.op
    if type(op).__name__ == "Elemwise":
        op = op.scalar_op
    return type(getattr(op, "core_op", op)).__name__


def _is_transpose(variable: Var) -> bool:
    return bool(getattr(variable.owner.op, "is_matrix_transpose", False))


class _Writer:
    """Writes expressions in terms of the model's named variables."""

    def __init__(self, model: pm.Model) -> None:
        self._named = set(model.named_vars.values())
        self._budget = 0

    def distribution(self, variable: Var) -> Piece:
        return self._distribution(variable, self._bounded)

    def definition(self, variable: Var) -> Piece:
        return self._bounded(variable, opened=True)

    def _bounded(self, variable: Var, opened: bool = False) -> Piece:
        self._budget = _MOST_NODES
        try:
            return self._written(variable, opened)
        # An operation from elsewhere may share a name with a known one, but not its inputs.
        except (_TooLongError, AttributeError, LookupError, TypeError):
            return self._abbreviated(variable)

    def _distribution(self, variable: Var, write: Callable[[Var], Piece]) -> Piece:
        node = variable.owner
        op = node.op
        name = getattr(op, "_print_name", (type(op).__name__,))[0]
        name = name.removesuffix("RV").strip("_")
        name = "Custom" if name.startswith("CustomDist") else _RENAMED.get(name, name)
        if getattr(op, "extended_signature", True) is None:
            given = [each for each in node.inputs if hasattr(each.type, "ndim")]
        else:
            given = list(op.dist_params(node)) if hasattr(op, "dist_params") else node.inputs
        base, limits = name, []
        if hasattr(op, "base_rv_op"):  # A truncation: the size, the base's parameters, the limits.
            base, given, limits = name.removeprefix("Truncated"), given[1:-2], given[-2:]
        if base in _LOCATED:
            given = given[-1:]
        keywords = _KEYWORDS.get(base, ())
        if len(keywords) != len(given):
            return call(name, map(write, [*given, *limits]))
        arguments = []
        for keyword, argument in zip(keywords, map(self._bare, given), strict=True):
            if keyword == "scale" and self._is(argument, "Reciprocal"):
                keyword, argument = "rate", argument.owner.inputs[0]
            arguments.append(row(identifier(keyword), "=", write(argument)))
        return call(name, [*arguments, *map(write, limits)])

    def _is(self, variable: Var, *operations: str) -> bool:
        opened = variable.owner is not None and variable not in self._named
        return opened and _operation(variable) in operations

    def _bare(self, variable: Var) -> Var:
        while self._is(variable, *_TRANSPARENT, "Second") and not _is_transpose(variable):
            variable = variable.owner.inputs[_operation(variable) == "Second"]
        return variable

    def _abbreviated(self, variable: Var) -> Piece:
        found = ancestors([variable], self._named - {variable})
        names = sorted(each.name for each in found if each in self._named and each is not variable)
        arguments = list(map(identifier, names[:_MOST_ARGUMENTS]))
        return call("f", arguments + [row("…")] * (not 0 < len(names) <= _MOST_ARGUMENTS))

    def _written(self, variable: Var, opened: bool = False) -> Piece:
        if not opened:
            variable = self._bare(variable)
            if variable in self._named:
                return identifier(variable.name)
        self._budget -= 1
        if self._budget < 0:
            raise _TooLongError
        if variable.owner is None:
            return _leaf(variable)
        if hasattr(variable.owner.op, "dist_params"):
            return self._distribution(variable, self._written)
        return self._applied(variable) or self._abbreviated(variable)

    def _applied(self, variable: Var) -> Piece | None:
        """The operation that gives `variable`; None if it has no notation."""
        operation, inputs = _operation(variable), variable.owner.inputs

        def operand(index: int, binding: Binding = Binding.RELATION) -> Piece:
            return self._written(inputs[index]).within(binding)

        def operands(binding: Binding = Binding.RELATION) -> list[Piece]:
            return [operand(index, binding) for index in range(len(inputs))]

        if _is_transpose(variable):
            return element("msup", operand(0, Binding.ATOM), row("⊤"), binding=Binding.POWER)
        if operation in _TRANSPARENT or (operation == "Floor" and "int" in inputs[0].dtype):
            return operand(0)
        if operation in _FUNCTIONS:
            return call(_FUNCTIONS[operation], operands())
        if operation in _RELATIONS:
            return joined(_RELATIONS[operation], operands(Binding.SUM), Binding.RELATION)
        match operation:
            case "Add":
                return self._chain(inputs, "+", Binding.SUM, neutral=0)
            case "Mul":
                return self._chain(inputs, "⋅", Binding.PRODUCT, neutral=1)
            case "Sub":
                first, second = operand(0, Binding.SUM), operand(1, Binding.PRODUCT)
                return row(first, "−", second, binding=Binding.SUM)
            case "Neg":
                return row("−", operand(0, Binding.PRODUCT), binding=Binding.SUM)
            case "Dot":
                return joined("⋅", operands(Binding.PRODUCT), Binding.PRODUCT)
            case "TrueDiv":
                return element("mfrac", *operands(), binding=Binding.POWER)
            case "Reciprocal":
                return element("mfrac", numeral(1), operand(0), binding=Binding.POWER)
            case "Pow" | "Sqr":
                exponent = operand(1) if operation == "Pow" else numeral(2)
                return element("msup", operand(0, Binding.ATOM), exponent, binding=Binding.POWER)
            case "Sqrt":
                return element("msqrt", operand(0))
            case "Abs":
                return fenced([operand(0)], "|", "|")
            case "Sum":
                return row("∑", operand(0, Binding.PRODUCT), binding=Binding.SUM)
            case "MakeVector":
                return fenced(operands(), "[", "]")
            case "Subtensor" | "AdvancedSubtensor" | "AdvancedSubtensor1":
                return self._indexed(variable)
        return None

    def _chain(self, inputs: list[Var], operator: str, binding: Binding, neutral: int) -> Piece:
        kept = [each for each in inputs if not equals_constant(self._bare(each), neutral)]
        pieces = list(map(self._written, kept or inputs[:1]))
        if len(pieces) == 1:
            return pieces[0]
        return joined(operator, (piece.within(binding) for piece in pieces), binding)

    def _indexed(self, variable: Var) -> Piece:
        array, *indices = variable.owner.inputs
        if not self._bare(array).ndim:
            return self._written(array)

        def place(entry: Any) -> Piece:
            if isinstance(entry, slice):
                ends = [row() if at is None else place(at) for at in (entry.start, entry.stop)]
                return joined(":", ends + ([] if entry.step is None else [place(entry.step)]))
            return self._written(indices[entry])

        entries = getattr(variable.owner.op, "idx_list", range(len(indices)))
        subscript = joined(",", map(place, entries))
        return element("msub", self._written(array).within(Binding.ATOM), subscript)


def _leaf(variable: Var) -> Piece:
    if variable.name:
        return identifier(variable.name)
    values = np.asarray(getattr(variable, "data", None))
    if values.dtype.kind not in "biuf" or not values.size:
        return row("…")
    if 1 < values.size == max(values.shape) <= _MOST_ENTRIES:
        return fenced((numeral(float(value)) for value in values.flat), "[", "]")
    if (values == values.flat[0]).all():
        return numeral(float(values.flat[0]))
    shape = "×".join(str(length) for length in values.shape if length > 1)
    return element("mtext", f"[{shape}\u00a0values]")
