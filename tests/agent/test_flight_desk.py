"""The example, judged by what its model receives."""

import json
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest

from support import CHAT, Provider, Reply, ToolCall, check, words
from support.formats import rough_count
from worktop import count_tokens
from worktop.agent import ScriptedModel

EXAMPLE = Path(__file__).parents[2] / "examples" / "flight_desk"
DAY = str(date.today() + timedelta(days=7))
SEARCH = ("search_flights", {"origin": "北京", "destination": "上海", "day": DAY})
BOOK = ("book_flight", {"flight": "YS1501", "day": DAY, "passenger": "旅客甲"})


class Desk:
    def __init__(self, engine):
        from desk import flight_desk
        from flights import Flights

        self.model, self.flights = ScriptedModel(default="好的。"), Flights()
        self.agent = flight_desk(self.model, engine, self.flights)

    def say(self, text, *script, user="u1", session="s", **context):
        """Approves whatever is asked."""
        self.model.script.extend(script)
        scope = {"session": session, "user": user, "context": context}
        result = self.agent.run_sync(text, **scope)
        if result.approvals:
            result = self.agent.resume_sync({one.id: "approve" for one in result.approvals}, **scope)
        return result

    def seen(self):
        return words(self.model.requests[-1])


@pytest.fixture
def desk(engine, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return Desk(engine)


def test_booking_waits_for_approval_and_a_refund_is_the_owners(desk):
    desk.model.script.append(BOOK)
    paused = desk.agent.run_sync("订 YS1501", session="s", user="u1")
    assert desk.flights.orders("u1") == []
    booked = desk.agent.resume_sync({paused.approvals[0].id: "approve"}, session="s", user="u1")
    refund = ("refund_order", {"order_id": booked.state["orders"][0]})
    assert desk.say("退票", refund, user="u2").calls[0][1].failed
    assert desk.say("退票", refund).calls[0][1].value["refund"] == 688
    assert desk.say("再退一次", refund).calls[0][1].failed


def test_comparing(desk):
    result = desk.say("哪个便宜？", ("compare_flights", {"numbers": ["YS1507", "YS1519"], "day": DAY}))
    assert [offer["price"] for offer in result.calls[0][1].value] == [640, 1120]


def test_only_an_admin_sees_or_runs_deletion(desk):
    delete = ("delete_order", {"order_id": desk.say("订票", BOOK).state["orders"][0]})
    desk.say("删掉订单", delete, role="user")
    assert "delete_order" not in words([request["tools"] for request in desk.model.requests])
    assert len(desk.flights.orders("u1")) == 1
    desk.say("删掉订单", delete, user="boss", role="admin")
    assert "delete_order" in words(desk.model.requests[-1]["tools"]) and desk.flights.orders("u1") == []


@pytest.mark.parametrize("vip", [False, True])
def test_vips_get_more_cabins_a_warmer_tone_and_higher_limits(desk, vip):
    tier = "vip" if vip else "basic"
    offers = desk.say("查航班", SEARCH, tier=tier).calls[0][1].text
    assert ("头等舱" in offers, "格外亲切" in desk.seen()) == (vip, vip)
    assert desk.say("订头等舱", ("book_flight", BOOK[1] | {"cabin": "头等舱"}), tier=tier).calls[0][1].failed is not vip
    assert ("上限" in desk.say("反复查", *[("list_orders", {})] * 8, tier=tier).text) is not vip


def test_policies_come_with_their_source(desk):
    result = desk.say("你好", ("find_policy", {"question": "经济舱退票手续费"}))
    assert result.calls[0][1].text.startswith("《退票规定》")
    desk.say("托运行李能带多少公斤？", session="other")
    assert "行李规定" in desk.seen() and "20 公斤" in desk.seen()


def test_a_short_preference_is_shown_and_not_the_profile(desk, engine):
    for n in range(40):
        engine.memory.of("u1").remember(f"档案{n}", f"第{n}项无关记录")
    fact = {"attribute": "回复风格", "value": "简短", "quote": "以后回复简短一点", "standing": True}
    desk.say("以后回复简短一点", ("remember", fact))
    desk.say("明天去上海", session="next")
    assert "简短" in desk.seen() and "无关记录" not in desk.seen()
    desk.say("明天去上海", session="next", user="u2")
    assert "简短" not in desk.seen()


def test_no_secret_is_anywhere(desk, tmp_path):
    desk.say("身份证11010519491231002X，手机13800138000，帮我订票", BOOK, api_key="sk-live-0123456789")
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("w.db*")).decode(errors="replace")
    for place in (json.dumps(desk.model.requests, ensure_ascii=False), stored):
        assert "帮我订票" in place
        assert not any(secret in place for secret in ("11010519491231002X", "13800138000", "sk-live"))


def test_after_200_turns_the_window_is_bounded_and_holds_the_first_order(desk):
    order = desk.say("帮我订 YS1501", BOOK, tier="vip").state["orders"][0]
    cities = [("北京", "广州"), ("上海", "成都"), ("广州", "北京"), ("上海", "北京")]
    for turn in range(199):
        origin, destination = cities[turn % 4]
        day = str(date.today() + timedelta(days=10 + turn))
        search = ("search_flights", {"origin": origin, "destination": destination, "day": day})
        desk.say(f"{day} {origin}飞{destination}多少钱？", search, f"{day} 有一班，经济舱有票。", tier="vip")
    assert max(map(count_tokens, desk.model.requests[::10])) < 8_000
    check(desk.model.requests[-1], CHAT, None, rough_count)
    assert order in desk.seen()
    assert len(desk.model.requests[-1]["messages"]) < 200


def test_one_command_chats_in_a_terminal():
    with Provider(Reply("", [ToolCall(*BOOK)]), "已为您出票。") as provider:
        command = [sys.executable, EXAMPLE / "chat.py", "openai:qwen-plus", "--base-url", provider.url + "/v1"]
        shown = subprocess.run(command, input="订票\ny\n", capture_output=True, encoding="utf-8", check=True).stdout
    assert "确认 book_flight" in shown and "已为您出票。" in shown
    assert "已出票" in words(provider.received[-1].body)
