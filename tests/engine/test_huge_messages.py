"""A huge message costs a bounded amount of work, and loses nothing that a smaller one would keep."""

import json
import re
import tracemalloc
from hashlib import blake2b

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import words
from worktop import Engine
from worktop.context.results import excerpt
from worktop.formats import message
from worktop.tokens import vocabulary

LINES = 150_000


def log(odd):
    lines = [f"2031-04-02 INFO worker {number} finished its job in time\n" for number in range(LINES)]
    for at, line in odd.items():
        lines[at] = line
    return "".join(lines)


def test_an_excerpt_finds_what_was_asked_and_what_went_wrong():
    odd = {41_000: "the zeppelin is parked at gate 9\n", 99_000: "FATAL disk is gone\n"}
    text = log(odd)
    assert len(text) > excerpt.MOST_RANKED
    shown = excerpt.excerpt(text, 600, vocabulary.o200k, "Where is the zeppelin?", "original: #1")
    assert vocabulary.o200k(shown) <= 600 and all(line in shown for line in odd.values())
    original, at = text.splitlines(), 0
    for line in shown.splitlines()[:-1]:  # each is word for word, and where the marks say it is
        gap = re.fullmatch(r"\[…(\d+)\]", line)
        assert gap or line == original[at]
        at += int(gap[1]) if gap else 1
    assert at == LINES and original[0] in shown and original[-1] in shown


def test_counting_stops_being_exact_only_past_the_limit(monkeypatch):
    text = log({})[:3_000_000] + "今天的航班延误了。" * 100_000
    exact, read = vocabulary.o200k(text), []
    monkeypatch.setattr(vocabulary, "EXACT_TOKENS", 100_000)

    def count(piece):
        read.append(len(piece))
        return vocabulary.o200k(piece)

    estimates = [vocabulary.in_pieces(count, text) for _ in range(2)]
    assert exact <= estimates[0] == estimates[1] <= exact * 1.03 and sum(read) < len(text) / 2


TEXTS = st.text(st.characters() | st.sampled_from('"\\\n\ud83d😀'), max_size=12)


@given(st.recursive(TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8))
def test_json_in_slices_is_the_same_json(value):
    raw = {"role": "user", "field": value}
    whole, ordered = (
        json.dumps(raw, ensure_ascii=False, separators=(",", ":"), sort_keys=sort).encode("utf-8", "surrogatepass")
        for sort in (False, True)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(message, "_SLICE", 3)
        assert (message.encode(raw), message.identity(raw)) == (whole, blake2b(ordered, digest_size=12).digest())


@pytest.mark.parametrize("ending", ["", "😀"])
def test_memory_stays_within_a_few_times_the_size_and_all_of_it_is_stored(tmp_path, ending):
    text, url = log({}) * 2 + ending, f"sqlite:///{tmp_path}/w.db"
    with Engine(store=url, window=8_000) as engine:
        engine.fit({"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hello " * 9_000}]}, session="warm")
        tracemalloc.start()
        try:
            fitted = engine.fit({"model": "gpt-4.1", "messages": [{"role": "user", "content": text}]}, session="s")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 4 * len(text) and "[Excerpt" in words(fitted.request)
    with Engine(store=url) as engine:
        assert engine.session("s").messages()[0]["content"] == text
