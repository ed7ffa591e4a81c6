"""Providers' replies, whole or streamed, and the one reply that a client sees of several."""

from worktop.wire.replies.anthropic import AnthropicReply
from worktop.wire.replies.base import ReplyReader
from worktop.wire.replies.chat import ChatReply
from worktop.wire.replies.responses import ResponsesReply

__all__ = ["REPLIES", "ReplyReader"]

REPLIES: dict[str, type[ReplyReader]] = {
    "openai-chat": ChatReply,
    "openai-responses": ResponsesReply,
    "anthropic": AnthropicReply,
}
