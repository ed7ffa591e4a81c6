"""What every wire format must do. Subclass `FormatContract` and give a registered name as the fixture `api`.

Override the fixture `samples` to add messages as the provider writes them, with attachments and reasoning.
"""

import copy
import json
from collections.abc import Iterator

import pytest

from worktop.engine import Engine, count_tokens
from worktop.errors import InvalidInput
from worktop.formats import Call, CallResult, Format, Json, MessageEdit, View, format_named, tool_name
from worktop.tokens import Counter

MODEL, SYSTEM = "gpt-4o", "You look up orders."
CALLS = [Call("call_1", "look_up", '{"order": "A-17"}'), Call("call_2", "look_up", '{"order": "订单 9"}')]
RESULTS = [CallResult("call_1", "Shipped on Monday."), CallResult("call_2", "已退款")]


def exchange(fmt: Format) -> list[Json]:
    return [fmt.user_message("Where are they?"), *fmt.reply("Looking.", CALLS), *fmt.results(RESULTS)]


def request_of(fmt: Format, messages: list[Json]) -> Json:
    tool = fmt.tool("look_up", "Finds an order.", {"type": "object", "properties": {"order": {"type": "string"}}})
    return {"model": MODEL} | fmt.request(SYSTEM, messages, [tool])


def calls_in(views: list[View]) -> list[tuple[str, str, Json | None]]:
    return [(call.id, call.name, call.parsed()) for view in views for call in view.calls]


def results_in(views: list[View]) -> list[CallResult]:
    return [result for view in views for result in view.results]


def views_of(fmt: Format, request: Json) -> list[View]:
    return list(map(fmt.view, fmt.split(request)[1]))


class FormatContract:
    @pytest.fixture
    def fmt(self, api: str) -> Format:
        return format_named(api)

    @pytest.fixture
    def samples(self) -> list[Json]:
        return []

    @pytest.fixture
    def messages(self, fmt: Format, samples: list[Json]) -> list[Json]:
        return exchange(fmt) + samples

    @pytest.fixture
    def engine(self) -> Iterator[Engine]:
        with Engine(window=2_000, reserve=200, store="memory://") as engine:
            yield engine

    def test_what_it_writes_it_reads_back(self, fmt: Format) -> None:
        views = [fmt.view(message) for message in json.loads(json.dumps(exchange(fmt)))]
        assert list(dict.fromkeys(view.role for view in views)) == ["user", "assistant", "tool"]
        assert [view.text for view in views if view.text] == ["Where are they?", "Looking."]
        assert calls_in(views) == [(call.id, call.name, call.parsed()) for call in CALLS]
        assert results_in(views) == RESULTS

    def test_a_request_parts_into_its_prompt_tools_and_history(self, fmt: Format) -> None:
        request = request_of(fmt, exchange(fmt))
        system, history = fmt.split(request)
        prompt = fmt.system_text(request.get(fmt.system_field or ""))
        assert prompt + "".join(fmt.view(message).text for message in system) == SYSTEM
        assert list(history) == exchange(fmt)
        assert [tool_name(tool) for tool in request["tools"]] in (["look_up"], [None])

    def test_a_malformed_message_is_invalid_input(self, fmt: Format) -> None:
        with pytest.raises(InvalidInput):
            fmt.view({"unheard_of": 1})

    def test_an_edit_changes_what_it_names_and_leaves_the_original(self, fmt: Format, messages: list[Json]) -> None:
        for message in messages:
            view, before = fmt.view(message), copy.deepcopy(message)
            edit = MessageEdit(
                text="Shorter." if view.text else None,
                results={0: "[cleared]"} if view.results else {},
                arguments={0: "{}"} if view.calls else {},
            )
            (edited,) = map(fmt.view, fmt.apply(message, edit))
            assert edited.text == (edit.text or "")
            assert list(edited.results) == [
                *(r._replace(text="[cleared]") for r in view.results[:1]),
                *view.results[1:],
            ]
            assert list(edited.calls) == [*(c._replace(arguments="{}") for c in view.calls[:1]), *view.calls[1:]]
            assert (edited.role, edited.reasoning, edited.attachments) == (view.role, view.reasoning, view.attachments)
            assert message == before

    def test_an_edit_keeps_unknown_fields(self, fmt: Format, messages: list[Json]) -> None:
        for message in messages:
            edit = MessageEdit(text="Shorter." if fmt.view(message).text else None)
            assert fmt.apply(message | {"x_trace": [7]}, edit)[0].get("x_trace") == [7]

    def test_an_edit_can_drop_reasoning_and_attachments(self, fmt: Format, messages: list[Json]) -> None:
        for message in messages:
            left = fmt.apply(message, MessageEdit(no_reasoning=True, no_attachments=True))
            assert not any(view.reasoning or view.attachments for view in map(fmt.view, left))

    def test_no_part_of_a_request_counts_for_less_than_its_text(self, fmt: Format) -> None:
        text, counter = "word " * 300, Counter(MODEL, fmt.api)
        reply = fmt.reply("", [Call("call_1", "look_up", json.dumps({"order": text}))])
        for request in (
            fmt.request(text, []),
            fmt.request("", [fmt.user_message(text)]),
            fmt.request("", reply),
            fmt.request("", fmt.results([CallResult("call_1", text)])),
            fmt.request("", [], [fmt.tool("look_up", text, {})]),
        ):
            assert count_tokens({"model": MODEL} | request, api=fmt.api) >= counter.text(text)

    def test_a_broken_history_is_repaired(self, fmt: Format, engine: Engine) -> None:
        broken = [*fmt.reply("", CALLS), *fmt.results([RESULTS[0], CallResult("call_9", "Stray.")])]
        request = request_of(fmt, [fmt.user_message("Hello"), *broken, fmt.user_message("Well?")])
        views = views_of(fmt, engine.fit(request, api=fmt.api).request)
        assert [result.call_id for result in results_in(views)] == ["call_1", "call_2"]
        assert "Stray." in "".join(view.text for view in views)

    def test_a_long_conversation_fits_and_loses_nothing(self, fmt: Format, engine: Engine) -> None:
        messages: list[Json] = []
        for turn in range(20):
            call = Call(f"call_{turn}", "look_up", json.dumps({"order": turn}))
            rows = "\n".join(f"Parcel {turn}-{row} left the depot." for row in range(400 if turn == 5 else 20))
            messages += [fmt.user_message(f"Where is order {turn}?"), *fmt.reply("", [call])]
            messages += fmt.results([CallResult(call.id, rows)])
            request = request_of(fmt, copy.deepcopy(messages))
            fitted = engine.fit(request, api=fmt.api, session="s")
            views = views_of(fmt, fitted.request)
            assert count_tokens(fitted.request, api=fmt.api) <= 1_800
            assert [call[0] for call in calls_in(views)] == [result.call_id for result in results_in(views)]
            assert request == request_of(fmt, messages)
        assert len(views) < len(messages)
        assert engine.session("s").messages() == list(fmt.messages(request))

    def test_a_retracted_message_is_not_sent_again(self, fmt: Format, engine: Engine) -> None:
        request = request_of(fmt, [*exchange(fmt), fmt.user_message("Thanks")])
        engine.fit(request, api=fmt.api, session="s")
        engine.session("s").retract("#1")
        engine.session("s").retract(call_id="call_1")
        sent = json.dumps(engine.fit(request, api=fmt.api, session="s").request)
        assert "Thanks" in sent
        assert "Where are they?" not in sent
        assert "Shipped" not in sent
