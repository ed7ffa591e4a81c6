"""Conversations in any format, written step by step or grown from a seed."""

import copy
import json
import random

from support import kinds
from support.formats import CHAT, CLAUDE, RESPONSES
from support.replies import Reply, ToolCall, messages_of
from worktop.retrieval.tools import FIND_TOOLS, RECALL

MODELS = {
    CHAT: ["gpt-4o", "deepseek-v4-pro", "qwen3.5-plus", "mistral-nemo"],
    RESPONSES: ["gpt-5", "gpt-6.2-astra"],
    CLAUDE: ["claude-sonnet-4-5", "claude-opus-5-5"],
}
TOOLS = ("lookup", "search", "read_file")
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
ENGLISH = ["please", "check", "the", "order", "refund", "flight", "seat", "was", "late", "and", "baggage", "fee", "for"]
CHINESE = ["请", "帮我", "查询", "订单", "退款", "航班", "座位", "已经", "延误", "行李", "费用", "改签", "，"]
READY = (RECALL, FIND_TOOLS)


class Conversation:
    """A client's own history. `user`, `reply` and `step` add to it, and `advance` adds whatever the seed decides.

    With `messy`, `advance` also does what clients should not: orphans, unanswered calls, reused ids, blank text.
    With `every_kind`, it also uses async tools, the provider's own tools, programs, and settings in mid-history.
    """

    def __init__(
        self,
        api=CHAT,
        seed=0,
        model=None,
        *,
        system="You are a support agent.",
        tools=TOOLS,
        messy=False,
        every_kind=False,
    ):
        self.every_kind = every_kind and api != CHAT
        self.api, self.system, self.tools, self.messy = api, system, tools, messy
        self.model = model or MODELS[api][seed % len(MODELS[api])]
        self.random = random.Random(f"{api} {seed}")
        self.chinese = self.random.random() < 0.5
        self.messages = []
        self.asked = []
        """The place and text of each thing that the user said."""
        self._serial, self._calls_at = 0, []

    def request(self, **fields):
        """A fresh copy of the request body."""
        schema = {"type": "object", "properties": {"query": {"type": "string"}}}
        body = {"model": self.model}
        if self.api == CHAT:
            system = [{"role": "system", "content": self.system}] if self.system else []
            tools = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in self.tools]
            body |= {"messages": system + self.messages, "max_tokens": 200}
        elif self.api == RESPONSES:
            tools = [{"type": "function", "name": name, "parameters": schema} for name in self.tools]
            body |= {"instructions": self.system, "input": self.messages, "max_output_tokens": 200, "store": False}
        else:
            tools = [{"name": name, "input_schema": schema} for name in self.tools]
            body |= {"system": self.system, "messages": self.messages, "max_tokens": 200}
        for tool in tools:  # the engine knows its own tools by their descriptions
            defined = tool.get("function", tool)
            defined |= next(
                ({"description": one["description"]} for one in READY if one["name"] == defined["name"]), {}
            )
        return copy.deepcopy({name: value for name, value in (body | {"tools": tools} | fields).items() if value})

    def user(self, text, *parts):
        self.asked.append((len(self.messages), text))
        self.messages.append({"role": "user", "content": [self._text(text), *parts] if parts else text})
        return self

    def reply(self, text="", calls=(), thinking="", to=None, blocks=()):
        """`to` is the request that was really sent, which any thinking is signed against."""
        self._serial += 1
        self.messages += messages_of(
            Reply(text, calls, thinking, blocks=list(blocks)), to or self.request(), self.api, self._serial
        )
        return self

    def results(self, *answers):
        """Each answer is a call's id and its content."""
        if self.api == CHAT:
            self.messages += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in answers]
        elif self.api == RESPONSES:
            self.messages += [{"type": "function_call_output", "call_id": id, "output": text} for id, text in answers]
        elif answers:
            content = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in answers]
            self.messages.append({"role": "user", "content": content})
        return self

    def step(self, *results, tool="lookup", id=None, thinking="", to=None):
        """A call for each result, and the results."""
        ids = [id or f"c{self._serial:05}x{at:02}" for at in range(len(results))]
        self.reply(calls=[ToolCall(tool, {"query": f"q{self._serial}"}, id) for id in ids], thinking=thinking, to=to)
        return self.results(*zip(ids, results, strict=True))

    def chat(self, turns, length=40):
        """Small talk that ends with the user."""
        for _ in range(turns):
            self.reply(self.prose(length)).user(self.prose(length))
        return self

    def image(self):
        url = f"data:image/png;base64,{PNG}"
        return {
            CHAT: {"type": "image_url", "image_url": {"url": url}},
            RESPONSES: {"type": "input_image", "image_url": url},
            CLAUDE: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        }[self.api]

    def prose(self, length):
        """Words with an id among them, so that no two texts are the same."""
        chosen = self.random.choices(CHINESE if self.chinese else ENGLISH, k=length)
        chosen.insert(self.random.randrange(length), f" ID{self.random.randrange(10**7)} ")
        return ("" if self.chinese else " ").join(chosen).strip() + "."

    def advance(self, sent=None, edits=False):
        """Go on to the next model call, from the reply to `sent`. Returns whether the history only grew."""
        if not self.messages:
            self._ask()
            return True
        self._calls_at.append(len(self.messages))
        if edits and self._chance(0.15):
            self._go_back()
            return False
        thinks = "deepseek" in self.model or (self.api != CHAT and self._chance(0.7))
        thinking = self.prose(12) if thinks else ""
        if self.every_kind and kinds.advance(self, thinking, sent):
            return True
        if self._chance(0.4):
            self.reply(self.prose(self.random.choice([5, 30, 120])), thinking=thinking, to=sent)
            if self.messy and self._chance(0.1):
                self._blunder(sent)
            self._ask()
        else:
            self._use_tools(thinking, sent)
        return True

    def _chance(self, share):
        return self.random.random() < share

    def _text(self, text):
        return {"type": "input_text" if self.api == RESPONSES else "text", "text": text}

    def _ask(self):
        extras = [self.image()] if self._chance(0.1) else []
        extras += [{"type": "x_future", "value": "kept"}] if self._chance(0.1) else []
        extras += [self._text(" ")] if self.messy and self._chance(0.1) else []
        huge = self.messages and self._chance(0.04)
        self.user(self.prose(4000 if huge else self.random.choice([4, 15, 60])), *extras)
        if self._chance(0.1):
            self.messages[-1]["x_vendor"] = {"trace": self._serial}

    def _go_back(self):
        """Regenerate an earlier reply, or edit an earlier request."""
        editing = self._chance(0.5)
        at = self.random.choice([at for at, _ in self.asked[-3:]] if editing else self._calls_at[-4:])
        del self.messages[at:]
        self.asked = [one for one in self.asked if one[0] < at]
        self._calls_at = [one for one in self._calls_at if one < at + editing]
        if editing:
            self._ask()

    def _blunder(self, sent):
        if self.api == RESPONSES and self._chance(0.5):  # a reply that ran out of tokens while thinking
            self.user(self.prose(4)).reply(thinking=self.prose(5), to=sent)
        else:
            self.results(("orphan001", self.result()))

    def _use_tools(self, thinking, sent):
        width = self.random.choice([1, 1, 1, 2, 5])
        ids = [f"c{self._serial:05}x{at:02}" for at in range(width)]
        if self.messy and self._chance(0.3):
            ids = [f"{self.random.choice(['call_00', 'fn.get:'])}{at:02}" for at in range(width)]
        calls = [ToolCall(self.random.choice(self.tools), {"query": self.prose(3)}, id) for id in ids]
        self.reply(self.prose(8) if self._chance(0.3) else "", calls, thinking, sent)
        answers = [(id, self.result()) for id in self.random.sample(ids, width)]
        interrupted = self.messy and self._chance(0.1)
        if interrupted:
            answers.pop()
        if self.messy and self._chance(0.1):
            answers.append((self.random.choice([ids[0], "orphan002"]), self.result()))
        self.results(*answers)
        if interrupted and self._chance(0.7):
            self._ask()

    def result(self):
        kind = self.random.choices(["rows", "log", "prose", "same", "parts", "odd"], [4, 2, 3, 1, 1, self.messy])[0]
        size = 300 if self._chance(0.06) else self.random.choice([1, 3, 10])
        if kind == "rows":
            rows = [{"sku": f"K{self.random.randrange(10**5)}", "price": at * 1.5, "ok": True} for at in range(size)]
            return json.dumps({"note": self.prose(3), "items": rows}, ensure_ascii=False)
        if kind == "log":
            return "\n".join(f"12:00:{at % 60:02} INFO {self.prose(4)}" for at in range(size))
        if kind == "parts":
            return [self._text(self.prose(size * 5)), *([] if self.api == CHAT else [self.image()])]
        if kind == "odd":
            return self.random.choice(["", [self._text("")], "half an emoji \ud83d", "<|endoftext|> ```", " " * 300])
        return "Error: the service is not available. " * 8 if kind == "same" else self.prose(size * 12)
