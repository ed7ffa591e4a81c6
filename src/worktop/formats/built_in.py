"""The shell and patch tools of OpenAI Responses, read and written as if they were functions."""

import json

from worktop.formats.base import NO_RESULT, Call, CallResult, Json, expect
from worktop.formats.shapes import as_dict, as_list, as_str


def call_of(item: Json) -> Call:
    name, action = item["type"].removesuffix("_call"), as_dict(item.get("action"))
    if name == "apply_patch":
        arguments = as_dict(item.get("operation"))
    elif name == "shell":
        arguments = {"command": "\n".join(map(as_str, as_list(action.get("commands"))))}
    else:
        arguments = {"command": " ".join(map(as_str, as_list(action.get("command"))))}
    call_id = expect(item.get("call_id"), str, "call_id")
    return Call(call_id, name, json.dumps(arguments, ensure_ascii=False), built_in=True)


def with_arguments(item: Json, arguments: str) -> Json:
    """What `arguments` leave out is blank, since the provider requires every field."""
    given = json.loads(arguments)
    if item["type"] == "apply_patch_call":
        operation = as_dict(item.get("operation"))
        return item | {"operation": dict.fromkeys(operation, "") | given | {"type": operation.get("type")}}
    field = "commands" if item["type"] == "shell_call" else "command"
    return item | {"action": as_dict(item.get("action")) | {field: [given.get("command", "")]}}


def id_field(item: Json) -> str:
    return "id" if item.get("type") == "local_shell_call_output" and "call_id" not in item else "call_id"


def result_of(item: Json) -> CallResult:
    if item["type"] == "shell_call_output":
        chunks = expect(item.get("output"), list, "output")
        text = "\n".join(_printed(expect(chunk, dict, f"output[{at}]")) for at, chunk in enumerate(chunks))
    else:
        failed = "failed" if item.get("status") == "failed" else ""
        text = ": ".join(filter(None, [failed, as_str(item.get("output"))]))
    return CallResult(expect(item.get(id_field(item)), str, id_field(item)), text)


def _printed(chunk: Json) -> str:
    outcome = as_dict(chunk.get("outcome"))
    ending = f"exit code {outcome['exit_code']}" if outcome.get("exit_code") else ""
    ending = "timed out" if outcome.get("type") == "timeout" else ending
    return "\n".join(filter(None, [as_str(chunk.get("stdout")), as_str(chunk.get("stderr")), ending]))


def with_result(item: Json, text: str) -> Json:
    """Each command keeps its outcome, and the first holds all the text."""
    if item["type"] != "shell_call_output":
        return item | {"output": text}
    chunks = item["output"] or [{"outcome": {"type": "exit", "exit_code": 0}}]
    return item | {"output": [one | {"stdout": "" if at else text, "stderr": ""} for at, one in enumerate(chunks)]}


def stub(call: Call) -> Json:
    kind = f"{call.name}_call_output"
    if call.name == "shell":
        chunk = {"stdout": "", "stderr": NO_RESULT, "outcome": {"type": "timeout"}}
        return {"type": kind, "call_id": call.id, "output": [chunk]}
    if call.name == "local_shell":
        return {"type": kind, "id": call.id, "output": NO_RESULT}
    return {"type": kind, "call_id": call.id, "status": "failed", "output": NO_RESULT}
