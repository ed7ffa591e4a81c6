"""A context engine for LLM agents."""
