"""Running recorded conversations through the engine."""
