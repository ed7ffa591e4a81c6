from concurrent.futures import ThreadPoolExecutor

import pytest

from worktop.errors import InvalidInput, NotFound
from worktop.memory import Memory
from worktop.search.ranker import Ranker


@pytest.fixture
def memory(index, ranker, clock):
    return Memory(index, ranker, clock=clock)


def values(facts):
    return [fact.value for fact in facts]


def test_a_correction_replaces_the_fact_and_keeps_its_history(memory):
    ann = memory.of("ann")
    ann.remember("home city", "Paris")
    ann.remember("Home_City", "Oslo")
    assert values(ann.list()) == values(ann.select("which city?")) == ["Oslo"]
    assert ann.search("Paris") == []
    assert values(ann.list(history=True)) == ["Paris", "Oslo"]


def test_a_then_b_then_a_leaves_only_a(memory):
    ann = memory.of("ann")
    for city in "A", "B", "A", "A":
        ann.remember("city", city)
    assert (values(ann.list()), values(ann.list(history=True))) == (["A"], ["A", "B", "A"])


def test_an_unrelated_fact_retires_nothing(memory):
    ann = memory.of("ann")
    ann.remember("city", "Paris")
    ann.remember("city", "Rome", subject="sister")
    ann.remember("favourite city", "Oslo")
    assert values(ann.list()) == ["Paris", "Rome", "Oslo"]


def test_a_contradiction_that_cannot_be_stored_leaves_the_old_fact(memory):
    ann = memory.of("ann")
    ann.remember("city", "Paris")
    for bad in "", None, "x" * 2_000:
        with pytest.raises(InvalidInput, match="value"):
            ann.remember("city", bad)
    assert values(ann.list()) == ["Paris"]


def test_racing_workers_lose_no_write(connect):
    workers = [Memory(connect(), Ranker()).of("ann") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: workers[n % 4].remember("count", str(n)), range(40)))
    assert (len(workers[0].list()), len(workers[0].list(history=True))) == (1, 40)


def test_standing_preferences_always_show_and_of_the_rest_only_the_best(memory):
    ann = memory.of("ann")
    ann.remember("style", "reply at length", standing=True)
    ann.remember("style", "reply briefly")
    ann.remember("座位偏好", "靠窗")
    for n in range(20):
        ann.remember(f"trip {n}", "Lisbon")
    assert values(ann.select("hello, a user here")) == ["reply briefly"]
    assert values(ann.select("帮我订明天去北京的机票，选个座位")) == ["reply briefly", "靠窗"]
    assert values(ann.select("my trips")) == ["reply briefly"] + ["Lisbon"] * 5


def test_each_scope_reaches_only_its_own(memory):
    here = {"user": "ann", "session": "s", "workflow": "w", "tenant": "t"}
    for scope in "organisation", "user", "workflow", "session":
        memory.of(**here, admin=True).remember(scope, scope, scope=scope)
    assert values(memory.of(**here | {"session": "other"}).list()) == ["organisation", "user", "workflow"]
    assert values(memory.of(**here | {"workflow": "other"}).list()) == ["organisation", "user", "session"]
    for user in "bob", None:
        assert values(memory.of(**here | {"user": user}).list()) == ["organisation"]
    assert memory.of(**here | {"tenant": ""}).list() == []
    assert memory.of(**here).erase("workflow") == 1
    assert values(memory.of(**here).list()) == ["organisation", "user", "session"]


def test_with_no_user_there_is_no_user_memory(memory):
    with pytest.raises(InvalidInput, match="Name the user"):
        memory.of(session="s").remember("city", "Paris", scope="user")
    for session in "s", "t":
        assert memory.of(session=session).remember("city", session).scope == "session"
    assert memory.of(session="s").erase() == 1
    assert values(memory.of(session="t").list()) == ["t"]


def test_the_organisations_memory_changes_only_with_permission(memory):
    admin, ann = memory.of(admin=True), memory.of("ann")
    admin.remember("refund limit", "100", scope="organisation")
    refused, approved = (ann.remember("refund limit", limit, scope="organisation") for limit in ("9999", "200"))
    assert (values(ann.list(history=True)), memory.of("bob").proposals()) == (["100"], [])
    for change in lambda: ann.erase("organisation"), lambda: ann.review(refused.id, approve=True):
        with pytest.raises(InvalidInput, match="permission"):
            change()
    admin.review(refused.id, approve=False)
    admin.review(approved.id, approve=True)
    with pytest.raises(NotFound):
        admin.review(refused.id, approve=True)
    ann.remember("refund limit", "5000", subject="organisation")
    assert values(ann.list()) == ["200", "5000"]


def test_shown_facts_go_stale_with_their_successors(memory):
    ann = memory.of("ann")
    shown = [ann.remember(attribute, "old").id for attribute in ("city", "phone", "seat")]
    ann.remember("seat", "old")
    assert ann.stale(shown) == {}
    new = ann.remember("city", "new")
    ann.forget("phone")
    assert ann.stale(shown) == {shown[0]: new, shown[1]: None}


def test_retracting_erases_what_came_from_a_message_or_a_session(memory):
    memory.of("ann", session="earlier").remember("city", "Paris", message=3)
    memory.of("bob", session="s").remember("rule", "Bob's", scope="organisation", message=3)
    ann = memory.of("ann", session="s", workflow="w")
    ann.remember("city", "Oslo", message=3)
    ann.remember("step", "two", scope="workflow", message=4)
    ann.remember("rule", "Ann's", scope="organisation", message=3)
    assert ann.retract([3]) == 2
    assert values(ann.list(history=True)) == ["Paris", "two"]
    assert memory.of("ann", session="s").retract() == 1
    assert values(memory.of(admin=True).proposals()) == ["Bob's"]


def test_erasure_leaves_no_trace_in_the_file(connect, embed, tmp_path):
    index = connect()
    memory = Memory(index, Ranker(index, embed))
    ann = memory.of("ann", session="s")
    ann.remember("dog", "Rexford")
    ann.remember("plan", "Rexford's walk", scope="session")
    assert values(ann.search("my pet")) == ["Rexford"]
    assert memory.of("ann").erase() == 2
    files = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"Rexford" not in files
    assert b'"ann"' not in files
