import pytest

from support import Conversation
from support.servers import PgBouncer
from worktop import Engine


@pytest.mark.skipif(not PgBouncer.program(), reason="pgbouncer is not installed: see docs/architecture.md")
def test_workers_share_a_pooler_in_transaction_mode(postgres):
    with PgBouncer(postgres) as pooler, Engine(store=pooler.url) as one, Engine(store=pooler.url) as other:
        talk = Conversation().user("Hello")
        for turn in range(20):  # psycopg prepares a statement once it has run five times
            engine = (one, other)[turn % 2]
            assert engine.fit(talk.chat(1).request(), session="s").report.call == turn + 1
            engine.knowledge.add(f"d{turn}", f"Parcel P{turn} is late.")
            assert engine.knowledge.search(f"P{turn}", k=1)[0].document == f"d{turn}"
