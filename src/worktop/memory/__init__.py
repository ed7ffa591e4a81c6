"""Facts and preferences that outlast a conversation."""

from worktop.memory.facts import Fact, Scope
from worktop.memory.memory import Memories, Memory
from worktop.memory.said import Said
from worktop.memory.tools import MEMORY_TOOLS, run_memory_tool

__all__ = ["MEMORY_TOOLS", "Fact", "Memories", "Memory", "Said", "Scope", "run_memory_tool"]
