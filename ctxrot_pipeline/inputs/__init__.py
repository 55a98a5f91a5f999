"""Getting at bytes and records: folders, compression, JSON framing, SQLite. Knows no format."""
