"""What a rule reports."""

from typing import Literal, NamedTuple, get_args

Rule = Literal[
    "prompt-length",
    "prompt-parts",
    "prefix-time",
    "prefix-user",
    "tool-vague",
    "tool-overlap",
    "tool-parameters",
    "tool-count",
    "reserve",
    "secret",
]
RULES: tuple[Rule, ...] = get_args(Rule)


class Finding(NamedTuple):
    """It names a place and never quotes it, so it is safe in a CI log."""

    rule: Rule
    where: str
    problem: str
    fix: str
    level: Literal["warning", "hint"] = "warning"

    def __str__(self) -> str:
        return f"{self.level}: {self.where}: {self.problem} [{self.rule}]\n  Fix: {self.fix}"
