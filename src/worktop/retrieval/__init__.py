"""What `fit` brings into a window from outside it: recalled turns, passages, memories and tools."""
