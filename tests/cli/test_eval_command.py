import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from support import APIS, Conversation, Failure, Provider, Reply, ToolCall
from worktop.evaluation.measures import Facts, RecordedStep, usefulness
from worktop.evaluation.runs import interval
from worktop.evaluation.suite import read_suite
from worktop.formats import Call, CallResult, View

ROOT = Path(__file__).parents[2]
RECORDED = '[[cases]]\nname = "订单"\nrecording = "对话.json"\n'
LIVE = 'model = "openai:gpt-4.1"\n[[cases]]\nname = "订单"\n[[cases.turns]]\nsay = "hi"\n'
DESK = '''
from worktop import Agent, Engine

def get_order(order_id: str) -> dict:
    """Look an order up."""
    return {{"order": order_id, "total": 1820, "lines": [{{"sku": n, "count": 1}} for n in range(9)]}}

def build(engine):
    engine.knowledge.add("refunds", "A refund arrives within 5 days.")
    return Agent("{model}", base_url="{url}/v1", tools=[get_order], engine=engine)

agent = build(Engine(store="sqlite:///own.db", reminder="Be brief."))
'''


def write(text, name="用例.toml"):
    Path(name).write_text(text.replace("\n", "\r\n\r\n"), "utf-8-sig", newline="")
    return name


def record(api="openai-chat"):
    """A long table, and much later a reply that quotes one of its rows."""
    rows = [f"Parcel P-{n:04} is at depot {n * 7919 % 1000}." for n in range(400)]
    talk = Conversation(api).user("My order is A-1042.").step("\n".join(rows)).chat(8, length=60)
    talk.reply("It is parcel P-0217.").user("Thanks.")
    Path("对话.json").write_text(json.dumps(talk.request()))


@pytest.fixture
def desk(cli):
    yield lambda provider, model="openai:gpt-4.1": Path("eval_desk.py").write_text(
        DESK.format(model=model, url=provider.url)
    )
    sys.modules.pop("eval_desk", None)


@pytest.mark.parametrize("api", APIS)
def test_recorded_cases_beside_sending_everything(cli, api):
    record(api)
    checked = '[[cases]]\nname = "checked"\nrecording = "对话.json"\nchecks = [{ from_call = 1, has = "a-1042" }]\n'
    run = cli("eval", write(f"[configurations.small]\nwindow = 1500\n{RECORDED}{checked}"), "--json").json()
    small, everything = run["figures"]["small"], run["figures"]["everything"]
    assert (small["success"], everything["success"]) == (0.5, 1)
    assert "lacks 0217" in run["outcomes"]["small"]["cases"]["订单"]["failures"][0]
    assert small["hit_rate"] < everything["hit_rate"]
    assert run["outcomes"]["small"]["configuration"] == {"window": 1500}
    replayed = cli("replay", "对话.json", "--window", 1500, "--json").json()["total"]
    assert (small["input_tokens"], everything["input_tokens"]) == (replayed["tokens"], replayed["full_tokens"])


def test_each_kind_of_window_check_can_fail(cli):
    record()
    checks = 'checks = [{ call = 1, has = "P-0001" }, { call = 2, lacks = "P-0001" }, { max_tokens = 100 }]'
    outcome = cli("eval", write(RECORDED + checks))
    for failure in ("call 1: the window lacks 'P-0001'", "call 2: the window has 'P-0001'", "more than 100"):
        assert failure in outcome.out


def test_a_regression_fails_until_it_is_mended_or_accepted(cli):
    record()

    def run(window, *options, more=""):
        return cli("eval", write(f"[configurations.mine]\nwindow = {window}\n{RECORDED}{more}"), *options)

    assert "no earlier run" in run(50_000).out
    assert run(50_000, more=RECORDED.replace("订单", "new") + 'checks = [{ has = "absent" }]').status == 0
    assert [run(1_500).status for _ in range(2)] == [1, 1]
    assert "Regression in mine: case '订单' now fails." in run(1_500).out
    assert [run(1_500, "--accept").status, run(1_500).status] == [0, 0]
    assert "cost rose by" in run(50_000).out
    assert len(Path("用例.runs.jsonl").read_text("utf-8").splitlines()) == 8


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (RECORDED + "checks = [{ hass = 'x' }]", "case '订单': checks[0]: Unknown field `hass`. Did you mean `has`?"),
        (RECORDED + "checks = [{ has = 1042 }]", "case '订单': checks[0].has: Expected `str | array`, got `int`."),
        (RECORDED + "checks = [{ has = '' }]", "case '订单': checks[0].has: It is blank."),
        (RECORDED + "checks = [{ call = 2 }]", "case '订单': checks[0]: A check needs"),
        (RECORDED + "checks = [{ call = 99, has = 'x' }]", "case '订单': checks[0].call: the recording has only 11"),
        (RECORDED.replace("对话", "gone"), "case '订单': recording: gone.json: No such file"),
        (RECORDED * 2, "case '订单': name: an earlier case"),
        (RECORDED + "[[cases]]\nrecording = 'x'", "case 2: Object missing required field `name`"),
        (RECORDED + "[configurations.a]\nwindwo = 1", "configuration 'a': Unknown setting 'windwo'. Did you mean"),
        (LIVE, "case '订单': None of the `turns` has a check"),
        (LIVE + "matches = '('", "case '订单': turns[0]: `matches` is not a regular expression"),
        (LIVE + "judge = 'kind'", "case '订单': turns[0].judge: the file names no `judge` model"),
        (
            LIVE.replace("model", "agent").replace("openai:gpt-4.1", "x.py:a") + "has = 'x'",
            "agent: x.py:a: there is no",
        ),
        ("cases = [", "not TOML"),
        ("", "there are no `cases`"),
    ],
)
def test_a_malformed_file_names_the_file_case_and_field(cli, text, error):
    record()
    line = cli("eval", write(text)).error()
    assert line.startswith("worktop: 用例.toml") and error in line
    assert not Path("用例.runs.jsonl").exists()


@pytest.mark.parametrize("target", ["build", "agent"])
@pytest.mark.parametrize("model", ["openai:gpt-4.1", "openai-responses:gpt-4.1", "anthropic:claude-sonnet-4-5"])
def test_live_cases_check_answers_and_calls(cli, desk, model, target):
    def script(order, answer):
        return [Reply(calls=[ToolCall("get_order", {"order_id": order})]), "The total is 1,820.", answer]

    with Provider(*script("A-1042", "In 5 days [1]."), *script("B-7777", "Never [9].")) as provider:
        desk(provider, model)
        suite = f"""agent = "eval_desk.py:{target}"
            [[cases]]
            name = "refund"
            [[cases.turns]]
            say = "Where is A-1042?"
            calls = [{{ name = "get_order", arguments = {{ order_id = "A-1042" }} }}]
            [[cases.turns]]
            say = "When does a refund arrive?"
            matches = '\\d days'
            lacks = "never"
            never_calls = "get_order"
        """
        run = cli("eval", write(suite), "--json").json()
    ours, theirs = run["figures"]["default"], run["figures"]["everything"]
    assert (ours["success"], ours["turns"], ours["hit_rate"]) == (1, 3, 1)
    assert (theirs["success"], theirs["hit_rate"]) == (0, 1 / 3)
    assert len(run["outcomes"]["everything"]["cases"]["refund"]["failures"]) == 3
    sent = [json.dumps(one.body) for one in provider.received]
    assert ours["input_tokens"] == sum(provider.count(one.body) for one in provider.received[:3]) and ours["cost"]
    assert "within 5 days" in sent[2] and "sku|count" in sent[2] and "sku|count" not in sent[5]
    assert ("Be brief." in sent[0]) == (target == "agent")
    assert cli("sessions", "list", "--store", "sqlite:///own.db").out == "No sessions.\n"


def test_a_judge_and_repeats(cli):
    verdicts = ["Kind enough.\nPASS", "It would not PASS. Rude.\n**FAIL**", "Hmm.", "PASS"]
    with Provider() as provider, Provider(*verdicts) as judge:
        head = f'base_url = "{provider.url}/v1"\njudge = {{ model = "openai:judge", base_url = "{judge.url}/v1" }}\n'
        outcome = cli("eval", write(f"{head}repeat = 2\n{LIVE}judge = 'It is kind.'"))
    assert "default: case '订单' failed in 1 of 2 trials" in outcome.out
    assert "Rude." in outcome.out and "neither PASS nor FAIL" in outcome.out
    assert "It is kind." in json.dumps(judge.received[0].body)


def test_a_run_keeps_away_from_real_stores_and_records_no_secret(cli):
    record()
    Path("worktop.toml").write_text(
        'store = "sqlite:///real.db"\nindex = "sqlite:///index.db"\nkeep_turns = 3\n[gateway]\nupstream_key = "SECRET"'
    )
    assert cli("eval", write(f'base_url = "http://me:SECRET@127.0.0.1/v1?key=SECRET"\n{RECORDED}')).status == 0
    recorded = Path("用例.runs.jsonl").read_text("utf-8")
    assert "SECRET" not in recorded and not list(Path().glob("*.db"))
    expected = {"base_url": "http://127.0.0.1/v1", "keep_turns": 3}
    assert json.loads(recorded)["outcomes"]["default"]["configuration"] == expected


def test_a_summariser_is_paid_for_and_is_no_part_of_the_baseline(cli):
    record()
    with Provider() as scribe:
        settings = f'summarizer = "{scribe.url}/v1#gpt-4.1"\nsummarize_every = 3'
        figures = cli("eval", write(f"[configurations.a]\n{settings}\n[configurations.b]\n{RECORDED}"), "--json").json()
    assert figures["figures"]["a"]["cost"] > figures["figures"]["b"]["cost"] == figures["figures"]["everything"]["cost"]


def test_approvals_are_decided_as_the_turn_says(cli, desk):
    from_user = Reply(calls=[ToolCall("get_order", {"order_id": "A-1"})])
    with Provider(from_user, "Done.", from_user, "Done.") as provider:
        desk(provider)
        with Path("eval_desk.py").open("a") as file:
            file.write("from worktop.agent.middleware import require_approval\n")
            file.write("agent.middleware.append(require_approval('get_order'))")
        turn = 'say = "Go"\napproval = "reject"\ncalls = ["get_order"]\nhas = "Done"'
        run = cli(
            "eval", write(f'agent = "eval_desk.py:agent"\n[[cases]]\nname = "a"\n[[cases.turns]]\n{turn}'), "--json"
        )
    assert run.json()["figures"]["default"]["success"] == 1
    assert "rejected" in json.dumps(provider.received[1].body)


def test_a_dead_endpoint_fails_the_run_and_is_not_recorded(cli):
    with Provider(*[Failure(401, "bad key")] * 2) as provider:
        line = cli("eval", write(f'base_url = "{provider.url}/v1"\n{LIVE}has = "OK"')).error()
    assert "no case ran to its end" in line and "bad key" in line
    assert not Path("用例.runs.jsonl").exists()


def test_hit_rate_and_waste_on_a_worked_example():
    used, unused = "order A-1042 costs 1820.00\n", "green wooden chairs await\n"
    messages = [View("user", "cost?"), View("tool", results=[CallResult("c", used + unused)])]
    reply = [View("assistant", "共1,820元，另收 9999 [1]", calls=[Call("c", "pay", '{"order_id": "A-1042"}')])]
    size = len("prompt") + 10 + 30 + len("cost?") + len(used + unused)
    step = RecordedStep("prompt", [("pay", 10), ("idle", 30)], messages, reply, tokens=size)
    assert usefulness([step], Facts()) == (4, 2, 30 + len(unused))
    later = step._replace(reply=[View("assistant", "The green wooden chairs.", calls=[Call("c", "idle", "")])])
    assert usefulness([step, later], Facts()).wasted_tokens == 10 + len(used)


def test_the_interval_is_wilsons():
    assert interval(1, 10) == pytest.approx((0.7225, 1), abs=1e-4)
    assert interval(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)


def test_the_example_and_the_manuals_samples(cli):
    shutil.copytree(ROOT / "examples", "examples")
    assert cli("eval", "examples/evaluation/cases.toml", "--json").json()["figures"]["large"]["success"] >= 0.5
    samples = re.findall(r"(?ms)^```toml suite\n(.*?)^```$", (ROOT / "docs" / "evaluation.md").read_text("utf-8"))
    assert [len(read_suite(Path(write(sample))).cases) for sample in samples] == [1, 1, 1]
