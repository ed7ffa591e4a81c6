"""Summaries that a model writes in the background. `window.summary` shows them."""
