"""Text for a stream that cannot hold all of Unicode, such as a redirected one on Windows."""

import sys
from dataclasses import fields, is_dataclass, replace
from typing import Any

_SPELLINGS = {
    "−": "-", "–": "-", "±": "+/-", "×": "x", "≤": "<=", "≥": ">=", "≠": "!=", "→": "->",
    "√": "sqrt ", "∞": "inf", "²": "^2", "½": "1/2", "…": "...",
}  # fmt: skip


def for_stdout(content: Any) -> Any:
    """Text, or dataclasses and lists of it, with what standard output lacks spelled out."""
    if isinstance(content, str):
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return "".join(_spelled(char, encoding) for char in content)
    if isinstance(content, list | tuple):
        return list(map(for_stdout, content))
    if is_dataclass(content) and not isinstance(content, type):
        parts = {field.name: for_stdout(getattr(content, field.name)) for field in fields(content)}
        return replace(content, **parts)
    return content


def _spelled(char: str, encoding: str) -> str:
    if char.encode(encoding, "ignore"):
        return char
    return _SPELLINGS.get(char) or char.encode("ascii", "backslashreplace").decode()
