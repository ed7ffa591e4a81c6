"""Tools from an MCP server."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from worktop.agent.tools import Allow, Tool, ToolError, text_of
from worktop.errors import MissingExtra


@contextmanager
def mcp_tools(
    server: Any, *, prefix: str = "", allow: Allow | None = None, timeout: float = 60
) -> Iterator[list[Tool]]:
    """The server's tools, for as long as the block lasts.

    `server` is a URL, a command as a list, or anything else that `mcp.Client` takes. The connection has a thread of its
    own, so the tools serve `run` and `run_sync` on any loop.
    """
    try:
        from mcp import Client, StdioServerParameters
    except ImportError as error:
        raise MissingExtra("Using an MCP server", "mcp") from error
    from anyio.from_thread import start_blocking_portal

    if isinstance(server, list):
        server = StdioServerParameters(command=server[0], args=server[1:])
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, read_timeout_seconds=timeout)) as client,
    ):

        def adapted(listed: Any) -> Tool:
            async def call(**arguments: Any) -> str:
                return _text(
                    await asyncio.wrap_future(portal.start_task_soon(client.call_tool, listed.name, arguments))
                )

            name = re.sub(r"[^a-zA-Z0-9_-]", "_", prefix + listed.name)[:64]
            return Tool(name, listed.description or "", listed.input_schema, call, allow)

        pages = [portal.call(client.list_tools)]
        while cursor := pages[-1].next_cursor:
            pages.append(portal.call(partial(client.list_tools, cursor=cursor)))
        yield [adapted(listed) for page in pages for listed in page.tools]


def _text(result: Any) -> str:
    parts = [getattr(getattr(part, "resource", part), "text", None) or _stand_in(part) for part in result.content]
    text = "\n".join(parts) if parts else text_of(result.structured_content)
    if result.is_error:
        raise ToolError(text)
    return text


def _stand_in(part: Any) -> str:
    return "" if part.type == "text" else f"[{part.type} {getattr(part, 'uri', 'left out')}]"
