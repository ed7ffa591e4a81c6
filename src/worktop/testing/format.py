"""What every wire format must do. Subclass `FormatContract` and give a registered name as the fixture `api`.

Override the fixture `samples` to add messages as the provider writes them, with attachments and reasoning.
"""

import copy
import json
from collections.abc import Iterator

import pytest

from worktop.engine import Engine, count_tokens
from worktop.errors import InvalidInput
from worktop.tokens import Counter
from worktop.wire import Call, CallResult, Form, Json, View, Wire, tool_name, wire_named

MODEL, SYSTEM = "gpt-4o", "You look up orders."
CALLS = [Call("call_1", "look_up", '{"order": "A-17"}'), Call("call_2", "look_up", '{"order": "订单 9"}')]
RESULTS = [CallResult("call_1", "Shipped on Monday."), CallResult("call_2", "已退款")]


def exchange(wire: Wire) -> list[Json]:
    return [wire.user_message("Where are they?"), *wire.reply("Looking.", CALLS), *wire.results(RESULTS)]


def request_of(wire: Wire, messages: list[Json]) -> Json:
    tool = wire.tool("look_up", "Finds an order.", {"type": "object", "properties": {"order": {"type": "string"}}})
    return {"model": MODEL} | wire.request(SYSTEM, messages, [tool])


def calls_in(views: list[View]) -> list[tuple[str, str, Json | None]]:
    return [(call.id, call.name, call.parsed()) for view in views for call in view.calls]


def results_in(views: list[View]) -> list[CallResult]:
    return [result for view in views for result in view.results]


def views_of(wire: Wire, request: Json) -> list[View]:
    return list(map(wire.view, wire.split(request)[1]))


class FormatContract:
    @pytest.fixture
    def wire(self, api: str) -> Wire:
        return wire_named(api)

    @pytest.fixture
    def samples(self) -> list[Json]:
        return []

    @pytest.fixture
    def messages(self, wire: Wire, samples: list[Json]) -> list[Json]:
        return exchange(wire) + samples

    @pytest.fixture
    def engine(self) -> Iterator[Engine]:
        with Engine(window=2_000, reserve=200, store="memory://") as engine:
            yield engine

    def test_what_it_writes_it_reads_back(self, wire: Wire) -> None:
        views = [wire.view(message) for message in json.loads(json.dumps(exchange(wire)))]
        assert list(dict.fromkeys(view.role for view in views)) == ["user", "assistant", "tool"]
        assert [view.text for view in views if view.text] == ["Where are they?", "Looking."]
        assert calls_in(views) == [(call.id, call.name, call.parsed()) for call in CALLS]
        assert results_in(views) == RESULTS

    def test_a_request_parts_into_its_prompt_tools_and_history(self, wire: Wire) -> None:
        request = request_of(wire, exchange(wire))
        system, history = wire.split(request)
        prompt = wire.system_text(request.get(wire.system_field or ""))
        assert prompt + "".join(wire.view(message).text for message in system) == SYSTEM
        assert list(history) == exchange(wire)
        assert [tool_name(tool) for tool in request["tools"]] in (["look_up"], [None])

    def test_a_malformed_message_is_invalid_input(self, wire: Wire) -> None:
        with pytest.raises(InvalidInput):
            wire.view({"unheard_of": 1})

    def test_an_edit_changes_what_it_names_and_leaves_the_original(self, wire: Wire, messages: list[Json]) -> None:
        for message in messages:
            view, before = wire.view(message), copy.deepcopy(message)
            form = Form(
                text="Shorter." if view.text else None,
                results={0: "[cleared]"} if view.results else {},
                arguments={0: "{}"} if view.calls else {},
            )
            (edited,) = map(wire.view, wire.apply(message, form))
            assert edited.text == (form.text or "")
            assert list(edited.results) == [
                *(r._replace(text="[cleared]") for r in view.results[:1]),
                *view.results[1:],
            ]
            assert list(edited.calls) == [*(c._replace(arguments="{}") for c in view.calls[:1]), *view.calls[1:]]
            assert (edited.role, edited.reasoning, edited.attachments) == (view.role, view.reasoning, view.attachments)
            assert message == before

    def test_an_edit_keeps_unknown_fields(self, wire: Wire, messages: list[Json]) -> None:
        for message in messages:
            form = Form(text="Shorter." if wire.view(message).text else None)
            assert wire.apply(message | {"x_trace": [7]}, form)[0].get("x_trace") == [7]

    def test_an_edit_can_drop_reasoning_and_attachments(self, wire: Wire, messages: list[Json]) -> None:
        for message in messages:
            left = wire.apply(message, Form(no_reasoning=True, no_attachments=True))
            assert not any(view.reasoning or view.attachments for view in map(wire.view, left))

    def test_no_part_of_a_request_counts_for_less_than_its_text(self, wire: Wire) -> None:
        text, counter = "word " * 300, Counter(MODEL, wire.api)
        reply = wire.reply("", [Call("call_1", "look_up", json.dumps({"order": text}))])
        for request in (
            wire.request(text, []),
            wire.request("", [wire.user_message(text)]),
            wire.request("", reply),
            wire.request("", wire.results([CallResult("call_1", text)])),
            wire.request("", [], [wire.tool("look_up", text, {})]),
        ):
            assert count_tokens({"model": MODEL} | request, api=wire.api) >= counter.text(text)

    def test_a_broken_history_is_repaired(self, wire: Wire, engine: Engine) -> None:
        broken = [*wire.reply("", CALLS), *wire.results([RESULTS[0], CallResult("call_9", "Stray.")])]
        request = request_of(wire, [wire.user_message("Hello"), *broken, wire.user_message("Well?")])
        views = views_of(wire, engine.fit(request, api=wire.api).request)
        assert [result.call_id for result in results_in(views)] == ["call_1", "call_2"]
        assert "Stray." in "".join(view.text for view in views)

    def test_a_long_conversation_fits_and_loses_nothing(self, wire: Wire, engine: Engine) -> None:
        messages: list[Json] = []
        for turn in range(20):
            call = Call(f"call_{turn}", "look_up", json.dumps({"order": turn}))
            rows = "\n".join(f"Parcel {turn}-{row} left the depot." for row in range(400 if turn == 5 else 20))
            messages += [wire.user_message(f"Where is order {turn}?"), *wire.reply("", [call])]
            messages += wire.results([CallResult(call.id, rows)])
            request = request_of(wire, copy.deepcopy(messages))
            fitted = engine.fit(request, api=wire.api, session="s")
            views = views_of(wire, fitted.request)
            assert count_tokens(fitted.request, api=wire.api) <= 1_800
            assert [call[0] for call in calls_in(views)] == [result.call_id for result in results_in(views)]
            assert request == request_of(wire, messages)
        assert len(views) < len(messages)
        assert engine.session("s").messages() == list(wire.items(request))

    def test_a_retracted_message_is_not_sent_again(self, wire: Wire, engine: Engine) -> None:
        request = request_of(wire, [*exchange(wire), wire.user_message("Thanks")])
        engine.fit(request, api=wire.api, session="s")
        engine.session("s").retract("#1")
        engine.session("s").retract(call_id="call_1")
        sent = json.dumps(engine.fit(request, api=wire.api, session="s").request)
        assert "Thanks" in sent
        assert "Where are they?" not in sent
        assert "Shipped" not in sent
