import gzip
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from worktop.errors import MissingExtra, SettingsError, WorktopError
from worktop.tokens import Counter, vocabulary

GPT = Counter("gpt-4o", "openai-chat")
CHINESE = (
    "您好，我想把下周三从上海飞往北京的航班改到周五上午，请问需要支付多少手续费？如果没有合适的航班，我希望全额退款。"
)


def count(model, text):
    return Counter(model, "openai-chat").text(text)


def test_the_vocabulary_is_o200k():
    assert GPT.text("") == 0
    assert GPT.text("hello world") == 2
    assert vocabulary._encode("hello world") == [24912, 2375]


def test_a_damaged_vocabulary_is_refused(tmp_path):
    path = tmp_path / "o200k.gz"
    path.write_bytes(gzip.compress(b"IQ== 0\n"))
    with pytest.raises(WorktopError, match="hash"):
        vocabulary._load_o200k(str(path))


def test_counting_long_text_in_pieces_changes_nothing():
    words = ["it's", "Order", "1234567", " ", "  ", "\n", "\n\n", ", ", ".", "/", '"', "航班", "，", "é", "_id", "🙂"]
    text = "".join(random.Random(0).choices(words, k=40_000))
    assert GPT.text(text) == len(vocabulary._encode(text))


@pytest.mark.parametrize("model", ["gpt-4o", "claude-opus-5", "deepseek-chat"])
@pytest.mark.parametrize("unit", [" ", "\n", "a", "7", "=", "改签航班", "\ud800", "<|endoftext|>"], ids=ascii)
def test_floods_and_odd_characters_are_counted_in_proportion(model, unit):
    assert count(model, unit * 40_000) == pytest.approx(4 * count(model, unit * 10_000), rel=0.05)
    assert count(model, unit) > 0


def test_a_million_spaces():
    assert 5_000 < GPT.text(" " * 1_000_000) < 10_000


def test_a_special_token_is_ordinary_text():
    assert GPT.text("<|endoftext|>") > 1


def test_chinese_is_dear_for_claude_and_cheap_for_chinese_models():
    counts = [count(model, CHINESE) for model in ("deepseek-chat", "qwen-plus", "gpt-4o", "claude-sonnet-4-5")]
    assert counts == sorted(set(counts))
    assert 0.45 < counts[0] / len(CHINESE) < 0.7
    assert 0.9 < counts[-1] / len(CHINESE) < 1.3


def test_claudes_newer_vocabulary_costs_more_in_english_only():
    english = "Please move my flight to Friday morning, and tell me whether there is anything to pay."
    assert count("claude-opus-4-7", english) > 1.2 * count("claude-opus-4-6", english)
    assert count("claude-opus-4-7", CHINESE) == pytest.approx(count("claude-opus-4-6", CHINESE), rel=0.05)


def test_qwen_splits_numbers_into_digits():
    assert count("qwen-plus", "1234567890" * 6) == pytest.approx(60, rel=0.15)


def test_the_margin_grows_with_what_is_unknown():
    errors = [Counter(model, "openai-chat").error for model in ("gpt-5.6", "claude-sonnet-4-5", "house-model")]
    assert errors == sorted(set(errors))


def test_threads_share_a_counter():
    texts = [CHINESE * n for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(GPT.text, texts)) == list(map(GPT.text, texts))


def test_dependencies_load_only_when_needed():
    script = """
import sys
from worktop.tokens import Counter, count_tokens
Counter("gpt-4o", "openai-chat")
assert not {"tiktoken", "genai_prices", "imagesize", "tokenizers"} & set(sys.modules)
sys.addaudithook(lambda event, args: sys.exit(event) if event == "socket.getaddrinfo" else None)
assert count_tokens({"model": "gpt-4o", "input": "hello"}, api="openai-responses") == 8
assert "genai_prices" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def word_tokenizer(tmp_path):
    """One token for each word. It asks for every text to be cut to two tokens."""
    path = tmp_path / "tokenizer.json"
    spec = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
    }
    path.write_text(json.dumps(spec))
    return path


def test_a_models_own_tokenizer_replaces_the_estimate(word_tokenizer):
    counter = Counter("qwen-plus", "openai-chat", word_tokenizer)
    assert counter.text("1234567890 改签航班 \ud800") == 3
    assert counter.text("word " * 5_000) == 5_000
    assert counter.error < Counter("qwen-plus", "openai-chat").error


@pytest.mark.parametrize("content", [None, "", "{}", "not json"])
def test_a_bad_tokenizer_file_is_named(tmp_path, content):
    path = tmp_path / "broken.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(SettingsError, match=r"broken\.json"):
        Counter("qwen-plus", "openai-chat", path)


def test_the_missing_extra_is_named(word_tokenizer, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(MissingExtra, match="tokenizers"):
        Counter("qwen-plus", "openai-chat", word_tokenizer)
