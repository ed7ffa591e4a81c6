"""Choosing, from a catalogue of tools, the few that a request needs."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from worktop.search.bm25 import Bm25, Floats
from worktop.search.guard import Results, TextModel, Watchdog, falling_back, listed
from worktop.search.ranker import RELEVANT, Ranker, Vectors, clipped
from worktop.search.terms import terms

Tool = tuple[str, str, Any]
"""A name, a description and the JSON schema of the parameters."""

_MEANING = 4  # people say what they want done, seldom in a tool's words, so vectors count for more than keywords
_NAME_SHARE = 0.4  # of a tool's meaning; the rest is its description
_CONTENDERS, _CLOSE = 3, 0.75  # the request may need any of the best few that score this close to the first
_SHORTLIST = 100
_FADING = 0.85  # of a request's scores, with each turn since

_PROMPT = """Choose the tools that an assistant needs for the request, at most {limit}, the most useful first.
Answer with a JSON array of their names and nothing else. Answer [] if it needs none.

Tools:
{tools}

Request:
{query}"""


class Catalogue:
    """One list of tools, indexed."""

    def __init__(self, tools: Sequence[Tool], ranker: Ranker) -> None:
        self.tools = tools
        self.names = [name for name, _, _ in tools]
        self.positions = {name: at for at, name in enumerate(self.names)}
        self._ranker = ranker
        self._keywords = Bm25(
            terms(name) * 3 + terms(description) * 2 + terms("\n".join(_schema_text(schema)))
            for name, description, schema in tools
        )
        spoken = [re.sub(r"(?<=[a-z])(?=[A-Z])|[_.\-]+", " ", name) for name in self.names]
        self._embedded = spoken + [tool[1] or name for name, tool in zip(spoken, tools, strict=True)]
        self._vectors = Vectors(ranker, "tools")

    def rank(self, query: str, limit: int, warnings: list[str]) -> tuple[list[tuple[int, float]], bool]:
        """The best tools' positions and scores, and whether the query is about any tool at all."""
        keywords = scores = self._keywords.scores(terms(query))
        meaning: Floats | None = None
        if (cosines := self._vectors.cosines(query, self._embedded, warnings)) is not None:
            by_name, by_description = cosines.reshape(2, -1)
            meaning = _NAME_SHARE * by_name + (1 - _NAME_SHARE) * by_description
            scores = keywords + _MEANING * meaning
        relevant = bool(self._ranker.fuse(keywords, meaning).max(initial=0) >= RELEVANT)
        return self._ranker.best(query, scores, self.line, limit, warnings), relevant

    def line(self, at: int) -> str:
        name, description, _ = self.tools[at]
        return f"{name}: {' '.join(description.split())[:300]}"


class ToolChooser:
    """Chooses by search, or by a model's choice among the best that search finds."""

    def __init__(self, ranker: Ranker, model: TextModel | None = None) -> None:
        self._model = model
        self._watchdog = Watchdog("model that chooses tools", ranker.timeout)

    def choose(
        self,
        catalogue: Catalogue,
        query: str,
        limit: int,
        *,
        earlier: Sequence[str] = (),
        keep: Collection[str] = (),
        current: Sequence[str] = (),
    ) -> Results[str]:
        """The names to show: all of `keep`, then the best up to `limit`. That is `current` itself while it serves.

        `earlier` holds requests that may still be open, the latest first. Their tools get a third of the places.
        """
        query, earlier, warnings = clipped(query), list(map(clipped, earlier)), list[str]()
        best, relevant = catalogue.rank(query, _SHORTLIST if self._model else limit, warnings)
        ranked = [catalogue.names[at] for at, _ in best]
        needed = [catalogue.names[at] for at, score in best[:_CONTENDERS] if relevant and score >= _CLOSE * best[0][1]]
        carried = _still_wanted(catalogue, earlier, (limit + 1) // 3, warnings)
        place = max(limit - len(keep) - len(carried), 1)
        ranked[place:place] = carried
        if model := self._model:
            with falling_back(warnings, "search chose the tools"):
                needed = self._watchdog.call(
                    lambda: _ask(model, catalogue, ranked, "\n".join([*earlier[::-1], query]), limit)
                )

        kept = sorted(name for name in set(keep) if name in catalogue.positions)
        room = max(limit, len(kept))
        offered = [name for name in current if name in catalogue.positions]
        chosen = list(dict.fromkeys([*kept, *needed, *ranked, *offered, *catalogue.names[:room]]))[:room]
        required = {*kept, *needed}.intersection(chosen)
        serves = current and len(offered) == len(current) and required.issubset(current)
        return Results(current if serves else chosen, warnings)

    def find(self, catalogue: Catalogue, query: str, limit: int = 5) -> Results[str]:
        """For a model that asks for more tools: only those that match."""
        warnings = list[str]()
        best, relevant = catalogue.rank(clipped(query), limit, warnings)
        return Results([catalogue.names[at] for at, _ in best if relevant], warnings)


def _still_wanted(catalogue: Catalogue, requests: Sequence[str], limit: int, warnings: list[str]) -> list[str]:
    scores: dict[str, float] = {}
    for age, request in enumerate(requests if limit else ()):
        best, relevant = catalogue.rank(request, limit, warnings)
        for at, score in best if relevant else ():
            scores[catalogue.names[at]] = max(scores.get(catalogue.names[at], 0), score * _FADING**age)
    return sorted(scores, key=scores.__getitem__, reverse=True)[:limit]


def _ask(model: TextModel, catalogue: Catalogue, ranked: list[str], query: str, limit: int) -> list[str]:
    shortlist = list(dict.fromkeys([*ranked, *catalogue.names]))[:_SHORTLIST]
    lines = "\n".join(catalogue.line(catalogue.positions[name]) for name in shortlist)
    names = listed(model, _PROMPT.format(limit=limit, tools=lines, query=query), str)
    known = [name for name in names if name in catalogue.positions]
    if names and not known:
        raise ValueError("it named no tool of the catalogue")
    return known


def _schema_text(schema: Any) -> Iterator[str]:
    """What a schema's author wrote: the names of parameters, their descriptions and their choices."""
    if isinstance(schema, list):
        for item in schema:
            yield from _schema_text(item)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key == "properties" and isinstance(value, dict):
                yield from map(str, value)
                yield from _schema_text(list(value.values()))
            elif key in ("description", "enum"):
                yield str(value)
            else:
                yield from _schema_text(value)
