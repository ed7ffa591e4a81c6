"""Learning facts from a conversation in the background."""

import logging
import secrets
from collections.abc import Sequence
from concurrent.futures import Future

import msgspec

from worktop.background import BackgroundRunner
from worktop.errors import WorktopError
from worktop.memory import namespaces
from worktop.memory.facts import Fact, MemorySet, PendingExtraction, checked, current
from worktop.memory.namespaces import Namespace
from worktop.memory.said import LoggedMessage, extract
from worktop.search.guard import TextModel, Watchdog
from worktop.stores.index import MemoryIndex

logger = logging.getLogger(__name__)

_TIMEOUT = 60
_CLOSING = 30  # seconds that all the extractions under way get to finish
_THREADS, _WAITING = 4, 256
_MESSAGES = 20
_KNOWN = 50
_ABANDONED = 3_600  # seconds after which a claim's worker is taken to have died


class Extractor:
    def __init__(self, index: MemoryIndex, model: TextModel) -> None:
        self._index, self._model = index, model
        self._watchdog = Watchdog("model that extracts memories", _TIMEOUT)
        self._runner = BackgroundRunner("memory", _THREADS, daemon=False)  # a script that ends still learns
        self.failure: str | None = None
        """A warning while extraction is failing. It reaches every user's report, so the cause goes to the log."""

    def start(self, namespace: Namespace, template: Fact, said: Sequence[LoggedMessage]) -> Future[list[Fact]] | None:
        """Facts take their scope, origin and time from `template`: a slow extraction never beats a newer statement."""
        said = [message for message in said if message.role in ("user", "assistant")][-_MESSAGES:]
        claim = PendingExtraction(
            secrets.token_hex(8), template.time, template.session, [message.number for message in said]
        )

        def register(stored: MemorySet) -> list[Fact]:
            stored.claims = [*(other for other in stored.claims if other.time > claim.time - _ABANDONED), claim]
            return current(stored.facts)[-_KNOWN:]

        if len(self._runner.unfinished) >= _WAITING:
            self.failure = "Memory extraction has fallen behind, so some messages were passed over."
            return None
        known = namespaces.change(self._index, namespace, register)
        return self._runner.submit(lambda: self._run(namespace, claim.id, template, said, known))

    def close(self) -> None:
        if not self._runner.wait(_CLOSING):
            self._watchdog.give_up()
            self._runner.wait()

    def _run(
        self, namespace: Namespace, claim: str, template: Fact, said: Sequence[LoggedMessage], known: list[Fact]
    ) -> list[Fact]:
        facts: list[Fact] = []
        try:
            try:
                facts = self._watchdog.call(lambda: self._find(template, said, known))
            finally:
                committed = namespaces.change(self._index, namespace, lambda stored: _commit(stored, claim, facts))
        except WorktopError as error:
            logger.warning("Memory extraction failed: %s", error)
            self.failure = "The last memory extraction failed. The log of worktop.memory has the cause."
            return []
        self.failure = None
        return committed

    def _find(self, template: Fact, said: Sequence[LoggedMessage], known: list[Fact]) -> list[Fact]:
        return [
            msgspec.structs.replace(
                template,
                id=secrets.token_hex(8),
                subject=checked("subject", proposal.subject),
                attribute=checked("attribute", proposal.attribute),
                value=checked("value", str(proposal.value)),
                standing=proposal.standing,
                message=origin.number,
            )
            for proposal, origin in extract(self._model, said, known)
        ]


def _commit(stored: MemorySet, claim_id: str, facts: list[Fact]) -> list[Fact]:
    claim = next((claim for claim in stored.claims if claim.id == claim_id), None)
    if claim is None:
        return []
    stored.claims.remove(claim)
    return [stored.state(fact) for fact in facts if fact.message in claim.messages and fact.topic not in claim.erased]
