"""Steps for a `Conversation` beyond plain calls. Each goes from the reply to `sent` to the next model call."""

import json

from support.formats import CLAUDE, parts
from support.replies import ToolCall


def advance(talk, thinking="", sent=None):
    """Take one of the steps, or return False for a plain one."""
    if program := _open_program(talk):
        (call_from_code if talk.random.random() < 0.6 else end_program)(talk, program, sent)
        return True
    if talk.random.random() < 0.5:
        return False
    steps = [start_async, finish_async, start_program, hosted_search, change_setting]
    talk.random.choice(steps if talk.api == CLAUDE else [*steps, shell, patch, event])(talk, thinking, sent)
    return True


def new_id(talk):
    return f"k{talk.random.randrange(10**9)}"


def everything(messages):
    """The items, or the blocks."""
    return [one for message in messages for one in [message, *parts(message.get("content"))]]


def start_async(talk, thinking="", sent=None):
    id = new_id(talk)
    talk.reply(calls=[ToolCall("lookup", {"query": talk.prose(3)}, id)], thinking=thinking, to=sent)
    if talk.api == CLAUDE:
        talk.results((id, "Started.")).messages[-1]["content"][0]["status"] = "running"
    else:
        talk.messages[-1]["async"] = True
        talk.user(talk.prose(5))


def finish_async(talk, thinking="", sent=None, text=None):
    running = {}
    for one in everything(talk.messages):
        running[one.get("call_id") or one.get("tool_use_id")] = one.get("async") or one.get("status") == "running"
    talk.reply(talk.prose(5), thinking=thinking, to=sent)
    if id := next((id for id in running if running[id]), None):
        talk.results((id, text or talk.result()))
    else:
        talk.user(talk.prose(5))


def start_program(talk, thinking="", sent=None):
    id = new_id(talk)
    code = {"type": "program", "call_id": id, "code": "await lookup()", "fingerprint": "f"}
    if talk.api == CLAUDE:
        code = {"type": "server_tool_use", "id": id, "name": "code_execution", "input": {"code": "await lookup()"}}
    call_from_code(talk, id, sent, thinking=thinking, blocks=[code])
    return id


def call_from_code(talk, program, sent=None, rows=6, **opening):
    id = new_id(talk)
    talk.reply(calls=[ToolCall("lookup", {}, id)], to=sent, **opening)
    if talk.api == CLAUDE:
        talk.messages[-1]["content"][-1]["caller"] = {"type": "code_execution_20260120", "tool_id": program}
    else:
        talk.messages[-1]["caller"] = {"type": "program", "caller_id": program}
    talk.results((id, json.dumps([{"region": f"{id}-{at}", "total": at} for at in range(rows)])))


def end_program(talk, program, sent=None):
    output = {"type": "program_output", "call_id": program, "result": "15", "status": "completed"}
    if talk.api == CLAUDE:
        output = {"type": "code_execution_tool_result", "tool_use_id": program, "content": {"stdout": "15"}}
    talk.reply(talk.prose(8), to=sent, blocks=[output]).user(talk.prose(5))


def _open_program(talk):
    program = None
    for one in everything(talk.messages):
        if one.get("type") == "program" or one.get("name") == "code_execution":
            program = one.get("call_id") or one["id"]
        elif one.get("type") in ("program_output", "code_execution_tool_result"):
            program = None
    return program


def hosted_search(talk, thinking="", sent=None):
    id, blocks = new_id(talk), [{"type": "web_search_call", "status": "completed", "action": {"query": "tides"}}]
    if talk.api == CLAUDE:
        blocks = [
            {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "tides"}},
            {"type": "web_search_tool_result", "tool_use_id": id, "content": []},
        ]
    talk.reply(talk.prose(20), thinking=thinking, to=sent, blocks=blocks).user(talk.prose(5))


def change_setting(talk, thinking="", sent=None):
    talk.reply(talk.prose(5), thinking=thinking, to=sent).user(talk.prose(5))
    effort = {"effort": talk.random.choice(["low", "medium", "high"])}
    if talk.api == CLAUDE:
        talk.messages.append({"role": "system", "content": [], "output_config": effort})
    else:
        talk.messages.append({"type": "configuration_update", "reasoning": effort})


def effort(messages):
    """The one in force at the end."""
    set_to = (message.get("output_config") or message.get("reasoning") for message in reversed(messages))
    return next(filter(None, set_to), None)


def shell(talk, thinking="", sent=None, lines=None):
    id, lines = new_id(talk), lines or talk.random.choice([1, 10, 300])
    call = {"type": "shell_call", "call_id": id, "action": {"commands": ["cd logs", "cat today"]}}
    printed = [("", 0), ("\n".join(talk.prose(6) for _ in range(lines)), 3)]
    output = [{"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": code}} for text, code in printed]
    talk.reply(thinking=thinking, to=sent, blocks=[call])
    talk.messages.append({"type": "shell_call_output", "call_id": id, "output": output})


def patch(talk, thinking="", sent=None):
    id, diff = new_id(talk), "\n".join(f"+line {at}" for at in range(talk.random.choice([2, 200])))
    operation = {"type": "update_file", "path": "notes.txt", "diff": diff}
    call = {"type": "apply_patch_call", "call_id": id, "status": "completed", "operation": operation}
    talk.reply(thinking=thinking, to=sent, blocks=[call])
    talk.messages.append(
        {"type": "apply_patch_call_output", "call_id": id, "status": "failed", "output": talk.prose(9)}
    )


def event(talk, thinking="", sent=None, words=20):
    """An output that no call asked for."""
    talk.reply(talk.prose(5), thinking=thinking, to=sent)
    talk.messages.append({"type": "function_call_output", "name": "alarm", "output": talk.prose(words)})
