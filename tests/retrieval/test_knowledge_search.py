import datetime as dt

import pytest

from worktop.errors import InvalidInput
from worktop.knowledge import Hit, Knowledge, read_documents
from worktop.search.ranker import Ranker


def stocked(index, ranker=None, **options):
    knowledge = Knowledge(index, ranker or Ranker(index), **options)
    knowledge.add("refunds", "Cancel within a day for a refund. Children pay no fee.", title="Fares", date="2026-01-05")
    knowledge.add("bags", "One piece of luggage is free. Children may bring a pram.", source="bags.md", version=2)
    knowledge.add("宠物", "小型宠物可以带入客舱，需要提前两天申请。")
    return knowledge


def documents(hits):
    return [hit.document for hit in hits]


def test_search_in_both_languages(index):
    knowledge = stocked(index)
    (hit,) = knowledge.search("can I cancel?")
    assert (hit.document, hit.title, hit.date) == ("refunds", "Fares", "2026-01-05")
    assert documents(knowledge.search("能带宠物吗")) == ["宠物"]
    assert documents(knowledge.search("fare")) == ["refunds"]


@pytest.mark.parametrize("noise", ['"', "NOT", "NEAR(a b)", "*", "words:", "'; DROP TABLE passages;--", "\0\ud800"])
def test_a_query_is_never_syntax(index, noise):
    assert documents(stocked(index).search(f"{noise} luggage")) == ["bags"]


def test_a_passage_about_a_word_beats_many_that_mention_it(index, ranker):
    knowledge = Knowledge(index, ranker)
    for n in range(200):
        knowledge.add(str(n), "visa rules: visa fees" if n == 77 else f"visa rules: page {n}")
    assert documents(knowledge.search("visa", k=1)) == ["77"]


def test_evidence_leaves_out_chance_matches(index):
    knowledge, query = (
        stocked(index),
        "write a free verse poem on autumn rain, wind, leaves, rivers, fog, owls, moss, dusk",
    )
    assert knowledge.search(query)
    assert knowledge.evidence(query) == []
    assert documents(knowledge.evidence("is luggage free?")) == ["bags"]


def test_repeats_are_cached_until_any_worker_writes(connect):
    calls = []
    ranker = Ranker(reranker=lambda query, texts: calls.append(1) or [0] * len(texts))
    reader, writer = stocked(connect(), ranker), Knowledge(connect(), Ranker())
    reader.search("children").clear()
    assert (len(reader.search("children")), len(calls)) == (2, 1)
    writer.add("bags", "Nothing is free.")
    assert documents(reader.search("children")) == ["refunds"]
    assert (writer.remove("refunds"), writer.remove("refunds")) == (True, False)
    assert reader.search("children") == []


def test_a_replacement_in_mid_search_is_seen_whole(index, monkeypatch):
    knowledge, passages = stocked(index), index.passages

    def replace_first(numbers):
        knowledge.add("bags", "Two pieces of luggage.")
        return passages(numbers)

    monkeypatch.setattr(index, "passages", replace_first)
    assert [hit.text for hit in knowledge.search("luggage")] == ["Two pieces of luggage."]


def test_validity_holds_through_the_cache(index, ranker, clock):
    knowledge = Knowledge(index, ranker, clock=clock)
    knowledge.add("old", "The fee is 5.", valid_until="2027-01-15")
    knowledge.add("new", "The fee is 9.", valid_from=dt.date(2027, 1, 16))
    clock.now = dt.datetime(2027, 1, 15, 23, 59, 58, tzinfo=dt.UTC).timestamp()
    (shown,) = knowledge.search("fee")
    assert (shown.document, knowledge.stale([shown.reference])) == ("old", set())
    clock.now += 3
    assert documents(knowledge.search("fee")) == ["new"]
    assert knowledge.stale([shown.reference]) == {shown.reference}


def test_expired_documents_do_not_crowd_out_a_valid_one(index, ranker):
    knowledge = Knowledge(index, ranker)
    for n in range(100):
        knowledge.add(str(n), "fee fee fee", valid_until="2001-01-01")
    knowledge.add("valid", "a fee")
    assert documents(knowledge.search("fee")) == ["valid"]


def test_shown_passages_go_stale_only_when_their_document_changes(index):
    shown = {hit.document: hit.reference for hit in stocked(index).search("children 宠物")}
    knowledge = stocked(index)
    assert knowledge.stale(shown.values()) == set()
    knowledge.add("bags", "Changed.")
    knowledge.remove("宠物")
    assert knowledge.stale(shown.values()) == {shown["bags"], shown["宠物"]}


def test_a_follow_up_borrows_its_subject_and_a_new_question_does_not(index):
    knowledge = stocked(index)
    for earlier, expected in ("How much luggage?", "bags"), ("How do I get a refund?", "refunds"):
        assert documents(knowledge.search("And for children?", k=1, recent=[earlier, "thanks"])) == [expected]
    assert documents(knowledge.search("那要多久呢？", recent=["宠物能上飞机吗"])) == ["宠物"]
    assert documents(knowledge.search("refund rules", recent=["How much luggage?"])) == ["refunds"]


@pytest.mark.parametrize(("answer", "expected", "warned"), [("refund", "refunds", 0), ("", "bags", 1)])
def test_a_model_rewrites_a_follow_up(index, answer, expected, warned):
    hits = stocked(index, model=lambda prompt: answer).search("and that?", recent=["luggage"])
    assert (documents(hits), len(hits.warnings)) == ([expected], warned)


def test_documents_added_while_the_embedder_was_down_are_embedded_later(index, embed):
    embed.broken = True
    knowledge = stocked(index, Ranker(index, embed))
    hits = knowledge.search("cancel my suitcase")
    assert (documents(hits), len(hits.warnings)) == (["refunds"], 1)
    embed.broken = False
    assert set(documents(knowledge.search("cancel my suitcase"))) == {"refunds", "bags"}
    stocked(index, Ranker(index, embed)).search("suitcase")
    assert sum("luggage" in text for text in embed.seen) == 1


def test_an_applications_own_retriever(index, ranker):
    hits = [Hit("expired", "x", valid_until=1), Hit("a", "y", -3), Hit("b", "z", -9)]
    knowledge = Knowledge(index, ranker, retriever=lambda query, k: hits)
    assert knowledge.evidence("anything", k=1) == [hits[1]]
    assert knowledge.stale([hit.reference for hit in hits]) == {hits[0].reference}
    failed = Knowledge(index, ranker, retriever=lambda query, k: 1 / 0).search("anything")
    assert (failed, len(failed.warnings)) == ([], 1)


@pytest.mark.parametrize(
    "bad", [{"text": None}, {"text": " "}, {"valid_until": "01/02/2027"}, {"valid_from": "2030-01-01"}]
)
def test_a_bad_document_leaves_the_old_one(index, bad):
    knowledge = stocked(index)
    with pytest.raises(InvalidInput, match="'bags'"):
        knowledge.add("bags", **{"text": "New.", "valid_until": "2029-01-01"} | bad)
    assert documents(knowledge.search("luggage")) == ["bags"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reading_a_folder(tmp_path, encoding):
    (tmp_path / "kb/.git").mkdir(parents=True)
    files = {
        "a.md": "# 退款\r\nYes.",
        "b.jsonl": '{"id": 7, "text": "x\u2028y", "extra": 1}\r\n\r\n{"text": "z", "title": null}',
        "empty.txt": "",
        "logo.png": "ignored",
        ".git/c.txt": "ignored",
    }
    for name, text in files.items():
        (tmp_path / "kb" / name).write_bytes(text.encode(encoding))
    assert [(d.id, d.title, d.text) for d in read_documents("kb")] == [
        ("kb/a.md", "退款", "# 退款\nYes."),
        ("7", "", "x\u2028y"),
        ("kb/b.jsonl:3", "", "z"),
    ]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", "退款".encode("gbk"), "Save it as UTF-8"),
        ("a.pdf", b"%PDF", "Convert it"),
        ("a.jsonl", b'{"text": "x"}\n{"body": "y"}', "line 2"),
        ("a.jsonl", b'{"text": "x", "valid_until": "soon"}', "line 1.*'soon'"),
        ("a.jsonl", b'{"id": 1, "text": "x"}\n{"id": 1, "text": "y"}', "used twice"),
    ],
)
def test_an_unreadable_file_is_named(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InvalidInput, match=f"{name}.*{message}"):
        read_documents(tmp_path / name)
