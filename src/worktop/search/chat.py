"""The language models behind `assistant` and `summarizer`, from the ways a user can name them."""

import inspect
from contextlib import ExitStack, closing

from worktop import tracing
from worktop.errors import SettingsError
from worktop.formats import CHAT, content
from worktop.search.endpoints import client_for, endpoint_in
from worktop.search.guard import TextModel, Unavailable, without_reasoning
from worktop.text import well_formed


class Completion(str):
    """A model's answer, which may know the tokens that were read and written for it."""

    usage: tuple[int, int] | None = None


class BadCompletion(Unavailable):
    """A reply that was paid for and is of no use."""

    def __init__(self, message: str, reply: Completion) -> None:
        super().__init__(message)
        self.reply = reply


class ChatModel:
    """Any OpenAI-compatible `/chat/completions`, as a function from a prompt to its answer."""

    def __init__(self, name: str, base_url: str, api_key: str | None, timeout: float) -> None:
        self.name, self._client = name, client_for(base_url, api_key, timeout)

    def close(self) -> None:
        self._client.close()

    def __call__(self, prompt: str) -> Completion:
        request = {"model": self.name, "messages": [CHAT.user_message(well_formed(prompt))]}
        with tracing.span("chat", self.name) as span:
            if span:
                span.asked(CHAT, request)
            response = self._client.post("chat/completions", json=request)
            if not response.is_success:  # the URL and the body may hold a credential, and this text reaches reports
                raise Unavailable(f"The model {self.name} answered with HTTP {response.status_code}")
            body = response.json()
            if body.get("error") or not body.get("choices"):
                raise Unavailable(f"The model {self.name} answered with an error")
            choice, usage = body["choices"][0], body.get("usage") or {}
            if span:
                span.answered(CHAT, [choice["message"]], usage)
        reply = Completion(content.read(choice["message"].get("content"), "content")[0])  # thinking may be a part
        if (counts := CHAT.usage(usage)).input:
            reply.usage = counts.input, counts.output
        if choice.get("finish_reason") not in (None, "stop", "eos", "end_turn"):
            raise BadCompletion(f"The model {self.name} was cut off", reply)
        if not without_reasoning(reply):
            raise BadCompletion(f"The model {self.name} gave no answer", reply)
        return reply


def model_from(setting: str | TextModel, role: str, timeout: float, opened: ExitStack) -> TextModel:
    """`opened` takes what has to be closed."""
    if callable(setting) and not inspect.iscoroutinefunction(setting):
        return setting
    if isinstance(setting, str) and (endpoint := endpoint_in(setting, role)):
        return opened.enter_context(closing(ChatModel(*endpoint, timeout)))
    raise SettingsError(f'{role}: expected "openai:MODEL", "https://HOST/v1#MODEL" or a function that is not async.')
