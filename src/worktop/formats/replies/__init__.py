"""Providers' replies, whole or streamed, and the one reply that a client sees of several."""
