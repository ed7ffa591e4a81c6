"""The report against the bill of a provider that caches as the real ones do."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import CHAT, CLAUDE, RESPONSES, Conversation, check, history
from support.caching import PromptCache
from support.formats import parts
from worktop import Engine, count_tokens
from worktop.formats import FORMATS

MINUTE, HOUR = 60, 3_600
SONNET = CLAUDE, "claude-sonnet-4-6"
MODELS = [
    SONNET,
    (CLAUDE, "claude-opus-4-6"),
    (CLAUDE, "claude-opus-5-5"),
    (CHAT, "claude-sonnet-4-6"),
    (CHAT, "gpt-4o"),
    (CHAT, "gpt-5.6"),
    (RESPONSES, "gpt-5.6"),
]
MARKER = {"type": "ephemeral"}


class Run:
    """One conversation, sent through the engine and also by a client that marks its last message."""

    def __init__(self, api, model, seed=0, lasts=None, **settings):
        self.now, self.api, self.reports = 1e9, api, []
        self.engine = Engine(**{"store": "memory://", "window": 200_000} | settings, clock=lambda: self.now)
        self.talk = Conversation(api, seed, model)
        self.talk.system = self.talk.prose(500)
        self.talk.user(self.talk.prose(600))
        self.ours, self.plain = (
            PromptCache(lambda request: count_tokens(request, api=api), lambda: self.now, lasts) for _ in range(2)
        )

    def call(self, after=0, observe=False, fields=(), **options):
        self.now += after
        request = self.talk.request(**dict(fields))
        self.fitted = self.engine.fit(request, session="s", api=self.api, **options)
        check(self.fitted.request, self.api)
        bill = self.ours.bill(self.fitted.request)
        self.plain.bill({"cache_control": MARKER} | request)
        self.reports.append(self.fitted.report)  # the estimate, from before any usage
        if observe:
            self.fitted.observe(bill.usage(self.api))
        return self.fitted

    def chat(self, gaps, **options):
        for gap in gaps:
            self.call(gap, **options)
            self.talk.chat(1, 80)
        return self

    def costs(self):
        return [sum(bill.units for bill in cache.bills) for cache in (self.ours, self.plain)]


@settings(max_examples=40)
@given(
    model=st.sampled_from(MODELS),
    seed=st.integers(0, 99),
    window=st.sampled_from([6_000, 200_000]),
    instructions=st.booleans(),
    gaps=st.lists(st.sampled_from([2, 2, 4 * MINUTE, 7 * MINUTE, 40 * MINUTE, 3 * HOUR]), min_size=8, max_size=16),
)
def test_the_estimates_are_within_3_percent_of_the_bill(model, seed, window, instructions, gaps):
    run = Run(*model, seed, window=window)
    for at, gap in enumerate(gaps):
        fitted = run.call(gap, instructions=f"It is {at} o'clock." if instructions else None)
        run.talk.advance(fitted.request)
    estimates = [sum(getattr(one, name) for one in run.reports) for name in ("cost_units", "full_cost_units")]
    assert estimates == pytest.approx(run.costs(), rel=0.03)


PACES = {
    "quick": [5] * 14,
    "ten minutes": [10 * MINUTE] * 14,
    "hours": [3 * HOUR] * 14,
    "bursts": [10 * MINUTE, 3, 3] * 6,
    "one pause": [5] * 6 + [10 * MINUTE] + [5] * 8,
    "one night": [5, 9 * HOUR] + [5] * 8,
    "speeding up": [3 * HOUR] * 12 + [5] * 6,
    "slowing down": [10 * MINUTE] * 8 + [3 * HOUR] * 6,
}


@pytest.mark.parametrize("pace", PACES)
@pytest.mark.parametrize("model", [SONNET, (RESPONSES, "gpt-5.6")], ids=str)
def test_it_costs_no_more_than_marking_the_last_message(model, pace):
    ours, plain = Run(*model).chat(PACES[pace], observe=True).costs()
    assert ours <= plain


@pytest.mark.parametrize(("pace", "seconds"), [("quick", 300), ("ten minutes", HOUR), ("bursts", HOUR), ("hours", 0)])
def test_the_lifetime_follows_the_pace(pace, seconds):
    run = Run(*SONNET).chat(PACES[pace])
    assert run.reports[-1].cache_seconds == seconds
    assert list(run.ours.bills[-1].written) == {300: ["5m"], HOUR: ["1h"], 0: []}[seconds]


def test_gpt_is_told_to_write_nothing_that_would_expire_unread():
    assert Run(RESPONSES, "gpt-5.6").chat(PACES["hours"]).ours.bills[-1].written == {}
    own = {"prompt_cache_options": {"ttl": "12h"}}
    run = Run(RESPONSES, "gpt-5.6").chat(PACES["hours"], fields=own)
    assert run.fitted.request["prompt_cache_options"] == {"ttl": "12h"}
    assert sum(report.cost_units for report in run.reports) == pytest.approx(run.costs()[0], rel=0.03)


@pytest.mark.parametrize(("lasts", "gap"), [(100, 200), (5 * HOUR, HOUR)], ids=["shorter", "longer"])
def test_usage_teaches_how_long_entries_last(lasts, gap):
    run = Run(CHAT, "gpt-4o", lasts=lasts).chat([gap] * 5, observe=True)
    estimated, billed = [one.cached_tokens for one in run.reports], [one.cached for one in run.ours.bills]
    assert estimated[1] != billed[1] and estimated[2:] == billed[2:]


@pytest.mark.parametrize("model", [SONNET, (CHAT, "claude-sonnet-4-6"), (RESPONSES, "gpt-5.6")], ids=str)
def test_reported_usage_replaces_the_estimate_and_is_stored(model, tmp_path):
    url = f"sqlite:///{tmp_path}/w.db"
    run = Run(*model, lasts=1, store=url).chat([10 * MINUTE] * 5, observe=True)
    bills = [(one.tokens, one.cached, pytest.approx(one.units, abs=0.1)) for one in run.ours.bills]
    with run.engine, Engine(store=url) as other:
        reports = [other.session("s").report(call) for call in range(1, 5)] + [run.engine.session("s").report(5)]
    assert [(one.reported_tokens, one.cached_tokens, one.cost_units) for one in reports] == bills
    assert run.fitted.report == reports[-1] and "as billed" in str(reports[-1])


def test_a_server_that_says_nothing_of_its_cache_leaves_the_estimate():
    fitted = Run(CHAT, "gpt-4o").chat([0]).call()
    before = fitted.report
    fitted.observe({"prompt_tokens": before.tokens})
    assert fitted.report == before and before.cached_tokens


def test_the_engines_choice_of_tools_leaves_the_baseline_alone():
    topics = ["weather", "invoice", "flight", "parcel", "recipe", "lyrics"]

    def reports(**settings):
        run = Run(*SONNET, **settings)
        run.talk.tools = [f"get_{topic}" for topic in topics]
        for topic in topics:
            run.talk.reply("Yes.").user(f"Get the {topic}.")
            run.call()
        return run.reports

    chosen, whole = reports(max_tools=1), reports()
    assert sum("tools" in (one.rewrite or "") for one in chosen) > 2
    assert [one.full_cost_units for one in chosen] == [one.full_cost_units for one in whole]


def test_an_added_tool_is_not_part_of_everything():
    added, bare = (Run(*SONNET, window=4_000).chat([0] * 16, add_tools=tools) for tools in (["recall"], []))
    assert added.fitted.added_tools
    assert [one.full_cost_units for one in added.reports] == [one.full_cost_units for one in bare.reports]


@pytest.mark.parametrize(("gap", "size", "rewritten"), [(5, 4_000, False), (HOUR, 4_000, True), (HOUR, 50_000, False)])
def test_a_cold_cache_brings_a_compaction_forward_but_only_past_the_working_size(gap, size, rewritten):
    run = Run(CLAUDE, "claude-opus-5-5", working_size=size)
    run.talk.chat(3, 300)
    assert not run.call().report.rewrite
    run.talk.chat(3, 300)
    assert bool(run.call(gap).report.rewrite) == rewritten


@pytest.mark.parametrize("model", [SONNET, (RESPONSES, "gpt-5.6")], ids=str)
def test_an_entry_beyond_the_look_back_is_still_read(model):
    run = Run(*model).chat([0])
    run.talk.chat(15, 5)
    run.call()
    assert run.ours.bills[1].cached == run.ours.bills[0].tokens and not run.plain.bills[1].cached


@pytest.mark.parametrize("marker", [MARKER, MARKER | {"ttl": "1h"}])
def test_automatic_caching_is_read_back_despite_instructions(marker):
    run = Run(*SONNET).chat([5] * 3, fields={"cache_control": marker}, instructions="Be brief.")
    assert run.ours.bills[2].cached > run.ours.bills[1].cached > 0.95 * run.ours.bills[0].tokens
    assert list(run.ours.bills[2].written) == [marker.get("ttl", "5m")]


@pytest.mark.parametrize("instructions", [None, "It is noon."])
@pytest.mark.parametrize(
    "closing", [{"content": "No lists.", "clear_at": "next_user_message"}, {"output_config": {"effort": "high"}}]
)
def test_the_marker_goes_ahead_of_a_closing_system_message(closing, instructions):
    talk = Conversation(CLAUDE, model="claude-opus-5-5")
    talk.user(talk.prose(900)).messages.append({"role": "system"} | closing)
    request = Engine(store="memory://").fit(talk.request(), session="s", instructions=instructions).request
    check(request, CLAUDE)
    sent = history(request)
    assert parts(sent[0]["content"])[-1]["cache_control"] == MARKER
    assert "cache_control" not in json.dumps(sent[1:])


def test_a_result_that_holds_the_instructions_is_not_marked():
    run = Run(CHAT, "claude-sonnet-4-6")
    for _ in range(4):
        run.talk.step(run.talk.prose(200), thinking="Next, the order.")
        run.call(instructions="Be brief.")
    assert run.ours.bills[3].cached > run.ours.bills[2].cached > run.ours.bills[1].cached


def test_cache_writes_and_thinking_are_counted():
    details = {"cached_tokens": 5, "cache_write_tokens": 70, "cache_write_tokens_details": {"ttl_12h_tokens": 30}}
    usage = FORMATS[RESPONSES].usage({"input_tokens": 90, "output_tokens": 1, "input_tokens_details": details})
    assert (usage.cached, usage.written, usage.written_long) == (5, 70, 30)
    gemini = FORMATS[CHAT].usage({"prompt_tokens": 90, "completion_tokens": 4, "total_tokens": 700})
    assert (gemini.output, gemini.reasoning) == (610, 606)
