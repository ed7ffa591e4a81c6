"""Sessions and the index in PostgreSQL."""
