"""Compaction: what stands in for the messages that leave the window. docs/compaction.md explains it."""
