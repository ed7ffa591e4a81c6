"""Lost edit texts and lost needs, on recordings small enough to count by eye."""

import json
from pathlib import Path

import pytest

from support import APIS, Conversation, ToolCall, history
from worktop.evaluation.conversations import read_conversations
from worktop.evaluation.losses import losses
from worktop.evaluation.suite import Need

SOURCE = 'def fare(km):\n    if km > 40:\n\n        return "far"\n    return "near"'
OLD = '    if km > 40:\n\n        return "far"'
HUNK = '     if km > 40:\n\n-        return "far"\n+        return "long"\n'
CASE = '[[cases]]\nname = "fares"\nrecording = "run.json"\n'


def listing(form):
    return "\n".join(form.format(at, line) for at, line in enumerate(SOURCE.split("\n"), 9))


def editing(read=SOURCE, arguments=None, api="openai-chat", between=0):
    talk = Conversation(api).user("Mend the fares.").step(read, tool="read_file")
    for _ in range(between):
        talk.step(talk.prose(200))
    edit = ToolCall("edit", arguments or {"path": "fares.py", "old_string": OLD, "new_string": "pass"}, "e1")
    return talk.reply(calls=[edit]).results(("e1", "Edited."))


def saved(talk):
    Path("run.json").write_text(json.dumps(talk.request()))
    return read_conversations(Path("run.json"))[0]


def with_results(conversation, text):
    """Windows in which each result is `text`."""
    for request in conversation.requests():
        yield request | {"messages": [m | {"content": text} if m["role"] == "tool" else m for m in history(request)]}


@pytest.mark.parametrize(
    "arguments",
    [
        {"old_str": OLD, "new_str": ""},
        {"edits": [{"oldText": OLD, "newText": ""}, {"oldText": "never read", "newText": ""}]},
        {"input": f"*** Begin Patch\n*** Update File: fares.py\n@@ def fare(km):\n{HUNK}*** End Patch"},
        {"patch": f"--- a/fares.py\n+++ b/fares.py\n@@ -2,3 +2,3 @@\n{HUNK}--- a/other.py\n+++ b/other.py\n"},
        {"diff": f"<<<<<<< SEARCH\n{OLD}\n=======\npass\n>>>>>>> REPLACE"},
    ],
)
def test_each_kind_of_edit_is_found(cli, arguments):
    conversation = saved(editing(arguments=arguments))
    found = losses(conversation, with_results(conversation, "[left out]"))
    assert (found.edits, found.lost_edits) == (1, [(2, OLD)])


@pytest.mark.parametrize(
    ("shown", "kept"),
    [
        (SOURCE, True),
        *((listing(form), True) for form in ("{:6}\t{}", "{:4}→{}", "{}: {}", "{}:{}", "{:3} | {}")),
        (json.dumps({"content": listing("{}\t{}")}), True),
        (f"#3 write {json.dumps({'content': SOURCE})}", True),
        (SOURCE.replace("        ", "    "), False),
        (SOURCE.replace("\n\n", "\n"), False),
    ],
)
def test_an_edit_needs_its_text_to_the_last_space(cli, shown, kept):
    conversation = saved(editing(listing("{:6}\t{}")))
    found = losses(conversation, with_results(conversation, shown))
    assert (found.edits, len(found.lost_edits)) == (1, not kept)


def test_a_need_counts_at_each_call_of_its_span_once_it_has_been_stated(cli):
    conversation = saved(Conversation().user("Deploy.").step('{"deploy": "FAILED", "cause": "no quota"}').chat(3))
    needs = [
        Need(name="respelt", quotes=['"deploy": "failed"']),
        Need(name="either", quotes=["no quota", "Deploy."], to_call=2),
        Need(name="both", quotes=[["failed", "no quota"]], from_call=4),
    ]
    found = losses(conversation, with_results(conversation, "deploy=FAILED"), needs)
    assert (found.needs, found.lost_needs) == (4 + 2 + 2, [(4, "both"), (5, "both")])


@pytest.mark.parametrize("api", APIS)
def test_losses_are_reported_and_a_rise_is_a_regression(cli, api):
    long = SOURCE + "".join(f"\n    # line {at} of the notes on fares" for at in range(600))
    saved(editing(long, {"old_string": long}, api, between=3))
    need = f"needs = [{{ name = 'the code', quotes = [{json.dumps(long)}], from_call = 5 }}]"

    def run(window, *options):
        Path("cases.toml").write_text(f"[configurations.mine]\nwindow = {window}\nworking_size = 50_000\n{CASE}{need}")
        return cli("eval", "cases.toml", *options)

    figures = run(100_000, "--json").json()["figures"]
    assert {(one["lost_edits"], one["lost_needs"]) for one in figures.values()} == {(0, 0)}
    outcome = run(2_000)
    assert outcome.status == 1
    heading, now, before, _ = (line.split() for line in outcome.out.splitlines()[:4])
    assert (heading[-4:], now[-2:], before[-2:]) == (["edits", "lost", "needs", "lost"], ["100%"] * 2, ["0%"] * 2)
    for line in ("lost edits rose from 0% to 100%", "lost needs rose from 0% to 100%", "call 5: the need 'the code'"):
        assert line in outcome.out


def test_a_run_recorded_before_these_measures_is_still_compared(cli):
    saved(editing())
    Path("cases.toml").write_text(CASE)
    assert cli("eval", "cases.toml", "--json").json()["figures"]["default"]["lost_needs"] is None
    run = json.loads(Path("cases.runs.jsonl").read_text())
    for outcome in run["outcomes"].values():
        case = outcome["cases"]["fares"]
        del case["lost"]
        case["tally"] = {name: n for name, n in case["tally"].items() if not name.endswith(("edits", "needs"))}
    Path("cases.runs.jsonl").write_text(json.dumps(run))
    assert "Nothing is worse" in cli("eval", "cases.toml").out


@pytest.mark.parametrize(
    ("need", "error"),
    [
        ("quotes = ['absent']", "needs[0].quotes: the recording has none"),
        ("quotes = ['Edited'], to_call = 2", "needs[0].quotes: the recording has none"),
        ("quotes = ['fares'], from_call = 9", "needs[0].from_call: the recording has only 3 calls"),
        ("quotes = ['fares'], from_call = 3, to_call = 2", "needs[0]: `to_call` is before `from_call`"),
        ("quotes = ['?!']", "needs[0]: Each of the `quotes` needs a word"),
        ("quotes = []", "needs[0]: Each of the `quotes` needs a word"),
    ],
)
def test_a_mistaken_need_is_refused(cli, need, error):
    saved(editing())
    Path("cases.toml").write_text(f"{CASE}needs = [{{ name = 'n', {need} }}]")
    assert error in cli("eval", "cases.toml").error()
