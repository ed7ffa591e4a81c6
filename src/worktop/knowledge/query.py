"""Making a follow-up such as "and for children?" stand alone."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from worktop.search.guard import TextModel, without_reasoning
from worktop.search.ranker import clipped
from worktop.search.terms import terms

_TURNS = 3
_LEANS_BACK = re.compile(
    r"^\W*(?:and|but|also|(?:what|how) (?:about|if))\b|\b(?:it|its|that|this|they|them|those|these|he|she|one|same)\b"
    r"|^\W*(?:那|还有|如果|要是)|[它他她]|[这那][个些种样款]|呢\W*$",
    re.IGNORECASE,
)
_PROMPT = """Rewrite the user's last message as one search query that can be understood without the conversation.
Keep its language, names and numbers. Answer with the query and nothing else.

Earlier messages:
{recent}

Last message:
{query}"""


class Query(NamedTuple):
    asked: str
    context: str = ""
    """Earlier words that supply the subject. They count for less than what was asked."""

    @property
    def text(self) -> str:
        return f"{self.context}\n{self.asked}".strip()


def from_turns(query: str, recent: Sequence[str]) -> Query:
    """If the query leans on what came before, add earlier turns back to one that does not."""
    context: list[str] = []
    leaning = _LEANS_BACK.search(query)
    for turn in map(clipped, reversed(recent[-_TURNS:])):
        if leaning and terms(turn):
            context.insert(0, turn)
            leaning = _LEANS_BACK.search(turn)
    return Query(query, clipped("\n".join(context)))


def from_model(query: str, recent: Sequence[str], model: TextModel) -> Query:
    prompt = _PROMPT.format(recent="\n".join(map(clipped, recent[-_TURNS:])), query=query)
    rewritten = without_reasoning(model(prompt))
    if not terms(rewritten):
        raise ValueError("its answer has no words to search for")
    return Query(clipped(rewritten))
