"""Token counts and model facts, offline. The vocabulary and the price list load on first use."""

from worktop.tokens.counter import Counter, count_tokens
from worktop.tokens.families import Api
from worktop.tokens.models import Model, model_facts
from worktop.tokens.usage import cached_tokens, input_tokens, output_tokens

__all__ = ["Api", "Counter", "Model", "cached_tokens", "count_tokens", "input_tokens", "model_facts", "output_tokens"]
