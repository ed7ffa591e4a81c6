"""Replies in Chat Completions, where a stream is a series of deltas to one message."""

import re
from typing import Any

from worktop.formats import content
from worktop.formats.base import Json, new_call_id
from worktop.formats.events import event_of
from worktop.formats.replies.base import ReplyReader, StopReason
from worktop.formats.tools import tool_name

_REPEATED = ("role", "id", "type", "format", "channel")  # some servers send these again with every fragment
_NOT_FOR_REQUESTS = ("annotations", "channel", "executed_tools")
_DONE = re.compile(rb"\s*data: ?\[DONE]")
BREAK = "\n\n"
STOP_REASONS: dict[str, StopReason] = {
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "sensitive", "refusal"), "refused"),
    **dict.fromkeys(("error", "network_error", "abort", "insufficient_system_resource"), "failed"),
}
"""Servers have many more words for a reply that is whole, so any other is taken to be one of those."""


class ChatReply(ReplyReader):
    output_field = "completion_tokens"

    def begin(self) -> None:
        super().begin()
        self._calls: dict[object, Json] = {}
        self._places: dict[object, int | None] = {}
        """The index that the client knows a call by. None for a hidden call; absent until its name is whole."""
        self._needs_break = any(_message(body).get("content") for body in self.rounds)

    def _has_output(self) -> bool:
        return any(value for name, value in _message(self.body).items() if name != "role")

    @property
    def stop_reason(self) -> StopReason:
        if _message(self.body).get("refusal"):
            return "refused"
        reason = str(self.body["choices"][0].get("finish_reason")).lower()
        return STOP_REASONS.get(reason.partition(":")[0], "finished")  # Gemini adds a detail

    def _read(self, data: Json) -> list[Json]:
        if not self.body:
            self.body = data | {
                "object": "chat.completion",
                "choices": [{"index": 0, "message": {"role": "assistant"}}],
            }
        if usage := data.get("usage") or (data.get("x_groq") or {}).get("usage"):
            self.body["usage"] = usage
        choice = next((choice for choice in data.get("choices") or () if not choice.get("index")), None)
        if choice is None:
            return [self._as_one(data)]
        given, finish = choice.get("delta") or {}, choice.get("finish_reason")
        _grow(_message(self.body), {name: value for name, value in given.items() if name != "tool_calls"})
        calls = [shown for fragment in given.get("tool_calls") or () for shown in self._read_call(fragment)]
        if finish:
            calls += [shown for key in self._calls if key not in self._places for shown in self._place(key)]
            self.body["choices"][0]["finish_reason"] = finish
        if not (self.hidden or self._resumed):
            self.ended = self.ended or bool(finish)
            return [data]

        delta = {name: value for name, value in given.items() if not (name == "role" and self._resumed)}
        if calls or given.get("tool_calls"):
            delta.pop("tool_calls", None)
            delta |= {"tool_calls": calls} if calls else {}
        if self._needs_break and isinstance(delta.get("content"), str) and delta["content"]:
            delta["content"], self._needs_break = BREAK + delta["content"], False
        if finish and self.altered:  # the delta goes now, and the end waits until the round is known to be the last
            end = choice | {"delta": {}, "finish_reason": self._finish_reason(), "logprobs": None}
            self._closing.append(event_of(self._as_one(data | {"choices": [end]})))
            unfinished = choice | {"delta": delta, "finish_reason": None}
            return [self._as_one(data | {"choices": [unfinished], "usage": None})] if any(delta.values()) else []
        self.ended = self.ended or bool(finish)
        if self._hid and data.get("usage") and not self.ended:  # a client would add it to the last round's
            data = data | {"usage": None}
        if delta == given:
            return [self._as_one(data)]
        return [self._as_one(data | {"choices": [choice | {"delta": delta}]})] if delta else []

    def _relayed(self, event: bytes) -> bytes:
        shown = self._unannounced_end() if not self.ended and _DONE.match(event) else b""
        shown += super()._relayed(event)
        self.ended = self.ended or bool(self._closing)
        return shown

    def _unannounced_end(self) -> bytes:
        """Some servers end a stream without a finish reason."""
        held_back = self.hidden and len(self._places) < len(self._calls)
        if not self.body or self.failed or not (self.altered or held_back):
            self.ended = bool(self.body)
            return b""
        choice = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if self._calls else "stop"}
        return super()._relayed(event_of(self.body | {"object": "chat.completion.chunk", "choices": [choice]}))

    def _as_one(self, chunk: Json) -> Json:
        if not self.rounds:
            return chunk
        return chunk | {"id": self.rounds[0].get("id")} | ({"usage": self.usage()} if chunk.get("usage") else {})

    def _read_call(self, fragment: Json) -> list[Json]:
        key = self._key(fragment)
        if key not in self._calls:
            self._calls[key] = {}
            _message(self.body).setdefault("tool_calls", []).append(self._calls[key])
        call, function = self._calls[key], fragment.get("function") or {}
        piece = {name: value for name, value in fragment.items() if name != "index"}
        if function.get("name") and function["name"] == tool_name(call):  # sent again, not continued
            piece["function"] = function | {"name": None}
        _grow(call, piece)
        if key in self._places:
            return [] if self._places[key] is None else [fragment | {"index": self._places[key]}]
        name = tool_name(call) or ""
        if not function.get("arguments") and any(hidden.startswith(name) for hidden in self.hidden):
            return []  # more of the name may follow
        shown = self._place(key)
        return [fragment] if shown and _filled(fragment) == _filled(shown[0]) else shown

    def _key(self, fragment: Json) -> object:
        """Some servers leave the index out, or give every call the same one."""
        index, id = fragment.get("index"), fragment.get("id")
        for key, call in reversed(self._calls.items()):
            same_index = index is None or (isinstance(key, tuple) and key[0] == index)
            if same_index and (not id or call.get("id") in (None, id)):
                return key
        return index, len(self._calls)

    def _place(self, key: object) -> list[Json]:
        """Decide whether a call is shown, and return it as it stands if so."""
        if tool_name(self._calls[key]) in self.hidden:
            self._places[key], self._hid = None, True
            return []
        self._places[key] = sum(place is not None for place in self._places.values())
        return [self._calls[key] | {"index": self._places[key]}]

    def _shown_calls(self) -> list[Json]:
        return [call for call in _message(self.body).get("tool_calls") or () if tool_name(call) not in self.hidden]

    def _finish_reason(self) -> Any:
        reason = self.body["choices"][0].get("finish_reason")
        return "stop" if reason == "tool_calls" and not self._shown_calls() else reason

    def messages(self, body: Json) -> list[Json]:
        message = {name: value for name, value in _message(body).items() if value and name not in _NOT_FOR_REQUESTS}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [{"type": "function"} | _without_index(call) for call in calls]
        return [{"role": "assistant", "content": None if calls else ""} | message]

    def answer(self) -> list[Json]:
        """Some servers leave out a call's id. A refusal is the reply's text."""
        if not self.body["choices"]:
            raise LookupError("choices")
        (message,) = self.messages(self.body)
        if calls := message.get("tool_calls"):
            return [message | {"tool_calls": [call | {"id": call.get("id") or new_call_id()} for call in calls]}]
        return [message | {"content": message["refusal"]} if message.get("refusal") else message]

    def _text_in(self, data: Json) -> str:
        delta = next((choice.get("delta") for choice in data.get("choices") or () if not choice.get("index")), None)
        return content.read((delta or {}).get("content"), "content")[0]

    def merged(self) -> Json:
        message = {name: value for name, value in _message(self.body).items() if name != "tool_calls"}
        said = [text for body in [*self.rounds, self.body] if (text := _message(body).get("content"))]
        if all(isinstance(text, str) for text in said):
            message["content"] = BREAK.join(said) or message.get("content")
        if calls := self._shown_calls():
            message["tool_calls"] = calls
        elif not message.get("content"):
            message["content"] = ""
        choice = self.body["choices"][0] | {"message": message, "finish_reason": self._finish_reason()}
        return self.body | {"choices": [choice], "usage": self.usage()}


def _message(body: Json) -> Json:
    message: Json = body["choices"][0]["message"] if body.get("choices") else {}
    return message


def _without_index(call: Json) -> Json:
    return {name: value for name, value in call.items() if name != "index"}


def _filled(value: Any) -> Any:
    return {name: _filled(one) for name, one in value.items() if one is not None} if isinstance(value, dict) else value


def _grow(whole: Json, delta: Json) -> None:
    """Texts are continued and lists extended. An item with the index and type of the last one continues that."""
    for name, value in delta.items():
        known = whole.get(name)
        if isinstance(value, dict):
            _grow(known if isinstance(known, dict) else whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            items = whole[name] = known if isinstance(known, list) else _as_parts(known)
            for item in value:
                if not isinstance(item, dict):
                    items.append(item)
                    continue
                if not (items and "index" in item and all(item.get(f) == items[-1].get(f) for f in ("index", "type"))):
                    items.append({})
                _grow(items[-1], item)
        elif isinstance(value, str) and isinstance(known, list):  # Mistral mixes parts and plain text
            known += _as_parts(value)
        elif isinstance(value, str) and known and name not in _REPEATED:
            whole[name] = known + value
        elif value is not None and (value or not known):
            whole[name] = value


def _as_parts(text: Any) -> list[Any]:
    return [{"type": "text", "text": text}] if text else []
