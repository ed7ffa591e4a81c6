"""One call's reading of the index: whether what the window shows still holds, and the memories and passages to add."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from worktop.context.history import Entry
from worktop.context.needs import DataNeed
from worktop.retrieval.services import Searches
from worktop.stores import Key

if TYPE_CHECKING:
    from worktop.knowledge import Hit
    from worktop.memory import Fact


class IndexResults(NamedTuple):
    withdrawn: str | None = None
    """Why something that the window shows has to leave it."""
    successors: Sequence[Fact] = ()
    """The new values of memories that it shows."""
    memory_texts: Mapping[str, str] = {}
    facts: Sequence[Fact] = ()
    hits: Sequence[Hit] = ()
    searched: bool = True
    """Whether `facts` and `hits` are all that there are."""


@dataclass(frozen=True)
class IndexQuery(DataNeed[IndexResults]):
    query: str
    recent: tuple[str, ...]
    """The user's last few requests before this one."""
    documents: frozenset[str]
    memories: frozenset[str]
    """These two are the ids of what the window shows."""
    search: bool


def look_up(searches: Searches, key: Key, workflow: str | None, need: IndexQuery, warnings: list[str]) -> IndexResults:
    settings, found = searches.settings, IndexResults()
    memories = searches.memories(key, workflow) if searches.index else None
    snapshot = memories.snapshot(searches.knowledge.documents(need.documents)) if memories else None
    if need.documents and searches.knowledge.stale(need.documents, snapshot):
        found = found._replace(withdrawn="a document expired or changed")
    elif need.memories:
        changed = memories.stale(need.memories) if memories else dict.fromkeys(need.memories)
        if memories and all(changed.values()):
            found = found._replace(successors=list(filter(None, changed.values())), memory_texts=memories.texts())
        else:
            found = found._replace(withdrawn="a memory was erased")

    has_passages = settings.shares.evidence and (searches.retriever or (snapshot and snapshot.totals.passages))
    if not need.search:
        return found._replace(searched=not has_passages and not (snapshot and any(snapshot.memories)))
    if memories and settings.shares.memory:
        facts = memories.select(need.query)
        warnings += facts.warnings
        found = found._replace(facts=facts)
    if has_passages:
        hits = searches.knowledge.evidence(need.query, settings.max_passages, recent=need.recent, seen=snapshot)
        warnings += hits.warnings
        found = found._replace(hits=hits)
    return found


def learn(searches: Searches, key: Key, workflow: str | None, new: Sequence[Entry]) -> None:
    """Start extracting memories from a call's new messages, if the user spoke in them."""
    if searches.model_for("memories") and searches.index and any(entry.from_user for entry in new):
        from worktop.memory.said import LoggedMessage

        spoken = (entry for entry in new if entry.view.role != "tool" and not entry.retracted)
        said = [LoggedMessage(entry.number, entry.view.role, entry.view.text) for entry in spoken]
        searches.memories(key, workflow).extract(said)
