"""Estimates against the counts that providers reported. Run with -s to see the figures."""

import gzip
import json
import statistics
from collections import defaultdict
from pathlib import Path

import pytest

from worktop.tokens import Counter, count_tokens

DATA = Path(__file__).parents[2] / ".." / "shared" / "data"
# The reported count of these requests covers content that is not in their body.
UNSEEN = {"server_tools", "server_state", "file", "request_redacted"}

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the recordings are not in ../shared/data")


def rows(name):
    with gzip.open(DATA / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def summary(label, errors):
    median, bias = statistics.median(map(abs, errors)), statistics.median(errors)
    low, high = statistics.mean(e < -0.1 for e in errors), statistics.mean(e > 0.1 for e in errors)
    print(f"\n{label}: {len(errors)} requests, median {median:.1%}, bias {bias:+.1%}, low {low:.1%}, high {high:.1%}")
    return median, bias, low


def test_single_requests():
    by_host = defaultdict(list)
    for row in rows("traffic"):
        estimate = count_tokens(row["request"], api=row["wire"])
        if (row["input_tokens"] or 0) >= 50 and not UNSEEN & set(row["features"]):
            by_host[row["host"]].append(estimate / row["input_tokens"] - 1)
    for host, errors in sorted(by_host.items()):
        summary(host, errors)
    median, bias, low = summary("openai and anthropic", by_host["openai"] + by_host["anthropic"])
    assert median <= 0.05
    assert abs(bias) <= 0.02
    assert low <= 0.03


def test_long_conversations_stay_within_the_margin():
    by_model = defaultdict(list)
    for row in rows("support"):
        if reported := row.get("input_tokens_at"):
            counter = Counter(row["model"], "openai-chat")
            fixed, sizes = (
                counter.overhead({}) + counter.tools(row["tools"]),
                list(map(counter.message, row["messages"])),
            )
            by_model[row["model"]] += [(fixed + sum(sizes[: int(at)])) / real - 1 for at, real in reported.items()]
    assert by_model
    for model, errors in by_model.items():
        assert summary(model, errors)[0] <= 0.02
        within = statistics.mean(e >= -Counter(model, "openai-chat").error for e in errors)
        print(f"within the margin: {within:.1%}")
        assert within >= 0.95
