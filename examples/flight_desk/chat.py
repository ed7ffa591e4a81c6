"""在终端里和机票客服聊天。密钥从 OPENAI_API_KEY 或 ANTHROPIC_API_KEY 读取。"""

import argparse
import asyncio
import json
from contextlib import suppress
from pathlib import Path

from desk import flight_desk
from flights import Flights

from worktop import Engine
from worktop.agent import Model

DATABASE = Path(".worktop", "flights.db")


async def show(events):
    async for event in events:
        if event.kind == "text":
            print(event.text, end="", flush=True)
        elif event.kind == "tool_call":
            print(f"[{event.call.name}]", flush=True)
    print()
    return event.result


def confirm(approval):
    answer = input(f"确认 {approval.tool} {json.dumps(approval.arguments, ensure_ascii=False)}？(y/n) ")
    return "approve" if answer.strip().lower() in ("y", "yes", "是") else "reject"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="如 openai:qwen-plus 或 anthropic:claude-haiku-4-5")
    parser.add_argument("--base-url")
    parser.add_argument("--window", type=int, default=8_000)
    parser.add_argument("--user", default="guest")
    parser.add_argument("--session", default="flight-desk", help="用同一个名字可以接着上次聊")
    parser.add_argument("--role", default="user", choices=["user", "admin"])
    parser.add_argument("--tier", default="basic", choices=["basic", "vip"])
    args = parser.parse_args()
    scope = {"session": args.session, "user": args.user, "context": {"role": args.role, "tier": args.tier}}

    DATABASE.parent.mkdir(exist_ok=True)
    with Engine(window=args.window) as engine, asyncio.Runner() as loop, suppress(KeyboardInterrupt):
        agent = flight_desk(Model(args.model, base_url=args.base_url), engine, Flights(DATABASE))
        while True:
            try:
                if waiting := agent.approvals(args.session, user=args.user):  # 重启之后也还在
                    loop.run(show(agent.stream(decisions={one.id: confirm(one) for one in waiting}, **scope)))
                elif text := input("你：").strip():
                    loop.run(show(agent.stream(text, **scope)))
            except EOFError:
                break
            except Exception as error:
                print(f"出错了：{error}")


if __name__ == "__main__":
    main()
