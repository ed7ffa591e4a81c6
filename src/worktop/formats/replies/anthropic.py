"""Replies in Anthropic Messages, where a stream opens, fills and closes one block after another."""

from collections.abc import Sequence

from worktop.formats.base import Json
from worktop.formats.events import event_of, object_in
from worktop.formats.replies.base import ReplyReader, StopReason

_CACHE_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")
STOP_REASONS: dict[str, StopReason] = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "finished"),
    **dict.fromkeys(("pause_turn", "compaction"), "paused"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("server_timeout", "schema_enforcement_failed"), "failed"),
    "refusal": "refused",
}


class AnthropicReply(ReplyReader):
    no_tools = {"type": "none"}  # noqa: RUF012

    def begin(self) -> None:
        super().begin()
        self._blocks: dict[int, Json] = {}
        self._inputs: dict[int, list[str]] = {}
        """The arguments of the calls that are not yet whole."""
        self._places: dict[int, int] = {}
        """The index that the client knows each shown block by."""
        self._before = len(self._shown(self.rounds))

    def _has_output(self) -> bool:
        return bool(self._blocks)

    @property
    def stop_reason(self) -> StopReason:
        reason = STOP_REASONS.get(self.body.get("stop_reason") or "end_turn", "failed")
        return "failed" if reason == "finished" and self._inputs else reason

    def _read(self, data: Json) -> list[Json]:
        kind = data["type"]
        if kind == "message_start":
            self.body = data["message"] | {"content": list(data["message"].get("content") or ())}
            return [] if self._resumed else [data]
        if kind == "message_delta":
            counts = {name: value for name, value in (data.get("usage") or {}).items() if value is not None}
            self.body |= data["delta"] | {"usage": (self.body.get("usage") or {}) | counts}
            self.ended = True
            if self.altered:  # the client took the first round's counts from message_start; these overwrite them
                usage = dict.fromkeys(_CACHE_COUNTS, 0) | (self.usage() or {})
                return [data | {"delta": data["delta"] | {"stop_reason": self._shown_stop_reason()}, "usage": usage}]
        if not kind.startswith("content_block_"):
            return [data]

        index = data["index"]
        if kind == "content_block_start":
            self._blocks[index] = dict(data["content_block"])
            self.body["content"].append(self._blocks[index])
            if self._is_hidden(self._blocks[index]):
                self._hid = True
            else:
                self._places[index] = self._before + len(self._places) if self.altered else index
        elif kind == "content_block_delta":
            self._grow(index, data["delta"])
        else:
            self._close(index)
        if index not in self._places:
            return [] if self._is_hidden(self._blocks.get(index, {})) else [data]
        return [data if self._places[index] == index else data | {"index": self._places[index]}]

    def _grow(self, index: int, delta: Json) -> None:
        block = self._blocks[index]
        if delta["type"] == "input_json_delta":
            self._inputs.setdefault(index, []).append(delta["partial_json"])
        elif delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:
            for name, value in delta.items():
                if name != "type":
                    block[name] = (block.get(name) or "") + value if isinstance(value, str) else value

    def _close(self, index: int) -> None:
        if written := "".join(self._inputs.get(index, ())):
            if (arguments := object_in(written.encode("utf-8", "surrogatepass"))) is None:
                return
            self._blocks[index]["input"] = arguments
        self._inputs.pop(index, None)

    def _is_hidden(self, block: Json) -> bool:
        return block.get("type") == "tool_use" and block.get("name") in self.hidden

    def _shown(self, bodies: Sequence[Json]) -> list[Json]:
        return [block for body in bodies for block in body["content"] if not self._is_hidden(block)]

    def _shown_stop_reason(self) -> str | None:
        reason, calls = self.body.get("stop_reason"), any(b["type"] == "tool_use" for b in self._shown([self.body]))
        return "end_turn" if reason == "tool_use" and not calls else reason

    def messages(self, body: Json) -> list[Json]:
        return [{"role": "assistant", "content": body["content"]}]

    def answer(self) -> list[Json]:
        blocks = [{name: value for name, value in one.items() if value is not None} for one in self.body["content"]]
        return self.messages({"content": blocks})

    def _text_in(self, data: Json) -> str:
        return str(data["delta"].get("text", "")) if data["type"] == "content_block_delta" else ""

    def merged(self) -> Json:
        content = self._shown([*self.rounds, self.body])
        return self.body | {"content": content, "stop_reason": self._shown_stop_reason(), "usage": self.usage()}

    def failure(self, error: Json) -> bytes:
        return event_of({"type": "error", "error": error})
