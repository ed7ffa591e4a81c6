"""A provider that does next to nothing, as an ASGI app: what a proxy adds to it is the proxy's own."""

import asyncio
import json
import time

STREAMS, STREAM_EVENTS, STREAM_SECONDS = 500, 50, 2
HEAD = {"id": "chatcmpl-1", "created": 0, "model": "gpt-4.1"}

open_streams = most_streams = 0


async def app(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    streamed = b'"stream":true' in body[:200].replace(b" ", b"")
    kind = b"text/event-stream" if streamed else b"application/json"
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})
    if streamed:
        return await stream(send)
    choice = {"index": 0, "message": {"role": "assistant", "content": "OK"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 1, "total_tokens": len(body) // 4 + 1}
    reply = HEAD | {"object": "chat.completion", "choices": [choice], "usage": usage, "most_streams": most_streams}
    return await send({"type": "http.response.body", "body": json.dumps(reply).encode()})


async def stream(send):
    global open_streams, most_streams
    open_streams += 1
    most_streams = max(most_streams, open_streams)
    deadline = time.monotonic() + 60
    while most_streams < STREAMS and time.monotonic() < deadline:  # so that all are under way at once
        await asyncio.sleep(0.2)
    for number in range(1, STREAM_EVENTS + 1):
        choice = {
            "index": 0,
            "delta": {"content": "word "},
            "finish_reason": "stop" if number == STREAM_EVENTS else None,
        }
        event = json.dumps(HEAD | {"object": "chat.completion.chunk", "choices": [choice]})
        await send({"type": "http.response.body", "body": f"data: {event}\n\n".encode(), "more_body": True})
        await asyncio.sleep(STREAM_SECONDS / STREAM_EVENTS)
    open_streams -= 1
    await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})
