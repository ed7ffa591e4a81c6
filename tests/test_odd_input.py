"""Input that once crashed a parser, lost text in it, or took it minutes."""

import json

import pytest

from support import CHAT, CLAUDE, RESPONSES
from worktop import InvalidInput
from worktop.agent.middleware.privacy import PATTERNS, ScrubbedStream, Scrubber
from worktop.context.results.tables import rows_of
from worktop.context.results.unwrap import unwrapped
from worktop.evaluation.suite import read_suite
from worktop.formats import FORMATS
from worktop.search.chunks import chunks


def relayed(api, events, hidden=()):
    given = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events) + b"data: [DONE]\n\n"
    reply = FORMATS[api].reader(FORMATS[api], {})
    reply.hidden = hidden
    return given, reply.feed(given) + reply.feed(b"") + reply.close()


def test_a_string_full_of_quotes_that_never_closes():
    assert unwrapped('{"out": "' + '\\"key\\", ' * 200_000 + "\n[clipped]") is None


def test_a_long_run_of_full_stops():
    assert "".join(chunks("." * 1_000_000, 300)) == "." * 1_000_000


def test_a_stream_that_cannot_be_followed_is_relayed_as_it_is():
    unopened = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
    ]
    odd_call = [{"choices": [{"delta": {"tool_calls": [{"index": 0, "function": "look"}]}}]}]
    for given, shown in (relayed(CLAUDE, unopened), relayed(CHAT, odd_call)):
        assert shown == given


@pytest.mark.parametrize("kind", [None, [], "\ud800", "a\n\nb"], ids=ascii)
def test_an_event_with_an_odd_type_is_renumbered_like_any_other(kind):
    call = {"type": "function_call", "name": "recall", "call_id": "c"}
    hidden = {"type": "response.output_item.added", "output_index": 0, "item": call}
    _, shown = relayed(RESPONSES, [hidden, {"type": kind, "sequence_number": 1}], ["recall"])
    assert json.loads(shown.split(b"\n\n")[0].removeprefix(b"data: ")) == {"type": kind, "sequence_number": 0}


@pytest.mark.parametrize(
    "text",
    ["repeat = " + "9" * 5_000, 'cases = [{name = "a", turns = [{say = "a", matches = "a{99999999999}"}]}]'],
    ids=["number", "pattern"],
)
def test_a_number_too_large_for_python_in_a_case_file(tmp_path, text):
    (path := tmp_path / "cases.toml").write_text(text)
    with pytest.raises(InvalidInput, match=r"cases\.toml"):
        read_suite(path)


def test_a_long_key_above_many_columns_is_written_once():
    text = json.dumps([{"k" * 5_000: dict.fromkeys(map(str, range(1_000)), 1)}] * 2)
    assert sum(len(row.text) for row in rows_of(text)) < len(text)


def test_a_scrubbed_stream_of_one_endless_word():
    shown = []
    stream = ScrubbedStream(Scrubber(PATTERNS, mask=False), shown.append)
    for piece in [*["abcd"] * 100_000, " ann@", "example.com", " ok"]:
        stream(piece)
    stream.flush()
    assert "".join(shown) == "abcd" * 100_000 + " [EMAIL] ok"
