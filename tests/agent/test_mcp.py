import socket
import sys
import threading

import pytest
import uvicorn
from mcp.server import MCPServer, Server
from mcp.types import ListToolsResult, Tool

from support.relay import Relay
from support.servers import wait_until
from worktop import Agent
from worktop.agent import ScriptedModel, mcp_tools


@pytest.fixture
def command(tmp_path):
    (tmp_path / "server.py").write_text(
        "from mcp.server import MCPServer\n"
        "server = MCPServer('sums')\n"
        "@server.tool(name='sums.add', description='Add two numbers.')\n"
        "def add(a: int, b: int) -> int: return a + b\n"
        "server.run()\n"
    )
    return [sys.executable, "server.py"]


def test_tools_from_a_command_and_an_error_that_leaves_the_block_as_itself(engine, command):
    model = ScriptedModel([("sums_add", {"a": 2, "b": 3}), ("sums_add", {"a": 2})], "5")
    with pytest.raises(KeyError), mcp_tools(command) as tools:
        result = Agent(model, tools=tools, engine=engine).run_sync("Add")
        raise KeyError
    (_, good), (_, bad) = result.calls
    assert (good.text, bad.failed, "\n" in bad.text) == ("5", True, False)


def test_any_names_and_schemas_become_ones_that_providers_take(engine):
    names = ["查询", "退款", "x" * 70 + "1", "x" * 70 + "2"]

    async def list_tools(context, params):
        at = int(params.cursor or 0) if params else 0
        tools = [Tool(name=names[at], input_schema={"type": "object"})]
        return ListToolsResult(tools=tools, next_cursor=str(at + 1) if at < 3 else None)

    with mcp_tools(Server("odd", on_list_tools=list_tools)) as tools:
        assert len({tool.name for tool in tools}) == 4
        assert tools[0].schema == {"type": "object", "properties": {}}


def test_a_lost_request_fails_only_its_own_call(engine):
    served, listener = MCPServer("echo"), socket.create_server(("127.0.0.1", 0))

    @served.tool()
    def echo(text: str) -> str:
        return text

    server = uvicorn.Server(uvicorn.Config(served.streamable_http_app(), log_config=None, ws="none"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    wait_until(lambda: server.started)
    model = ScriptedModel(("echo", {"text": "lost"}), ("echo", {"text": "kept"}), "Done")
    with (
        Relay(listener.getsockname()[1]) as relay,
        mcp_tools(f"http://127.0.0.1:{relay.server_address[1]}/mcp", timeout=5) as tools,
    ):
        relay.lose_reply_to = b"lost"
        (_, lost), (_, kept) = Agent(model, tools=tools, engine=engine).run_sync("Echo").calls
    server.should_exit = True
    assert (lost.failed, kept.text) == (True, "kept")
