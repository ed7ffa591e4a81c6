"""Finds a model's family and version in the many spellings of its name."""

import re

Version = tuple[int, int]
NEWEST: Version = (99, 0)
"""Stands for an alias with no number, such as `claude-opus-latest`."""

_LONGEST = 200
_TIERS = "opus|sonnet|haiku|fable|mythos"
# A minor version has one or two digits, which tells it from a date.
_NUMBER = r"(\d{1,2})(?:[-.](\d{1,2}))?(?![\dk])"
# Bedrock's versions, and OpenRouter's variants.
_HOSTS_SUFFIX = re.compile(r"\d+(?::\d+k)?|free|nitro|floor|online|thinking|extended|exacto|beta|batch")


def bare(name: str) -> str:
    """The name without its host or fine-tune: `us.anthropic.claude-x` and `anthropic/claude-x` give `claude-x`."""
    name = name[-_LONGEST:].strip().lower().rpartition("/")[2]
    name = re.sub(r"^(?:ft|openai|openai-responses|anthropic):|^(?:[a-z-]+\.)?(?:anthropic|openai)\.", "", name)
    return re.split("[:@]", name)[0]


def is_local(name: str) -> bool:
    """Whether it is Ollama's name for a model, such as `qwen3:8b` or `mistral-small:latest`."""
    name = name[-_LONGEST:].strip().lower()
    if name.startswith(("ollama/", "ollama_chat/", "ollama:")):
        return True
    name = re.sub(r"^(?:openai|openai-responses|anthropic):", "", name.rpartition("/")[2])
    tag = name.partition(":")[2]
    return bool(tag) and not name.startswith("ft:") and not _HOSTS_SUFFIX.fullmatch(tag)


def claude(name: str) -> tuple[str, Version] | None:
    """The tier and version in a bare name, if it is a Claude model's."""
    if "claude" not in name and not re.match(rf"(?:{_TIERS})\b", name):
        return None
    if re.search(r"\b\d[\d.]*b\b", name):  # a size, as in qwen3-8b-claude-distill, marks an open model
        return None
    tier = re.search(_TIERS, name)
    number = re.search(rf"(?:claude|{_TIERS})-v?{_NUMBER}", name)
    return tier[0] if tier else "", _version(number) if number else NEWEST


def gpt(name: str) -> Version | None:
    """The version in a bare name, if it is one of OpenAI's hosted models. The o-series ranks with GPT-5."""
    if re.match(r"o[134]\b|codex-", name):
        return 5, 0
    if name.startswith("gpt-35"):  # Azure's spelling
        return 3, 5
    number = re.match(r"(?:chat)?gpt-(\d)(?:\.(\d{1,2}))?", name)
    return _version(number) if number else None


def in_force[T](changes: dict[Version, T], version: Version) -> T:
    """The entry of the latest version that is not after this one. The table must start at (0, 0)."""
    return changes[max(since for since in changes if since <= version)]


def _version(number: re.Match[str]) -> Version:
    return int(number[1]), int(number[2] or 0)
