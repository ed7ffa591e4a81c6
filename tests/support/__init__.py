"""A strict stand-in for the providers, and seeded conversations to send it. Nothing here imports worktop."""

from support.conversations import Conversation
from support.counting import provider_count
from support.formats import APIS, CHAT, CLAUDE, RESPONSES, blocks, history, words
from support.provider import Provider
from support.replies import Failure, Reply, ToolCall
from support.rules import Refused, check

__all__ = [
    "APIS",
    "CHAT",
    "CLAUDE",
    "RESPONSES",
    "Conversation",
    "Failure",
    "Provider",
    "Refused",
    "Reply",
    "ToolCall",
    "blocks",
    "check",
    "history",
    "provider_count",
    "words",
]
