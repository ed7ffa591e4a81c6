"""How each family of models turns a request into tokens. It follows the model, whatever the wire format."""

from dataclasses import dataclass, replace
from typing import Literal

from worktop.tokens import names

Api = Literal["openai-chat", "openai-responses", "anthropic"]


@dataclass(frozen=True, slots=True)
class Family:
    error: float
    scale: float = 1.0
    han: float = 0.0
    request: int = 3
    message: int = 4
    call: int = 6
    result: int = 3
    tools: int = 12
    tool: int = 0
    typescript: bool = False


GPT = Family(0.005, typescript=True)
CLAUDE = Family(0.08, scale=1.15, han=0.3, call=35, result=15, tools=500, tool=10)
OTHER = Family(0.15, scale=1.1, call=15, tools=100)


def family(model: str, api: Api) -> Family:
    name = names.bare(model)
    if names.gpt(name):
        return GPT
    if claude := names.claude(name):
        return replace(CLAUDE, scale=1.5, tools=300) if claude[1] >= (4, 7) else CLAUDE
    return OTHER
