import json
import subprocess
import sys
from pydoc_data.topics import topics

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from worktop.search.chunks import chunks, sections, size
from worktop.search.terms import terms


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("cancelled bookings", "Cancel a booking"),
        ("buy", "She bought it"),
        ("user id", "getUserIDs"),
        ("order status", "get_order_status"),
        ("http server", "HTTPServer"),
        ("ord7731", "订单ORD-7731已发货"),
        ("7731", "ＯＲＤ－７７３１"),
        ("退款", "请问怎么申请退款？"),
        ("failed", "\x1b[31mfailed\x1b[0m"),
        ("cafe", "Café"),
        ("Sam", "Sam’s"),
        ("москва", "Москва"),
        ("ホテル", "東京のホテルを予約"),
    ],
)
def test_a_query_meets_its_text(query, text):
    assert terms(query)
    assert set(terms(query)) <= set(terms(text))


def test_terms_are_the_same_without_pystemmer():
    """A stored index holds them, and may be opened on a Python that has only the pure stemmer."""
    pytest.importorskip("Stemmer")
    text = " ".join(topics.values()) + " skis skies dying generously universities evenings geologist added naïvely"
    program = (
        "import json, sys; sys.modules['Stemmer'] = None; from worktop.search.terms import terms;"
        "print(json.dumps(terms(json.load(sys.stdin))))"
    )
    pure = subprocess.check_output([sys.executable, "-c", program], input=json.dumps(text), text=True)
    assert len(set(terms(text))) > 2_000
    assert json.loads(pure) == terms(text)


def test_filler_has_no_terms():
    assert terms("Yes, thanks! I don't. 好的，谢谢") == []


@given(st.text(st.characters()))
@example("\U0002ebe1")
def test_terms_hold_only_letters_and_digits(text):
    assert all(term.isalnum() for term in terms(text))


@given(st.lists(st.sampled_from(["word ", "。", "字", "\n", ". ", "x" * 90, "😀", "\ud800", "，"])).map("".join))
def test_chunks_are_bounded_slices_that_lose_nothing(text):
    pieces = chunks(text, 12)
    assert all(piece in text and size(piece) <= 12 for piece in pieces)
    kept = iter("".join(pieces))
    assert all(character in kept for character in "".join(text.split()))


def test_chinese_chunks_end_at_sentences_and_overlap():
    text = "".join(f"这是关于退改签规定的第{n}句说明文字。" for n in range(100))
    first, second, *_ = chunks(text, 450)
    assert 300 <= len(first) <= 520
    assert first.endswith("。")
    overlap = len(first) - text.index(second)
    assert 0.10 <= overlap / len(first) <= 0.15


def test_sections_know_their_headings_and_pass_over_code():
    text = "# Fares\n## Refunds\nYes.\n```sh\n# a comment\n```\n## Bags\nOne.\n# Help\nCall."
    found = list(sections(text))
    assert [section.heading for section in found] == ["Fares > Refunds", "Fares > Bags", "Help"]
    assert "".join(section.text for section in found) == text
