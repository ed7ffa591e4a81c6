"""Tools from an MCP server."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from hashlib import blake2b
from typing import Any

from worktop.agent.tools import Allow, Tool, ToolError, text_of
from worktop.errors import MissingExtra


@contextmanager
def mcp_tools(
    server: Any, *, prefix: str = "", allow: Allow | None = None, timeout: float = 60, **options: Any
) -> Iterator[list[Tool]]:
    """The server's tools, for as long as the block lasts.

    `server` is a URL, a command as a list, or anything else that `mcp.Client` takes, and `options`, such as `auth`, go
    to that. The connection has a thread of its own, so the tools serve `run` and `run_sync` on any loop.
    """
    try:
        from mcp import Client, StdioServerParameters
    except ImportError as error:
        raise MissingExtra("Using an MCP server", "mcp") from error
    from anyio.from_thread import start_blocking_portal

    if isinstance(server, list):
        server = StdioServerParameters(command=server[0], args=server[1:])
    if isinstance(server, str):  # or else one lost request would close the client for good
        options.setdefault("keep_open_on_network_error", True)
    # The client is closed without being told of the block's error, which it would wrap in exception groups.
    with start_blocking_portal() as portal, closing(ExitStack()) as stack:
        unopened = Client(server, read_timeout_seconds=timeout, **options)
        client = stack.enter_context(portal.wrap_async_context_manager(unopened))

        def adapted(listed: Any) -> Tool:
            async def call(**arguments: Any) -> str:
                return _text(
                    await asyncio.wrap_future(portal.start_task_soon(client.call_tool, listed.name, arguments))
                )

            schema = {"properties": {}} | listed.input_schema  # MCP may leave them out, and OpenAI insists
            return Tool(_name(prefix + listed.name), listed.description or "", schema, call, allow)

        pages = [portal.call(client.list_tools)]
        while cursor := pages[-1].next_cursor:
            pages.append(portal.call(partial(client.list_tools, cursor=cursor)))
        yield [adapted(listed) for page in pages for listed in page.tools]


def _name(given: str) -> str:
    """As providers take it. One that loses more than its punctuation gets a hash, to stay apart from the others."""
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", given)
    if len(name) <= 64 and given.isascii():
        return name
    return f"{name[:55]}_{blake2b(given.encode(), digest_size=4).hexdigest()}"


def _text(result: Any) -> str:
    parts = [getattr(getattr(part, "resource", part), "text", None) or _stand_in(part) for part in result.content]
    text = "\n".join(parts) if parts else text_of(result.structured_content)
    if result.is_error:
        raise ToolError(text)
    return text


def _stand_in(part: Any) -> str:
    return "" if part.type == "text" else f"[{part.type} {getattr(part, 'uri', 'left out')}]"
