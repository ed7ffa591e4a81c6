"""一个机票客服：工具、提示词、中间件，从上往下读即可。"""

from datetime import date, datetime
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from flights import Flights

from worktop import Agent, tool
from worktop.agent import Run, ToolError
from worktop.agent.middleware import (
    Limit,
    current_date,
    limits,
    pii,
    prompt_by,
    require_approval,
    require_login,
    stop_failing_tools,
)

ZONE = "Asia/Shanghai"
SYSTEM = """你是云杉航空的客服，用中文回答。航班、价格和订单只以工具的结果为准。
回答政策问题时注明出处，例如（《退票规定》）。用户说出长期偏好时，用 remember 记下来。"""


def is_vip(run):
    # 等级来自本次请求的 context：它不入库，模型看不到，也改不了。
    return run.context.get("tier") == "vip"


def flight_desk(model, engine, flights: Flights):
    # 1. 政策放进知识库。相关段落会自动出现在提问旁边，模型也可以用 find_policy 再查。
    for page in sorted(Path(__file__).with_name("policies").glob("*.md")):
        engine.knowledge.add(page.stem, page.read_text(encoding="utf-8"), title=page.stem)

    # 2. 工具是带类型的函数。run 参数由 agent 传入，不会出现在 schema 里。
    def search_flights(run: Run, origin: str, destination: str, day: date):
        """查询某天的航班、舱位、价格（元）和余票。

        Args:
            origin: 出发城市，如“北京”。
            destination: 到达城市。
        """
        return flights.search(origin, destination, day, is_vip(run)) or "这两个城市之间没有航班。"

    def compare_flights(run: Run, numbers: list[str], day: date):
        """按最低价从低到高比较几个航班。numbers 是航班号。"""
        cheapest = [offer for number in numbers for offer in flights.offers(number, day, is_vip(run))[:1]]
        if len(cheapest) < len(numbers):
            raise ToolError("有的航班号不存在，请先用 search_flights 查询。")
        return sorted(cheapest, key=lambda offer: offer["price"])

    def book_flight(
        run: Run,
        flight: str,
        day: date,
        passenger: str,
        cabin: Literal["经济舱", "超级经济舱", "公务舱", "头等舱"] = "经济舱",
    ):
        """订票。系统会先请用户确认。"""
        if day < datetime.now(ZoneInfo(ZONE)).date():
            raise ToolError("这个日期已经过去，请向用户确认出发日期。")
        order = flights.book(run.user, flight, day, cabin, passenger, is_vip(run))
        if order is None:
            raise ToolError("该用户订不到这个航班的这个舱位，请用 search_flights 查看可订的舱位。")
        run.update(orders=order["order_id"])  # state 随会话保存，模型看不到
        return order

    def list_orders(run: Run):
        """列出这位用户的订单。"""
        return flights.orders(run.user) or "没有订单。"

    def refund_order(run: Run, order_id: str):
        """退票，返回扣除手续费后的退款（元）。系统会先请用户确认。"""
        amount = flights.refund(run.user, order_id)
        if amount is None:
            raise ToolError("该用户没有这张可退的票，请用 list_orders 核对订单号。")
        return {"order_id": order_id, "refund": amount}

    def find_policy(run: Run, question: str):
        """查询退票、行李、宠物等政策，返回原文和出处。"""
        hits = run.engine.knowledge.search(question, k=2)
        return "\n\n".join(f"《{hit.title}》{hit.text}" for hit in hits) or "没有相关政策。"

    @tool(allow=lambda run: run.context.get("role") == "admin")  # 其他人看不到它，调用了也不会执行
    def delete_order(order_id: str):
        """永久删除一张订单。"""
        if not flights.delete(order_id):
            raise ToolError("没有这张订单，请核对订单号。")
        return "已删除。"

    # 3. 其余都是中间件，按列表顺序生效。
    return Agent(
        model,
        system=SYSTEM,
        tools=[search_flights, compare_flights, book_flight, list_orders, refund_order, find_policy, delete_order],
        ready_tools=["recall", "remember", "forget"],
        state={"orders": "append"},
        engine=engine,
        middleware=[
            pii("mask"),  # 身份证号、手机号在入库之前打码
            current_date(ZONE, "今天是 {:%Y-%m-%d}。"),
            prompt_by("tier", {"vip": "这位是贵宾会员：语气要格外亲切，并主动介绍公务舱和头等舱。"}),
            require_login("book_flight", "list_orders", "refund_order"),
            require_approval("book_flight", "refund_order", "delete_order"),
            stop_failing_tools(),
            limits(
                run={"default": Limit(model_calls=6), "vip": Limit(model_calls=15)},
                daily={"default": Limit(model_calls=300), "vip": Limit(model_calls=3000)},
                message="已达到使用上限，请稍后再试，或联系人工客服。",
            ),
        ],
    )
