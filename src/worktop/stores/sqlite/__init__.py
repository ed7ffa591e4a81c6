"""Sessions and the index in a SQLite file, or in memory."""
