"""The inspector: pages that show what the model saw on each call of a session, and why."""
