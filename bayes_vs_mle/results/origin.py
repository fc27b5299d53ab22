"""How to get a result again."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Origin:
    """`python` is the call; `command` is the same as a command line, if there is one."""

    python: str = ""
    command: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return "\n".join(filter(None, [self.command or self.python, versions]))
