"""A session that is still running, judged quickly enough for a status line: without Polars."""
