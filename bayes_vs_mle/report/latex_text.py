"""Any Unicode text as LaTeX that compiles with no package, and as the same text."""

import re
import unicodedata
from itertools import pairwise

from bayes_vs_mle.report.plain_text import one_line

# The character itself if the engine or the document's packages can set it, else its code point.
CHARACTER_MACRO = (
    r"\providecommand{\bvmchar}[2]{\ifdefined\Umathchar#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname{\def\TextSymbolUnavailable##1{[U+#2]}#1}"
    r"\else[U+#2]\fi\fi}"
)
# Widths are those of Computer Modern, in digits.
_WIDTHS = (
    dict.fromkeys(" !',./:;[]ijl", 0.65)
    | dict.fromkeys("()_frst", 0.8)
    | {"M": 1.9, "W": 2.1, "m": 1.7, "w": 1.5}
)
_CODE_POINT_WIDTH, _LONGEST_UNBROKEN = 10, 20
_LAST_LATIN = "\u017f"
_TEXT = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # A bracket after a row's end would be read as an optional argument.
    **{char: f"{{{char}}}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "–": "{--}",
    "—": "{---}",
    "…": r"\ldots{}",
    "−": "$-$",
    "′": "$'$",
    "″": "$''$",
    "°": r"$^\circ$",
    "⁄": "/",
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
}
_MATH_NAMES = """
    αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ϑvartheta ιiota κkappa
    λlambda μmu νnu ξxi πpi ϖvarpi ρrho ϱvarrho σsigma ςvarsigma τtau υupsilon φvarphi ϕphi χchi
    ψpsi ωomega ΓGamma ΔDelta ∆Delta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega
    ±pm ∓mp ×times ÷div ·cdot ⋅cdot ∗ast ⋆star ∘circ ∙bullet √surd ∞infty ∂partial ∇nabla
    ≤leq ≥geq ⩽leq ⩾geq ≠neq ≈approx ≃simeq ≅cong ∼sim ≡equiv ∝propto ≪ll ≫gg ∣mid ∥parallel
    ⊥perp ⊤top ∈in ∉notin ∋ni ⊂subset ⊃supset ⊆subseteq ⊇supseteq ∩cap ∪cup ∖setminus ∅emptyset
    ∀forall ∃exists ¬neg ∧wedge ∨vee ⊕oplus ⊖ominus ⊗otimes ⊙odot ☉odot ∑sum ∏prod ∫int
    →to ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow ⇒Rightarrow ⇐Leftarrow ⇔Leftrightarrow
    ↦mapsto ⟨langle ⟩rangle ⌊lfloor ⌋rfloor ⌈lceil ⌉rceil ℓell ℏhbar ℜRe ℑIm ℵaleph ∠angle
"""
_SYMBOLS = _TEXT | {entry[0]: f"$\\{entry[1:]}$" for entry in _MATH_NAMES.split()}
_ACCENTS = {
    "\u0300": "grave", "\u0301": "acute", "\u0302": "hat", "\u0303": "tilde", "\u0304": "bar",
    "\u0305": "bar", "\u0306": "breve", "\u0307": "dot", "\u0308": "ddot", "\u030c": "check",
    "\u20d7": "vec",
}  # fmt: skip
_SCRIPTS = {"<sub>": "textsubscript", "<super>": "textsuperscript"}
_NUMBER = re.compile(r"(-?)(?:(\d[\d.]*)e([-+]?\d+)|(inf)|(\d[\d.,]*\d|\d))", re.ASCII)


def latex_words(text: str) -> str:
    parts: list[str] = []
    unbroken = 0.0
    for before, char in pairwise(" " + unicodedata.normalize("NFC", one_line(text))):
        if char in _ACCENTS and parts:
            parts[-1] = rf"$\{_ACCENTS[char]}{{\mbox{{{parts[-1]}}}}}$"
            continue
        unbroken = 0 if char == " " else unbroken + _width(char)
        if unbroken > _LONGEST_UNBROKEN:
            parts.append(r"\allowbreak{}")
            unbroken = 0
        # TeX would join two hyphens into a dash, and two apostrophes into a quotation mark.
        parts.append("{}" * (before == char and char in "-',") + _character(char))
    return "".join(parts)


def latex_numbers(text: str) -> str:
    """As `latex_words`, with the numbers set as mathematics."""
    parts, end = [], 0
    for match in _NUMBER.finditer(text):
        sign, mantissa, exponent, infinite, plain = match.groups()
        if mantissa:
            number = rf"{mantissa}\times10^{{{int(exponent)}}}"
        else:
            number = r"\infty" if infinite else plain.replace(",", "{,}")
        parts += [latex_words(text[end : match.start()]), f"${sign}{number}$"]
        end = match.end()
    return "".join([*parts, latex_words(text[end:])])


def latex_width(text: str) -> float:
    """An estimate, seldom too low, of the width that `text` is set to, in digits' widths."""
    exponents = sum(bool(match[2]) for match in _NUMBER.finditer(text))
    return sum(map(_width, text)) + len("x10") * exponents


def _width(char: str) -> float:
    if char > _LAST_LATIN and r"\bvmchar" in _character(char):
        return _CODE_POINT_WIDTH
    return _WIDTHS.get(char, 1.0 if char.isdigit() else 1.1 if "a" <= char <= "z" else 1.6)


def _character(char: str) -> str:
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    kind, *codes = unicodedata.decomposition(char).split() or [""]
    if kind.startswith("<"):  # A form of other characters, such as a subscript or a ligature.
        plain = "".join(_character(chr(int(code, 16))) for code in codes)
        return rf"\{_SCRIPTS[kind]}{{{plain}}}" if kind in _SCRIPTS else plain
    return rf"\bvmchar{{{char}}}{{{ord(char):04X}}}"
