"""What providers refuse. Where a real one would quietly drop something, this refuses too."""

import json
import re
from itertools import groupby, pairwise

from support.formats import (
    CHAT,
    CLAUDE,
    RESPONSES,
    THINKING,
    binds_reasoning,
    digest,
    history,
    parts,
    rough_count,
    seal,
)

CALLS = ("function_call", "custom_tool_call", "shell_call", "local_shell_call", "apply_patch_call")


class Refused(Exception):
    """A 400, with the message and code that the provider would give."""

    def __init__(self, message, code=None):
        super().__init__(message)
        self.code = code


def check(request, api, window=None, count=rough_count):
    """Raise `Refused` unless the provider would accept `request`. The model's name selects the vendor's rules."""
    need(not re.search(r"[\ud800-\udfff]", json.dumps(request, ensure_ascii=False)), "the body is not valid UTF-8")
    need(history(request), "at least one message is required")
    {CHAT: _chat, RESPONSES: _responses, CLAUDE: _anthropic}[api](request, history(request))
    _tool_choice(request, api)
    if window:
        _window(request, api, window, count(request))


def need(condition, message):
    if not condition:
        raise Refused(message)


def _window(request, api, window, tokens):
    reply = next((request[f] for f in ("max_completion_tokens", "max_output_tokens", "max_tokens") if f in request), 0)
    if tokens + reply > window:
        message = {
            CHAT: f"This model's maximum context length is {window} tokens. However, you requested {tokens + reply} "
            f"tokens ({tokens} in the messages, {reply} in the completion).",
            RESPONSES: "Your input exceeds the context window of this model.",
            CLAUDE: f"prompt is too long: {tokens} tokens > {window} maximum"
            if tokens > window
            else f"input length and `max_tokens` exceed context limit: {tokens} + {reply} > {window}",
        }[api]
        raise Refused(message, "context_length_exceeded")


def _tool_choice(request, api):
    tools, choice = request.get("tools") or [], request.get("tool_choice")
    if api == CHAT:
        need(tools or not (choice or "parallel_tool_calls" in request), "tool_choice is only allowed with tools")
    if isinstance(choice, dict) and (name := choice.get("function", choice).get("name")):
        offered = [(tool.get("function") or tool.get("custom") or tool).get("name") for tool in tools]
        need(name in offered, f"tool_choice names {name}, which is not in tools")


def _chat(request, messages):
    waiting = []
    for at, message in enumerate(messages):
        if message["role"] == "tool":
            need(message["tool_call_id"] in waiting, f"messages[{at}]: a tool message must answer a preceding call")
            waiting.remove(message["tool_call_id"])
        else:
            need(not waiting, f"messages[{at}]: tool_calls {waiting} have no tool message")
            waiting = [call["id"] for call in message.get("tool_calls") or []]
        need(message.get("content") != [], f"messages[{at}].content: empty array")
    need(not waiting, f"tool_calls {waiting} have no tool message")
    _template(request, messages, request["model"].lower())


def _template(request, messages, model):
    roles = [message["role"] for message in messages]
    replies = [message for message in messages if message["role"] == "assistant"]
    if "deepseek" in model and request.get("tools") and request.get("thinking") != {"type": "disabled"}:
        need(all(reply.get("reasoning_content") for reply in replies), "reasoning_content must be passed back")
    if "deepseek" in model and (wanted := request.get("response_format")):
        need(wanted["type"] != "json_schema", "This response_format type is unavailable now")
        need("json" in json.dumps(messages).lower(), "Prompt must contain the word 'json' to use 'response_format'")
    if re.search(r"qwen3\.[568]|mistral", model):
        need("system" not in roles[1:], "System message must be at the beginning")
        need("user" in roles, "No user query found in messages")
    if "gemma" in model:
        need("system" not in roles, "System role not supported")
    if re.search("gemma|mistral", model):
        turns = [m["role"] for m in messages if m["role"] in ("user", "assistant") and not m.get("tool_calls")]
        need(all(role == ("user", "assistant")[at % 2] for at, role in enumerate(turns)), "roles must alternate")
    if "mistral" in model:
        ids = [call["id"] for reply in replies for call in reply.get("tool_calls") or []]
        need(all(len(id) == 9 for id in ids), "Tool call IDs should be alphanumeric strings with length 9")
    if "llama-3.1" in model:
        need(all(len(reply.get("tool_calls") or []) < 2 for reply in replies), "only single tool-calls at once")
    if "gemini" in model:
        for before, message in pairwise([{"role": "system"}, *messages]):
            need(not message.get("tool_calls") or before["role"] in ("user", "tool"), "a call must follow a user turn")


def _responses(request, items):
    held = request.get("previous_response_id") or request.get("conversation")
    ids = [item["id"] for item in items if item.get("id")]
    need(len(ids) == len(set(ids)), "Duplicate item found")
    called, waiting, optional, reasoning = set(), set(), set(), []
    for at, item in enumerate(items):
        kind = item.get("type", "message")
        _fields(item, kind, at)
        if kind in CALLS:
            need(item["call_id"] not in called, f"input[{at}]: duplicate call_id {item['call_id']}")
            called.add(item["call_id"])
            waiting.add(item["call_id"])
            optional |= {item["call_id"]} if item.get("async") else set()
            program = (item.get("caller") or {}).get("caller_id")
            need(held or not program or program in called, f"input[{at}]: its program is missing")
        elif kind in ("program", "computer_call"):
            called.add(item["call_id"])
        elif kind in ("program_output", "computer_call_output"):
            need(held or item["call_id"] in called, f"No call found for output {item['call_id']}")
        elif kind.removesuffix("_output") in CALLS and (item.get("call_id") or kind != "function_call_output"):
            id = item.get("call_id") or item["id"]
            need(held or id in waiting, f"No tool call found for output {id}")
            waiting.discard(id)
        elif kind == "reasoning":
            following = items[at + 1] if at + 1 < len(items) else {}
            need(following.get("id"), f"input[{at}]: reasoning was provided without its required following item")
            need(item.get("encrypted_content") or request.get("store") is not False, f"Item {item['id']} not found")
            if following.get("type") not in ("program", "computer_call"):  # these need theirs, even if it is void
                _signed(request, items[:at], item.get("encrypted_content"), item["id"], first=not reasoning)
            reasoning.append(item["id"])
        elif kind == "message" and isinstance(item["content"], list):
            wrong = "input_text" if item["role"] == "assistant" else "output_text"
            need(all(part["type"] not in (wrong, "text") for part in item["content"]), f"input[{at}]: wrong text type")
        if owner := re.search(r"_after_(rs_\w+)", item.get("id") or ""):  # as `replies` writes the ids
            need(owner[1] in reasoning, f"input[{at}] was provided without its required reasoning item")
        need(kind != "compaction_trigger" or at == len(items) - 1, "compaction_trigger must come last")
    need(waiting <= optional, f"No tool output found for function call {sorted(waiting - optional)}")


def _fields(item, kind, at):
    """What the SDK's types require of the items that are edited."""
    match kind:
        case "web_search_call":
            valid = item.get("id")
        case "shell_call":
            valid = isinstance(item["action"].get("commands"), list)
        case "shell_call_output":
            valid = all(chunk.keys() == {"stdout", "stderr", "outcome"} for chunk in item["output"])
        case "apply_patch_call":
            valid = item["operation"].keys() >= {"type", "path"}
        case "apply_patch_call_output":
            valid = item["status"] in ("completed", "failed") and isinstance(item.get("output", ""), str)
        case _:
            valid = True
    need(valid, f"input[{at}]: a required field of {kind} is missing or malformed")


def _signed(request, before, signature, text, first):
    """Earlier reasoning may be gone from the front, but not from the middle."""
    if not (signature or "").startswith("sealed."):  # not one of ours
        return
    _, own, prefix, previous = signature.split(".")
    need(own == digest(text), "Invalid signature: the reasoning was altered")
    if binds_reasoning(request["model"]):
        now_prefix, now_previous = seal(request, before).split(".")
        need(prefix == now_prefix, "Invalid `signature` in `thinking` block. It is bound to a different conversation")
        need(first or previous == now_previous, "Invalid signature: earlier reasoning was removed or restored")


def _anthropic(request, messages):
    need("max_tokens" in request, "max_tokens: Field required")
    for at, message in enumerate(messages):
        need(message["role"] in ("user", "assistant", "system"), f"messages.{at}.role: unexpected role")
        need(message.get("content") or message["role"] == "system", f"messages.{at}: content must not be empty")
        if message.get("clear_at") == "next_user_message":
            need(not any("cache_control" in one for one in parts(message["content"])), "clear_at cannot be cached")
    turns = [
        (role, [block for message in run for block in parts(message.get("content"))])
        for role, run in groupby(messages, key=lambda message: message["role"])
    ]
    roles = [role for role, _ in turns]
    if re.search(r"-(4-[6-9]|5)\b", request["model"]) and not re.search(r"-[34]-5\b", request["model"]):
        paused = any(block["type"] in ("server_tool_use", "compaction") for block in turns[-1][1])
        need(roles[-1] != "assistant" or paused, "This model does not support assistant message prefill")
    ids, waiting, thought, server_calls = set(), [], False, set()
    running, pending = set(), set()
    for at, (role, content) in enumerate(turns):
        if role == "system":
            need(at and roles[at - 1] == "user", "a system message must follow a user turn")
            need(roles[at + 1 : at + 2] != ["user"], "a system message must precede an assistant turn")
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        due = [id for id in results if id not in running]
        need(len(set(results)) == len(results), f"turn {at}: a tool_use has two results")
        need(
            role != "user" or not pending or len(results) == len(content), "only tool_result may follow a pending call"
        )
        running -= set(results)
        running |= {block["tool_use_id"] for block in content if block.get("status") == "running"}
        need(sorted(due) == sorted(waiting), f"turn {at}: tool_use {waiting} but tool_result {results}")
        need(all(block["type"] == "tool_result" for block in content[: len(results)]), "tool_result must come first")
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        for id in waiting:
            need(re.fullmatch(r"[a-zA-Z0-9_-]+", id) and id not in ids, f"tool_use id {id!r} is malformed or repeated")
            ids.add(id)
        for index, block in enumerate(content):
            if block["type"] in ("server_tool_use", "mcp_tool_use"):
                server_calls.add(block["id"])
                pending.add(block["id"])
            elif caller := (block.get("caller") or {}).get("tool_id"):
                need(caller in pending, f"{block['type']} names a caller that is not running")
            elif block["type"].endswith("_tool_result"):
                need(block["tool_use_id"] in server_calls, f"{block['type']} has no server_tool_use")
                pending.discard(block["tool_use_id"])
            elif block["type"] in THINKING:
                need("cache_control" not in block, "thinking cannot carry cache_control")
                before = [{"role": r, "content": c} for r, c in [*turns[:at], (role, content[:index])]]
                _signed(request, before, block.get("signature"), block.get("thinking"), first=not thought)
                thought = True
    need(not waiting, f"tool_use {waiting} has no tool_result")
    read = [*(request.get("tools") or []), *parts(request.get("system") or None)]
    read += [block for _, content in turns for outer in content for block in [*_inner(outer), outer]]
    need(all(block["text"].strip() for block in read if block.get("type") == "text"), "text blocks must not be blank")
    lives = [block["cache_control"].get("ttl", "5m") for block in [*read, request] if block.get("cache_control")]
    need(len(lives) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(lives)}.")
    need(lives == sorted(lives), "a ttl='1h' cache_control block must not come after a ttl='5m' one")


def _inner(block):
    return block["content"] if block["type"] == "tool_result" and isinstance(block.get("content"), list) else []
