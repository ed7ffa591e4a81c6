import re

from server.harness import Client, long_talk
from support import Provider, words

SUMMARY = "实体与数字：正在安排行程\n偏好与约束：\n- 用户不吃花生\n- 用户只坐头等舱\n决定：无\n已完成：无\n待办：无"


def test_a_summary_reaches_the_provider_and_never_the_client(gateways, provider, api):
    with Provider(*[SUMMARY] * 20) as scribe:
        gateway = gateways(summarizer=f"{scribe.url}/v1#small")
        talk = long_talk(api, 0).reply("好的。").user("我不吃花生。").chat(30)
        client = Client(gateway, talk, stream=True)
        seen = client.send()
        assert gateway.engine.wait_for_summaries(20)
        talk.user("继续。").chat(30)
        assert "正在安排行程" not in seen.everything + client.send().everything
    sent = words(provider.received[-1].body)
    assert re.search(r"(?:实体与数字|numbers):\n- 正在安排行程\n.*:\n- #\d+ user: 我不吃花生。", sent)
    assert "头等舱" not in sent
    assert not provider.received[-1].refused
