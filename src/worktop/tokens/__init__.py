"""Token counts and model facts, offline. The vocabulary and the price list load on first use."""

from worktop.tokens.counter import Counter, cached_tokens, count_tokens, input_tokens
from worktop.tokens.models import Model, model_facts

__all__ = ["Counter", "Model", "cached_tokens", "count_tokens", "input_tokens", "model_facts"]
