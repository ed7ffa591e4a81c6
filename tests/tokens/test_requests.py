import base64
import copy
import io
import random
import struct
import wave

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worktop.tokens import Counter, count_tokens
from worktop.tokens.schemas import typescript

GPT = Counter("gpt-4o", "openai-chat")
RESPONSES = Counter("gpt-5", "openai-responses")
CLAUDE = Counter("claude-sonnet-4-5", "anthropic")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]}
TOOL = {"name": "weather", "description": "Today's weather.", "input_schema": SCHEMA}


def encoded(data):
    return base64.b64encode(data).decode()


def noise(size):
    return random.Random(0).randbytes(size)


def png(width, height):
    return encoded(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + b"\x08\x02" + noise(90_000))


def cost(counter, block):
    return counter.message({"role": "user", "content": [block]}) - counter.message({"role": "user", "content": []})


def test_a_request_is_the_sum_of_its_parts_and_is_left_unchanged():
    messages = [{"role": "user", "content": "Rain?"}, {"role": "assistant", "content": "Where?"}]
    request = {"model": "claude-sonnet-4-5", "system": "Be brief.", "tools": [TOOL], "messages": messages}
    before = copy.deepcopy(request)
    frame = CLAUDE.overhead({"system": "Be brief."})
    assert frame > CLAUDE.overhead({})
    assert count_tokens(request, api="anthropic") == frame + CLAUDE.tools([TOOL]) + sum(map(CLAUDE.message, messages))
    assert request == before


def test_the_layout_follows_the_model_across_wire_formats():
    routed = Counter("anthropic/claude-sonnet-4.5", "openai-chat")
    function = {"name": "weather", "description": "Today's weather.", "parameters": SCHEMA}
    assert routed.tools([{"type": "function", "function": function}]) == CLAUDE.tools([TOOL]) > 496
    call = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    use = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}
    assert routed.message({"role": "assistant", "tool_calls": [call]}) == CLAUDE.message({"content": [use]})


def test_absent_and_deferred_tools_cost_nothing():
    assert CLAUDE.tools([]) == 0
    assert CLAUDE.tools([TOOL, TOOL | {"defer_loading": True}]) == CLAUDE.tools([TOOL]) < CLAUDE.tools([TOOL, TOOL])


@pytest.mark.parametrize(
    ("counter", "option"),
    [
        (CLAUDE, {"tool_choice": {"type": "any"}}),
        (CLAUDE, {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        (CLAUDE, {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
        (GPT, {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "name": "place", "schema": SCHEMA}}}),
        (RESPONSES, {"instructions": "Answer in one word, and in the language of the question."}),
    ],
)
def test_options_that_add_to_the_prompt(counter, option):
    assert counter.overhead(option) > counter.overhead({}) + 10


def test_openai_reads_tools_as_typescript():
    schema = {
        "properties": {"legs": {"type": "array", "items": {"$ref": "#/$defs/Leg"}}, "cabin": {"enum": ["Y", "J"]}},
        "required": ["legs"],
        "$defs": {"Leg": {"properties": {"seats": {"type": "integer"}, "next": {"$ref": "#/$defs/Leg"}}}},
    }
    assert typescript("book", "Book.", schema) == (
        '// Book.\ntype book = (_: {\nlegs: {\nseats?: number,\nnext?: Leg,\n}[],\ncabin?: "Y" | "J",\n}) => any;\n\n'
    )


def test_definitions_that_multiply_are_not_written_out_for_ever():
    levels = {f"L{n}": {"properties": {key: {"$ref": f"#/$defs/L{n + 1}"} for key in "abcd"}} for n in range(20)}
    assert len(typescript("f", "", levels["L0"] | {"$defs": levels})) < 20_000


@pytest.mark.parametrize(
    ("model", "size", "detail", "tokens"),
    [
        ("gpt-4o", (1024, 1024), "high", 85 + 4 * 170),
        ("gpt-4o", (2048, 4096), "auto", 85 + 6 * 170),
        ("gpt-4o", (4096, 4096), "low", 85),
        ("gpt-5.4", (320, 320), "auto", 120),
        ("gpt-5.6", (3200, 3200), "auto", 12_000),
        ("gpt-5.6", (3200, 3200), "high", 3_000),
        ("claude-sonnet-4-5", (280, 281), "", 10 * 11),
        ("claude-sonnet-4-5", (4000, 4000), "", 1_568),
        ("claude-opus-4-7", (4000, 4000), "", 4_784),
    ],
)
def test_an_image_is_charged_by_its_pixels_in_every_format(model, size, detail, tokens):
    counter, url = Counter(model, "openai-chat"), f"data:image/png;base64,{png(*size)}"
    assert cost(counter, {"type": "image_url", "image_url": {"url": url, "detail": detail}}) == tokens
    assert cost(counter, {"type": "input_image", "image_url": url, "detail": detail}) == tokens
    image = {"type": "image", "source": {"type": "base64", "data": png(*size)}, "detail": detail}
    assert cost(counter, {"type": "tool_result", "content": [image]}) == tokens


@pytest.mark.parametrize(
    "url", ["https://example.com/a.png", "data:image/png;base64,图", png(0, 0), png(9, 9)[:16]], ids=len
)
def test_an_unreadable_image_gets_a_typical_size(url):
    assert cost(GPT, {"type": "image_url", "image_url": {"url": url}}) == 85 + 4 * 170


def test_a_pdf_is_charged_by_the_page_and_a_text_file_by_its_text():
    def document(data):
        return cost(CLAUDE, {"type": "document", "source": {"type": "base64", "data": encoded(data)}})

    head, page = b"%PDF-1.4 <</Type /Pages>>", b"<</Type /Page>>"
    assert document(head + page * 3) == 3 * document(head + page + noise(200_000)) > 4_500
    assert document("退款政策".encode() * 50) == CLAUDE.text("退款政策" * 50)


def test_audio_is_charged_by_the_second():
    file = io.BytesIO()
    with wave.open(file, "wb") as recording:
        recording.setparams((1, 2, 24_000, 0, "NONE", ""))
        recording.writeframes(bytes(2 * 24_000 * 5))
    block = {"type": "input_audio", "input_audio": {"data": encoded(file.getvalue()), "format": "wav"}}
    assert cost(GPT, block) == pytest.approx(50, abs=1)


def test_encrypted_reasoning_counts_for_what_it_holds():
    blob = encoded(noise(9_000))
    assert 1_500 < RESPONSES.message({"type": "reasoning", "encrypted_content": blob}) < GPT.text(blob) / 3
    assert 1_500 < cost(CLAUDE, {"type": "thinking", "thinking": "", "signature": blob}) < GPT.text(blob) / 3
    thought = "Seventeen times three is fifty-one."
    assert cost(CLAUDE, {"type": "thinking", "thinking": thought, "signature": blob[:300]}) == CLAUDE.text(thought)


def test_reasoning_sent_under_two_names_counts_once():
    plain = {"role": "assistant", "content": "51"}
    assert (
        GPT.message(plain | {"reasoning_content": "hello world", "reasoning": "hello world"}) == GPT.message(plain) + 2
    )


def test_an_unknown_block_counts_its_words_and_not_its_bytes():
    words = "a new kind of block " * 100
    assert cost(GPT, {"type": "new", "body": {"words": words}}) == pytest.approx(GPT.text(words), abs=10)
    assert cost(GPT, {"type": "new", "thought_signature": encoded(noise(9_000))}) == 0
    assert cost(GPT, {"type": "image_generation_call", "result": png(512, 512)}) == 85 + 170
    video = {"type": "video_url", "video_url": {"url": "data:video/mp4;base64," + encoded(noise(1_000_000))}}
    assert 500 < cost(GPT, video) < 5_000


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(), max_size=3), st.lists(st.tuples(st.text(), st.text()), max_size=3))
def test_an_openai_message_is_never_below_its_text(parts, calls):
    message = {
        "role": "assistant",
        "content": [{"type": "text", "text": part} for part in parts],
        "tool_calls": [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls],
    }
    floor = 4 + GPT.text("\n".join(["\n".join(parts), *map(" ".join, calls)]))
    for model in ("gpt-4", "gpt-4o", "gpt-5.6"):
        assert Counter(model, "openai-chat").message(message) >= floor


KEYS = """type role content text tool_calls function name arguments input output source data image_url url detail file
    thinking signature summary tools parameters properties required items enum anyOf $ref $defs default schema format
    system tool_choice response_format json_schema messages"""
TYPES = "message text tool_use tool_result thinking reasoning image image_url document file input_audio namespace array"
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(TYPES.split()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
    max_leaves=15,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(TYPES.split()), st.dictionaries(st.sampled_from(KEYS.split()), ANY_JSON, max_size=8))
def test_any_shape_can_be_counted(kind, fields):
    for counter in (GPT, CLAUDE):
        assert counter.message(fields | {"type": kind}) > 0
        assert counter.tools([fields, {"parameters": {"properties": {"a": fields}}}]) > 0
        assert counter.overhead(fields) > 0


def test_deep_nesting_does_not_overflow_the_stack():
    block = schema = {"type": "string"}
    for _ in range(5_000):
        block = {"type": "tool_result", "content": [block]}
        schema = {"type": "object", "properties": {"a": schema}}
    assert GPT.message({"role": "user", "content": [block]}) > 0
    assert GPT.tools([{"name": "f", "parameters": schema}]) > 0
