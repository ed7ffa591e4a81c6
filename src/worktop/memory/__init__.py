"""Facts and preferences that outlast a conversation."""

from worktop.memory.facts import Fact, Scope
from worktop.memory.memory import Memories, Memory

__all__ = ["Fact", "Memories", "Memory", "Scope"]
