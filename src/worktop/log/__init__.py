"""The log: every message of a session, its branches, and the decisions made about them."""
