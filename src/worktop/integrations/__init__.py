"""The engine inside other frameworks. Each adapter needs the extra of its name, and holds no context logic."""
