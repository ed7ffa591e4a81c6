"""The strict provider as a server on loopback, for real SDKs to call."""

import json
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from support.formats import CHAT, CLAUDE, RESPONSES, rough_count
from support.replies import Failure, Reply, body_of, stream_of
from support.rules import Refused, check

ROUTES = {"/v1/chat/completions": CHAT, "/v1/responses": RESPONSES, "/v1/messages": CLAUDE}
CHUNK = 61  # bytes: events and characters are split between chunks


class Received(NamedTuple):
    api: str
    body: dict
    headers: dict
    """With names in lower case."""
    refused: str | None


class Provider:
    """Checks each request, then answers with the next of `script`, or with "OK" once that has run out.

    A step is a text, a `Reply`, a `Failure`, or a function from the request to one of those. With a
    `PromptCache`, usage is that of its bill.

        with Provider("Hello", window=8_000) as provider:
            openai.OpenAI(base_url=provider.url + "/v1", api_key="test")
            anthropic.Anthropic(base_url=provider.url, api_key="test")
    """

    def __init__(self, *script, window=None, count=rough_count, cache=None):
        self.script, self.window, self.count, self.cache = deque(script), window, count, cache
        self.received = []
        self._lock = threading.Lock()

    def answer(self, request, api, headers=None):
        """The body of the reply, or a `Failure`. This needs no server."""
        refusal = None
        try:
            check(request, api, self.window, self.count)
        except Refused as error:
            refusal = Failure(400, str(error), error.code)
        with self._lock:
            self.received.append(Received(api, request, headers or {}, refusal and refusal.message))
            serial, step = len(self.received), refusal or (self.script.popleft() if self.script else "OK")
        step = step(request) if callable(step) else step
        if isinstance(step, Failure):
            return step
        bill = self.cache and self.cache.bill(request)
        tokens = bill.tokens if bill else self.count(request)
        body = body_of(Reply(step) if isinstance(step, str) else step, request, api, serial, tokens)
        return body | {"usage": body["usage"] | bill.usage(api)} if bill else body

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # its caller was killed
            super().handle()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api = ROUTES.get(self.path.partition("?")[0])
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.provider.answer(request, api, headers) if api else Failure(404, "no such route")
        if isinstance(answer, Failure):
            self._send(answer.status, "application/json", json.dumps(answer.body(api)).encode(), answer.headers)
        elif request.get("stream"):
            self._send(200, "text/event-stream", stream_of(answer, request, api), {})
        else:
            self._send(200, "application/json", json.dumps(answer).encode(), {})

    def _send(self, status, kind, body, headers):
        self.send_response(status)
        for name, value in {"content-type": kind, "transfer-encoding": "chunked", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in [*(body[at : at + CHUNK] for at in range(0, len(body), CHUNK)), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def log_message(self, *arguments):
        pass
