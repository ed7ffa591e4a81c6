import gzip
import json
from pathlib import Path

import pytest

from support import APIS, Conversation
from worktop import InvalidInput, system_prompt
from worktop.lint import lint
from worktop.settings import Settings

DATA = Path(__file__).parents[3] / "shared" / "data"
GOOD = "You are a shop's support agent. Help customers with orders. Never guess a price. Reply in plain text."
KEY = "sk-proj-" + "a1B2c3D4" * 4


def tool(name, description, **properties):
    return {"name": name, "description": description, "input_schema": {"type": "object", "properties": properties}}


def request(system=GOOD, said="hello", **fields):
    body = {"model": "claude-sonnet-4-5", "max_tokens": 500, "system": system}
    return body | {"messages": [{"role": "user", "content": said}]} | fields


def rules(body, **settings):
    return [finding.rule for finding in lint(body, settings=Settings(**settings))]


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        ("The current time is 2027-01-02 14:05:09.", ["prefix-time"]),
        ("Today is Saturday, January 2, 2027.", ["prefix-time"]),
        ("Today's date: 2 January 2027", ["prefix-time"]),
        ("Generated 2027-01-02T14:05:09.120331", ["prefix-time"]),
        ("当前时间：2027年1月2日", ["prefix-time"]),
        ("User ID: 88213", ["prefix-user"]),
        ("The user's email is ann@corp.org.", ["prefix-user"]),
        ("You are talking to Ann.", ["prefix-user"]),
        ("用户姓名：张三，金卡会员", ["prefix-user"]),
        ("Refunds changed on 2026-03-01. We are open 09:00-17:00. Write to help@shop.com.", []),
        ("Write times as 2024-05-15T15:00:00. For example, user id: sara_doe_496.", []),
        ("Ask for the user id. You are talking to customers. 用户的姓名是必须核对的内容。", []),
    ],
)
def test_what_changes_does_not_belong_in_the_prefix(addition, expected):
    assert rules(request(f"{GOOD}\n{addition}")) == expected


def test_missing_parts_are_named():
    (finding,) = lint(request("You are a helpful assistant."), settings=Settings())
    assert finding.problem == "It states no goal, no constraints, no output format."
    assert rules(request("你是航空公司的客服，负责改签。不要猜测票价。回答要简洁。")) == []


def test_length_goes_by_the_window():
    assert rules(request(GOOD * 30), window=2_000) == ["prompt-length"]
    assert rules(request(GOOD * 30), window=8_000) == []
    assert rules(request(GOOD * 300)) == ["prompt-length"]


def test_tools():
    order = {"type": "string", "description": "Such as A-1042."}
    tools = [
        tool("get_order", "Get the status of an order.", id=order, unit={"enum": ["kg", "lb"]}),
        tool("get_user", "Get the details of a user.", id={"type": "string"}),
        tool("order_status", "Gets an order's status."),
        tool("helper", "A tool to process data."),
        tool("chuli", "处理相关数据"),
        tool("chaxun", "查询订单"),
        {"type": "web_search_20250305", "name": "web_search"},
    ]
    assert [(one.rule, one.where) for one in lint(request(tools=tools), settings=Settings())] == [
        ("tool-parameters", "tool get_user"),
        ("tool-vague", "tool helper"),
        ("tool-vague", "tool chuli"),
        ("tool-overlap", "tool order_status"),
    ]


def test_many_tools_are_fine_once_they_are_narrowed():
    tools = [tool(f"t{n}", f"Open locker {n}.") for n in range(21)]
    assert rules(request(tools=tools)) == ["tool-count"]
    assert rules(request(tools=tools), max_tools=8) == rules(request(tools=tools[:20])) == []


def test_reserve():
    assert rules(request(max_tokens=None)) == rules(request(), reserve=0) == ["reserve"]
    assert rules(request(max_tokens=None), reserve=500) == []


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        (f"密钥{KEY}请保存", True),
        ("AKIA" + "Q7ZK4M2PLW9RT3VB", True),
        ("postgres://app:" + "k9!vRq2m@db/shop", True),
        ('{"password": "' + 'hunter2hunter"}', True),
        ("我的密码是" + "Zq81mmx0p", True),
        ("-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEow" * 8, True),
        ("api_key = os.environ['KEY1'], password = hash_sha256(raw), sk-your-key-here-1234567890", False),
        ("commit 9fceb02d0ae598e95dc970b74767f19372d61af8, postgres://user:password@localhost:5432", False),
        ("task-management-system-version-2-final, the password is required", False),
    ],
)
def test_secrets(text, is_secret):
    assert rules(request(said=text)) == ["secret"] * is_secret


@pytest.mark.parametrize("api", APIS)
def test_the_command_names_the_place_and_never_the_secret(cli, api):
    talk = Conversation(api, system=GOOD, tools=["lookup"]).user("hello").step(f"token: {KEY}")
    Path("请求.jsonl").write_text("\r\n\r\n".join([json.dumps(talk.request())] * 3), "utf-8-sig")
    outcome = cli("lint", "请求.jsonl", "--ignore", "tool-vague", "--ignore", "tool-parameters")
    assert outcome.status == 1
    assert outcome.out.count("[secret]") == outcome.out.count("Fix:") == 1
    assert "line 1 (and 2 more)" in outcome.out and KEY[8:] not in outcome.out


def test_a_prompt_file_and_bad_input(cli):
    Path("提示.md").write_text(GOOD, "utf-16")
    assert cli("lint", "提示.md")[:2] == (0, "Nothing to fix.\n")
    Path("hint.json").write_text(json.dumps(request(max_tokens=None)))
    assert [finding["level"] for finding in cli("lint", "hint.json", "--json").json()] == ["hint"]
    Path("bad.json").write_text(json.dumps(request(tools=[3])))
    assert "bad.json: tools[0]: expected an object" in cli("lint", "bad.json").error()
    assert "'secrets' is not one of" in cli("lint", "提示.md", "--ignore", "secrets").error()
    assert "there is no file" in cli("lint", "gone.py:agent").error()


def test_an_agent(cli):
    Path("linted_app.py").write_text(
        "from worktop import Agent\n"
        "def cancel(order_id: str): ...\n"
        f"agent = Agent('openai:gpt-4.1', system={GOOD!r}, tools=[cancel])\n"
    )
    outcome = cli("lint", "linted_app.py:agent", "--json")
    assert [finding["rule"] for finding in json.loads(outcome.out)] == ["tool-vague", "tool-parameters"]
    assert not Path(".worktop").exists()
    assert "has no missing" in cli("lint", "linted_app.py:missing").error()


def test_the_builder_writes_in_the_language_of_its_parts():
    prompt = system_prompt(role="航空客服", goal="改签", constraints=["先确认", "别猜"], output="三句以内")
    assert prompt == "# 角色\n航空客服\n\n# 目标\n改签\n\n# 约束\n- 先确认\n- 别猜\n\n# 输出格式\n三句以内"
    assert (
        rules(request(prompt)) == rules(request(system_prompt(role="a", goal="b", constraints="c", output="d"))) == []
    )
    with pytest.raises(InvalidInput, match="constraints"):
        system_prompt(role="a", goal="b", constraints=[], output="d")


@pytest.mark.skipif(not DATA.exists(), reason="needs the public recordings")
@pytest.mark.parametrize("name", ["support", "coding", "mcp"])
def test_it_is_quiet_on_published_prompts(name):
    with gzip.open(DATA / f"{name}.jsonl.gz") as file:
        prompts = {json.loads(line)["messages"][0]["content"] for line in file}
    for prompt in prompts:
        found = [one.rule for one in lint(request(prompt), settings=Settings()) if one.level == "warning"]
        assert found == ["prefix-time"] * ("The current time is" in prompt)
