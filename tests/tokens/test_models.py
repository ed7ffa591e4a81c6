import pytest

from worktop.tokens import Model, cached_tokens, input_tokens, model_facts


@pytest.mark.parametrize(
    "name",
    [
        "claude-sonnet-4-5",
        "claude-sonnet-4-5-20250929",
        "anthropic/claude-sonnet-4.5",
        "anthropic:Claude-Sonnet-4-5",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "claude-sonnet-4-5@20250929",
    ],
)
def test_every_hosts_spelling_finds_the_model(name):
    model = model_facts(name)
    assert (model.name, model.window, model.cache_marker) == (name, 200_000, "cache_control")
    assert (model.input_price, model.output_price) == pytest.approx((3e-6, 15e-6))
    assert (model.cache_read, model.cache_write) == (0.1, 1.25)


@pytest.mark.parametrize(
    "name", ["", "house-model", "/", ":", "模型\ud800", "gpt-", "x" * 100_000, "deepseek-r1:7b"], ids=len
)
def test_an_unknown_model_gets_defaults(name):
    assert model_facts(name) == Model(name, window=None, input_price=None, cache_read=0.1, cache_write=1.0)


@pytest.mark.parametrize(
    ("before", "since"),
    [
        ("claude-opus-5", "claude-opus-5-5"),
        ("claude-sonnet-4-20250514", "claude-sonnet-6"),
        ("claude-3-5-haiku-latest", "claude-haiku-latest"),
        ("claude-fable-5", "claude-fable-5-1"),
        ("gpt-6.1-sol", "gpt-6.2-astra"),
    ],
)
def test_reasoning_is_bound_from_a_version_on(before, since):
    assert not model_facts(before).binds_reasoning
    assert model_facts(since).binds_reasoning


@pytest.mark.parametrize("name", ["me/Qwen3.5-27B-Claude-4.6-Opus-Reasoning-Distilled", "gemma-3-12b-claude-distill"])
def test_an_open_model_named_after_its_teacher_is_not_claude(name):
    model = model_facts(name)
    assert (model.window, model.cache_marker, model.binds_reasoning) == (None, None, False)


def test_claudes_cache_minimum_goes_by_tier_and_version():
    names = ["opus-4-1", "opus-4-6", "opus-4-7", "opus-4-8", "opus-5", "sonnet-5", "sonnet-5-5", "haiku-4-5"]
    minimums = [model_facts(f"claude-{name}").cache_minimum for name in names]
    assert minimums == [1024, 4096, 2048, 1024, 512, 1024, 512, 4096]


def test_openais_input_cap_and_cache_rules():
    old, middle, new = map(model_facts, ("gpt-4o-2024-08-06", "openai/gpt-5", "gpt-5.6"))
    assert (old.window, old.max_input, old.cache_read, old.cache_marker) == (128_000, None, 0.5, None)
    assert (middle.window, middle.max_input, middle.cache_write) == (400_000, 272_000, 1.0)
    assert (new.max_input, new.cache_write, new.cache_marker) == (922_000, 1.25, "prompt_cache_breakpoint")


def test_gaps_in_the_price_list_are_filled():
    assert model_facts("dashscope/qwen-plus-latest").window == 997_952
    assert model_facts("deepseek-chat").window == 131_072


@pytest.mark.parametrize(
    ("api", "usage"),
    [
        ("anthropic", {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}),
        ("anthropic", {"input_tokens": 0, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 40}),
        ("openai-responses", {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}}),
        ("openai-chat", {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}}),
        ("openai-chat", {"prompt_tokens": 100, "prompt_tokens_details": None, "prompt_cache_hit_tokens": 60}),
    ],
)
def test_usage_is_read_as_each_provider_reports_it(api, usage):
    assert (input_tokens(usage, api), cached_tokens(usage, api)) == (100, 60)


@pytest.mark.parametrize("api", ["anthropic", "openai-chat", "openai-responses"])
@pytest.mark.parametrize("value", [None, 0, -1, "7", True])
def test_usage_without_a_real_count_gives_none(api, value):
    for usage in (value, {"input_tokens": value, "prompt_tokens": value}):
        assert (input_tokens(usage, api), cached_tokens(usage, api)) == (None, 0)


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("gemini-2.5-pro", 1_048_576),
        ("gemini-3.1-pro-preview", 1_048_576),
        ("gemini-pro-latest", 1_048_576),
        ("mistral-medium-latest", 262_144),
        ("mistral-small-latest", 262_144),
        ("glm-4.6", 200_000),
        ("z-ai/glm-4.5", 128_000),
        ("qwen3-max-2026-01-23", 258_048),
        ("qwen-plus-2025-04-28", 129_024),
        ("openai/gpt-4o:nitro", 128_000),
        ("ft:gpt-4o-2024-08-06:acme::x1", 128_000),
        ("deepseek-r1:latest", None),
        ("codestral:22b-v0.1-q4_0", None),
        ("glm-4.7:q8_0", None),
        ("ollama/codestral", None),
    ],
)
def test_a_hosted_model_has_a_window_and_ollamas_has_none(name, window):
    assert model_facts(name).window == window
