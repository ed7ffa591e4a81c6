"""The forms that tool results, and other long texts, take in a window."""
