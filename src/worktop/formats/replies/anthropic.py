"""Replies in Anthropic Messages, where a stream opens, fills and closes one block after another."""

from collections.abc import Sequence

from worktop.formats.base import Json
from worktop.formats.events import event_of, object_in
from worktop.formats.replies.base import ReplyReader

_CACHE_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")


class AnthropicReply(ReplyReader):
    no_tools = {"type": "none"}  # noqa: RUF012

    def begin(self) -> None:
        super().begin()
        self._blocks: dict[int, Json] = {}
        self._inputs: dict[int, list[str]] = {}
        self._places: dict[int, int] = {}
        """The index that the client knows each shown block by."""
        self._before = len(self._shown(self.rounds))

    def _has_output(self) -> bool:
        return bool(self._blocks)

    @property
    def cut_short(self) -> bool:
        return self.body.get("stop_reason") not in ("tool_use", "end_turn")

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
                return [data | {"delta": data["delta"] | {"stop_reason": self._stop_reason()}, "usage": usage}]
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
        elif written := "".join(self._inputs.pop(index, ())):
            self._blocks[index]["input"] = object_in(written.encode("utf-8", "surrogatepass")) or {}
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

    def _is_hidden(self, block: Json) -> bool:
        return block.get("type") == "tool_use" and block.get("name") in self.hidden

    def _shown(self, bodies: Sequence[Json]) -> list[Json]:
        return [block for body in bodies for block in body["content"] if not self._is_hidden(block)]

    def _stop_reason(self) -> str | None:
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
        return self.body | {"content": content, "stop_reason": self._stop_reason(), "usage": self.usage()}

    def failure(self, error: Json) -> bytes:
        return event_of({"type": "error", "error": error})
