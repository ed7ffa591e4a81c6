from worktop.retrieval import recall_index as module
from worktop.retrieval.recall_index import Recall
from worktop.search.ranker import Ranker


def chat(length, said, ranker=None):
    recall = Recall(ranker or Ranker(), "session")
    recall.add({key: f"Small talk number {key} about a long day at the office." for key in range(length)} | said)
    return recall


def keys(hits):
    return [hit.at for hit in hits]


def test_the_answer_comes_back_with_its_question():
    hits = chat(99, {40: "Where did you travel in June?", 41: "Lisbon!"}).search("my travels", range(99))
    assert keys(hits)[:2] == [40, 41]
    assert hits[1].text == "Lisbon!"
    assert all(abs(key - 40) <= 10 for key in keys(hits))


def test_neighbours_follow_the_given_order_and_nothing_else_returns():
    recall = chat(60, {5: "My passport is blue", 6: "The passport was retracted"})
    recall.search("passport", range(60))
    assert keys(recall.search("passport", [50, 5])) == [1, 0]


def test_nothing_relevant_means_nothing():
    recall = chat(200, {})
    for query in "thanks!", "", "reset the router password at the office", '" OR * NEAR(\ud800':
        assert recall.search(query, range(200)) == []
    assert recall.search("office", [999]) == []


def test_a_long_message_is_recalled_by_its_best_chunk():
    filler = "今天的会议讨论了很多日常安排。" * 60
    paste = filler + "仓库的门禁密码是4471。" + filler
    best = chat(5, {2: paste}).search("门禁密码是多少？", range(5))[0]
    assert "4471" in best.text and best.text in paste
    assert len(best.text) < len(filler)


def test_a_corrected_message_replaces_the_old_text():
    recall = chat(5, {2: "The code is alpha"})
    assert recall.search("alpha", range(5))
    recall.add({2: "The code is bravo"})
    assert recall.search("alpha", range(5)) == []
    assert recall.search("code", range(5))[0].text == "The code is bravo"


def test_a_new_worker_finds_an_old_turn_without_reading_everything(monkeypatch):
    read, terms = [], module.terms
    monkeypatch.setattr(module, "terms", lambda text: read.append(text) or terms(text))
    recall = chat(10_000, {1234: "Which allergies do you have?", 1235: "Peanuts."})
    assert keys(recall.search("my allergy at the office", range(10_000)))[:2] == [1234, 1235]
    assert len(read) < 2_000


def test_meaning_finds_what_words_miss_and_failure_falls_back(embed):
    recall = chat(30, {7: "I lost my suitcase"}, Ranker(None, embed))
    assert keys(recall.search("luggage", range(30)))[0] == 7
    embed.broken = True
    hits = recall.search("suitcase", range(30))
    assert (hits[0].at, len(hits.warnings)) == (7, 1)


def test_a_huge_message_is_read_a_part_at_a_time_starting_with_what_is_sought(monkeypatch):
    monkeypatch.setattr(module, "LONGEST_READ", 10_000)
    monkeypatch.setattr(module, "READ_PER_SEARCH", 1_000)
    read = []
    monkeypatch.setattr(module, "terms", lambda text, terms=module.terms: read.append(text) or terms(text))
    rows = [f"Row {number} is in stock.\n" for number in range(5_000)]
    rows[3_333] = "The Zeppelin is sold out.\n"
    recall = chat(3, {1: "".join(rows)})

    best = recall.search("zeppelin", range(3))[0]
    assert (best.at, "The Zeppelin is sold out." in best.text) == (1, True)
    assert len(read) < 10

    recall.add({1: "[Retracted.]"})
    assert not recall.search("Row 4321 is in stock", range(3))


def test_a_message_too_long_to_finish_is_read_only_where_it_is_sought(monkeypatch):
    monkeypatch.setattr(module, "LONGEST_READ", 10_000)
    monkeypatch.setattr(module, "MOST_READ_UNSOUGHT", 10)
    read = []
    monkeypatch.setattr(module, "terms", lambda text, terms=module.terms: read.append(text) or terms(text))
    rows = "".join(f"Row {number} is in stock.\n" for number in range(5_000))
    recall = chat(3, {1: rows})
    assert not recall.search("zeppelin", range(3))
    assert not any("Row" in text for text in read)
    assert "Row 4321 " in recall.search("4321", range(3))[0].text

    recall.add({3: f"{rows}The Zeppelin is sold out."})  # a word that was sought in vain is sought again
    assert "Zeppelin" in recall.search("zeppelin", range(4))[0].text
