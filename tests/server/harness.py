"""A gateway on loopback, a client that talks through the official SDKs, and an upstream that sends given bytes."""

import asyncio
import socket
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import anthropic
import httpx2
import openai
import openai.lib.streaming.chat
import uvicorn
from openai.lib.streaming.chat import ChatCompletionStreamState

from support import CHAT, CLAUDE, RESPONSES, Conversation
from support.provider import ROUTES
from support.servers import wait_until
from worktop import Engine
from worktop.server.app import create_app

PATHS = {api: path for path, api in ROUTES.items()}
MODELS = {CHAT: "gpt-4o", RESPONSES: "gpt-6.2", CLAUDE: "claude-opus-5-5"}  # the last two bind their reasoning
SECRET = "The locker code is QX-7741."


@cache
def http():
    """One for all tests, since making one loads the system's certificates."""
    return httpx2.Client(trust_env=False, timeout=20, limits=httpx2.Limits(max_keepalive_connections=0))


class Server(uvicorn.Server):
    async def main_loop(self):
        while not self.should_exit:
            await asyncio.sleep(0.005)


@contextmanager
def running(**settings):
    engine, listener = Engine(**settings), socket.create_server(("127.0.0.1", 0))
    server = Server(uvicorn.Config(create_app(engine), log_config=None, lifespan="on", ws="none", access_log=False))
    threading.Thread(target=server.run, args=([listener],)).start()
    wait_until(lambda: server.started)
    try:
        yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}", engine=engine)
    finally:
        server.should_exit = True


def post(gateway, api, request, key="key-1", **headers):
    headers = {"authorization": f"Bearer {key}"} | {name.replace("_", "-"): value for name, value in headers.items()}
    body = {"content": request} if isinstance(request, bytes) else {"json": request}
    return http().post(gateway.url + PATHS[api], headers=headers, **body)


def report(gateway, id, key="key-1"):
    return http().get(f"{gateway.url}/reports/{id}", headers={"authorization": f"Bearer {key}"})


def long_talk(api, turns=40, **options):
    """Several windows long. Its first exchanges hold a fact that only recall can bring back whole."""
    talk = Conversation(api, model=MODELS[api], **options).user("Hello").chat(2)
    return talk.reply(f"{talk.prose(60)} {SECRET} {talk.prose(60)}").user("Thanks").chat(turns)


class Client:
    """Sends a conversation through the format's own SDK, and adds the reply to it as an application would."""

    def __init__(self, gateway, talk, stream=False, key="key-1", headers=None):
        self.gateway, self.talk, self.stream, self.key, self.headers = gateway, talk, stream, key, headers

    def send(self, **fields):
        kind, url = (anthropic.Anthropic, "") if self.talk.api == CLAUDE else (openai.OpenAI, "/v1")
        sdk = kind(
            base_url=self.gateway.url + url,
            api_key=self.key,
            max_retries=0,
            default_headers=self.headers,
            http_client=http(),
        )
        self.events = []
        send = {CHAT: self._chat, RESPONSES: self._responses, CLAUDE: self._claude}[self.talk.api]
        seen = send(sdk, self.talk.request(**fields))
        self.talk.messages += seen.messages
        seen.everything = repr((seen.reply, self.events))
        return seen

    def _chat(self, sdk, request):
        if self.stream:
            state = ChatCompletionStreamState()
            self.events = list(
                sdk.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
            )
            for chunk in self.events:
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = sdk.chat.completions.create(**request)
        message, stop = reply.choices[0].message, reply.choices[0].finish_reason
        calls = [
            call.model_dump(include={"id": True, "type": True, "function": {"name", "arguments"}})
            for call in message.tool_calls or []
        ]
        echoed = {"role": message.role, "content": message.content} | ({"tool_calls": calls} if calls else {})
        ids = [call["id"] for call in calls]
        return _seen(reply, [echoed], message.content, ids, stop == "tool_calls", reply.usage.prompt_tokens)

    def _responses(self, sdk, request):
        if self.stream:
            with sdk.responses.stream(**request) as events:
                self.events = list(events)
                reply = events.get_final_response()
        else:
            reply = sdk.responses.create(**request)
        items = [item.model_dump(exclude_none=True) for item in reply.output]
        ids = [item["call_id"] for item in items if "call_id" in item]
        return _seen(reply, items, reply.output_text, ids, bool(ids), reply.usage.input_tokens)

    def _claude(self, sdk, request):
        if self.stream:
            with sdk.messages.stream(**request) as events:
                self.events = list(events)
                reply = events.get_final_message()
        else:
            reply = sdk.messages.create(**request)
        blocks = [block.model_dump(exclude_none=True) for block in reply.content]
        text, ids = "".join(b.get("text", "") for b in blocks), [b["id"] for b in blocks if b["type"] == "tool_use"]
        echoed = [{"role": "assistant", "content": blocks}]
        return _seen(reply, echoed, text, ids, reply.stop_reason == "tool_use", reply.usage.input_tokens)


def _seen(reply, messages, text, calls, waits, tokens):
    return SimpleNamespace(reply=reply, messages=messages, text=text or "", calls=calls, waits=waits, tokens=tokens)


@contextmanager
def raw_upstream(answer):
    """`answer` takes the request, and returns a status, headers, and chunks, which are sent as they are yielded."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            received.append(SimpleNamespace(path=self.path, headers=headers, body=body, socket=self.connection))
            status, headers, chunks = answer(received[-1])
            self.send_response(status)
            for name, value in {"transfer-encoding": "chunked", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in chunks:
                if chunk is None:  # the connection breaks
                    self.close_connection = True
                    return
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    try:
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", received=received)
    finally:
        server.shutdown()
        server.server_close()
