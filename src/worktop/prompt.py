"""A system prompt in four parts. It holds nothing that changes between calls, so it stays cached."""

from collections.abc import Sequence

from worktop.errors import InvalidInput
from worktop.text import is_chinese

_ENGLISH = ("Role", "Goal", "Constraints", "Output format")
_CHINESE = ("角色", "目标", "约束", "输出格式")


def system_prompt(*, role: str, goal: str, constraints: str | Sequence[str], output: str) -> str:
    """Each part under a heading, in the language of the parts. Several constraints become a list."""
    if not isinstance(constraints, str):
        constraints = "\n".join("- " + one.strip().replace("\n", "\n  ") for one in constraints if one.strip())
    parts = {"role": role, "goal": goal, "constraints": constraints, "output": output}
    for name, text in parts.items():
        if not isinstance(text, str) or not text.strip():
            raise InvalidInput(f"{name}: expected some text. A system prompt needs all four parts.")
    headings = _CHINESE if is_chinese("".join(parts.values())) else _ENGLISH
    return "\n\n".join(f"# {heading}\n{text.strip()}" for heading, text in zip(headings, parts.values(), strict=True))
