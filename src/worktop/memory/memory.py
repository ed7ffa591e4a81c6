"""Reading, writing and erasing memories, always on behalf of one caller."""

import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future

import msgspec
import numpy as np

from worktop import tracing
from worktop.errors import InvalidInput, NotFound
from worktop.memory import namespaces
from worktop.memory.extraction import Extractor
from worktop.memory.facts import Fact, MemorySet, Scope, checked, current, topic
from worktop.memory.namespaces import Namespace
from worktop.memory.said import LoggedMessage
from worktop.search.bm25 import Bm25
from worktop.search.guard import Results, TextModel
from worktop.search.ranker import RELEVANT, Ranker, Vectors, clipped
from worktop.search.terms import terms
from worktop.stores.index import Index, IndexSnapshot
from worktop.text import well_formed

MOST_STANDING = 10

Facts = list[Fact]


class Memory:
    """All of an engine's memories. With a `model`, it can extract them from conversations."""

    def __init__(
        self, index: Index, ranker: Ranker, *, model: TextModel | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        self.index, self.ranker, self.clock = index, ranker, clock
        self.extractor = Extractor(index, model) if model else None

    def of(
        self,
        user: str | None = None,
        *,
        session: str | None = None,
        workflow: str | None = None,
        tenant: str = "",
        admin: bool = False,
        exists: Callable[[], bool] | None = None,
    ) -> Memories:
        """The memories within one caller's reach. Only an `admin` may change the organisation's.

        `exists` says whether the session is still there. Once it is not, nothing more is remembered from it.
        """
        by_scope = namespaces.by_scope(tenant, user or "", session or "", workflow or "")
        return Memories(self, by_scope, user, session, admin, exists or (lambda: True))

    def close(self) -> None:
        """Wait for the extractions under way, for 30 seconds at most."""
        if self.extractor:
            self.extractor.close()


class Memories:
    def __init__(
        self,
        memory: Memory,
        by_scope: Mapping[Scope, Namespace],
        user: str | None,
        session: str | None,
        admin: bool,
        exists: Callable[[], bool],
    ) -> None:
        self._exists = exists
        self._memory, self._index, self._by_scope, self._admin = memory, memory.index, by_scope, admin
        self._user, self._session = well_formed(user or ""), well_formed(session or "")
        self._organisation = by_scope["organisation"]
        self._own = [namespace for namespace in by_scope.values() if namespace != self._organisation]
        self.default_scope: Scope = "user" if user else "session"
        self._seen: dict[Namespace, bytes | None] = {}

    def snapshot(self, documents: Sequence[str]) -> IndexSnapshot:
        """For one call of `fit`: read all the scopes at once, and from now on answer as they stood."""
        by_scope = list(self._by_scope.values())
        seen = self._index.snapshot(documents, by_scope)
        self._seen = dict(zip(by_scope, seen.memories, strict=True))
        return seen

    def remember(
        self,
        attribute: str,
        value: str,
        *,
        subject: str | None = None,
        scope: Scope | None = None,
        standing: bool = False,
        source: str = "application",
        message: int | None = None,
    ) -> Fact:
        """Store a fact in place of the attribute's last value. The organisation's takes `admin`, or is proposed."""
        scope = scope or self.default_scope
        namespace = self._namespace(scope)
        fact = Fact(
            id=secrets.token_hex(8),
            subject=checked("subject", subject or _owner(scope)),
            attribute=checked("attribute", attribute),
            value=checked("value", value),
            scope=scope,
            time=self._memory.clock(),
            source=checked("source", source),
            standing=bool(standing),
            user=self._user,
            session=self._session,
            message=message,
            proposed=scope == "organisation" and not self._admin,
        )
        if self._exists():
            stated = namespaces.change(self._index, namespace, lambda stored: stored.state(fact))
            if self._exists():  # so a deletion is yet to look for the session's memories, and will find this one
                return stated
            self._erase([namespace], lambda stored: stored.drop(lambda one: one.id == fact.id))
        raise NotFound("This conversation was deleted, so nothing is remembered from it.")

    def list(self, *, history: bool = False) -> Facts:
        """The current facts, or with `history` also those they replaced. Oldest first."""
        shared, own = self._read([self._organisation]), self._read(self._own)
        # Kept apart, so that nothing a user says can displace one of the organisation's facts.
        facts = shared + own if history else current(shared) + current(own)
        return sorted((fact for fact in facts if not fact.proposed), key=lambda fact: fact.time)

    def search(self, query: str, k: int = 5) -> Results[Fact]:
        """The current facts that bear on the query."""
        return self._best(query, self.list(), k)

    def select(self, query: str, k: int = 5) -> Results[Fact]:
        """What to show a model: the standing preferences, then the best `k` of the rest."""
        failure = self._memory.extractor.failure if self._memory.extractor else None
        warnings = [failure] if failure else []
        if self._seen and not any(self._seen.values()):
            return Results([], warnings)
        facts = self.list()
        standing = sorted((fact for fact in facts if fact.standing), key=lambda fact: fact.scope == "organisation")
        shown = standing[-MOST_STANDING:]
        found = self._best(query, [fact for fact in facts if fact not in shown], k)
        return Results(shown + found, found.warnings + warnings)

    def stale(self, ids: Collection[str]) -> dict[str, Fact | None]:
        """Those of the facts shown earlier that no longer hold, each with its successor, or None if it was erased."""
        if not ids:
            return {}
        changed: dict[str, Fact | None] = dict.fromkeys(ids)
        for facts in self._read([self._organisation]), self._read(self._own):
            latest = {fact.topic: fact for fact in current(facts)}
            changed |= {fact.id: latest.get(fact.topic) for fact in facts if fact.id in changed}
        return {id: fact for id, fact in changed.items() if fact is None or fact.id != id}

    def texts(self) -> dict[str, str]:
        """Of every fact within reach, replaced or not, by id."""
        return {fact.id: fact.text for fact in self.list(history=True)}

    def extract(self, said: Sequence[LoggedMessage]) -> Future[Facts] | None:
        """Start learning from new messages in the background. None if there is no model or nothing to learn from."""
        extractor, scope = self._memory.extractor, self.default_scope
        if not extractor or not self._session or not any(message.role == "user" for message in said):
            return None
        template = Fact(
            "", "", "", "", scope, self._memory.clock(), "extraction", user=self._user, session=self._session
        )
        return extractor.start(self._by_scope[scope], template, said)

    def forget(self, attribute: str, *, subject: str | None = None, scope: Scope | None = None) -> int:
        """Erase an attribute with its history, from one scope or all of the caller's own. Returns how many facts."""
        doomed = topic(well_formed(subject or _owner(scope)), well_formed(attribute))

        def edit(stored: MemorySet) -> int:
            for claim in stored.claims:
                claim.erased.append(doomed)
            return stored.drop(lambda fact: fact.topic == doomed)

        return self._erase(self._erasable(scope), edit)

    def erase(self, scope: Scope | None = None, *, scrub: bool = True) -> int:
        """Erase one scope, or with none everything of the user's, their proposals included. Returns how many facts.

        Without `scrub`, the text may stay in the index's files until its next `scrub()`.
        """

        def edit(stored: MemorySet) -> int:
            stored.claims.clear()
            return stored.drop(lambda _: True)

        def withdraw(stored: MemorySet) -> int:
            return stored.drop(lambda fact: fact.proposed and fact.user == self._user)

        own = self._erasable(scope)
        count = self._erase([self._organisation], withdraw, scrub=False) if scope is None and self._user else 0
        return count + self._erase(own, edit, scrub)

    def erase_contributions(self) -> int:
        """Erase the organisation's facts that came from this user, approved or not. Returns how many. No scrub."""
        return self._erase(
            self._erasable("organisation"), lambda stored: stored.drop(lambda fact: fact.user == self._user), False
        )

    def retract(self, messages: Collection[int] | None = None, *, scrub: bool = True) -> int:
        """Erase what came from these messages of the session, or from all of it. What it had replaced holds again."""
        own = self._namespace("session")

        def withdrawn(session: str, message: int | None) -> bool:
            return session == self._session and (messages is None or message in messages)

        def edit(stored: MemorySet) -> int:
            for claim in stored.claims:
                claim.messages = [number for number in claim.messages if not withdrawn(claim.session, number)]
            stored.claims = [claim for claim in stored.claims if claim.messages]
            return stored.drop(lambda fact: fact.user == self._user and withdrawn(fact.session, fact.message))

        shared = [name for name in self._index.namespaces(own.owner) if not name.startswith("session:")]
        return self._erase([self._organisation, own, *(Namespace(own.owner, name) for name in shared)], edit, scrub)

    def proposals(self) -> Facts:
        """Facts that await approval for the organisation: all of them for an admin, else the user's own."""
        waiting = [fact for fact in self._read([self._organisation]) if fact.proposed]
        return [fact for fact in waiting if self._admin or (self._user and fact.user == self._user)]

    def review(self, id: str, *, approve: bool) -> None:
        """Approve a proposal, or delete it."""

        def edit(stored: MemorySet) -> None:
            proposal = next((fact for fact in stored.facts if fact.proposed and fact.id == id), None)
            if proposal is None:
                raise NotFound(f"No proposal has the id {id!r}. List the proposals to see those that wait.")
            stored.facts.remove(proposal)
            if approve:
                stored.state(msgspec.structs.replace(proposal, proposed=False, time=self._memory.clock()))

        namespaces.change(self._index, self._erasable("organisation")[0], edit)

    def _namespace(self, scope: Scope) -> Namespace:
        if scope not in self._by_scope:
            raise InvalidInput(
                f"No {scope!r} memory is within reach, only {', '.join(self._by_scope)}. "
                "Name the user, session or workflow whose memory it is."
            )
        return self._by_scope[scope]

    def _erasable(self, scope: Scope | None) -> Sequence[Namespace]:
        if scope == "organisation" and not self._admin:
            raise InvalidInput("Changing the organisation's memory takes permission: use memory.of(admin=True).")
        if scope:
            return [self._namespace(scope)]
        if self._user:
            owner = self._by_scope["user"].owner
            return [Namespace(owner, name) for name in self._index.namespaces(owner)]
        return self._own or [self._namespace("user")]

    def _erase(self, by_scope: Sequence[Namespace], edit: Callable[[MemorySet], int], scrub: bool = True) -> int:
        counts = {namespace: namespaces.change(self._index, namespace, edit) for namespace in by_scope}
        for owner in {namespace.owner for namespace, count in counts.items() if count}:
            self._memory.ranker.forget(owner)
        if scrub:  # even if nothing was found: the last try may have erased it, and then failed to scrub
            self._index.scrub()
        return sum(counts.values())

    def _read(self, by_scope: Sequence[Namespace]) -> Facts:
        bodies = (self._seen[namespace] if self._seen else self._index.memories(*namespace) for namespace in by_scope)
        return [fact for body in bodies for fact in namespaces.decoded(body).facts]

    @tracing.retrieval("memory")
    def _best(self, query: str, facts: Facts, k: int) -> Results[Fact]:
        if not facts:
            return Results()
        ranker, query, warnings = self._memory.ranker, clipped(query), list[str]()
        # Most facts are about "user", which therefore says nothing.
        texts = [fact.text.removeprefix("user, ") for fact in facts]
        scores = Bm25(map(terms, texts)).scores(terms(query))
        owners = np.array([self._by_scope[fact.scope].owner for fact in facts])
        for owner in dict.fromkeys(owners.tolist()):  # vectors are stored by owner, to be erased with the facts
            theirs = np.flatnonzero(owners == owner)
            cosines = Vectors(ranker, owner).cosines(query, [texts[at] for at in theirs], warnings)
            scores[theirs] = ranker.fuse(scores[theirs], cosines)
        scores[scores < RELEVANT / 3] = 0  # a fact is a few words, so one of them in a long request is a fair match
        return Results([facts[at] for at, _ in ranker.best(query, scores, texts.__getitem__, k, warnings)], warnings)


def _owner(scope: Scope | None) -> str:
    """Who a fact is about unless it says otherwise."""
    return "organisation" if scope == "organisation" else "user"
