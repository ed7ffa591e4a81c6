"""A new type in an SDK fails here, until someone has decided whether it calls, answers, lasts or needs reasoning."""

from typing import Annotated, get_args, get_origin, get_type_hints

import pytest
from anthropic import types as claude
from anthropic.types import beta
from openai.types import chat, responses

from worktop.formats import anthropic, content, items
from worktop.formats.chat import ROLES
from worktop.formats.replies.anthropic import STOP_REASONS

ITEMS = {"message", *items.ARGUMENTS, *items.OUTPUTS, *items.BUILT_IN_CALLS, *items.BUILT_IN_OUTPUTS}
ITEMS |= {*items.HOSTED, *items.PAIRED, *items.ANSWERS, *items.DIRECTIVES, *items.REPLIES}
BLOCKS = {*content.TEXT_TYPES, *content.MEDIA_TYPES, *anthropic.STRUCTURE, *anthropic.ANCHORS, *anthropic.SERVER_CALLS}
# Known by their `tool_use_id`, and kept with their calls.
BLOCKS |= {f"{tool}_tool_result" for tool in ("web_search", "web_fetch", "advisor", "tool_search", "mcp")}
BLOCKS |= {f"{kind}code_execution_tool_result" for kind in ("", "bash_", "text_editor_")}
# These travel with their message, and the provider can do without them.
BLOCKS |= {"search_result", "container_upload", "mcp_tool_listing", "fallback"}


def values(union, field):
    if get_origin(union) is Annotated:
        return values(get_args(union)[0], field)
    if get_args(union):
        return {value for member in get_args(union) for value in values(member, field)}
    return literals(
        union.model_fields[field].annotation if hasattr(union, "model_fields") else get_type_hints(union)[field]
    )


def literals(hint):
    return {hint} if isinstance(hint, str) else {value for inner in get_args(hint) for value in literals(inner)}


@pytest.mark.parametrize(
    ("union", "field", "known"),
    [
        (responses.ResponseInputItemParam, "type", ITEMS),
        (responses.ResponseOutputItem, "type", ITEMS),
        (claude.ContentBlockParam, "type", BLOCKS),
        (beta.BetaContentBlockParam, "type", BLOCKS),
        (chat.ChatCompletionMessageParam, "role", set(ROLES)),
        (chat.ChatCompletionMessageToolCallUnionParam, "type", {"function", "custom"}),
        (beta.BetaMessage, "stop_reason", set(STOP_REASONS)),
    ],
)
def test_every_type_is_classified(union, field, known):
    found = values(union, field)
    assert found and not found - known
