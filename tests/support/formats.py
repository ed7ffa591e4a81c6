"""Reading a request as a provider does, whatever its spelling."""

import hashlib
import json
import re

APIS = CHAT, RESPONSES, CLAUDE = "openai-chat", "openai-responses", "anthropic"
THINKING = ("thinking", "redacted_thinking")
MARKERS = ("cache_control", "prompt_cache_breakpoint")


def history(request):
    given = request["messages"] if "messages" in request else request.get("input", [])
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def words(value):
    """Every string in a value, a line each."""
    if isinstance(value, dict | list):
        return "\n".join(map(words, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(child) for key, child in value.items() if key not in MARKERS and child is not None}
    return [unmarked(child) for child in value] if isinstance(value, list) else value


def blocks(messages):
    """What the model reads, in order. Cache markers, the spelling of text and breaks between messages fall away."""
    found = []
    for message in unmarked(messages):
        for field in ("content", "output"):
            for part in parts(message.pop(field, None)):
                plain = part.get("type") in ("text", "input_text", "output_text")
                found.append((message.get("role"), part["text"] if plain else part))
        if message.keys() - {"role", "type"}:
            found.append((message.get("role"), message))
    return found


def binds_reasoning(model):
    return bool(re.search(r"(opus|sonnet|haiku)-5-[5-9]|(fable|mythos)-5-[1-9]|gpt-6\.[2-9]", model))


def seal(request, before):
    """The signature of reasoning that follows the messages `before`: one half for them, one for the last reasoning."""
    read, previous = [], ""
    if "messages" in request:
        before = [{"role": message["role"], "content": message.get("content")} for message in before]
    for role, block in blocks(before):
        if isinstance(block, dict) and block.get("type") in (*THINKING, "reasoning"):
            previous = block.get("signature") or block.get("data") or block.get("encrypted_content") or ""
        else:
            read.append((role, block))
    tools = sorted(json.dumps(tool, sort_keys=True) for tool in unmarked(request.get("tools") or []))
    return f"{digest([blocks([{'content': request.get('system')}]), tools, read])}.{digest(previous)}"


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def rough_count(request):
    """Tokens: one for four ASCII characters or one other, and a flat rate for an image."""
    fields = [request.get(field) for field in ("system", "instructions", "tools")]
    text, images = re.subn(r"(?:data:image/\w+;base64,)?iVBOR[\w+/=]+", "", words([*fields, history(request)]))
    narrow = len(text.encode("ascii", "ignore"))
    return narrow // 4 + len(text) - narrow + 85 * images + 3
